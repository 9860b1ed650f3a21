"""A model's held-out estimates beside the measurements, as Da Costa et al. (2020) draw them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from harness.core.gaps import gap_limit_s
from harness.models.model import Card
from harness.models.scoring.scores import Points
from harness.models.scoring.splits import split_title
from harness.report import parts
from harness.report.figures import MAX_VIEWS, Axis, Figure, Series, View, axis_for
from harness.report.time_axis import TimeAxis

BINS = 50


def estimate_figures(card: Card, points: Points, clock: TimeAxis | None) -> list[Figure]:
    """Draw a model's held-out estimates and residuals. `clock` is the recording's time axis."""
    names = ("time_s", "node", "workload", "measured", "estimated")
    frame = pd.DataFrame({name: getattr(points, name) for name in names}).astype({"time_s": float})
    frame["residual"] = frame["measured"] - frame["estimated"]
    scored = next((s.rows for s in card.scores if s.split == points.split), len(frame))
    caption = f"On {split_title(points.split)}."
    if scored > len(frame):
        caption += f" An even sample of {len(frame):,} of the {scored:,} rows is drawn."
    figures = []
    if not card.variants and len(timed := frame.dropna(subset="time_s")):
        start_s, end_s = timed["time_s"].min(), timed["time_s"].max()
        if clock is None or start_s < clock.start_s - 60 or end_s > clock.end_s + 60:
            clock = TimeAxis(start_s, end_s)
        nodes = list(timed.sort_values("time_s").groupby("node"))
        pairs = [_in_time(card, str(n), rows, clock) for n, rows in nodes[:MAX_VIEWS]]
        more = caption + parts.first_of(MAX_VIEWS, len(nodes), "nodes")
        titles = "Estimate and measurement over time", "Residuals over time"
        for title, views in zip(titles, zip(*pairs, strict=True), strict=True):
            figures.append(Figure(title, list(views), card.origin, more, wide=True))
    return [
        *figures,
        Figure("Estimate against measurement", [_regression(card, frame)], card.origin, caption),
        Figure("Histogram of residuals", [_histogram(card, frame)], card.origin, caption),
    ]


def _in_time(card: Card, node: str, rows: pd.DataFrame, clock: TimeAxis) -> tuple[View, View]:
    steps_s = np.diff(rows["time_s"])
    usual_s = float(np.median(steps_s)) if len(steps_s) else 0
    pauses = np.flatnonzero(steps_s > gap_limit_s(usual_s)) + 1  # no line crosses one

    def broken(values: list[Any], blank: str | None = None) -> list[Any]:
        return list(np.insert(np.array(values, dtype=object), pauses, np.array(blank)))

    time, names = clock.shown(rows["time_s"]), rows["workload"].tolist()
    both = [
        Series(name, broken(time), broken(_short(rows[name])), colour, line="straight", width=1.3)
        for name, colour in (("measured", "ink"), ("estimated", "orange"))
    ]
    both[0] = replace(both[0], labels=broken(names, ""))
    residuals = Series("", time, _short(rows["residual"]), "blue", "circle", 4, 0.7, labels=names)
    return (
        View(node, clock.axis(), Axis(card.target, card.unit), both, height=230),
        View(node, clock.axis(), Axis("Residual", card.unit), [residuals], height=150),
    )


def _short(values: "pd.Series[float]") -> list[float]:
    """Return values to six digits, which halves their share of the page."""
    return [float(f"{value:.6g}") for value in values]


def _regression(card: Card, frame: pd.DataFrame) -> View:
    measured, estimated = _short(frame["measured"]), _short(frame["estimated"])
    ends, names = [min(measured), max(measured)], frame["workload"].tolist()
    series = [
        Series("held out", measured, estimated, "blue", "circle", 5, 0.45, labels=names),
        Series("equal", ends, ends, "grey", line="straight", dash="dash"),
    ]
    across, upright = (
        axis_for(f"{side} {card.target}", card.unit, measured + estimated, from_zero=False)
        for side in ("Measured", "Estimated")
    )
    note = ""
    if not math.isclose(*ends) and across.kind == "linear":
        slope, offset = np.polyfit(measured, estimated, 1).tolist()
        fitted = [slope * end + offset for end in ends]
        series.append(Series("regression", ends, fitted, "orange", line="straight"))
        note = f"slope {slope:.3f}, offset {parts.rounded(offset)} {card.unit}"
    return View("", across, upright, series, note=note)


def _histogram(card: Card, frame: pd.DataFrame) -> View:
    residuals = frame["residual"]
    counts, edges = np.histogram(residuals.round(9), min(BINS, math.isqrt(4 * len(frame))))
    middles = ((edges[1:] + edges[:-1]) / 2).tolist()
    columns = Series("", middles, counts.tolist(), column_width=float(edges[1] - edges[0]))
    mean, deviation = parts.rounded(residuals.mean()), parts.rounded(residuals.std(ddof=0))
    note = f"mean {mean} {card.unit}, deviation {deviation} {card.unit}"
    across = Axis("Measured less estimated", card.unit)
    return View("", across, Axis("Rows", from_zero=True), [columns], note=note)
