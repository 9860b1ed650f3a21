"""How each analysis command's cost grows with its input.

The inputs are made up, since only their size matters. Each command runs on one
core in a process that has loaded its libraries, so that starting up hides nothing.
"""

import contextlib
import io
import os
import resource
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.figures import Figure
from benchmarks.sizes import LABEL_COLUMNS, Cost, write_readings
from tests import forked

USUAL = {"rows": 20_000, "columns": 20, "nodes": 10, "runs": 40}
# A replay's rows are its variants, its columns are parameters, and its runs are its budget.
USUAL_REPLAY = {"rows": 5000, "columns": 6, "runs": 40}
ABOUT = ["--title", "T", "--author", "A", "--license", "CC0-1.0"]
COMMANDS = {
    "import": ["log.csv", "--out", "r"],
    "dataset": ["r"],
    "show": ["r"],
    "train": ["r", "--no-evaluate", "--out", "auto.json"],
    "evaluate": ["auto.json", "r"],
    "predict": ["auto.json", "r", "--out", "out.csv", "--runs", "runs.csv"],
    # Folds of `auto` would only repeat what `train` shows, many times over.
    "compare": ["r", "--models", "linear,load,mean"],
    "ablate": ["r", "--model", "linear", "--steps", "s"],
    "report": ["r"],
    "publish": ["r", "--no-model", "--out", "deposit", *ABOUT],
    "verify": ["deposit"],
}


def _run(folder: Path, arguments: list[str]) -> Cost:
    from harness.cli.main import main

    os.chdir(folder)
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"
    start_s, said = time.process_time(), io.StringIO()
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(said),
    ):
        try:
            main(arguments)
        except SystemExit as ending:
            if ending.code:
                raise RuntimeError(f"{arguments} failed: {said.getvalue()}") from None
    peak_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Cost(time.process_time() - start_s, peak_kb * 1024 / 1e9)


def _in_fresh_process(folder: Path, *arguments: str) -> Cost:
    with ProcessPoolExecutor(1, forked.context()) as pool:
        return pool.submit(_run, folder, list(arguments)).result()


def analyses(rows: int, columns: int, nodes: int, runs: int) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as scratch:
        write_readings(Path(scratch, "log.csv"), rows, LABEL_COLUMNS + columns, nodes, runs)
        return {n: _in_fresh_process(Path(scratch), n, *own) for n, own in COMMANDS.items()}


def replay(rows: int, columns: int, runs: int) -> dict[str, Cost]:
    random = np.random.default_rng(0)
    levels = random.integers(1, 9, (rows, columns))
    cost = 1 + ((levels - 3) ** 2 / np.arange(1, columns + 1)).sum(axis=1)
    table = pd.DataFrame(levels).add_prefix("p").assign(runtime_s=cost, energy_j=90 * cost)
    with tempfile.TemporaryDirectory() as scratch:
        table.to_parquet(Path(scratch, "space.parquet"))
        arguments = ["--replay", "space.parquet", "--budget", str(runs), "--out", "t"]
        return {"tune --replay": _in_fresh_process(Path(scratch), "tune", *arguments)}


def measure(quick: bool) -> Iterator[Figure]:
    for costs, sizes in ((analyses, USUAL), (replay, USUAL_REPLAY)):
        usual = costs(**sizes)
        for axis, size in list(sizes.items())[: 1 if quick else None]:
            small, large = (costs(**sizes | {axis: n}) for n in (max(size // 10, 1), size * 10))
            for name in usual:
                steps = [small[name], usual[name], large[name]]
                times = ", ".join(f"{step.cpu_s:.2f}" for step in steps)
                peaks = ", ".join(f"{step.peak_gb:.2f}" for step in steps)
                first, second = (steps[k + 1].cpu_s / steps[k].cpu_s for k in range(2))
                what = f"{name} by {axis} ({times} s; {peaks} GB): {first:.1f} x, then"
                yield Figure(what, round(second, 1), "x", goal="at most 12", met=second <= 12)
