"""The nodes of a recording: which draws the most, a map of them all, and what their meters lack."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from harness.core.formatting import duration
from harness.core.notes import Note
from harness.report import parts
from harness.report.figures import Axis, Figure, View
from harness.report.outages import Outage
from harness.report.parts import Answer, Cell, ReportTable, Section, first_of, rounded
from harness.report.power import MAP_COLUMNS, MAX_NODES, NodeTotal, RecordingView
from harness.report.traces import MAX_STACKED, trace_figures

JOULES_A_WH = 3600
MAX_NAMED = 8
MUCH_MISSING = 0.01


def node_answer(timelines: list[RecordingView]) -> Answer | None:
    """Name the node that draws the most, beside a table of them all."""
    known = [(name, total) for name, total in _ranked(timelines) if total.mean_w == total.mean_w]
    tables = _node_table(timelines, opened=True)
    if not known:
        return Answer("No node has a sound reading of its power", tables) if tables else None
    name, most = known[0]
    sentence = f"{name} draws {rounded(most.mean_w)} W on average"
    if len(known) > 1:
        is_cut = any(len(timeline.nodes) == MAX_NODES for timeline in timelines)
        among = f" of the first {MAX_NODES} nodes" if is_cut else ""
        sentence = f"{name} draws the most{among}: {rounded(most.mean_w)} W on average"
    if most.missing_s > MUCH_MISSING * most.metered_s:
        sentence += ", while its meter worked"
    findings = []
    if (highest := max(known, key=lambda item: item[1].peak_w))[0] != name:
        findings.append(f"{highest[0]} has the highest peak: {rounded(highest[1].peak_w)} W.")
    return Answer(sentence, tables, findings)


def power_section(timelines: list[RecordingView], origin: str, *, with_table: bool) -> Section:
    """Draw a map of the nodes if there are many, and their traces; and list what is missing."""
    figures, lead = trace_figures(timelines, origin)
    if maps := [_map(one) for one in timelines if len(one.totals) > MAX_STACKED]:
        caption = "The node that draws the most is at the top. A blank has no readings."
        figures.insert(0, Figure("Power of all nodes", maps, origin, caption, wide=True))
    if any(len(timeline.nodes) == MAX_NODES for timeline in timelines):
        lead += f" Only the first {MAX_NODES} nodes of a recording are read."
    if unmetered := list(dict.fromkeys(node for one in timelines for node in one.unmetered)):
        lead += f" No power meter, and so no energy: {', '.join(unmetered[:MAX_NAMED])}."
        lead += first_of(MAX_NAMED, len(unmetered), "such nodes")
    tables = _node_table(timelines, opened=False) if with_table else []
    return Section("Power", figures, tables + _outage_table(timelines), lead)


def _ranked(timelines: list[RecordingView]) -> list[tuple[str, NodeTotal]]:
    totals = [
        (f"{node} in {timeline.source}" if len(timelines) > 1 else node, total)
        for timeline in timelines
        for node, total in timeline.totals.items()
    ]
    return sorted(totals, key=lambda item: -np.nan_to_num(item[1].mean_w, nan=-math.inf))


def _node_table(timelines: list[RecordingView], *, opened: bool) -> list[ReportTable]:
    ranked = _ranked(timelines)
    in_kwh = any(total.energy_j > 1e3 * JOULES_A_WH for _, total in ranked)
    unit, joules = ("kWh", 1e3 * JOULES_A_WH) if in_kwh else ("Wh", JOULES_A_WH)
    rows: list[list[object]] = []
    for name, total in ranked:
        energy = parts.cell(total.energy_j / joules)
        if total.missing_s and energy.text:
            energy = Cell(f"≥ {energy.text}", energy.value)
        times = [Cell(duration(s) if s else "none", s) for s in (total.missing_s, total.metered_s)]
        note = None if energy.text else "its meter gave no sound reading"
        rows.append([name, total.mean_w, total.peak_w, energy, *times, note])
    for timeline in timelines:
        where = f" in {timeline.source}" if len(timelines) > 1 else ""
        rows += [[node + where, *[None] * 5, "no power meter"] for node in timeline.unmetered]
    headers = ["Node", "Mean (W)", "Peak (W)", f"Energy ({unit})", "Missing", "Metered", "Note"]
    caption = "Over the time with sound readings. What is missing is not guessed"
    caption += (
        ", so ≥ marks an energy that lacks it." if any(t.missing_s for _, t in ranked) else "."
    )
    return parts.table("Each node", headers, rows, opened=opened, caption=caption)


def _map(timeline: RecordingView) -> View:
    """One row a node, so that the odd one out shows among hundreds."""
    clock, (names, totals) = timeline.clock, zip(*_ranked([timeline]), strict=True)
    means_w = np.array([total.means_w for total in totals]).round(1)
    known_w = means_w[np.isfinite(means_w)].tolist()
    heat = {
        "quantity": "mean power",
        "edges": clock.shown(np.linspace(clock.start_s, clock.end_s, MAP_COLUMNS + 1)),
        "values": means_w.tolist(),
        "low": min(known_w, default=0),
        "high": max(known_w, default=0),
    }
    return View(timeline.source, clock.axis(), Axis("Node", "", "category", names=names), heat=heat)


def _outage_table(timelines: list[RecordingView]) -> list[ReportTable]:
    found = [(timeline, outage) for timeline in timelines for outage in timeline.outages]
    found.sort(key=lambda item: -item[1].length_s)
    rows = [
        [
            outage.node,
            timeline.source if len(timelines) > 1 else None,
            outage.channel,
            Cell(timeline.clock.moment(outage.start_s), outage.start_s),
            Cell(duration(outage.length_s), outage.length_s),
            "; ".join(filter(None, [outage.condemned, outage.error])) or "gave no readings",
        ]
        for timeline, outage in found[: parts.MAX_TABLE_ROWS]
    ]
    headers = ["Node", "In", "Channel", "From", "Length", "Why"]
    title, opened = "Gaps and readings that were left out", len(rows) <= parts.MAX_OPEN_ROWS
    return parts.table(title, headers, rows, opened=opened, total=len(found))


def gap_notes(timeline: RecordingView) -> Iterator[Note]:
    """Yield the gaps of each node and channel. Where there are runs, a pause between logs is none.

    What was condemned has the dataset's own note.
    """
    gaps: dict[tuple[str, str], list[Outage]] = defaultdict(list)
    for outage in timeline.outages:
        is_plain = outage.target and timeline.runs.empty and not outage.condemned
        if outage.error is not None or is_plain:
            gaps[outage.node, outage.channel].append(outage)
    for (node, channel), own in gaps.items():
        longest = max(own, key=lambda outage: outage.length_s)
        yield Note(
            "one_gap" if len(own) == 1 else "several_gaps",
            {
                "channel": channel,
                "count": len(own),
                "length": duration(longest.length_s),
                "start": timeline.clock.moment(longest.start_s),
                "why": f": {longest.error}" if longest.error else "",
            },
            node=node,
        )
