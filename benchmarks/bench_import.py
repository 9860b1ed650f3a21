"""`harness import` of a long meter log, beside pyarrow turning the same CSV into Parquet."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import harness
from benchmarks.figures import Figure, timed
from harness.tables.reading import read_table

FLOOR = """
import sys, pyarrow.csv, pyarrow.parquet
pyarrow.parquet.write_table(pyarrow.csv.read_csv(sys.argv[1]), sys.argv[2])
"""
BATCH_ROWS = 10**6


def write_log(path: Path, rows: int) -> None:
    """Write a 1 kHz meter's log. The watts are invented: only the time to import them counts."""
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for first in range(0, rows, BATCH_ROWS):
            ticks = np.arange(first, min(rows, first + BATCH_ROWS))
            load = ticks // 20_000 % 5 * 25 + rng.random(len(ticks))
            columns = {
                "time_s": (1_800_000_000_000 + ticks) / 1000,
                "power_w": (100 + 2 * load + rng.normal(0, 2, len(ticks))).round(2),
                "cpu_util_pct": load.round(1),
            }
            pa.csv.write_csv(pa.table(columns), file, pa.csv.WriteOptions(include_header=not first))


def run(*arguments: object) -> tuple[float, float]:
    """Return a Python command's seconds and peak megabytes."""
    start_s = time.perf_counter()
    child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise RuntimeError(f"{arguments} ended with status {child.returncode}")
    return time.perf_counter() - start_s, usage.ru_maxrss / 1024


def write_sized(folder: Path, what: str, count: int) -> list[Path]:
    """Write a short log with `count` columns or nodes, or a long one with as many events."""
    rng, rows = np.random.default_rng(0), {"columns": 30, "nodes": 30 * count, "events": 3 * count}
    ticks = np.arange(rows[what])
    log = {"time_s": 1_800_000_000 + ticks, "power_w": 100 + rng.random(len(ticks)).round(2)}
    tables = {"log": log}
    if what == "columns":
        log |= {f"c{number}": rng.integers(0, 99, len(ticks)) for number in range(count)}
    elif what == "nodes":
        log |= {"time_s": 1_800_000_000 + ticks // count, "node": ticks % count}
    else:
        starts_s = log["time_s"][::3]
        tables["events"] = {"start_s": starts_s, "end_s": starts_s + 2, "workload": ["a"] * count}
    for name, table in tables.items():
        pa.csv.write_csv(pa.table(table), folder / f"{name}.csv")
    return [folder / f"{name}.csv" for name in tables]


def import_cpu_s(what: str, count: int) -> float:
    """Return the processor time that an import takes, with its dataset and report."""
    with tempfile.TemporaryDirectory() as scratch:
        files = write_sized(Path(scratch), what, count)
        start_s = time.process_time()
        harness.import_logs(files, out=Path(scratch, "out"))
        return time.process_time() - start_s


def growth() -> Iterator[Figure]:
    import_cpu_s("columns", 1)  # loads the libraries
    for what, count in {"columns": 9000, "nodes": 1000, "events": 50_000}.items():
        small_s, large_s = import_cpu_s(what, count // 10), import_cpu_s(what, count)
        name, met = f"Import {count:,} {what}, CPU time", large_s <= 12 * small_s
        yield Figure(name, large_s, "s", "a tenth of them", small_s, "in proportion", met)


def measure(quick: bool) -> Iterator[Figure]:
    yield from growth()
    rows = 10**6 if quick else 10**7
    with tempfile.TemporaryDirectory() as scratch:
        log, out = Path(scratch, "meter.csv"), Path(scratch, "out")
        write_log(log, rows)
        floor_s, _ = run("-c", FLOOR, log, Path(scratch, "floor.parquet"))
        usual_s, _ = run("-m", "harness", "import", log, "--out", out)
        yield Figure(
            f"Import {rows:,} rows: recording, dataset and report",
            usual_s,
            "s",
            "pyarrow, CSV to Parquet",
            floor_s,
            "at most twice pyarrow, plus 2 s",
            usual_s <= 2 * floor_s + 2,
        )
        yield Figure(
            f"read_table, {rows:,} rows",
            timed(lambda: read_table(log)),
            "s",
            "pyarrow, CSV to a DataFrame",
            timed(lambda: pa.csv.read_csv(log).to_pandas()),
        )
    with tempfile.TemporaryDirectory() as scratch:
        log, out = Path(scratch, "meter.csv"), Path(scratch, "out")
        write_log(log, 10 * rows)
        large_s, large_mb = run("-m", "harness", "import", log, "--out", out)
    what = f"Import {10 * rows:,} rows"
    in_proportion = large_s <= 12 * usual_s
    yield Figure(what, large_s, "s", "a tenth of them", usual_s, "in proportion", in_proportion)
    yield Figure(f"{what}: peak memory", large_mb, "MB", goal="under 2 GB", met=large_mb < 2000)
