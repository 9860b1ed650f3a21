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


def measure(quick: bool) -> Iterator[Figure]:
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
