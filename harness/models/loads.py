"""The kinds of load that training data lacks, where its columns show that."""

import pandas as pd

from harness.models.estimator import Task
from harness.tables.columns import matching
from harness.tables.features import load_columns

IDLE_PCT, BUSY_PCT = 15, 75
# A load counts if at least this share of the rows has it.
LEAST_SHARE = 0.005
# For each flow: its columns' names, the rate a second that counts as a load, and a workload.
FLOWS = {
    "memory traffic": (r"(llc( load)?|cache) misses per s", 1e7, "hpcc"),
    "network traffic": (r"net (tx|rx) bytes per s", 1e7, "apache"),
    "disk traffic": (r"disk (read|write|written) bytes per s", 1e7, "generic"),
}


def lacking_loads(frame: pd.DataFrame, task: Task) -> dict[str, str]:
    """Return each kind of load that these rows lack, with a bundled workload that has it."""
    lacking = {}
    columns = [name for name in load_columns(task.features) if "gpu" not in name.lower()]
    # A load with no unit may be a fraction, or a sum over the cores.
    if columns and all(task.units.get(name) == "%" for name in columns):
        load_pct = frame[columns].mean(axis="columns")
        levels = {
            "an idle processor": (load_pct <= IDLE_PCT, "generic"),
            "a part-loaded processor": (load_pct.between(IDLE_PCT, BUSY_PCT), "generic"),
            "a fully loaded processor": (load_pct >= BUSY_PCT, "stress"),
        }
        lacking = {name: by for name, (rows, by) in levels.items() if rows.mean() < LEAST_SHARE}
    for name, (pattern, rate, workload) in FLOWS.items():
        if matching([*task.features, *task.constants], pattern):
            flow = frame[matching(task.features, pattern)].sum(axis="columns")
            if (flow >= rate).mean() < LEAST_SHARE:
                lacking[name] = workload
    return lacking
