"""Energy and performance for each workload, and frequency sweeps."""

import pandas as pd

from harness.dataset.columns import METRIC, PER_WORK
from harness.dataset.store import Dataset
from harness.dataset.summary import (
    FREQUENCY,
    is_sound,
    natural_order,
    repetitions,
    swept,
    whole_runs,
)
from harness.report import parts
from harness.report.parts import (
    DotSeries,
    Figure,
    ReportTable,
    Section,
    View,
    axis,
    first_of,
    with_unit,
)

MAX_NODE_SERIES = 8
MAX_MEASURES = 12
MAX_SWEEPS = 24
MAX_MEANS = 4000
MAX_OPEN_ROWS = 24
INTERVALS = "Means with 95% intervals over repetitions; a single run has none."

WorkloadMeasure = tuple[str, str, str]
"""A column of `runs`, what to call it, and its unit."""

ENERGY: WorkloadMeasure = ("energy_j", "Energy", "J")
POWER: WorkloadMeasure = ("mean_power_w", "Mean power", "W")
TIME: WorkloadMeasure = ("runtime_s", "Time", "s")
ALL_NODES = "whole run"
"""In the place of a node: the sum over one job's nodes, or the mean over independent copies."""
COSTS = {
    "runs": "Runs",
    "runtime_s": "Time (s)",
    "runtime_ci_s": "± (s)",
    "energy_j": "Energy (J)",
    "energy_ci_j": "± (J)",
}


def sound_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that count in the figures."""
    return runs[is_sound(runs)]


def workload_section(dataset: Dataset, runs: pd.DataFrame) -> Section:
    """Draw each workload's energy and performance, and any frequency sweeps."""
    origin, columns = dataset.metadata.origin, dataset.metadata.columns["runs"]
    lead = "Time and energy are for one solution: one start of the program. "
    whole, drawn = whole_runs(runs, columns), sound_runs(runs)
    if len(whole) < len(runs):
        drawn = pd.concat([sound_runs(whole).assign(node=ALL_NODES), drawn], ignore_index=True)
        lead += f"The {ALL_NODES} adds up the nodes of one job, and averages independent copies. "
    names = sorted(drawn["workload"].unique())
    count = min(parts.MAX_CATEGORIES, max(MAX_MEANS // runs["node"].nunique(), 1))
    shown = drawn[drawn["workload"].isin(names[:count])]
    caption = INTERVALS + first_of(count, len(names), "workloads")
    efficiency = [(n, n, c.unit) for n, c in columns.items() if n.startswith(PER_WORK)]
    energy = [ENERGY, POWER, ("dynamic_energy_j", "Energy above idle", "J"), *efficiency]
    metrics = [
        (n, n, c.unit) for n, c in columns.items() if (c.meaning, c.role) == (METRIC, "outcome")
    ]
    rates = [metric for metric in metrics if metric[2].endswith("/s")]
    rates.sort(key=lambda rate: -shown[rate[0]].count())
    speed = [*rates[: MAX_MEASURES - 1], TIME, *(m for m in metrics if m not in rates)]
    figures = []
    for title, measures in (("Energy", energy), ("Performance", speed)):
        known = [measure for measure in measures if shown[measure[0]].notna().any()]
        if views := [_by_workload(shown, measure) for measure in known[:MAX_MEASURES]]:
            figures.append(Figure(f"{title} by workload", views, origin, caption))
    figures += _sweeps(drawn, origin)
    lead += "Warm-ups, failed runs and suspect ones stay out of the figures. " + boundary(dataset)
    lead += "".join(f" {found}" for found in dataset.costs.cheapest_frequencies[:MAX_SWEEPS])
    tables = _cost_table(dataset, runs) + _node_table(runs) + run_table(runs)
    return Section("Workloads", figures, tables, lead)


def _cost_table(dataset: Dataset, runs: pd.DataFrame) -> list[ReportTable]:
    costs = dataset.costs.workloads
    costs = costs[costs["workload"].isin(runs["workload"])]
    headers = {"source": "Source", "workload": "Workload", "job_nodes": "Nodes added up", **COSTS}
    headers = {name: header for name, header in headers.items() if name in costs}
    return parts.table(
        "One solution, with 95% intervals",
        [*headers.values(), "Mean power (W)"],
        _rows(costs[[*headers, "mean_power_w"]]),
        opened=len(costs) <= MAX_OPEN_ROWS,
    )


def _node_table(runs: pd.DataFrame) -> list[ReportTable]:
    means = repetitions(runs)[["workload", "node", *COSTS]]
    if means["node"].nunique() < 2 or not (means["runs"] > 1).any():
        return []
    headers = ["Workload", "Node", *COSTS.values()]
    return parts.table("Each node's means, with 95% intervals", headers, _rows(means))


def boundary(dataset: Dataset) -> str:
    """Say what the joules cover, since a component's are not its node's."""
    sources = ", ".join(sorted(dataset.runs["energy_source"].dropna().unique())[:6])
    site = dataset.metadata.columns["runs"]["energy_j"].site
    return with_unit(f"Energy is from {sources}", site) + "." if sources else ""


def run_table(runs: pd.DataFrame) -> list[ReportTable]:
    """List every run, with those that did not pass first."""
    runs = runs.sort_values("status", key=lambda status: status == "ok", kind="stable")
    shown = {
        "Workload": runs["workload"],
        "Run": runs["run"].astype(object).mask(runs["warmup"], "warm-up"),
        "Node": runs["node"],
        "Status": runs["status"].mask(runs["suspect"], runs["status"] + ", suspect"),
        "Time (s)": runs["runtime_s"],
        "Energy (J)": runs["energy_j"],
        "± (J)": runs["energy_uncertainty_j"],
        "Whole duration (s)": runs["duration_s"],
        "Mean power (W)": runs["mean_power_w"],
        "Coverage (%)": 100 * runs["coverage"],
        "Note": runs["message"],
    }
    return parts.table("Every run on every node", list(shown), _rows(pd.DataFrame(shown)))


def _rows(frame: pd.DataFrame) -> list[list[object]]:
    return list(frame.astype(object).where(frame.notna(), None).to_numpy().tolist())


def _means(runs: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return `repetitions` with another column in the place of energy."""
    return repetitions(runs.assign(energy_j=runs[column])).dropna(subset="energy_j")


def _by_node(means: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Group rows by node, with those of the whole runs first."""
    groups = [(str(node), rows) for node, rows in means.groupby("node")]
    return sorted(groups, key=lambda group: group[0] != ALL_NODES)


def _by_workload(runs: pd.DataFrame, measure: WorkloadMeasure) -> View:
    column, name, unit = measure
    means = _means(runs, column).sort_values("workload", key=natural_order, kind="stable")
    is_node = means["node"] != ALL_NODES
    if means.loc[is_node, "node"].nunique() > MAX_NODE_SERIES:
        means["node"] = means["node"].mask(is_node, "each node")
    series = [
        DotSeries(node, *(rows[c].tolist() for c in ("workload", "energy_j", "energy_ci_j")))
        for node, rows in _by_node(means)
    ]
    return parts.dot_plot(with_unit(name, unit), series, name, unit)


def _sweeps(runs: pd.DataFrame, origin: str) -> list[Figure]:
    runs = swept(runs)
    if runs.empty:
        return []
    settings = runs[["workload", "sweep", FREQUENCY]].drop_duplicates("workload")
    figures = []
    for column, name, unit in (ENERGY, TIME, POWER):
        means = _means(runs, column).merge(settings, on="workload")
        means = means[means.groupby(["sweep", "node"])[FREQUENCY].transform("nunique") > 1]
        by_node = _by_node(means)
        views = [_sweep(node, rows, name, unit) for node, rows in by_node[: parts.MAX_VIEWS]]
        caption = INTERVALS + first_of(MAX_SWEEPS, means["sweep"].nunique(), "workloads")
        caption += first_of(parts.MAX_VIEWS, len(by_node), "nodes")
        if views:
            figures.append(Figure(f"{name} by frequency", views, origin, caption))
    return figures


def _sweep(node: str, means: pd.DataFrame, name: str, unit: str) -> View:
    data = []
    for index, (stem, rows) in enumerate(
        list(means.sort_values(FREQUENCY).groupby("sweep"))[:MAX_SWEEPS]
    ):
        style = parts.marker(index)
        intervals = parts.bars(style["color"], rows["energy_ci_j"].tolist())
        trace = parts.dots(str(stem), rows[FREQUENCY].tolist(), rows["energy_j"].tolist(), style)
        data.append(trace | {"mode": "lines+markers", "error_y": intervals})
    layout = {
        "xaxis": axis("Frequency", "MHz"),
        "yaxis": axis(name, unit, **parts.scale(means["energy_j"].tolist())),
        "showlegend": True,
    }
    return View(node, data, layout)
