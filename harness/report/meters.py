"""Each meter's fitted lag and window, drawn over the sync pattern that they were found from."""

import numpy as np
import pandas as pd

from harness.core.journal import SYNC_PHASES
from harness.dataset.metadata import Alignment
from harness.dataset.store import Dataset
from harness.report import parts
from harness.report.figures import MAX_VIEWS, Axis, Figure, Series, View
from harness.report.parts import Cell, Section

MAX_FIGURES = 8
MAX_SLOTS = 16
# Slots further apart than this belong to different patterns.
MAX_PAUSE_S = 1.0


def meter_section(dataset: Dataset) -> Section:
    """Draw and list each meter's alignment."""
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
        views = [v for fit in fits[:MAX_VIEWS] if (v := _view(fit, patterns[fit.node]))]
        caption = parts.first_of(MAX_VIEWS, len(fits), "nodes")
        if views:
            figures.append(Figure(f"Lag and window of {channel}", views, metadata.origin, caption))
    headers = ["Node", "Channel", "Lag (s)", "± (s)", "Window (s)", "Drift (ppm)", "R²", "From"]
    rows = [_row(found) for found in metadata.alignment]
    tables = parts.table("Every power channel", headers, rows)
    lead = "A reading stamped t is the mean power from t - lag - window to t - lag."
    return Section("Meters", figures, tables, lead)


def _row(found: Alignment) -> list[object]:
    name = f"{found.channel} (target)" if found.target else found.channel
    # A clock offset of hours still needs its fraction.
    lag_s = found.lag_s if abs(found.lag_s) < 10 else Cell(f"{found.lag_s:.3f}", found.lag_s)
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
    low_s, high_s = (
        [round(t_s + side * found.window_s / 2, 3) for t_s in middle_s] for side in (-1, 1)
    )
    series = [
        Series("pattern", edges_s, levels_w.tolist(), "orange", line="straight", width=2),
        Series("fit", middle_s, fitted_w[inside].tolist(), "ink", line="straight", width=1),
        Series("aligned", middle_s, readings_w, symbol="circle", size=4, low=low_s, high=high_s),
    ]
    if abs(found.lag_s) < edges_s[-1]:  # a clock that is hours off would leave the picture
        series.insert(0, Series("as stamped", stamp_s, readings_w, "grey", "diamond", 4, 0.7))
    spread = "" if found.uncertainty_s is None else f" ± {found.uncertainty_s:.3f}"
    result = f"lag {found.lag_s:.3f}{spread} s, window {found.window_s:.3g} s"
    axes = Axis("Time in the pattern", "s"), Axis("Power", "W")
    return View(found.node, *axes, series, "a reading's window", "x", height=220, note=result)
