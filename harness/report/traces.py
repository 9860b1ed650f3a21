"""The power trace of each node, with its phases, sync patterns, transients and gaps."""

import base64
from datetime import UTC, datetime

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from harness.core.journal import IDLE_PHASE, SYNC_PHASES
from harness.dataset.tables import Dataset
from harness.report import parts
from harness.report.parts import Figure, Json, Section, View, axis, first_of, label
from harness.report.power import Nodes, Power, gaps_s, named, span_s

MAX_STACKED = 4
MAX_PHASES = 100_000
FLEET_COLUMNS = 400
TICKS = 2**32 - 1
# Times that fall between 2000 and 2100 are dates; others count from some start.
DATES_S = 946_684_800, 4_102_444_800
DATED_FROM_S = 3600
WORK, SYNC, FAILED, IDLE = range(4)


class Clock:
    """The time axis of a recording: UTC if it is long, and otherwise seconds from its start."""

    def __init__(self, start_s: float, end_s: float) -> None:
        self.start_s, self.end_s = float(start_s), max(float(end_s), float(start_s) + 1e-3)
        self.tick_s = (self.end_s - self.start_s) / TICKS
        self.is_utc = DATES_S[0] < start_s <= end_s < DATES_S[1]
        self.dated = bool(self.is_utc and end_s - start_s > DATED_FROM_S)

    def axis(self) -> Json:
        if self.dated:
            return axis("Time", "UTC", type="date")
        return axis("Time from the start", "s", type="linear", zeroline=False)

    def shown(self, time_s: ArrayLike) -> list[float] | list[str]:
        moments_s = np.asarray(time_s, dtype=float)
        if self.dated:
            return list(np.datetime_as_string((moments_s * 1e3).astype("datetime64[ms]")).tolist())
        return list((moments_s - self.start_s).round(3).tolist())

    def packed(self, time_s: ArrayLike) -> str:
        ticks = (np.asarray(time_s, dtype=float) - self.start_s) / self.tick_s
        return _packed(ticks.round().clip(0, TICKS), "<u4")

    def started(self) -> str:
        return (
            f"{datetime.fromtimestamp(self.start_s, UTC):%Y-%m-%d %H:%M} UTC" if self.is_utc else ""
        )


def _packed(values: ArrayLike, kind: str) -> str:
    with np.errstate(over="ignore"):
        return base64.b64encode(np.asarray(values).astype(kind).tobytes()).decode()


def clock_of(dataset: Dataset, nodes: Nodes) -> Clock | None:
    ends_s = [*span_s(nodes)] if nodes else []
    if dataset.metadata.rows.get("phases"):
        ends_s += [dataset.phases["start_s"].min(), dataset.phases["end_s"].max()]
    return Clock(min(ends_s), max(ends_s)) if ends_s else None


def power_section(dataset: Dataset, nodes: Nodes, clock: Clock | None) -> Section:
    if not nodes or clock is None:
        return Section("Power", [])
    origin, phases = dataset.metadata.origin, _phases(dataset)
    channels = list(dict.fromkeys(power.name for powers in nodes.values() for power in powers))
    views = []
    for node, powers in nodes.items():
        # Merged campaigns can lie months apart.
        merged = "source" in dataset.metadata.columns["samples"]
        own = Clock(*span_s({node: powers})) if merged else clock
        views.append(_view(node, powers, channels, phases.get(node), own, len(nodes)))
    if len(views) <= MAX_STACKED:
        figures = [Figure(f"Power of {view.name}", [view], origin, wide=True) for view in views]
    else:
        figures = [Figure("Power of one node", views, origin, wide=True)]
        figures[:0] = _fleet(nodes, clock, origin)
    lead = "Drag to zoom, and double-click to go back. Each meter's lag is taken out."
    if any(power.line.thinned for powers in nodes.values() for power in powers):
        lead += " Long traces keep the highest and lowest reading of each stretch."
    lead += first_of(len(nodes), len({a.node for a in dataset.metadata.alignment}), "nodes")
    return Section("Power", figures, lead=lead)


def _view(
    node: str,
    powers: list[Power],
    channels: list[str],
    phases: pd.DataFrame | None,
    clock: Clock,
    count: int,
) -> View:
    lines = [
        {
            "name": label(power.name),
            "target": power.target,
            "style": {
                "color": parts.COLOURS[(place := channels.index(power.name)) % len(parts.COLOURS)],
                "dash": parts.DASHES[place // len(parts.COLOURS) % len(parts.DASHES)],
                "width": 1.7 if power.target else 1,
            },
            "ticks": clock.packed(power.line.time_s),
            "watts": _packed(power.line.values, "<f4"),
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
        "gaps": clock.packed(np.vstack([gaps_s(power, clock.end_s)[0] for power in main])),
        "phases": None if phases is None else _packed_phases(phases, clock),
    }
    layout = {
        "xaxis": clock.axis(),
        "yaxis": axis("Power", "W", rangemode="tozero", fixedrange=True),
        "height": 300 if 1 < count <= MAX_STACKED else 400,
        "showlegend": True,
    }
    return View(node, [], layout, trace)


def _phases(dataset: Dataset) -> dict[str, pd.DataFrame]:
    """Give each phase its kind, a short name to draw on it, and a full one for the pointer."""
    if not dataset.metadata.rows.get("phases"):
        return {}
    frame = dataset.phases.sort_values("start_s", kind="stable").head(MAX_PHASES)
    key = [name for name in ("source", "workload", "run", "node") if name in frame]
    kind = np.select([frame["phase"].isin(SYNC_PHASES), frame["phase"] == IDLE_PHASE], [SYNC, IDLE])
    failed = dataset.runs.loc[dataset.runs["status"] != "ok", key]
    lost = pd.MultiIndex.from_frame(frame[key]).isin(list(failed.itertuples(index=False)))
    frame = frame.assign(kind=np.where(lost & (kind == WORK), FAILED, kind), own=kind == WORK)
    alone = frame.groupby(key, dropna=False)["own"].transform("sum") == 1
    workload, phase = frame["workload"].astype("str"), frame["phase"].astype("str")
    inside = frame["workload"].notna()
    run = (", run " + frame["run"].astype("Int64").astype("str")).mask(frame["warmup"], ", warm-up")
    frame["short"] = workload.where(alone & inside, phase)
    frame["full"] = (workload + run + ": " + phase).where(inside & (kind != SYNC), phase)
    return {str(node): rows for node, rows in frame.groupby(named(frame))}


def _packed_phases(phases: pd.DataFrame, clock: Clock) -> Json:
    codes, _ = pd.factorize(phases["full"])
    names = phases.drop_duplicates("full")
    return {
        "spans": clock.packed(phases[["start_s", "end_s"]].to_numpy()),
        "kinds": _packed(phases["kind"], "u1"),
        "names": _packed(codes, "<u4"),
        "short": [label(name) for name in names["short"].tolist()],
        "full": [label(name, 120) for name in names["full"].tolist()],
    }


def _fleet(nodes: Nodes, clock: Clock, origin: str) -> list[Figure]:
    """One row a node, so that the odd one out shows among hundreds."""
    metered = {node: t for node, powers in nodes.items() if (t := [p for p in powers if p.target])}
    if not metered:
        return []
    slowest_s = max(power.period_s for powers in metered.values() for power in powers)
    count = int(np.clip((clock.end_s - clock.start_s) / (2 * slowest_s), 1, FLEET_COLUMNS))
    count = min(count, *(len(p.line.time_s) // 2 + 1 for t in metered.values() for p in t))
    edges_s = np.linspace(clock.start_s, clock.end_s, count + 1)
    peaks_w = np.zeros((len(metered), count))
    for row, powers in zip(peaks_w, metered.values(), strict=True):
        for power in powers:
            own_w = np.full(count, np.nan)
            columns = np.searchsorted(edges_s[1:-1], power.line.time_s)
            np.fmax.at(own_w, columns, power.line.values)
            row += own_w
    heat = {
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
    caption = "The highest reading of each stretch; white has none."
    return [Figure("Power of all nodes", [View("", [heat], layout)], origin, caption, wide=True)]
