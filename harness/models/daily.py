"""Energy for each server and day, or for each run, from estimates at irregular times.

Rows come in batches, and what is a gap is known only from the median of all their steps. So sums
are kept for each length of step, and those of the gaps are dropped at the end.
"""

import numpy as np
import pandas as pd

from harness.core.errors import DataError
from harness.core.gaps import gap_limit_s
from harness.core.journal import IDLE_PHASE, SYNC_PHASES

DAY_S = 86_400
J_PER_KWH = 3.6e6
RUN_LABELS = ["source", "workload", "run", "node"]
# Steps that differ by less than this share count as of one length.
STEP_RESOLUTION = 0.002


class DailyEnergy:
    """Integrates a column of watts by node and UTC day, over the time that has readings.

    Its bounds and the measured target, where the rows have them, are averaged beside it.
    """

    def __init__(self, column: str) -> None:
        target = _watts_column(column)
        self._columns = {"mean_w": column, "lower_w": f"lower_{target}"}
        self._columns |= {"upper_w": f"upper_{target}", "measured_w": target}
        self._last: dict[str, pd.DataFrame] = {}
        self._sums: dict[str, list[pd.DataFrame]] = {}

    def add(self, frame: pd.DataFrame) -> None:
        """Take rows in any order, but none of a node from before its rows in earlier batches."""
        for name, column in self._columns.items():
            if column in frame:
                rows = frame[["node", "time_s", column]].dropna()
                rows = pd.concat([self._last.get(name), rows], ignore_index=True)
                self._last[name], sums = _trapezoids(rows, column)
                self._sums.setdefault(name, []).append(sums)

    def table(self) -> pd.DataFrame:
        """Return a row for each node and day."""
        days = self._days("mean_w")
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
        for name in list(self._sums)[1:]:
            if not (days := self._days(name)).empty:
                table[name] = days["joules"] / days["seconds"]
        table = table.reset_index()
        dates = pd.to_datetime(table["day"] * DAY_S, unit="s").dt.strftime("%Y-%m-%d")
        return table.assign(day=dates)

    def _days(self, name: str) -> pd.DataFrame:
        sums = pd.concat(self._sums[name], ignore_index=True)
        step_s, period_s = _steps_s(sums, ["node"])
        joined = step_s <= np.minimum(period_s.map(gap_limit_s), DAY_S)
        sums = sums[joined & (sums["seconds"] > 0)]
        return sums.groupby(["node", "day"])[["seconds", "joules"]].sum()


class RunEnergy:
    """Integrates a column of watts over each run on each node. A reading stands for one period.

    As in a dataset, a run's time leaves out its sync pattern and a closing idle phase, and a run
    with a gap gets no energy. A model's errors last as long as a workload does, so the bounds
    are integrated whole.
    """

    def __init__(self, column: str) -> None:
        target = _watts_column(column)
        self._columns = {"loop_energy_j": column, "lower_j": f"lower_{target}"}
        self._columns |= {"upper_j": f"upper_{target}", "measured_j": target}
        self._last: pd.DataFrame | None = None
        self._sums: list[pd.DataFrame] = []

    def add(self, frame: pd.DataFrame) -> None:
        """Take rows in any order, but none of a node from before its rows in earlier batches."""
        self._columns = {name: c for name, c in self._columns.items() if c in frame}
        rows = frame[(frame["workload"] != "") | (frame["run"] != "")]
        rows = rows.dropna(subset=["time_s", self._columns["loop_energy_j"]])
        is_sync, is_idle = rows["phase"].isin(SYNC_PHASES), rows["phase"] == IDLE_PHASE
        worked_s = rows["time_s"].mask(is_sync | is_idle)
        rows = rows.assign(rows=1, is_sync=is_sync, is_idle=is_idle, worked_s=worked_s)
        rows = pd.concat([self._last, rows], ignore_index=True)
        rows = rows.drop_duplicates([*RUN_LABELS, "time_s"]).sort_values("time_s", kind="stable")
        rows["worked_s"] = rows.groupby(RUN_LABELS)["worked_s"].ffill()
        runs = rows.groupby(RUN_LABELS)
        self._last, step_s = runs.tail(1).assign(rows=0), runs["time_s"].diff()
        parts = rows[[*RUN_LABELS, "time_s", "rows", "out_of_range", "is_sync", "failed"]]
        # Whether an idle phase closes its run is known only at the end, from the work before it.
        idle_since_s = rows["worked_s"].where(rows["is_idle"]).fillna(-np.inf)
        parts = parts.assign(**_lengths(step_s), idle_since_s=idle_since_s)
        for name, column in self._columns.items():
            parts[name], parts[f"{name} watts"] = rows[column] * step_s, rows[column]
            parts[f"{name} lacks"] = rows[column].isna()
        key = [*RUN_LABELS, "length", "is_sync", "idle_since_s"]
        lengths = parts[parts["rows"] > 0].groupby(key, sort=False)
        self._sums.append(lengths.sum().assign(time_s=lengths["time_s"].min()).reset_index())

    def table(self) -> pd.DataFrame:
        """Return a row for each run and node, in order of their starts."""
        sums = pd.concat(self._sums, ignore_index=True).sort_values("time_s", kind="stable")
        step_s, period_s = _steps_s(sums, RUN_LABELS)
        joined = step_s <= period_s.map(gap_limit_s)
        sums["covered_s"] = sums["step_s"].where(joined, sums["rows"] * period_s)
        for name in self._columns:
            sums[name] = sums[name].where(joined, sums[f"{name} watts"] * period_s)
        sums["gaps"] = sums["steps"].mask(joined, 0) + sums["failed"]
        sums["gaps"] = sums.groupby(RUN_LABELS)["gaps"].transform("sum")
        assert self._last is not None
        worked_s = sums.join(self._last.set_index(RUN_LABELS)["worked_s"], RUN_LABELS)["worked_s"]
        is_own = ~sums["is_sync"] & (sums["idle_since_s"] != worked_s)
        runs = sums[period_s.notna() & is_own].groupby(RUN_LABELS, sort=False).sum()
        if runs.empty:
            raise DataError("a table of runs needs time_s, and two rows of one workload or run")
        # A sum that lacks some of its rows would pass for a small energy.
        joules = {n: runs[n].mask(runs[f"{n} lacks"] + runs["gaps"] > 0) for n in self._columns}
        outside_pct = 100 * runs["out_of_range"] / runs["rows"]
        return runs[["covered_s"]].assign(**joules, out_of_range_pct=outside_pct).reset_index()


def _watts_column(column: str) -> str:
    target = column.removeprefix("predicted_")
    if not target.endswith("_w"):
        raise DataError(
            f"a table of energy needs a model of watts, and this one estimates {target}"
        )
    return target


def _lengths(step_s: pd.Series) -> dict[str, pd.Series]:
    """Return the columns from whose sums `_steps_s` works. A row with no step is of no length."""
    length = pd.Series(np.log(step_s) / STEP_RESOLUTION).round().fillna(np.inf)
    return {"length": length, "step_s": step_s, "steps": step_s.notna()}


def _steps_s(sums: pd.DataFrame, key: list[str]) -> tuple[pd.Series, pd.Series]:
    """Return, for each row of sums, the length of its steps and the median step of its series."""
    series = sums.groupby(key).ngroup()
    lengths = sums[["step_s", "steps"]].groupby([series, sums["length"]])
    own, totals = lengths.transform("sum"), lengths.sum()
    counts, means_s = totals["steps"].groupby(level=0), totals["step_s"] / totals["steps"]
    beyond_half = counts.cumsum() - counts.transform("sum") / 2
    low, high = (means_s[at].groupby(level=0).first() for at in (beyond_half >= 0, beyond_half > 0))
    return own["step_s"] / own["steps"], series.map((low + high) / 2)


def _trapezoids(rows: pd.DataFrame, column: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each node's last row, and sums of trapezoids, which are cut at midnight."""
    codes, nodes = pd.factorize(rows["node"])
    order = np.lexsort([rows["time_s"].to_numpy(), codes])
    same_node = np.diff(codes[order], prepend=-1) == 0
    order = order[~same_node | (np.diff(rows["time_s"].to_numpy()[order], prepend=0) > 0)]
    is_last = np.diff(codes[order], append=-1) != 0
    values = rows[["time_s", column]].iloc[order].assign(node=codes[order])
    changes, values = -values.diff(-1)[~is_last], values[~is_last]
    step_s, rise_w, day = changes["time_s"], changes[column], values["time_s"] // DAY_S
    before_s = np.minimum(step_s, (day + 1) * DAY_S - values["time_s"])
    before_j = before_s * (values[column] + rise_w * before_s / step_s / 2)
    after_j = step_s * (values[column] + rise_w / 2) - before_j
    before = values[["node"]].assign(day=day, seconds=before_s, joules=before_j, **_lengths(step_s))
    after = before.assign(day=day + 1, seconds=step_s - before_s, joules=after_j)
    pieces = pd.concat([before, after[after["seconds"] > 0].assign(step_s=0.0, steps=False)])
    sums = pieces.groupby(["node", "day", "length"]).sum().reset_index()
    return rows.iloc[order[is_last]], sums.assign(node=nodes[sums["node"]])
