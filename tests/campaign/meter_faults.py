"""Live campaigns on an emulated meter that goes wrong, scored against the emulator's truth."""

import numpy as np
import pandas as pd

import harness as api
from harness.core.journal import RunEnd, SessionStart
from tests.support import harness
from tests.testbed import journal, workload

LAB = """emulate = true
[campaign]
repeat = {repeat}
warmup = false
sync = "{sync}"
[[node]]
name = "a"
host = "local"
cores = 1
[[meter]]
driver = "wattsup"
[meter.emulator]
truth = "{folder}/truth.csv"
lag_s = {lag_s}
faults = [{faults}]
"""


def campaign(folder, faults=(), *, run_s=6, repeat=2, lag_s=0.3, status=0, sync="auto"):
    """Run a campaign, and return its runs with `true_j`, and the ends of all its attempts.

    Each fault is a kind, a start and a length in seconds.
    """
    folder.mkdir(exist_ok=True)
    tables = ", ".join(f'{{ kind = "{k}", at_s = {at}, for_s = {long} }}' for k, at, long in faults)
    lab = LAB.format(folder=folder, repeat=repeat, lag_s=lag_s, faults=tables, sync=sync)
    (folder / "lab.toml").write_text(lab)
    own = workload(folder / "w", f"timeout {run_s} sh -c 'while :; do :; done'; true")
    harness("campaign", own, "--out", "out", cwd=folder, status=status)
    [session], truth = journal(folder / "out", SessionStart), pd.read_csv(folder / "truth.csv")
    time_s = (truth["monotonic_ns"].to_numpy() - session.monotonic_ns + session.t_ns) / 1e9
    joules = np.cumsum(np.diff(time_s, prepend=time_s[0]) * truth["wall_w"].to_numpy())
    runs = api.load(folder / "out").runs
    start_j, end_j = (np.interp(runs[edge], time_s, joules) for edge in ("start_s", "end_s"))
    return runs.assign(true_j=end_j - start_j), journal(folder / "out", RunEnd)
