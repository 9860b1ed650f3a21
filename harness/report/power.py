"""Each node's power channels on the node's own clock: thinned for drawing, and added up."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from harness.core.arrays import Floats
from harness.core.journal import Gap, SessionEnd
from harness.core.recording import Recording
from harness.dataset.aligned_channels import AlignedChannel, aligned_channels
from harness.dataset.metadata import Metadata
from harness.dataset.store import Dataset
from harness.report.outages import Outage, journalled_gaps, missing_s, outages_of
from harness.report.thinning import Line, shares, thin
from harness.report.time_axis import TimeAxis

# A point takes 11 bytes of the page.
MAX_POINTS = 600_000
MAX_TARGET_POINTS = 100_000
MAX_OTHER_POINTS = 20_000
MAX_CONDEMNED_POINTS = 1000
MAX_CHANNELS = 16
MAX_NODES = 500
MAP_COLUMNS = 200


@dataclass(frozen=True)
class Power:
    """One channel."""

    name: str
    line: Line
    target: bool
    period_s: float
    condemned: Line
    """The readings that cannot be true."""


@dataclass(frozen=True)
class NodeTotal:
    """A node's power, from the sound readings of its targets. What is not known is NaN."""

    mean_w: float
    peak_w: float
    energy_j: float
    metered_s: float
    missing_s: float
    means_w: Floats
    """Over each of some equal stretches of the recording."""


@dataclass(frozen=True)
class RecordingView:
    """One recording. A deposit can merge several, which may lie months apart."""

    source: str
    clock: TimeAxis
    nodes: dict[str, list[Power]]
    totals: dict[str, NodeTotal]
    """Of the nodes that have a meter."""
    unmetered: list[str]
    outages: list[Outage]
    runs: pd.DataFrame
    phases: pd.DataFrame

    @property
    def powers(self) -> list[Power]:
        return [power for powers in self.nodes.values() for power in powers]


def read_timelines(
    dataset: Dataset, recordings: Mapping[str, Recording], budget: int = MAX_POINTS
) -> list[RecordingView]:
    """Return the power traces, runs and phases of each recording that has any."""
    timelines = []
    for source, recording in recordings.items():
        runs, phases = (
            table[table["source"] == source] if source else table
            for table in (dataset.runs, dataset.phases)
        )
        keys = _drawn_keys(dataset.metadata, recording)
        with aligned_channels(dataset.metadata, recording, keys) as channels:
            powers = _thinned(channels, budget // len(recordings))
            if clock := _clock(recording, channels, powers, phases):
                parts = _by_node(recording, dataset.metadata, channels, powers, clock)
                timelines.append(RecordingView(source, clock, *parts, runs, phases))
    return timelines


def _drawn_keys(metadata: Metadata, recording: Recording) -> list[str]:
    declared = {channel.key for channel in recording.channels()}
    by_node: dict[str, list[str]] = {}
    for node, key in dict.fromkeys((fit.node, fit.key) for fit in metadata.alignment):
        if key in declared:
            by_node.setdefault(node, []).append(key)
    return [key for own in list(by_node.values())[:MAX_NODES] for key in own[:MAX_CHANNELS]]


def _thinned(channels: list[AlignedChannel], budget: int) -> list[Power]:
    wanted = [
        min(c.signal.raw.count, MAX_TARGET_POINTS if c.alignment.target else MAX_OTHER_POINTS)
        for c in channels
    ]
    powers = []
    for channel, limit in zip(channels, shares(wanted, budget), strict=True):
        signal, name = channel.signal, channel.alignment.channel
        left_out = channel.as_read.raw.count - signal.raw.count
        power = Power(
            f"rate of {name}" if signal.channel.kind == "counter" else name,
            thin(channel.readings(), signal.raw.count, limit, signal.gap_s),
            channel.alignment.target,
            signal.period_s,
            thin(channel.condemned_readings(), left_out, MAX_CONDEMNED_POINTS, np.inf),
        )
        powers.append(power)
    return powers


def _clock(
    recording: Recording, channels: list[AlignedChannel], powers: list[Power], phases: pd.DataFrame
) -> TimeAxis | None:
    ends_s = [t_s for p in powers if len(p.line.time_s) for t_s in p.line.time_s[[0, -1]]]
    ends_s += [t_s for c in channels for one in c.condemned for t_s in (one.start_s, one.end_s)]
    ends_s += [phases["start_s"].min(), phases["end_s"].max()] if len(phases) else []
    if gaps := recording.of(Gap):  # where the only meter is down, no reading tells how long
        ends_s += [t_ns / 1e9 for gap in gaps for t_ns in (gap.start_ns, gap.end_ns) if t_ns]
        if any(gap.end_ns is None for gap in {gap.stream: gap for gap in gaps}.values()):
            ends_s.append(max([*ends_s, *(end.t_ns / 1e9 for end in recording.of(SessionEnd))]))
    return TimeAxis(min(ends_s), max(ends_s)) if ends_s else None


def _by_node(
    recording: Recording,
    metadata: Metadata,
    channels: list[AlignedChannel],
    powers: list[Power],
    clock: TimeAxis,
) -> tuple[dict[str, list[Power]], dict[str, NodeTotal], list[str], list[Outage]]:
    declared = {channel.key: channel.node for channel in recording.channels()}
    counts: dict[str, int] = defaultdict(int)
    for summary in metadata.channels:
        counts[summary.node] += summary.target and f"{summary.node}/{summary.name}" in declared
    gaps = journalled_gaps(recording, clock)
    nodes, targets, outages = defaultdict(list), defaultdict(list), []
    for channel, power in zip(channels, powers, strict=True):
        node = channel.alignment.node
        own = outages_of(channel, power.line, gaps[channel.signal.raw.stream.name], clock)
        outages += own
        if len(power.line.time_s) or own:
            nodes[node].append(power)
        if power.target:
            targets[node].append((channel, power, own))
    of_power = {channel.signal.raw.stream.name for channel in channels}
    outages += [gap for stream, own in gaps.items() if stream not in of_power for gap in own]
    metered = [node for node in dict.fromkeys(declared.values()) if counts[node]]
    drawn = {channel.alignment.node for channel in channels}
    totals = {
        node: _total(targets[node], counts[node], clock)
        for node in metered
        if node in drawn or len(drawn) < MAX_NODES
    }
    unmetered = [node for node in dict.fromkeys(declared.values()) if not counts[node]]
    return dict(nodes), totals, unmetered, outages


def _total(
    targets: list[tuple[AlignedChannel, Power, list[Outage]]], count: int, clock: TimeAxis
) -> NodeTotal:
    """Add up a node's `count` targets. If one gave nothing, the others are not the node."""
    unknown = NodeTotal(np.nan, np.nan, np.nan, 0.0, clock.length_s, np.full(MAP_COLUMNS, np.nan))
    if len(targets) < count or not all(len(power.line.time_s) for _, power, _ in targets):
        return unknown
    edges_s = np.linspace(clock.start_s, clock.end_s, MAP_COLUMNS + 1)
    sums = np.array([channel.energy(edges_s) for channel, _, _ in targets])
    energy_j, metered_s = sums[:, 0], sums[:, 1]
    if (energy_j.sum(axis=1) < 0).any():  # a node gives none back, so its meter is wired backwards
        return unknown
    with np.errstate(invalid="ignore", divide="ignore"):
        is_known = metered_s > 0.01 * clock.length_s / MAP_COLUMNS
        means_w = np.where(is_known, energy_j / metered_s, np.nan).sum(axis=0)
        mean_w = (energy_j.sum(axis=1) / metered_s.sum(axis=1)).sum()
    (first, power, _), *others = targets
    peaks_w = [power.line.values]
    if others:  # their peaks need not fall together
        half_s = first.signal.spacing_s / 2
        peaks_w = [
            watts + sum(c.signal.means(time_s - half_s, time_s + half_s) for c, _, _ in others)
            for time_s, watts in first.readings()
        ]
    lacking_s = missing_s([outage for _, _, own in targets for outage in own])
    return NodeTotal(
        mean_w=float(mean_w),
        peak_w=float(np.fmax.reduce(np.concatenate([[np.nan], *peaks_w]))),
        energy_j=float(energy_j.sum()),
        metered_s=float(metered_s.sum(axis=1).min()),
        missing_s=max(lacking_s, *(power.line.missing_s for _, power, _ in targets)),
        means_w=means_w,
    )
