"""A model's held-out estimates beside the measurements, as Da Costa et al. (2020) draw them."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from harness.core.gaps import gap_limit_s
from harness.models.model import Card
from harness.models.scoring.scores import Points
from harness.models.scoring.splits import split_title
from harness.report import parts
from harness.report.parts import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    Figure,
    PlotlyJson,
    View,
    axis,
    dots,
    label,
    line,
)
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
        pairs = [_in_time(card, str(n), rows, clock) for n, rows in nodes[: parts.MAX_VIEWS]]
        more = caption + parts.first_of(parts.MAX_VIEWS, len(nodes), "nodes")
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

    def broken(values: Sequence[object]) -> list[object]:
        return list(np.insert(np.array(values, dtype=object), pauses, np.array(None)))

    time, text = clock.shown(rows["time_s"]), [label(name) for name in rows["workload"].tolist()]
    measured, estimated = (broken(rows[name].tolist()) for name in ("measured", "estimated"))
    both = [
        line("measured", broken(time), measured, {"color": INK, "width": 1.3}, text=broken(text)),
        line("estimated", broken(time), estimated, {"color": ORANGE, "width": 1.3}),
    ]
    style = {"color": BLUE, "size": 4, "opacity": 0.7}
    residuals = dots("residual", time, rows["residual"].round(6).tolist(), style, text=text)
    across = clock.axis() | {"range": clock.shown([clock.start_s, clock.end_s])}
    upper = {"xaxis": across, "yaxis": axis(card.target, card.unit, fixedrange=True)}
    lower = {"xaxis": across, "yaxis": axis("Residual", card.unit), "height": 230}
    return View(node, both, upper | {"height": 320}), View(node, [residuals], lower)


def _regression(card: Card, frame: pd.DataFrame) -> View:
    measured, estimated = frame["measured"].tolist(), frame["estimated"].tolist()
    ends = [min(measured), max(measured)]
    style = {"color": BLUE, "size": 5, "opacity": 0.45}
    text = [label(name) for name in frame["workload"].tolist()]
    data = [
        dots("held out", measured, estimated, style, text=text),
        line("equal", ends, ends, {"color": GREY, "width": 1.5, "dash": "dash"}),
    ]
    note, scale = "", parts.scale(measured + estimated, from_zero=False)
    if not math.isclose(*ends) and not scale:
        slope, offset = np.polyfit(measured, estimated, 1).tolist()
        fitted = [slope * end + offset for end in ends]
        data.append(line("regression", ends, fitted, {"color": ORANGE, "width": 1.5}))
        note = f"slope {slope:.3f}, offset {parts.rounded(offset)} {card.unit}"
    layout: PlotlyJson = {
        "xaxis": axis(f"Measured {card.target}", card.unit, **scale),
        "yaxis": axis(f"Estimated {card.target}", card.unit, **scale),
    }
    return View("", data, layout, note=note)


def _histogram(card: Card, frame: pd.DataFrame) -> View:
    residuals = frame["residual"]
    counts, edges = np.histogram(residuals.round(9), min(BINS, math.isqrt(4 * len(frame))))
    middles = ((edges[1:] + edges[:-1]) / 2).tolist()
    columns = {"type": "bar", "x": middles, "y": counts.tolist(), "marker": {"color": BLUE}}
    layout = {
        "xaxis": axis("Measured less estimated", card.unit),
        "yaxis": axis("Rows"),
        "bargap": 0.05,
    }
    mean, deviation = parts.rounded(residuals.mean()), parts.rounded(residuals.std(ddof=0))
    note = f"mean {mean} {card.unit}, deviation {deviation} {card.unit}"
    return View("", [columns | {"name": "rows"}], layout, note=note)
