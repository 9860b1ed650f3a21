"""Energy for each server and day, or for each run, from estimates at irregular times."""

import numpy as np
import pandas as pd

from harness.core.errors import DataError
from harness.core.gaps import gap_limit_s

DAY_S = 86_400
J_PER_KWH = 3.6e6
RUN_LABELS = ["source", "workload", "run", "node"]


def daily_energy(frame: pd.DataFrame, column: str) -> pd.DataFrame:
    """Integrate `column`, in watts, by node and UTC day over the time that has readings.

    Its bounds and the measured target, where the frame has them, are averaged beside it.
    """
    target = _watts_column(column)
    days = _integral(frame, column)
    if days.empty:
        raise DataError("a daily table needs a column time_s, and two estimates of one server")
    table = pd.DataFrame(
        {
            "hours": days["seconds"] / 3600,
            "coverage_pct": 100 * days["seconds"] / DAY_S,
            "mean_w": days["joules"] / days["seconds"],
            "energy_kwh": days["joules"] / J_PER_KWH,
        }
    )
    others = {"lower_w": f"lower_{target}", "upper_w": f"upper_{target}", "measured_w": target}
    for name, other in others.items():
        if other in frame and not (days := _integral(frame, other)).empty:
            table[name] = days["joules"] / days["seconds"]
    table = table.reset_index()
    dates = pd.to_datetime(table["day"] * DAY_S, unit="s").dt.strftime("%Y-%m-%d")
    return table.assign(day=dates)


def run_energy(frame: pd.DataFrame, column: str) -> pd.DataFrame:
    """Integrate `column`, in watts, over each run on each node. A reading stands for one period.

    A model's errors last as long as a workload does, so the bounds are integrated whole.
    """
    target = _watts_column(column)
    rows = frame[(frame["workload"] != "") | (frame["run"] != "")].dropna(subset=["time_s", column])
    rows = rows.drop_duplicates([*RUN_LABELS, "time_s"]).sort_values("time_s", kind="stable")
    keys = [rows[label] for label in RUN_LABELS]
    step_s = rows["time_s"].groupby(keys).diff()
    period_s = step_s.groupby(keys).transform("median")
    seconds = step_s.where(step_s <= period_s.map(gap_limit_s), period_s)
    sources = {"energy_j": column, "lower_j": f"lower_{target}", "upper_j": f"upper_{target}"}
    joules = {
        name: rows[source] * seconds
        for name, source in (sources | {"measured_j": target}).items()
        if source in rows
    }
    parts = pd.DataFrame({"covered_s": seconds, **joules})
    # A sum that lacks some of its rows would pass for a small energy.
    table = parts.groupby(keys, sort=False).sum().mask(parts.isna().groupby(keys, sort=False).any())
    table["out_of_range_pct"] = 100 * rows["out_of_range"].groupby(keys, sort=False).mean()
    return table.dropna(subset="covered_s").reset_index()


def _watts_column(column: str) -> str:
    target = column.removeprefix("predicted_")
    if not target.endswith("_w"):
        raise DataError(
            f"a table of energy needs a model of watts, and this one estimates {target}"
        )
    return target


def _integral(frame: pd.DataFrame, column: str) -> pd.DataFrame:
    """Sum trapezoids, and cut the one that spans midnight in two."""
    rows = frame[["node", "time_s", column]].dropna().sort_values(["node", "time_s"])
    rows = rows.drop_duplicates(["node", "time_s"])
    following = rows.groupby("node")[["time_s", column]].shift(-1)
    step_s = following["time_s"] - rows["time_s"]
    limits_s = step_s.groupby(rows["node"]).median().map(gap_limit_s)
    joined = step_s <= np.minimum(rows["node"].map(limits_s).astype(float), DAY_S)
    rows, step_s, rise_w = rows[joined], step_s[joined], (following[column] - rows[column])[joined]
    day = rows["time_s"] // DAY_S
    before_s = np.minimum(step_s, (day + 1) * DAY_S - rows["time_s"])
    before_j = before_s * (rows[column] + rise_w * before_s / step_s / 2)
    after_j = step_s * (rows[column] + rise_w / 2) - before_j
    pieces = pd.concat(
        pd.DataFrame(
            {"node": rows["node"], "day": day + later, "seconds": seconds, "joules": joules}
        )
        for later, seconds, joules in ((0, before_s, before_j), (1, step_s - before_s, after_j))
    )
    return pieces[pieces["seconds"] > 0].groupby(["node", "day"]).sum()
