"""Code variants: the winner, the Pareto front, and how a search went."""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import Any

import pandas as pd

from harness.core.formatting import plural
from harness.dataset.store import Dataset
from harness.dataset.summary import FREQUENCY, is_sound
from harness.report import parts
from harness.report.costs import boundary
from harness.report.figures import MAX_VIEWS, Axis, Figure, Series, View, axis_for, marker
from harness.report.parts import Answer, ReportTable, Section, exact, rounded
from harness.report.workloads import run_table
from harness.tables.columns import classify
from harness.tuning.tuning import TuningFile, TuningRow, pareto_front, variants_of, within

MAX_DOTS = 3000
NEAR = 1.5
FEWEST_NEAR = 10
OUTCOMES = {
    "runtime_s": ("Time", "s"),
    "power_w": ("Power", "W"),
    "energy_j": ("Energy", "J"),
    "edp_js": ("Energy-delay product", "J s"),
}
FRONT = "No variant beats one on the front in both time and energy."


def tuning_answer(tuning: TuningFile) -> Answer:
    """Name the winner, and say what it gains over the other variants."""
    best, names, objective = tuning.best, tuning.parameters, tuning.objective
    if best is None:
        return Answer("The search found no winner")
    quantity, unit = OUTCOMES.get(objective, (objective, ""))
    variants = [row for row in variants_of(tuning.history, names) if row.get(objective)]
    timed = [row for row in variants if row.get("runtime_s")]
    rivals: dict[str, TuningRow] = {}
    if tuning.baseline and tuning.baseline.get(objective):
        rivals["the untransformed source"] = tuning.baseline
    if len(variants) > 1:
        middle = statistics.median_low(row[objective] for row in variants)
        median = next(row for row in variants if row[objective] == middle)
        rivals[f"the median of the {plural(len(variants), 'variant')} measured"] = median
    if len(timed) > 1 and objective != "runtime_s":
        rivals["the fastest variant measured"] = min(timed, key=lambda row: row["runtime_s"])
    findings = [_gain(best, rival, row, names, objective) for rival, row in rivals.items()]
    if interval := tuning.ratio_intervals.get(objective):
        findings.append(
            f"With 95% confidence, its {quantity.lower()} is {interval[0]:.0%} to {interval[1]:.0%}"
            " of the untransformed source's."
        )
    roles = {"the winner": best, **rivals}
    rows = [row | {"Variant": role.removeprefix("the ")} for role, row in roles.items()]
    return Answer(
        f"The winner's {quantity.lower()} is {rounded(best[objective])} {unit}",
        _table("The winner, beside other variants", rows, ["Variant", *names], opened=True),
        [f"The winner is {_setting(best, names)}.", *findings],
    )


def _gain(best: TuningRow, rival: str, row: TuningRow, names: list[str], objective: str) -> str:
    if all(name in row and row[name] == best[name] for name in names):
        return f"It is also {rival}."
    changes = []
    for key in dict.fromkeys([objective, "runtime_s"]):
        if best.get(key) and row.get(key):
            change = best[key] / row[key] - 1
            quantity = OUTCOMES.get(key, (key,))[0].lower()
            changes.append(f"{abs(change):.1%} {'more' if change > 0 else 'less'} {quantity}")
    return f"It takes {' and '.join(changes)} than {rival}."


def _setting(row: TuningRow, names: Sequence[str]) -> str:
    return ", ".join(f"{name} = {exact(row[name]).text}" for name in names if name in row)


def tuning_section(tuning: TuningFile) -> Section:
    """Draw a tuning's Pareto front and the course of its search."""
    names, origin = tuning.parameters, tuning.origin
    variants, figures = variants_of(tuning.history, names), []
    if tuning.pareto:
        figures.append(Figure("Pareto front", _tuned_fronts(tuning, variants), origin, FRONT))
    if view_of_search := _progress(tuning):
        figures.append(Figure("The search", [view_of_search], origin))
    tables = _table("The Pareto front", tuning.pareto, names)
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
            ("winner", tuning.best, {"colour": "red", "symbol": "star", "size": 15}),
            ("untransformed", tuning.baseline, {"colour": "green", "symbol": "cross", "size": 11}),
        ):
            if row and "energy_j" in row and (view is views[-1] or row is tuning.best):
                view.series.append(_dots(name, [row], "runtime_s", "energy_j", names, style))
    return views


def variant_parts(dataset: Dataset, attempts: pd.DataFrame) -> tuple[Answer, Section]:
    """Show a campaign over variants. Those of different sizes, or campaigns, are drawn apart."""
    origin, columns = dataset.metadata.origin, dataset.metadata.columns["runs"]
    names = [name for name, column in columns.items() if column.role == "parameter"]
    names = [name for name in names if attempts[name].notna().any()]
    names[:0] = ["source"] if "source" in attempts and attempts["source"].nunique() > 1 else []
    runs = attempts[is_sound(attempts)].assign(power_w=lambda rows: rows["mean_power_w"])
    outcomes = [name for name in OUTCOMES if name in runs and runs[name].notna().any()]
    if "runtime_s" not in outcomes or not names:
        return Answer("No variant gave a sound result"), Section(
            "Variants", [], run_table(attempts)
        )
    answer, figures = compared_variants(runs, names, outcomes, origin)
    lead = "Time and energy are for one call, as medians over a variant's runs. "
    return answer, Section("Variants", figures, run_table(attempts), lead + boundary(dataset))


def compared_variants(
    runs: pd.DataFrame, names: list[str], outcomes: list[str], origin: str
) -> tuple[Answer, list[Figure]]:
    """Return the best variants and the figures of all. `outcomes` must have `runtime_s`."""
    medians = runs.groupby(names, dropna=False)[outcomes].median().reset_index()
    medians = medians.dropna(subset="runtime_s")
    apart = [name for name in names if name == "source" or "size" in classify(name).stands_for]
    sizes = list(medians.groupby(apart, dropna=False)) if apart else [((), medians)]
    fronts, ranks, clocks, best = [], [], [], []
    for size, frame in sizes[:MAX_VIEWS]:
        title = ", ".join(f"{name} {exact(v).text}" for name, v in zip(apart, size, strict=True))
        rows = [
            {str(name): value for name, value in row.items() if value == value}
            for row in frame.sort_values("runtime_s").to_dict("records")
        ]
        if front := pareto_front(rows):
            fronts.append(_front(title, rows, front, names, len(sizes)))
        best += front or rows[:1]
        ranked = [row | {"rank": rank} for rank, row in enumerate(rows, 1)]
        ranks.append(_cloud(title, ranked, "rank", "runtime_s", names, len(sizes)))
        if front and FREQUENCY in names and frame[FREQUENCY].nunique() > 1:
            clocks.append(_cloud(title, rows, FREQUENCY, "energy_j", names, len(sizes)))
    figures = [
        Figure("Pareto front", fronts, origin, FRONT),
        Figure("Variants from fastest to slowest", ranks, origin),
        Figure("Energy by frequency", clocks, origin),
    ]
    key = "energy_j" if "energy_j" in best[-1] else "runtime_s"
    (quantity, unit), where = OUTCOMES[key], f" at {title}" if len(sizes) > 1 else ""
    sentence = f"The least {quantity.lower()} of {plural(len(rows), 'variant')}{where} is "
    answer = Answer(
        f"{sentence}{rounded(best[-1][key])} {unit}",
        _table("The Pareto front" if fronts else "The fastest", best, names, opened=True),
        [f"That variant is {_setting(best[-1], names)}."],
    )
    return answer, [figure for figure in figures if figure.views]


def _axis(name: str, rows: Sequence[TuningRow]) -> Axis:
    if name not in OUTCOMES:
        return (
            Axis("Frequency", "MHz", exact=True) if name == FREQUENCY else Axis("Variant, by rank")
        )
    return axis_for(*OUTCOMES[name], (row.get(name) for row in rows), from_zero=False)


def _dots(
    name: str, rows: Sequence[TuningRow], x: str, y: str, names: list[str], style: dict[str, Any]
) -> Series:
    labels = [_setting(row, names) for row in rows]
    across, upright = ([row.get(key) for row in rows] for key in (x, y))
    return Series(name, across, upright, labels=labels, **style)


def _cloud(title: str, rows: list[TuningRow], x: str, y: str, names: list[str], views: int) -> View:
    stride = max(math.ceil(len(rows) * views / MAX_DOTS), 1)
    name = "variants" if stride == 1 else f"variants (one in {stride})"
    style = {"colour": "grey", "symbol": "circle", "size": 6, "opacity": 0.6}
    dots = _dots(name, rows[::stride], x, y, names, style)
    return View(title, _axis(x, rows), _axis(y, rows), [dots])


def _front(
    title: str, rows: list[TuningRow], front: list[TuningRow], names: list[str], views: int = 1
) -> View:
    view = _cloud(title, rows, "runtime_s", "energy_j", names, views)
    style = marker(0) | {"line": "steps"}
    view.series.append(_dots("Pareto front", front, "runtime_s", "energy_j", names, style))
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
    name = "least so far (limits aside)" if limited else "least so far"
    series = [Series(name, [row["order"] for row in rows[::stride]], least[::stride], line="steps")]
    for index, stage in enumerate(dict.fromkeys(row["stage"] for row in rows), 1):
        own = [row for row in rows[::stride] if row["stage"] == stage]
        series.append(
            _dots(str(stage), own, "order", objective, names, marker(index) | {"size": 6})
        )
    return View("", Axis("Measurement, in order"), _axis(objective, rows), series)


def _table(
    title: str, rows: Sequence[TuningRow], names: list[str], *, opened: bool = False
) -> list[ReportTable]:
    headers = [*names, *(parts.with_unit(*outcome) for outcome in OUTCOMES.values())]
    cells = [
        [*(exact(row.get(name)) for name in names), *(row.get(name) for name in OUTCOMES)]
        for row in rows[: parts.MAX_TABLE_ROWS]
    ]
    return parts.table(title, headers, cells, opened=opened, total=len(rows))
