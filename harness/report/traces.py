"""The power trace of each node, with its phases, gaps and condemned readings."""

from collections import defaultdict

import numpy as np
import pandas as pd

from harness.core.journal import IDLE_PHASE, SYNC_PHASES
from harness.report.figures import COLOURS, Axis, Figure, View
from harness.report.outages import Outage
from harness.report.parts import first_of
from harness.report.power import Power, RecordingView
from harness.report.thinning import Line
from harness.report.time_axis import TimeAxis, packed

MAX_STACKED = 4
MAX_PHASES = 100_000
SLOW_S = 0.5
WORK, SYNC, FAILED, IDLE = range(4)
# Red is for what is wrong.
LINE_COLOURS = [colour for colour in COLOURS if colour != "red"]


def trace_figures(timelines: list[RecordingView], origin: str) -> tuple[list[Figure], str]:
    """Draw each node's power over time, and say what the traces leave out."""
    powers = [power for timeline in timelines for power in timeline.powers]
    channels = list(dict.fromkeys(power.name for power in powers))
    count = sum(len(timeline.nodes) for timeline in timelines)
    height = 200 if 1 < count <= MAX_STACKED else 300
    views = []
    for timeline in timelines:
        phases, clock = _phases(timeline, MAX_PHASES // len(timelines)), timeline.clock
        outages = defaultdict(list)
        for outage in timeline.outages:
            outages[outage.node].append(outage)
        # The menu opens on a node that needs looking at.
        for node, own in sorted(timeline.nodes.items(), key=lambda item: not outages[item[0]]):
            trace: dict[str, object] = {
                "lines": _lines(own, channels, clock),
                "outages": _bands(outages[node], own, clock),
                "phases": _packed_phases(phases[node], clock) if node in phases else None,
            }
            name = f"{node} in {timeline.source}" if len(timelines) > 1 else node
            watts = Axis("Power", "W", from_zero=True)
            views.append(View(name, clock.axis(), watts, height=height, trace=trace))
    if count <= MAX_STACKED:
        figures = [Figure(f"Power over time: {v.name}", [v], origin, wide=True) for v in views]
    else:
        figures = [Figure("Power over time", views, origin, wide=True)]
    lead = "Each meter's lag is taken out, where it was fitted."
    if any(power.line.thinned for power in powers):
        lead += " A thinned trace keeps the highest and lowest reading of each stretch."
    phase_count = sum(len(timeline.phases) for timeline in timelines)
    return figures, lead + first_of(MAX_PHASES, phase_count, "phases")


def _lines(powers: list[Power], channels: list[str], clock: TimeAxis) -> list[dict[str, object]]:
    """The target lies over the fast channels, and under the dotted ones that it would hide."""

    def points(line: Line) -> dict[str, object]:
        return {"ticks": clock.ticks(line.time_s), "watts": packed(line.values, "<f4")}

    lines = []
    for power in powers:
        place = channels.index(power.name)
        dotted = not power.target and power.period_s >= SLOW_S
        style = {
            "name": f"{power.name} (thinned)" if power.line.thinned else power.name,
            "colour": LINE_COLOURS[place % len(LINE_COLOURS)],
            "line": "straight",
            "dash": "dot" if dotted else "" if place < len(LINE_COLOURS) else "dash",
            "width": 1.7 if power.target or dotted else 1,
            "layer": 2 if dotted else int(power.target),
        }
        if len(power.line.time_s) == 1:
            style |= {"symbol": "circle", "size": 6}
        if len(power.line.time_s):
            lines.append(style | points(power.line))
        if len(power.condemned.time_s):
            # An error code must not flatten the trace, so these stay at the edge of the scale.
            crosses = {"colour": "red", "symbol": "cross", "size": 5, "layer": 3}
            crosses |= {"name": f"{power.name}, left out", "unscaled": bool(len(power.line.time_s))}
            lines.append(crosses | points(power.condemned))
    return lines


def _bands(outages: list[Outage], powers: list[Power], clock: TimeAxis) -> list[dict[str, object]]:
    """Shade the gaps in the node's own power, and each channel's condemned stretches by reason."""
    metered = any(power.target for power in powers)
    spans_s = defaultdict(list)
    for outage in outages:
        if outage.condemned or outage.target or not metered:
            name = f"{outage.channel} {outage.condemned}" if outage.condemned else "gap"
            spans_s[name, outage.condemned].append((outage.start_s, outage.end_s))
    return [
        {
            "name": name,
            "text": reason or "no readings",
            "colour": "red" if reason else "purple",
            "spans": clock.ticks(sorted(own_s)),
        }
        for (name, reason), own_s in spans_s.items()
    ]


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


def _packed_phases(phases: pd.DataFrame, clock: TimeAxis) -> dict[str, object]:
    codes = phases.groupby(["short", "full"], sort=False).ngroup()
    names = phases.drop_duplicates(["short", "full"])
    return {
        "spans": clock.ticks(phases[["start_s", "end_s"]].to_numpy()),
        "kinds": packed(phases["kind"], "u1"),
        "names": packed(codes, "<u4"),
        "runs": packed(phases["run"], "<i4"),
        "short": names["short"].tolist(),
        "full": names["full"].tolist(),
    }
