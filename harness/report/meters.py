"""Each meter's fitted lag and window, drawn over the sync pattern that they were found from."""

import numpy as np
import pandas as pd

from harness.core.journal import SYNC_PHASES
from harness.core.judge.reasons import explanation
from harness.dataset.metadata import Alignment
from harness.dataset.store import Dataset
from harness.report import parts
from harness.report.parts import BLUE, GREY, INK, ORANGE, Figure, Section, View, axis, dots, line

MAX_FIGURES = 8
MAX_SLOTS = 16
# Slots further apart than this belong to different patterns.
MAX_PAUSE_S = 1.0


def meter_section(dataset: Dataset) -> Section:
    """Draw each meter's alignment, and list the readings that were left out."""
    metadata = dataset.metadata
    patterns = {}
    if metadata.rows.get("phases"):
        slots = dataset.phases[dataset.phases["phase"].isin(SYNC_PHASES)].sort_values("start_s")
        patterns = dict(list(slots.groupby("node")))
    by_channel: dict[str, list[Alignment]] = {}
    for found in metadata.alignment:
        if found.trace.time_s and found.node in patterns:
            by_channel.setdefault(found.channel, []).append(found)
    figures = []
    for channel, fits in list(by_channel.items())[:MAX_FIGURES]:
        views = [v for fit in fits[: parts.MAX_VIEWS] if (v := _view(fit, patterns[fit.node]))]
        caption = parts.first_of(parts.MAX_VIEWS, len(fits), "nodes")
        if views:
            figures.append(Figure(f"Lag and window of {channel}", views, metadata.origin, caption))
    headers = ["Node", "Channel", "Lag (s)", "± (s)", "Window (s)", "Drift (ppm)", "R²", "From"]
    rows = [_row(found) for found in metadata.alignment]
    tables = parts.table("Every power channel", headers, rows, opened=not figures and len(rows) < 9)
    rows = [
        [
            c.node,
            c.channel,
            explanation(c.reason).text,
            f"{pd.Timestamp(c.start_s, unit='s'):%Y-%m-%d %H:%M:%S}",
            c.end_s - c.start_s,
        ]
        for c in metadata.condemned
    ]
    headers = ["Node", "Channel", "What it did", "From (UTC)", "Length (s)"]
    tables += parts.table("Readings that were left out", headers, rows, opened=len(rows) < 9)
    lead = "A reading stamped t is the mean power from t - lag - window to t - lag."
    if figures:
        lead += " Each blue bar is a reading, moved back by the lag and as wide as the window."
    return Section("Meters", figures, tables, lead)


def _row(found: Alignment) -> list[object]:
    name = f"{found.channel} (target)" if found.target else found.channel
    # A clock offset of hours still needs its fraction.
    lag_s = found.lag_s if abs(found.lag_s) < 10 else f"{found.lag_s:.3f}"
    figures = found.uncertainty_s, found.window_s, found.drift_ppm, found.r2
    return [found.node, name, lag_s, *figures, found.basis]


def _view(found: Alignment, slots: pd.DataFrame) -> View | None:
    time_s, reading_w, fitted_w = map(
        np.array, (found.trace.time_s, found.trace.reading_w, found.trace.fitted_w)
    )
    slots = slots[slots["end_s"] > time_s[0]].head(MAX_SLOTS)
    if slots.empty or found.base_w is None or found.gain_w is None:
        return None
    pauses_s = (slots["start_s"] - slots["end_s"].shift()).fillna(0)
    slots = slots[(pauses_s > MAX_PAUSE_S).cumsum() == 0]
    zero_s = slots["start_s"].iloc[0]
    inside = time_s <= slots["end_s"].iloc[-1]
    lag_s = found.lag_s + found.drift_ppm / 1e6 * (time_s + found.lag_s - found.first_s)
    middle_s = (time_s - zero_s)[inside].round(3).tolist()
    stamp_s = (time_s - zero_s + found.window_s / 2 + lag_s)[inside].round(3).tolist()
    readings_w = reading_w[inside].tolist()
    edges_s = (slots[["start_s", "end_s"]].to_numpy() - zero_s).ravel().round(3).tolist()
    levels_w = found.base_w + found.gain_w * (slots["phase"] == "sync_high").to_numpy().repeat(2)
    windows = parts.bars(BLUE, [found.window_s / 2] * len(middle_s))
    data = [
        line("pattern", edges_s, levels_w.tolist(), {"color": ORANGE, "width": 2}),
        line("fit", middle_s, fitted_w[inside].tolist(), {"color": INK, "width": 1}),
        dots("aligned", middle_s, readings_w, {"color": BLUE, "size": 4}, error_x=windows),
    ]
    if abs(found.lag_s) < edges_s[-1]:  # a clock that is hours off would leave the picture
        hollow = {"color": GREY, "symbol": "circle-open", "size": 5}
        data.insert(0, dots("as stamped", stamp_s, readings_w, hollow))
    spread = "" if found.uncertainty_s is None else f" ± {found.uncertainty_s:.3f}"
    result = f"lag {found.lag_s:.3f}{spread} s, window {found.window_s:.3g} s"
    layout = {
        "xaxis": axis("Time in the pattern", "s", zeroline=False),
        "yaxis": axis("Power", "W"),
    }
    return View(found.node, data, layout | {"height": 320}, note=result)
