"""How fast raw rows become a dataset, beside pyarrow's own copy from CSV to Parquet."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.figures import Figure
from tests.dataset.recordings import T0, Load
from tests.support import HARNESS

FLOOR = """
import sys, time, pyarrow.csv, pyarrow.parquet
start_s = time.perf_counter()
pyarrow.parquet.write_table(pyarrow.csv.read_csv(sys.argv[1]), sys.argv[2])
print(time.perf_counter() - start_s)
"""
PERIOD_S = 0.001
BATCH_ROWS = 10**6


def write_logs(folder: Path, rows: int) -> list[str]:
    """Write a 1 kHz log of watts, volts and load, with events; return the import's arguments."""
    rng = np.random.default_rng(0)
    load = Load().campaign(rng, max(int(rows * PERIOD_S / 72), 1), run_s=(40, 80))
    with (folder / "meter.csv").open("wb") as file:
        for first in range(0, rows, BATCH_ROWS):
            time_s = T0 - 3 + np.arange(first, first + BATCH_ROWS) * PERIOD_S
            watts = load.mean_w(time_s - 0.02, PERIOD_S) + rng.normal(0, 1, BATCH_ROWS)
            columns = {
                "time_s": pa.array(time_s).cast(pa.decimal128(14, 3), safe=False),
                "power_w": watts.round(2),
                "voltage_v": rng.normal(12, 0.02, BATCH_ROWS).round(3),
                "cpu_pct": (load.mean_w(time_s, PERIOD_S) - load.idle_w).round(1),
            }
            options = pyarrow.csv.WriteOptions(include_header=not first)
            pyarrow.csv.write_csv(pa.table(columns), file, options)
    lines = (",".join(map(str, (*e[:2], e[2] or "end", *e[3:]))) + "\n" for e in load.events)
    (folder / "events.csv").write_text("start_s,end_s,workload,run,phase\n" + "".join(lines))
    return [str(folder / "meter.csv"), "--events", str(folder / "events.csv")]


def run(*arguments: object) -> tuple[float, float]:
    """Return a command's seconds and its peak memory in GB."""
    start_s = time.perf_counter()
    with subprocess.Popen([*HARNESS, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"harness {arguments[0]} failed")
    return time.perf_counter() - start_s, usage.ru_maxrss * 1024 / 1e9


def measure(quick: bool) -> Iterator[Figure]:
    rows = 10**6 if quick else 10**7
    with tempfile.TemporaryDirectory() as scratch:
        folder, out = Path(scratch), Path(scratch, "out")
        logs = write_logs(folder, rows)
        command = [sys.executable, "-c", FLOOR, logs[0], str(folder / "floor.parquet")]
        floor_s = float(subprocess.check_output(command))
        commands = {"import": [*logs, "--out", out], "dataset": [out]}
        usual_s = {}
        for name, arguments in commands.items():
            usual_s[name], _ = run(name, *arguments)
            yield Figure(
                f"`harness {name}` of {rows:,} rows",
                usual_s[name],
                "s",
                "pyarrow, CSV to Parquet",
                floor_s,
                "twice pyarrow's time, plus 2 s",
                usual_s[name] <= 2 * floor_s + 2,
            )
        shutil.rmtree(out)
        write_logs(folder, 10 * rows)
        for name, arguments in commands.items():
            large_s, peak_gb = run(name, *arguments)
            what, growth = f"`harness {name}` of {10 * rows:,} rows", large_s / usual_s[name]
            yield Figure(what, growth, "times as long", goal="in proportion", met=growth <= 11)
            yield Figure(f"{what}: memory", peak_gb, "GB", goal="under 2", met=peak_gb < 2)
