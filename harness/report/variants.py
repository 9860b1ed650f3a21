"""Code variants: the Pareto front, and how a search went."""

import itertools
import math
from collections.abc import Sequence

import pandas as pd

from harness.dataset.store import Dataset
from harness.dataset.summary import FREQUENCY
from harness.report import parts
from harness.report.parts import (
    BLUE,
    GREEN,
    GREY,
    RED,
    Figure,
    PlotlyJson,
    Section,
    View,
    axis,
    dots,
)
from harness.report.workloads import boundary, run_table, sound_runs
from harness.tuning.tuning import TuningFile, TuningRow, pareto_front, variants_of, within

MAX_DOTS = 5000
NEAR = 1.5
FEWEST_NEAR = 10
OUTCOMES = {
    "runtime_s": ("Time", "s"),
    "power_w": ("Power", "W"),
    "energy_j": ("Energy", "J"),
    "edp_js": ("Energy-delay product", "J s"),
}
FRONT = "No variant beats one on the front in both time and energy."


def tuning_section(tuning: TuningFile) -> Section:
    """Draw a tuning's Pareto front and the course of its search."""
    names, origin = tuning.parameters, tuning.origin
    variants, figures = variants_of(tuning.history, names), []
    if tuning.pareto:
        figures.append(Figure("Pareto front", _tuned_fronts(tuning, variants), origin, FRONT))
    if view_of_search := _progress(tuning):
        figures.append(Figure("The search", [view_of_search], origin))
    winner = [tuning.best] if tuning.best else []
    tables = _table("The winner", winner, names, opened=True)
    tables += _table("The Pareto front", tuning.pareto, names)
    tables += _table("Every measurement", tuning.history, [*names, "stage", "status", "message"])
    lead = f"Power and energy cover: {tuning.covers}." if tuning.covers else ""
    return Section("Tuning", figures, tables, lead)


def _tuned_fronts(tuning: TuningFile, variants: list[TuningRow]) -> list[View]:
    """A few slow variants squeeze the front into a corner, so it gets a close view too."""
    names, front = tuning.parameters, tuning.pareto
    limits = {name: NEAR * max(row[name] for row in front) for name in ("runtime_s", "energy_j")}
    near = within([row for row in variants if limits.keys() <= row.keys()], limits)
    views = [_front("All variants", variants, front, names)]
    if FEWEST_NEAR <= len(near) < len(variants):
        views.insert(0, _front("Near the front", near, front, names))
    for view in views:
        for name, row, style in (
            ("winner", tuning.best, {"color": RED, "symbol": "star", "size": 15}),
            ("untransformed", tuning.baseline, {"color": GREEN, "symbol": "x", "size": 11}),
        ):
            if row and "energy_j" in row and (view is views[-1] or row is tuning.best):
                view.data.append(_dots(name, [row], "runtime_s", "energy_j", style, names))
    return views


def variant_section(dataset: Dataset, attempts: pd.DataFrame) -> Section:
    """Draw a campaign over variants. Those of different sizes, or campaigns, are drawn apart."""
    origin, columns = dataset.metadata.origin, dataset.metadata.columns["runs"]
    names = [name for name, column in columns.items() if column.role == "parameter"]
    names = [name for name in names if attempts[name].notna().any()]
    names[:0] = ["source"] if "source" in attempts and attempts["source"].nunique() > 1 else []
    runs = sound_runs(attempts).assign(power_w=lambda rows: rows["mean_power_w"])
    outcomes = [name for name in OUTCOMES if name in runs and runs[name].notna().any()]
    if "runtime_s" not in outcomes or not names:
        return Section("Variants", [], run_table(attempts))
    medians = runs.groupby(names, dropna=False)[outcomes].median().reset_index()
    apart = [name for name in ("source", "size") if name in names]
    sizes = list(medians.groupby(apart, dropna=False)) if apart else [((), medians)]
    fronts, ranks, clocks, best = [], [], [], []
    for size, frame in sizes[: parts.MAX_VIEWS]:
        title = ", ".join(f"{name} {parts.cell(v)}" for name, v in zip(apart, size, strict=True))
        rows = [
            {str(name): value for name, value in row.items() if value == value}
            for row in frame.sort_values("runtime_s").to_dict("records")
        ]
        if front := pareto_front(rows):
            fronts.append(_front(title, rows, front, names, len(sizes)))
            best += front
        ranked = [row | {"rank": rank} for rank, row in enumerate(rows, 1)]
        ranks.append(_cloud(title, ranked, "rank", "runtime_s", names, len(sizes)))
        if front and FREQUENCY in names and frame[FREQUENCY].nunique() > 1:
            clocks.append(_cloud(title, rows, FREQUENCY, "energy_j", names, len(sizes)))
    figures = [
        Figure("Pareto front", fronts, origin, FRONT),
        Figure("Variants from fastest to slowest", ranks, origin),
        Figure("Energy by frequency", clocks, origin),
    ]
    lead = "Time and energy are for one call, as medians over a variant's runs. " + boundary(
        dataset
    )
    tables = _table("The Pareto front", best, names) + run_table(attempts)
    return Section("Variants", [figure for figure in figures if figure.views], tables, lead)


def _axis(name: str, rows: Sequence[TuningRow]) -> PlotlyJson:
    if name not in OUTCOMES:
        return axis("Frequency", "MHz") if name == FREQUENCY else axis("Variant, by rank")
    quantity, unit = OUTCOMES[name]
    return axis(quantity, unit, **parts.scale([row.get(name) for row in rows], from_zero=False))


def _dots(
    name: str, rows: Sequence[TuningRow], x: str, y: str, style: PlotlyJson, names: list[str]
) -> PlotlyJson:
    settings = [", ".join(f"{key}={row[key]}" for key in names if key in row) for row in rows]
    return dots(
        name,
        [row.get(x) for row in rows],
        [row.get(y) for row in rows],
        style,
        text=[parts.label(text, 120) for text in settings],
        hovertemplate="%{text}<br>%{x:.4~g}, %{y:.4~g}",
    )


def _cloud(title: str, rows: list[TuningRow], x: str, y: str, names: list[str], views: int) -> View:
    stride = max(math.ceil(len(rows) * views / MAX_DOTS), 1)
    name = "variants" if stride == 1 else f"variants (one in {stride})"
    style = {"color": GREY, "size": 6, "opacity": 0.6}
    layout = {"xaxis": _axis(x, rows), "yaxis": _axis(y, rows), "showlegend": True}
    return View(title, [_dots(name, rows[::stride], x, y, style, names)], layout)


def _front(
    title: str, rows: list[TuningRow], front: list[TuningRow], names: list[str], views: int = 1
) -> View:
    view = _cloud(title, rows, "runtime_s", "energy_j", names, views)
    steps = _dots("Pareto front", front, "runtime_s", "energy_j", parts.marker(0), names)
    view.data.append(steps | {"mode": "lines+markers", "line": {"shape": "hv", "width": 1.5}})
    return view


def _progress(tuning: TuningFile) -> View | None:
    objective, names = tuning.objective, tuning.parameters
    rows = [
        row | {"order": order}
        for order, row in enumerate(tuning.history, 1)
        if row["status"] == "ok" and row.get(objective) is not None
    ]
    if not rows or objective not in OUTCOMES:
        return None
    stride = math.ceil(len(rows) / MAX_DOTS)
    least = list(itertools.accumulate((row[objective] for row in rows), min))
    limited = tuning.power_cap_w is not None or tuning.slowdown_pct is not None
    data = [
        parts.line(
            "least so far (limits aside)" if limited else "least so far",
            [row["order"] for row in rows[::stride]],
            least[::stride],
            {"color": BLUE, "shape": "hv", "width": 1.5},
        )
    ]
    for index, stage in enumerate(dict.fromkeys(row["stage"] for row in rows), 1):
        own = [row for row in rows[::stride] if row["stage"] == stage]
        data.append(_dots(str(stage), own, "order", objective, parts.marker(index, 6), names))
    return View("", data, {"xaxis": axis("Measurement, in order"), "yaxis": _axis(objective, rows)})


def _table(
    title: str, rows: Sequence[TuningRow], names: list[str], *, opened: bool = False
) -> list[parts.ReportTable]:
    headers = [*names, *(parts.with_unit(*outcome) for outcome in OUTCOMES.values())]
    cells = [[row.get(name) for name in (*names, *OUTCOMES)] for row in rows]
    return parts.table(title, headers, cells, opened=opened)
