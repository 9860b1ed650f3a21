"""A curve for each parameter that was swept, through the workloads that differ only in it."""

import re
from collections import defaultdict

import pandas as pd

from harness.dataset.standings import WORK_PARAMETERS, Standing
from harness.dataset.summary import FREQUENCY, natural_order
from harness.report.costs import ENERGY, POWER, TIME, Costs, Measure, is_known, mean_of
from harness.report.figures import Axis, Figure, Series, View, axis_for, marker
from harness.report.parts import exact, first_of, mean_dot, with_unit

MAX_PARAMETERS = 12
MAX_CURVES = 24
MAX_PER_WORK = 4

Curve = dict[str, Standing]
"""By the text of the parameter's value."""


def sweep_figures(costs: Costs, origin: str) -> list[Figure]:
    """Draw energy, time and power against each parameter that has two values or more."""
    families = {
        (campaign.name, run.label): (run.source, run.program)
        for campaign in costs.campaigns
        for run in campaign.plan.runs
    }
    settings = [(standing, _settings(standing)) for standing in costs.standings]
    names = dict.fromkeys(name for _, own in settings for name in own)
    figures = []
    for name in names:
        if name in WORK_PARAMETERS and name != "size":  # such values are other programs
            continue
        groups: dict[object, Curve] = defaultdict(dict)
        for standing, own in settings:
            if name in own:
                stem = _stem(standing.workload, name, own[name])
                family = families.get((standing.campaign, standing.workload), stem)
                others = tuple(item for item in own.items() if item[0] != name)
                groups[standing.campaign, family, others][own[name]] = standing
        if curves := [curve for curve in groups.values() if len(curve) > 1]:
            figures.append(_figure(name, curves, costs, origin))
    return [figure for figure in figures if figure.views][:MAX_PARAMETERS]


def _settings(standing: Standing) -> dict[str, str]:
    names = [name for name, column in standing.columns.items() if column.role == "parameter"]
    values = standing.runs[names].head(1).dropna(axis="columns").to_dict("records")
    return {str(name): exact(value).text for row in values for name, value in row.items()}


def _stem(label: str, name: str, value: str) -> str:
    """Return a workload's label without the last mention of one parameter's value."""
    spelt = rf"(?:{re.escape(name)}[-=]?)?(?<!\d){re.escape(value)}(?:MHz|W)?(?![^\W_])"
    found = list(re.finditer(rf"[_. -]?{spelt}", label))
    return (label[: found[-1].start()] + label[found[-1].end() :] if found else label) or name


def _figure(name: str, curves: list[Curve], costs: Costs, origin: str) -> Figure:
    shown = curves[:MAX_CURVES]
    texts = pd.Series(list(dict.fromkeys(value for curve in shown for value in curve)))
    numbers = pd.to_numeric(texts, errors="coerce")
    quantity, unit = ("Frequency", "MHz") if name == FREQUENCY else (name, "")
    if numbers.notna().all():
        places = dict(zip(texts, numbers.tolist(), strict=True))
        across = axis_for(quantity, unit, places.values(), from_zero=False, exact=True)
    else:
        ordered = texts.sort_values(key=natural_order).tolist()
        places = {text: place for place, text in enumerate(ordered)}
        across = Axis(quantity, unit, "category", names=ordered)
    members = [standing for curve in shown for standing in curve.values()]
    measures = [ENERGY, TIME, POWER, *costs.outcomes()[0]]
    measures = [measure for measure in measures if is_known(members, measure)][: 3 + MAX_PER_WORK]
    views = []
    for measure in measures:
        series = [
            _series(name, curve, places, measure, index, several=costs.several)
            for index, curve in enumerate(shown)
        ]
        upright = axis_for(measure.name, measure.unit, (y for one in series for y in one.y))
        views.append(View(with_unit(measure.name, measure.unit), across, upright, series))
    title = f"One solution by {'frequency' if name == FREQUENCY else name}"
    return Figure(title, views, origin, first_of(MAX_CURVES, len(curves), "workloads").strip())


def _series(
    name: str,
    curve: Curve,
    places: dict[str, float],
    measure: Measure,
    index: int,
    *,
    several: bool,
) -> Series:
    values = sorted(curve, key=places.__getitem__)
    dots = [mean_dot(curve[value].workload, *mean_of(curve[value], measure)) for value in values]
    first = curve[values[0]]
    title = _stem(first.workload, name, values[0])
    return Series(
        f"{title} in {first.campaign.removeprefix('/')}" if several else title,
        [places[value] for value in values],
        [dot.value for dot in dots],
        line="straight",
        labels=[dot.row for dot in dots],
        low=[dot.low for dot in dots],
        high=[dot.high for dot in dots],
        shown=[dot.shown for dot in dots],
        **marker(index),
    )
