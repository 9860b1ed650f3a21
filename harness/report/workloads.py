"""Figures of the workloads and their regions, and the tables of their runs."""

from collections import defaultdict
from dataclasses import replace

import pandas as pd

from harness.dataset.regions import regions
from harness.dataset.summary import natural_order, repetitions
from harness.report import parts
from harness.report.costs import ENERGY, POWER, TIME, Costs, Measure, is_known, mean_of
from harness.report.figures import MAX_CATEGORIES, MAX_VIEWS, Dot, Figure, View, dot_plot
from harness.report.parts import ReportTable, Section, first_of, mean_cell, mean_dot, with_unit
from harness.report.sweeps import sweep_figures

MAX_MEASURES = 12
MAX_NODE_SERIES = 8
MAX_REGIONS = 20
ABOVE_IDLE = Measure("dynamic_energy_j", "Energy above idle", "J")


def workload_section(costs: Costs, origin: str) -> Section:
    """Draw a curve for each swept parameter, and each workload's energy and performance."""
    per_work, metrics = costs.outcomes()
    rates = [metric for metric in metrics if metric.unit.endswith("/s")]
    rates.sort(key=lambda rate: -sum(is_known([one], rate) for one in costs.standings))
    speed = [*rates[: MAX_MEASURES - 1], TIME, *(m for m in metrics if m not in rates)]
    names = list(dict.fromkeys(standing.workload for standing in costs.standings))
    caption = first_of(MAX_CATEGORIES, len(names), "workloads").strip()
    figures, shown = sweep_figures(costs, origin), names[:MAX_CATEGORIES]
    energy = [ENERGY, POWER, ABOVE_IDLE, *per_work]
    for title, measures in (("Energy", energy), ("Performance", speed)):
        views = [view for measure in measures if (view := _by_workload(costs, shown, measure))]
        if views:
            figures.append(Figure(f"{title} by workload", views[:MAX_MEASURES], origin, caption))
    runs = _stacked({campaign.name: campaign.runs for campaign in costs.campaigns})
    by_node = _stacked({campaign.name: repetitions(campaign.runs) for campaign in costs.campaigns})
    tables = run_table(runs)
    if by_node["node"].nunique() > 1:
        figures += _node_figure(by_node, origin)
        tables[:0] = _node_table(by_node)
    lead = "Warm-ups, failed runs and suspect ones stay out of the figures."
    if runs.duplicated(["campaign", "index"]).any():
        lead += " The nodes of one job are added up, and independent copies are averaged."
    return Section("Workloads", figures, tables, lead)


def _stacked(frames: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Join the campaigns' tables. The column `campaign` is empty if there is only one."""
    named = [
        frame.assign(campaign=name if len(frames) > 1 else "") for name, frame in frames.items()
    ]
    return pd.concat([frame for frame in named if len(frame)] or named, ignore_index=True)


def _by_workload(costs: Costs, names: list[str], measure: Measure) -> View | None:
    series: dict[str, list[Dot]] = defaultdict(list)
    for own in costs.standings:
        if own.workload in names and is_known([own], measure):
            dot = mean_dot(own.workload, *mean_of(own, measure))
            series[own.campaign.removeprefix("/")].append(dot)
    name = with_unit(measure.name, measure.unit)
    return dot_plot(name, series, "Workload", measure.name, measure.unit) if series else None


def _node_figure(means: pd.DataFrame, origin: str) -> list[Figure]:
    means = means.dropna(subset="energy_j").sort_values("workload", key=natural_order)
    nodes = (means["node"] + " in " + means["campaign"]).str.removesuffix(" in ")
    count = means["workload"].nunique()
    if not 1 < nodes.nunique() <= MAX_NODE_SERIES or count > MAX_CATEGORIES:
        return []
    series = {
        str(node): [
            mean_dot(*row) for row in rows[["workload", "energy_j", "energy_ci_j"]].to_numpy()
        ]
        for node, rows in means.groupby(nodes)
    }
    return [
        Figure("Energy on each node", [dot_plot("", series, "Workload", "Energy", "J")], origin)
    ]


def _node_table(means: pd.DataFrame) -> list[ReportTable]:
    rows = [
        [
            *(row["workload"], row["campaign"], row["node"]),
            mean_cell(row["energy_j"], row["energy_ci_j"]),
            mean_cell(row["runtime_s"], row["runtime_ci_s"]),
            row["runs"],
        ]
        for row in means.head(parts.MAX_TABLE_ROWS).to_dict("records")
    ]
    headers = ["Workload", "Campaign", "Node", "Energy (J)", "Time (s)", "Runs"]
    return parts.table("Each node's means, with 95% intervals", headers, rows, total=len(means))


def run_table(runs: pd.DataFrame) -> list[ReportTable]:
    """List every run, with those that did not pass first."""
    total = len(runs)
    runs = runs.sort_values("status", key=lambda status: status == "ok", kind="stable")
    runs = runs.head(parts.MAX_TABLE_ROWS)
    shown = {
        "Workload": runs["workload"],
        "Campaign": runs.get("campaign", runs.get("source")),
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
    rows = parts.frame_rows(pd.DataFrame(shown))
    return parts.table("Every run on every node", list(shown), rows, total=total)


def region_section(costs: Costs, origin: str) -> Section:
    """Draw and list the phases that the programs announced."""
    found = _stacked({campaign.name: regions(campaign.dataset) for campaign in costs.campaigns})
    views = []
    groups = list(found.dropna(subset="energy_j").groupby(["workload", "campaign"], sort=False))
    for (workload, campaign), own in groups[:MAX_VIEWS]:
        totals_j = own.groupby("region")["total_energy_j"].sum()
        shown = own[own["region"].isin(totals_j.nlargest(MAX_REGIONS).index)]
        series = {
            str(node): [
                mean_dot(*row) for row in rows[["region", "energy_j", "energy_ci_j"]].values
            ]
            for node, rows in list(shown.groupby("node"))[:MAX_NODE_SERIES]
        }
        name = f"{workload} in {campaign}" if campaign else str(workload)
        note = first_of(MAX_REGIONS, len(totals_j), "regions", "costliest")
        note += first_of(MAX_NODE_SERIES, own["node"].nunique(), "nodes")
        view = dot_plot(name, series, "Region", "Energy, each time", "J")
        views.append(replace(view, note=note.strip()))
    rows = [
        [
            *(row["region"], row["workload"], row["campaign"], row["node"]),
            mean_cell(row["energy_j"], row["energy_ci_j"]),
            *(row["runtime_s"], row["mean_power_w"], row["count"], row["method"], row["message"]),
        ]
        for row in found.head(parts.MAX_TABLE_ROWS).to_dict("records")
    ]
    headers = ["Region", "Workload", "Campaign", "Node", "Energy (J)", "Time (s)", "Mean power (W)"]
    tables = parts.table(
        "Each region, each time that it ran",
        [*headers, "Times", "From", "Note"],
        rows,
        opened=len(found) <= 3 * parts.MAX_OPEN_ROWS,
        caption="A direct energy is from the region's own readings. A pooled one is fitted to all "
        "its repetitions, since it is too short for the meter.",
        total=len(found),
    )
    caption = first_of(MAX_VIEWS, len(groups), "workloads").strip()
    figures = [Figure("Energy by region", views, origin, caption)] if views else []
    return Section("Regions", figures, tables, "A region is a phase of a run that has a name.")
