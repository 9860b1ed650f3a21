"""The three learning cases of Da Costa et al. (2020): which first runs a model may learn from."""

import re
from collections.abc import Iterable

import pandas as pd

from harness.core.arrays import Mask
from harness.core.errors import DataError
from harness.core.remedies import command, option

CASES = {
    "case1": "case 1 (generic)",
    "case2": "case 2 (one of each kind)",
    "case3": "case 3 (one of each)",
}
GENERIC = "generic"


def mid_sizes(workloads: Iterable[str]) -> list[str]:
    """Return one workload of each kind (its label's first word): size B, distributed if any."""
    kinds: dict[str, list[str]] = {}
    for workload in sorted(workloads):
        kinds.setdefault(re.split(r"[_.]", workload)[0], []).append(workload)
    chosen = []
    for members in kinds.values():
        for wanted in (r"[_.]B\d*(?![a-z])", r"[_.]dist"):
            members = [name for name in members if re.search(wanted, name)] or members
        chosen.append(members[(len(members) - 1) // 2])
    return chosen


def divide(frame: pd.DataFrame, case: str) -> tuple[Mask, Mask]:
    """Return the rows to learn from, and those to score: every workload's later runs.

    Where nothing ran twice, the workloads that were not learnt from are scored.
    """
    workloads = set(frame["workload"].unique()) - {""}
    generic = {name for name in workloads if name.lower().startswith(GENERIC)}
    if not generic and case != "case3":
        raise DataError(
            f"{CASES[case]} learns from the workload {GENERIC}, which the data lacks",
            f"add the result of {command('campaign', GENERIC)}",
        )
    learnt = {"case1": generic, "case2": {*generic, *mid_sizes(workloads)}, "case3": workloads}[
        case
    ]
    keys = frame[["workload", "source", "run"]]
    runs = keys.drop_duplicates()
    runs = runs.assign(number=pd.to_numeric(runs["run"], errors="coerce"))
    firsts = runs.sort_values(["number", "source"], kind="stable").drop_duplicates("workload")
    first = pd.MultiIndex.from_frame(keys).isin(pd.MultiIndex.from_frame(firsts[keys.columns]))
    named = frame["workload"].isin(workloads).to_numpy()
    train, later = first & frame["workload"].isin(learnt).to_numpy(), named & ~first
    test = later if later.any() else named & ~train
    if not test.any():
        raise DataError(
            f"{CASES[case]} leaves no run to score", f"run the campaign with {option('repeat', 2)}"
        )
    return train, test
