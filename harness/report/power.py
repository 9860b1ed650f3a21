"""Each node's power channels on the node's own clock, thinned for drawing."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from harness.core.journal import Gap
from harness.core.recording import Recording
from harness.dataset.raw import Floats, read_raw
from harness.dataset.signal import GAP_PERIODS, MIN_GAP_S, Signal, chunks
from harness.dataset.tables import DIRECTORY, Alignment, Dataset
from harness.report.thinning import Line, shares, thin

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


Nodes = dict[str, list[Power]]


def read_power(dataset: Dataset, recording: Recording | None) -> Nodes:
    """Return the raw readings. Merged campaigns have only their table of samples."""
    nodes = _from_samples(dataset) if recording is None else _from_raw(dataset, recording)
    drawn = {node: [p for p in powers if len(p.line.time_s)] for node, powers in nodes.items()}
    return {node: powers for node, powers in drawn.items() if powers}


def named(frame: pd.DataFrame) -> "pd.Series[str]":
    """A node that took part in several merged campaigns has a trace for each."""
    if "source" in frame and frame["source"].nunique() > 1:
        return frame["node"].astype(str) + " in " + frame["source"].astype(str)
    return frame["node"].astype(str)


def _limits(counts: Sequence[int], targets: Sequence[bool]) -> list[int]:
    most = [MAX_TARGET_POINTS if target else MAX_OTHER_POINTS for target in targets]
    return shares(list(map(min, counts, most)), MAX_POINTS)


def _from_raw(dataset: Dataset, recording: Recording) -> Nodes:
    placed: dict[str, list[Alignment]] = {}
    for alignment in dataset.metadata.alignment:
        placed.setdefault(alignment.node, []).append(alignment)
    chosen = {
        f"{alignment.node}/{alignment.channel}": alignment
        for alignments in list(placed.values())[:MAX_NODES]
        for alignment in alignments[:MAX_CHANNELS]
    }
    last_gaps = {gap.stream: gap for gap in recording.of(Gap)}
    nodes: Nodes = {}
    with read_raw(recording, chosen) as raw:
        found = [(a, raw.series[key]) for key, a in chosen.items() if key in raw.series]
        limits = _limits([series.count for _, series in found], [a.target for a, _ in found])
        for (alignment, series), limit in zip(found, limits, strict=True):
            if not series.blocks:
                continue
            signal = replace(
                Signal.declared(series),
                lag_s=alignment.lag_s,
                drift=alignment.drift_ppm / 1e6,
                first_s=alignment.first_s,
            )
            line = thin(_pieces(signal, alignment.window_s), series.count, limit, signal.gap_s)
            gap = last_gaps.get(series.stream.name)
            down = gap is not None and gap.end_ns is None
            power = Power(alignment.channel, line, alignment.target, signal.period_s, down)
            nodes.setdefault(alignment.node, []).append(power)
    return nodes


def _pieces(signal: Signal, window_s: float) -> Iterator[tuple[Floats, Floats]]:
    """Yield the readings, each at the middle of the window that it covers."""
    for low_s, high_s in chunks([signal]):
        stamp_s, values, since_s = signal.readings(low_s, high_s)
        end_s = signal.to_node(stamp_s)
        middle_s = end_s - (window_s if since_s is None else stamp_s - since_s) / 2
        own = slice(*np.searchsorted(end_s, [low_s, high_s]))
        yield middle_s[own], values[own]


def _from_samples(dataset: Dataset) -> Nodes:
    described = dataset.metadata.columns["samples"]
    watts = [name for name, column in described.items() if column.unit == "W"][:MAX_CHANNELS]
    labels = [name for name in ("time_s", "node", "source") if name in described]
    frame = pq.read_table(dataset.path / DIRECTORY / "samples.parquet", columns=labels + watts)
    frame = frame.to_pandas().sort_values("time_s", kind="stable")
    found = [
        (str(node), name, rows["time_s"].to_numpy(), rows[name].to_numpy(float, na_value=math.nan))
        for node, rows in list(frame.groupby(named(frame)))[:MAX_NODES]
        for name in watts
        if name == "power_w" or not rows[name].equals(rows["power_w"])
    ]
    limits = _limits([len(one[2]) for one in found], [one[1] == "power_w" for one in found])
    nodes: Nodes = {}
    for (node, name, time_s, values), limit in zip(found, limits, strict=True):
        steps_s = np.diff(time_s[np.isfinite(values)])
        period_s = float(np.median(steps_s)) if len(steps_s) else 1.0
        line = thin([(time_s, values)], len(values), limit, max(GAP_PERIODS * period_s, MIN_GAP_S))
        nodes.setdefault(node, []).append(Power(name, line, name == "power_w", period_s))
    return nodes


def span_s(nodes: Nodes) -> tuple[float, float]:
    lines = [power.line for powers in nodes.values() for power in powers]
    return min(line.time_s[0] for line in lines), max(line.time_s[-1] for line in lines)


def gaps_s(power: Power, end_s: float) -> tuple[Floats, float]:
    """Return the gaps to draw and the length of all, in a recording that lasts until `end_s`."""
    line = power.line
    if power.down and (lost_s := end_s - line.time_s[-1]) > GAP_PERIODS * power.period_s:
        return np.vstack([line.gaps_s, [line.time_s[-1], end_s]]), line.missing_s + lost_s
    return line.gaps_s, line.missing_s
