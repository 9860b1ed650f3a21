"""Made-up inputs of any size, and what a command costs on them. They serve only for timing."""

import os
import resource
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from tests.support import HARNESS

START_S = 1.8e9
WORKLOADS, LABEL_COLUMNS = 10, 5
BATCH_VALUES = 2**22


class Cost(NamedTuple):
    cpu_s: float
    peak_gb: float


def cost(*arguments: object, cwd: Path | None = None) -> Cost:
    """Run a command. Return its CPU time, and the sum of its processes' peak memories."""
    before, peaks_kb = resource.getrusage(resource.RUSAGE_CHILDREN), {}
    command = [*HARNESS, *map(str, arguments)]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, cwd=cwd) as process:
        while process.poll() is None:
            # The system's own figure for a child starts from that of the process that forked it.
            with suppress(psutil.Error, OSError, IndexError):
                for each in (process, *process.children(recursive=True)):
                    status = Path(f"/proc/{each.pid}/status").read_text()
                    peaks_kb[each.pid] = int(status.split("VmHWM:")[1].split()[0])
            time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(f"harness {' '.join(command[len(HARNESS) :])} failed")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Cost(cpu_s, sum(peaks_kb.values()) * 1024 / 1e9)


def readings(rows: int, columns: int, nodes: int, runs: int) -> Iterator[pa.Table]:
    """Yield a log at 1 Hz with so many rows and columns in all, five of them labels and watts."""
    random = np.random.default_rng(0)
    levels = random.uniform(0.1, 0.9, (WORKLOADS, columns - LABEL_COLUMNS))
    names = ["cpu_util_pct", *(f"event_{k}_per_s" for k in range(levels.shape[1] - 1))]
    step = BATCH_VALUES // columns
    for first in range(0, rows, step):
        moment, node = np.divmod(np.arange(first, min(rows, first + step)), nodes)
        run = moment * runs // (rows // nodes)
        loads = (levels[run % WORKLOADS] + random.normal(0, 0.1, (len(run), len(names)))).clip(0, 1)
        power_w = 60 + 120 * loads[:, 0] + 30 * np.sqrt(loads[:, 1:4]).sum(axis=1)
        yield pa.table(
            {
                "time_s": START_S + moment,
                "node": pa.array([f"n{k}" for k in range(nodes)]).take(node),
                "workload": pa.array([f"w{k}" for k in range(WORKLOADS)]).take(run % WORKLOADS),
                "run": 1 + run // WORKLOADS,
                "power_w": (power_w + random.normal(0, 1, len(run))).round(2),
                **dict(zip(names, (100 * loads.T).round(3), strict=True)),
            }
        )


def write_readings(path: Path, rows: int, columns: int, nodes: int = 1, runs: int = 20) -> Path:
    """Write such a log as CSV or Parquet."""
    kind = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
    batches = readings(rows, columns, nodes, runs)
    with kind(os.fspath(path), (first := next(batches)).schema) as writer:
        writer.write_table(first)
        for batch in batches:
            writer.write_table(batch)
    return path
