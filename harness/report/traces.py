"""The power trace of each node, with its phases, sync patterns, transients and gaps."""

import numpy as np
import pandas as pd

from harness.core.journal import IDLE_PHASE, SYNC_PHASES
from harness.dataset.store import Dataset
from harness.report import parts
from harness.report.parts import Figure, PlotlyJson, Section, View, axis, first_of, label
from harness.report.power import MAX_NODES, Power, RecordingView
from harness.report.time_axis import TimeAxis, packed

MAX_STACKED = 4
MAX_PHASES = 100_000
FLEET_COLUMNS = 400
SLOW_S = 0.5
WORK, SYNC, FAILED, IDLE = range(4)


def power_section(dataset: Dataset, timelines: list[RecordingView]) -> Section:
    """Draw each node's power over time, and a map of all nodes if there are many."""
    origin = dataset.metadata.origin
    powers = [power for timeline in timelines for power in timeline.powers]
    channels = list(dict.fromkeys(power.name for power in powers))
    count = sum(len(timeline.nodes) for timeline in timelines)
    height = 300 if 1 < count <= MAX_STACKED else 400
    views, fleets = [], []
    for timeline in timelines:
        phases = _phases(timeline, MAX_PHASES // len(timelines))
        where = f" in {timeline.source}" if len(timelines) > 1 else ""
        views += [
            _view(node + where, own, channels, phases.get(node), timeline.clock, height)
            for node, own in timeline.nodes.items()
        ]
        if len(timeline.nodes) > MAX_STACKED:
            fleets += _fleet(timeline)
    if count <= MAX_STACKED:
        figures = [Figure(f"Power over time: {v.name}", [v], origin, wide=True) for v in views]
    else:
        figures = [Figure("Power over time", views, origin, wide=True)]
    if fleets:
        caption = "The highest reading of each stretch; white has none."
        figures.insert(0, Figure("Power of all nodes", fleets, origin, caption, wide=True))
    lead = "Drag to zoom, and double-click to go back. Fitted lags are taken out."
    if any(power.line.thinned for power in powers):
        lead += " A thinned trace keeps the highest and lowest reading of each stretch."
    lead += first_of(MAX_NODES, len({found.node for found in dataset.metadata.alignment}), "nodes")
    lead += first_of(MAX_PHASES, dataset.metadata.rows.get("phases", 0), "phases")
    return Section("Power", figures, lead=lead)


def _view(
    node: str,
    powers: list[Power],
    channels: list[str],
    phases: pd.DataFrame | None,
    clock: TimeAxis,
    height: int,
) -> View:
    lines = [
        {
            "name": label(power.name),
            "thinned": power.line.thinned,
            "style": _style(power, channels.index(power.name)),
            "ticks": clock.ticks(power.line.time_s),
            "watts": packed(power.line.values, "<f4"),
        }
        for power in powers
    ]
    main = [power for power in powers if power.target] or powers[:1]
    trace = {
        "start_s": clock.start_s,
        "end_s": clock.end_s,
        "tick_s": clock.tick_s,
        "dated": clock.dated,
        "lines": lines,
        "gaps": clock.ticks(np.vstack([power.gaps_s(clock.end_s)[0] for power in main])),
        "phases": None if phases is None else _packed_phases(phases, clock),
    }
    layout = {
        "xaxis": clock.axis(),
        "yaxis": axis("Power", "W", rangemode="tozero", fixedrange=True),
        "height": height,
        "showlegend": True,
    }
    return View(node, [], layout, trace)


def _style(power: Power, place: int) -> PlotlyJson:
    dotted = not power.target and power.period_s >= SLOW_S
    return {
        "color": parts.COLOURS[place % len(parts.COLOURS)],
        "dash": "dot" if dotted else "solid" if place < len(parts.COLOURS) else "dash",
        "width": 1.7 if power.target or dotted else 1,
    }


def _phases(timeline: RecordingView, limit: int) -> dict[str, pd.DataFrame]:
    """Give each phase its kind, a short name to draw on it, and a full one for the pointer."""
    if timeline.phases.empty:
        return {}
    frame = timeline.phases.sort_values("start_s", kind="stable").head(limit)
    key = ["workload", "run", "node"]
    kind = np.select([frame["phase"].isin(SYNC_PHASES), frame["phase"] == IDLE_PHASE], [SYNC, IDLE])
    failed = timeline.runs.loc[timeline.runs["status"] != "ok", key]
    lost = pd.MultiIndex.from_frame(frame[key]).isin(list(failed.itertuples(index=False)))
    frame = frame.assign(kind=np.where(lost & (kind == WORK), FAILED, kind), own=kind == WORK)
    alone = frame.groupby(key, dropna=False)["own"].transform("sum") == 1
    workload, phase = frame["workload"].astype("str"), frame["phase"].astype("str")
    inside = frame["workload"].notna()
    frame["short"] = workload.where(alone & inside, phase)
    inside &= kind != SYNC
    frame["full"] = (workload + ": " + phase).where(inside, phase)
    frame["run"] = frame["run"].where(inside).fillna(-1)
    return {str(node): rows for node, rows in frame.groupby("node")}


def _packed_phases(phases: pd.DataFrame, clock: TimeAxis) -> PlotlyJson:
    codes = phases.groupby(["short", "full"], sort=False).ngroup()
    names = phases.drop_duplicates(["short", "full"])
    return {
        "spans": clock.ticks(phases[["start_s", "end_s"]].to_numpy()),
        "kinds": packed(phases["kind"], "u1"),
        "names": packed(codes, "<u4"),
        "runs": packed(phases["run"], "<i4"),
        "short": [label(name) for name in names["short"].tolist()],
        "full": [label(name, 120) for name in names["full"].tolist()],
    }


def _fleet(timeline: RecordingView) -> list[View]:
    """One row a node, so that the odd one out shows among hundreds."""
    nodes, clock = timeline.nodes, timeline.clock
    metered = {node: t for node, powers in nodes.items() if (t := [p for p in powers if p.target])}
    if not metered:
        return []
    slowest_s = max(power.period_s for powers in metered.values() for power in powers)
    count = int(np.clip(clock.length_s / (2 * slowest_s), 1, FLEET_COLUMNS))
    count = min(count, *(len(p.line.time_s) // 2 + 1 for t in metered.values() for p in t))
    edges_s = np.linspace(clock.start_s, clock.end_s, count + 1)
    peaks_w = np.zeros((len(metered), count))
    for row, powers in zip(peaks_w, metered.values(), strict=True):
        for power in powers:
            own_w = np.full(count, np.nan)
            columns = np.searchsorted(edges_s[1:-1], power.line.time_s)
            np.fmax.at(own_w, columns, power.line.values)
            row += own_w
    heat: PlotlyJson = {
        "type": "heatmap",
        "x": clock.shown((edges_s[1:] + edges_s[:-1]) / 2),
        "y": [label(node, 200) for node in metered],
        "z": peaks_w.round(1).tolist(),
        "colorscale": "Cividis",
        "colorbar": {"title": {"text": "Peak (W)"}, "thickness": 12, "outlinewidth": 0},
        "hovertemplate": "%{y}<br>%{x}<br>%{z} W<extra></extra>",
        "hoverongaps": False,
    }
    layout = {
        "xaxis": clock.axis() | {"showgrid": False},
        "yaxis": {"type": "category", "autorange": "reversed", "showgrid": False},
        "height": int(np.clip(90 + 16 * len(metered), 260, 640)),
    }
    return [View(timeline.source, [heat], layout)]
