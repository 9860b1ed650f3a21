"""Energy and performance for each workload, and frequency sweeps."""

import re

import pandas as pd

from harness.dataset.runs import METRIC, repetitions
from harness.dataset.tables import Dataset
from harness.report import parts
from harness.report.parts import Figure, Section, Series, Table, View, axis, first_of, with_unit

FREQUENCY = "freq_mhz"
MAX_NODE_SERIES = 8
MAX_MEASURES = 12
MAX_SWEEPS = 24
MAX_MEANS = 4000
INTERVALS = "Means with 95% intervals over repetitions; a single run has none."

Measure = tuple[str, str, str]
"""A column of `runs`, what to call it, and its unit."""

ENERGY: Measure = ("energy_j", "Energy", "J")
POWER: Measure = ("mean_power_w", "Mean power", "W")
DURATION: Measure = ("duration_s", "Duration", "s")


def good(runs: pd.DataFrame) -> pd.DataFrame:
    return runs[(runs["status"] == "ok") & ~runs["warmup"] & ~runs["suspect"]]


def is_variant(runs: pd.DataFrame) -> "pd.Series[bool]":
    """Mark the runs that loop a kernel, whose time and energy are for one call."""
    if "loop_energy_j" not in runs:
        return pd.Series(False, runs.index)
    # A variant that failed made no call, but lies among those that did.
    return runs["calls"].notna().groupby(runs.get("source", runs["node"].notna())).transform("any")


def workload_section(dataset: Dataset, runs: pd.DataFrame) -> Section:
    origin, columns = dataset.metadata.origin, dataset.metadata.columns["runs"]
    names = sorted(good(runs)["workload"].unique())
    count = min(parts.MAX_CATEGORIES, max(MAX_MEANS // runs["node"].nunique(), 1))
    shown = good(runs[runs["workload"].isin(names[:count])])
    caption = INTERVALS + first_of(count, len(names), "workloads")
    efficiency = [(n, n, c.unit) for n, c in columns.items() if n.startswith("energy_j_per_")]
    energy = [ENERGY, POWER, ("dynamic_energy_j", "Energy above idle", "J"), *efficiency]
    metrics = [
        (n, n, c.unit) for n, c in columns.items() if (c.meaning, c.role) == (METRIC, "outcome")
    ]
    rates = [metric for metric in metrics if metric[2].endswith("/s")]
    rates.sort(key=lambda rate: -shown[rate[0]].count())
    speed = [*rates[: MAX_MEASURES - 1], DURATION, *(m for m in metrics if m not in rates)]
    figures = []
    for title, measures in (("Energy", energy), ("Performance", speed)):
        known = [measure for measure in measures if shown[measure[0]].notna().any()]
        if views := [_by_workload(shown, measure) for measure in known[:MAX_MEASURES]]:
            figures.append(Figure(f"{title} by workload", views, origin, caption))
    figures += _sweeps(good(runs), origin)
    lead = "Warm-ups, failed runs and suspect ones stay out of the figures. " + boundary(dataset)
    means = repetitions(runs)
    headers = ["Workload", "Node", "Runs", "Duration (s)", "± (s)", "Energy (J)", "± (J)"]
    repeated = (means["runs"] > 1).any()
    tables = parts.table("Means, with 95% intervals", headers, _rows(means) if repeated else [])
    return Section("Workloads", figures, tables + run_table(runs), lead)


def boundary(dataset: Dataset) -> str:
    """Say what the joules cover, since a component's are not its node's."""
    sources = ", ".join(sorted(dataset.runs["energy_source"].dropna().unique())[:6])
    site = dataset.metadata.columns["runs"]["energy_j"].site
    return with_unit(f"Energy is from {sources}", site) + "." if sources else ""


def run_table(runs: pd.DataFrame) -> list[Table]:
    runs = runs.sort_values("status", key=lambda status: status == "ok", kind="stable")
    looped = is_variant(runs).all()
    shown = {
        "Workload": runs["workload"],
        "Run": runs["run"].astype(object).mask(runs["warmup"], "warm-up"),
        "Node": runs["node"],
        "Status": runs["status"].mask(runs["suspect"], runs["status"] + ", suspect"),
        "Time a call (s)" if looped else "Duration (s)": runs[
            "runtime_s" if looped else "duration_s"
        ],
        "Energy a call (J)" if looped else "Energy (J)": runs["energy_j"],
        "± (J)": runs["energy_uncertainty_j"],
        "Mean power (W)": runs["mean_power_w"],
        "Coverage (%)": 100 * runs["coverage"],
        "Note": runs["message"],
    }
    return parts.table("Every run on every node", list(shown), _rows(pd.DataFrame(shown)))


def _rows(frame: pd.DataFrame) -> list[list[object]]:
    return list(frame.astype(object).to_numpy().tolist())


def _means(runs: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return `repetitions` with another column in the place of energy."""
    return repetitions(runs.assign(energy_j=runs[column])).dropna(subset="energy_j")


def _natural(names: "pd.Series[str]") -> "pd.Series[str]":
    """Sort 800MHz before 1200MHz."""
    return names.str.replace(r"\d+", lambda digits: digits[0].zfill(12), regex=True)


def _by_workload(runs: pd.DataFrame, measure: Measure) -> View:
    column, name, unit = measure
    means = _means(runs, column).sort_values("workload", key=_natural, kind="stable")
    few = means["node"].nunique() <= MAX_NODE_SERIES
    series = [
        Series(str(node), *(rows[c].tolist() for c in ("workload", "energy_j", "energy_ci_j")))
        for node, rows in (means.groupby("node") if few else [("each node", means)])
    ]
    return parts.dot_plot(with_unit(name, unit), series, name, unit)


def _sweeps(runs: pd.DataFrame, origin: str) -> list[Figure]:
    if FREQUENCY not in runs or not pd.api.types.is_numeric_dtype(runs[FREQUENCY]):
        return []
    runs = runs.dropna(subset=FREQUENCY)
    clocks_mhz = dict(zip(runs["workload"], runs[FREQUENCY], strict=True))
    stems = {
        name: re.sub(rf"_{mhz:.0f}MHz(?=(_(no)?boost)?$)", "", name)
        for name, mhz in clocks_mhz.items()
    }
    figures = []
    for column, name, unit in (ENERGY, DURATION, POWER):
        means = _means(runs, column)
        means = means.assign(
            stem=means["workload"].map(stems), mhz=means["workload"].map(clocks_mhz)
        )
        means = means[means.groupby(["stem", "node"])["mhz"].transform("nunique") > 1]
        by_node = list(means.groupby("node"))
        views = [_sweep(str(node), rows, name, unit) for node, rows in by_node[: parts.MAX_VIEWS]]
        caption = INTERVALS + first_of(MAX_SWEEPS, means["stem"].nunique(), "workloads")
        caption += first_of(parts.MAX_VIEWS, len(by_node), "nodes")
        if views:
            figures.append(Figure(f"{name} by frequency", views, origin, caption))
    return figures


def _sweep(node: str, means: pd.DataFrame, name: str, unit: str) -> View:
    data = []
    for index, (stem, rows) in enumerate(
        list(means.sort_values("mhz").groupby("stem"))[:MAX_SWEEPS]
    ):
        style = parts.marker(index)
        intervals = parts.bars(style["color"], rows["energy_ci_j"].tolist())
        trace = parts.dots(str(stem), rows["mhz"].tolist(), rows["energy_j"].tolist(), style)
        data.append(trace | {"mode": "lines+markers", "error_y": intervals})
    layout = {
        "xaxis": axis("Frequency", "MHz"),
        "yaxis": axis(name, unit, **parts.scale(means["energy_j"].tolist())),
        "showlegend": True,
    }
    return View(node, data, layout)
