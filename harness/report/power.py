"""Each node's power channels on the node's own clock, thinned for drawing."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from harness.core.arrays import Floats
from harness.core.gaps import gap_limit_s
from harness.core.recording import Recording
from harness.dataset.aligned_channels import AlignedChannel, aligned_channels
from harness.dataset.store import Dataset
from harness.report.thinning import Line, shares, thin
from harness.report.time_axis import TimeAxis

# A point takes 11 bytes of the page.
MAX_POINTS = 600_000
MAX_TARGET_POINTS = 100_000
MAX_OTHER_POINTS = 20_000
MAX_CHANNELS = 16
MAX_NODES = 500


@dataclass(frozen=True)
class Power:
    name: str
    line: Line
    target: bool
    period_s: float
    down: bool = False
    """The meter failed, and did not come back."""
    condemned_s: list[tuple[float, float]] = field(default_factory=list)

    def span_s(self, end_s: float) -> tuple[float, float]:
        """Return when it should have given readings, in a recording that ends at `end_s`."""
        first_s, last_s = self.line.time_s[[0, -1]]
        first_s = min([first_s, *(start_s for start_s, _ in self.condemned_s)])
        last_s = max([last_s, *(until_s for _, until_s in self.condemned_s)])
        return first_s, max(last_s, end_s) if self.down else last_s

    def gaps_s(self, end_s: float) -> tuple[Floats, float]:
        """Return the gaps to draw and the length of all, in a recording that ends at `end_s`."""
        line, (first_s, last_s) = self.line, self.span_s(end_s)
        ends_s = np.array([[first_s, line.time_s[0]], [line.time_s[-1], last_s]])
        ends_s = ends_s[np.diff(ends_s)[:, 0] > gap_limit_s(self.period_s)]
        return np.vstack([line.gaps_s, ends_s]), line.missing_s + float(np.diff(ends_s).sum())


@dataclass(frozen=True)
class RecordingView:
    """One recording. A deposit can merge several, which may lie months apart."""

    source: str
    clock: TimeAxis
    nodes: dict[str, list[Power]]
    runs: pd.DataFrame
    phases: pd.DataFrame

    @property
    def powers(self) -> list[Power]:
        return [power for powers in self.nodes.values() for power in powers]


def read_timelines(dataset: Dataset, recordings: Mapping[str, Recording]) -> list[RecordingView]:
    """Return the power traces, runs and phases of each recording that has any."""
    timelines = []
    for source, recording in recordings.items():
        nodes = _read(dataset, recording, MAX_POINTS // len(recordings))
        runs, phases = (
            table[table["source"] == source] if source else table
            for table in (dataset.runs, dataset.phases)
        )
        ends_s = [t_s for own in nodes.values() for p in own for t_s in p.span_s(-np.inf)]
        ends_s += [phases["start_s"].min(), phases["end_s"].max()] if len(phases) else []
        if ends_s:
            timelines.append(
                RecordingView(source, TimeAxis(min(ends_s), max(ends_s)), nodes, runs, phases)
            )
    return timelines


def _read(dataset: Dataset, recording: Recording, budget: int) -> dict[str, list[Power]]:
    declared = {channel.key for channel in recording.channels()}
    by_node: dict[str, list[str]] = {}
    for node, key in dict.fromkeys((fit.node, fit.key) for fit in dataset.metadata.alignment):
        if key in declared:
            by_node.setdefault(node, []).append(key)
    keys = [key for own in list(by_node.values())[:MAX_NODES] for key in own[:MAX_CHANNELS]]
    nodes: dict[str, list[Power]] = {}
    with aligned_channels(dataset.metadata, recording, keys) as channels:
        wanted = [
            min(c.signal.raw.count, MAX_TARGET_POINTS if c.alignment.target else MAX_OTHER_POINTS)
            for c in channels
        ]
        for channel, limit in zip(channels, shares(wanted, budget), strict=True):
            if len((power := _thinned(channel, limit)).line.time_s):
                nodes.setdefault(channel.alignment.node, []).append(power)
    return nodes


def _thinned(channel: AlignedChannel, limit: int) -> Power:
    signal, name = channel.signal, channel.alignment.channel
    return Power(
        f"rate of {name}" if signal.channel.kind == "counter" else name,
        thin(channel.readings(), signal.raw.count, limit, signal.gap_s),
        channel.alignment.target,
        signal.period_s,
        channel.down,
        [(stretch.start_s, stretch.end_s) for stretch in channel.condemned],
    )
