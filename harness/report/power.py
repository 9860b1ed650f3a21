"""Each node's power channels on the node's own clock, thinned for drawing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from harness.core.arrays import Floats
from harness.core.gaps import gap_limit_s
from harness.core.journal import Gap
from harness.core.recording import Recording
from harness.dataset.channels import as_built
from harness.dataset.metadata import Alignment, Condemned
from harness.dataset.signals.raw import read_raw
from harness.dataset.signals.signal import Signal, chunks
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
    by_node: dict[str, dict[str, list[Alignment]]] = {}
    for fit in dataset.metadata.alignment:
        if (key := f"{fit.node}/{fit.channel}") in declared:
            by_node.setdefault(fit.node, {}).setdefault(key, []).append(fit)
    chosen = {
        key: fits
        for channels in list(by_node.values())[:MAX_NODES]
        for key, fits in list(channels.items())[:MAX_CHANNELS]
    }
    last_gaps = {gap.stream: gap for gap in recording.of(Gap)}
    condemned: dict[tuple[str, str], list[Condemned]] = {}
    for stretch in dataset.metadata.condemned:
        condemned.setdefault((stretch.node, stretch.channel), []).append(stretch)
    nodes: dict[str, list[Power]] = {}
    with read_raw(recording, chosen) as raw:
        # Merged recordings each have a fit of a channel; a fit names its first reading.
        found = [
            (series, min(fits, key=lambda fit: abs(fit.first_s - series.first_s)))
            for key, fits in chosen.items()
            if (series := raw.series[key]).blocks
        ]
        wanted = [
            min(series.count, MAX_TARGET_POINTS if fit.target else MAX_OTHER_POINTS)
            for series, fit in found
        ]
        for (series, fit), limit in zip(found, shares(wanted, budget), strict=True):
            own = condemned.get((fit.node, fit.channel), [])
            if (signal := as_built(series, fit, own)) is None:
                continue
            line = thin(_pieces(signal, fit.window_s), series.count, limit, signal.gap_s)
            gap = last_gaps.get(series.stream.name)
            down = gap is not None and gap.end_ns is None
            lost_s = [(c.start_s, c.end_s) for c in own]
            name = "rate of " * (series.channel.kind == "counter") + fit.channel
            if len(line.time_s):
                power = Power(name, line, fit.target, signal.period_s, down, lost_s)
                nodes.setdefault(fit.node, []).append(power)
    return nodes


def _pieces(signal: Signal, window_s: float) -> Iterator[tuple[Floats, Floats]]:
    """Yield the readings, each at the middle of the window that it covers."""
    for low_s, high_s in chunks([signal]):
        stamp_s, values, since_s = signal.readings(low_s, high_s)
        end_s = signal.to_node(stamp_s)
        middle_s = end_s - (window_s if since_s is None else stamp_s - since_s) / 2
        own = slice(*np.searchsorted(end_s, [low_s, high_s]))
        yield middle_s[own], values[own]
