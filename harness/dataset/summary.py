"""What one solution of each workload costs: over a job's nodes, and over its repetitions."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from harness.core.formatting import number
from harness.dataset.columns import METRIC, RUNS
from harness.dataset.metadata import VARIANT_KINDS, Column, Metadata

FREQUENCY = "freq_mhz"
_INTERVALS = {
    "duration_s": "duration_ci_s",
    "energy_j": "energy_ci_j",
    "runtime_s": "runtime_ci_s",
}


@dataclass(frozen=True)
class Cheapest:
    """The frequency at which one solution of a workload took the least energy."""

    workload: str
    """Its label, without the frequency."""
    freq_mhz: float
    energy_j: float
    rivals_mhz: list[float]
    """The other frequencies whose 95% intervals overlap this one's."""
    unknown_mhz: list[float]
    """Those that were tried, and gave no energy."""
    repeated: bool
    """Whether every frequency ran more than once. If not, the intervals are only the meters'."""

    def __str__(self) -> str:
        text = f"{self.workload} takes the least energy at {self.freq_mhz:.0f} MHz"
        text += f": {number(self.energy_j)} J"
        if self.rivals_mhz:
            text += f"; the 95% intervals do not tell it from {_listed(self.rivals_mhz)} MHz"
        if self.unknown_mhz:
            text += f"; there is no result at {_listed(self.unknown_mhz)} MHz"
        if not self.repeated:
            text += "; single runs do not show how repetitions differ"
        return text + "."


def _listed(clocks_mhz: list[float]) -> str:
    return ", ".join(f"{mhz:.0f}" for mhz in clocks_mhz)


def is_sound(runs: pd.DataFrame) -> "pd.Series[bool]":
    """Mark the rows that count: those that are `ok`, and neither warm-ups nor suspect."""
    return (runs["status"] == "ok") & ~runs["warmup"] & ~runs["suspect"]


def holds_variants(runs: pd.DataFrame, metadata: Metadata) -> "pd.Series[bool]":
    """Mark the runs that measure a kernel's variants. A deposit names each source by its kind."""
    source = metadata.columns["runs"].get("source")
    if source and source.role == "label" and "split" in runs:
        return runs["source"].str.startswith(VARIANT_KINDS).astype(bool)
    return pd.Series(metadata.kind in VARIANT_KINDS, runs.index)


def whole_runs(runs: pd.DataFrame, columns: Mapping[str, Column]) -> pd.DataFrame:
    """Return `runs` with one row a run, in place of one a run and node.

    The joules and watts of one job's nodes are added up. The job is sound, and has a total, only if
    each of its nodes is and has. Independent copies are averaged, over those that are sound and
    have an energy, if any are and have. `node` joins the names of the nodes with a `+`.
    """
    key = [*_sources(runs, columns), "index"]
    if not runs.duplicated(key).any():
        return runs
    run = runs.groupby(key, sort=False).ngroup()
    merit = 2 * (runs["status"] == "ok") + 2 * ~runs["suspect"] + runs["energy_j"].notna()
    runs = runs[(runs["job_nodes"] > 1) | (merit == merit.groupby(run).transform("max"))]
    run = run[runs.index]
    groups = runs.groupby(run)
    whole = groups.first()
    is_job = whole["job_nodes"] > 1
    for name, column in columns.items():
        if column.role != "outcome" or not pd.api.types.is_float_dtype(runs[name]):
            continue
        of_job = whole[name]  # the main node's, where it has one
        if column.meaning != METRIC and column.unit in ("J", "W"):
            of_job = groups[name].sum().where(groups[name].count() == whole["job_nodes"])
        elif column.meaning != METRIC and column.unit == "s":
            of_job = groups[name].max().where(groups[name].count() == groups.size())
        elif name == "coverage":
            of_job = groups[name].min()
        whole[name] = of_job.where(is_job, groups[name].mean())
    faults = runs["status"].where(runs["status"] != "ok").groupby(run).first()
    whole = whole.assign(
        node=groups["node"].agg("+".join),
        status=faults.fillna("ok"),
        suspect=groups["suspect"].any(),
        message=groups["message"].max(),
    )
    return whole.reset_index(drop=True)


def by_whole_runs(table: pd.DataFrame, columns: Mapping[str, Column]) -> pd.DataFrame:
    """Return `whole_runs` of a table that may be a copy of `runs`. Any other table is unchanged.

    Without `columns`, a copy's own names tell which of them hold joules and watts.
    """
    if not {"node", "index", "job_nodes", "status", "suspect", "energy_j"} <= set(table.columns):
        return table
    if not columns:
        units = {"_energy_j": "J", "_power_w": "W"}
        columns = {
            name: Column(role="outcome", unit=unit)
            for name in table.columns
            for ending, unit in units.items()
            if name.endswith(ending)
        } | {"source": Column(role="label"), **RUNS}
    # A CSV file does not keep types: it gives whole joules as integers, and no message as NaN.
    outcomes = [n for n, column in columns.items() if column.unit in ("J", "W", "s") and n in table]
    typed = table.astype({n: float for n in outcomes if table[n].dtype.kind in "iu"})
    if "message" in typed and typed["message"].dtype.kind == "f":
        typed = typed.assign(message="")
    if not typed.duplicated([*_sources(typed, columns), "index"]).any():
        return table
    typed = typed.assign(suspect=typed["suspect"].astype(bool), message=typed.get("message", ""))
    return whole_runs(typed, {name: columns[name] for name in columns if name in table})


def _sources(runs: pd.DataFrame, columns: Mapping[str, Column]) -> list[str]:
    """Return the column that tells a deposit's campaigns apart, if it has several."""
    is_label = "source" in columns and columns["source"].role == "label"
    return ["source"] if is_label and "split" in runs and runs["source"].nunique() > 1 else []


def means(runs: pd.DataFrame, key: list[str]) -> pd.DataFrame:
    """Return the mean times and energy of each group of runs, with 95% Student intervals.

    The `_ci_` columns are half-widths. Only sound runs count, and a run with no energy stays out
    where others have one, so that all columns cover the same runs.
    """
    good = runs[is_sound(runs)]
    metered = good["energy_j"].notna()
    good = good[metered | ~metered.groupby([good[name] for name in key]).transform("any")]
    groups = good.groupby(key, sort=True)
    result = groups.size().to_frame("runs")
    for column, interval in _INTERVALS.items():
        result[column], result[interval] = groups[column].mean(), math.nan
        if (result["runs"] > 1).any():
            from scipy.special import stdtrit  # slow to import

            result[interval] = groups[column].sem() * stdtrit(groups[column].count() - 1, 0.975)
    return result.reset_index()


def repetitions(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the `means` of each workload on each node."""
    return means(runs, ["workload", "node"])


def summarise_workloads(runs: pd.DataFrame, columns: Mapping[str, Column]) -> pd.DataFrame:
    """Return what one solution of each workload costs, with a job's nodes added up.

    The columns are `workload`, `job_nodes`, `runs`, `runtime_s`, `runtime_ci_s`, `energy_j`,
    `energy_ci_j` and `mean_power_w`, after `source` in a deposit of several. A workload with no
    sound run has a row too, with 0 runs.
    """
    runs = whole_runs(runs, columns)
    labels = [*_sources(runs, columns), "workload"]
    found = means(runs, [*labels, "job_nodes"])
    tried = runs.loc[~runs["warmup"], labels].drop_duplicates()
    found = tried.merge(found, how="left", on=labels)
    found = found.sort_values(labels, key=natural_order, kind="stable", ignore_index=True)
    found = found.assign(
        job_nodes=found["job_nodes"].astype("Int64"),
        runs=found["runs"].fillna(0).astype(int),
        mean_power_w=found["energy_j"] / found["runtime_s"],
    )
    figures = ["runtime_s", "runtime_ci_s", "energy_j", "energy_ci_j", "mean_power_w"]
    return found[[*labels, "job_nodes", "runs", *figures]]


def natural_order(names: "pd.Series[str]") -> "pd.Series[str]":
    """Return a key that sorts 800MHz before 1200MHz."""
    return names.str.replace(r"\d+", lambda digits: digits[0].zfill(12), regex=True)


def swept(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the runs at a pinned frequency, with their labels less that frequency as `sweep`."""
    if FREQUENCY not in runs or not pd.api.types.is_numeric_dtype(runs[FREQUENCY]):
        return runs[:0].assign(sweep="", **{FREQUENCY: math.nan})
    runs = runs.dropna(subset=FREQUENCY)
    sweeps = [
        re.sub(rf"_{mhz:.0f}MHz(?=(_(no)?boost)?$)", "", name)
        for name, mhz in zip(runs["workload"], runs[FREQUENCY], strict=True)
    ]
    return runs.assign(sweep=sweeps)


def cheapest_frequencies(runs: pd.DataFrame, columns: Mapping[str, Column]) -> list[Cheapest]:
    """Return the cheapest frequency of each workload that has an energy at two or more."""
    runs = swept(whole_runs(runs, columns))
    runs = runs[~runs["warmup"]]
    key = [*_sources(runs, columns), "sweep", "job_nodes"]
    runs = runs[runs.groupby(key)[FREQUENCY].transform("nunique") > 1]
    found = []
    for _, sweep in runs.groupby(key):
        costs = means(sweep, [FREQUENCY]).dropna(subset="energy_j").set_index(FREQUENCY)
        if len(costs) < 2:
            continue
        metered_j = sweep[is_sound(sweep)].groupby(FREQUENCY)["energy_uncertainty_j"].mean()
        reach_j = np.fmax(costs["energy_ci_j"], metered_j[costs.index])
        best = costs.index[int(costs["energy_j"].argmin())]
        near = costs["energy_j"] - reach_j <= (costs["energy_j"] + reach_j)[best]
        found.append(
            Cheapest(
                workload=sweep["sweep"].iloc[0],
                freq_mhz=float(best),
                energy_j=float(costs["energy_j"].min()),
                rivals_mhz=[float(mhz) for mhz in costs.index[near] if mhz != best],
                unknown_mhz=sorted(map(float, set(sweep[FREQUENCY]) - set(costs.index))),
                repeated=bool((costs["runs"] > 1).all()),
            )
        )
    return found
