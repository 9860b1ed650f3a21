"""The `timesync` step: each channel of a node gets its lag, window and drift."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from harness.core.channel import Channel
from harness.core.errors import DataError
from harness.core.journal import Phase
from harness.core.notes import Note
from harness.dataset.align.clues import Clocks, Clues, as_placed
from harness.dataset.align.feature_clocks import moves_with, place_features
from harness.dataset.align.match import NoMatch
from harness.dataset.align.placing import NO_PATTERN, restamped
from harness.dataset.align.power_clocks import doubt_s, fit_power, place_power
from harness.dataset.metadata import Alignment
from harness.dataset.options import Options
from harness.dataset.schedule import Schedule
from harness.dataset.signals.raw import RawChannel, raw_channel_of
from harness.dataset.signals.signal import Signal


@dataclass(frozen=True)
class Aligned:
    signals: dict[str, Signal]
    """By channel name."""
    alignment: list[Alignment]
    feature_alignment: list[Alignment]
    notes: list[Note]


def fit_channel(
    channel: Channel, t_ns: ArrayLike, values: ArrayLike, phases: Sequence[Phase]
) -> Alignment:
    """Fit readings to the sync phases among `phases`, both on one timeline, or refuse."""
    raw = raw_channel_of(channel, np.asarray(t_ns) / 1e9, np.asarray(values, dtype=float))
    if not raw.blocks:
        raise DataError(f"{channel.key} has no readings")
    node = Clues([raw], [channel.name], Schedule(list(phases)), Options(), "shared")
    if node.pattern is None:
        raise DataError(f"there is no sync pattern to align {channel.key} with")
    try:
        found = fit_power(node, node.signals[channel.name], None, pattern_only=True)
    except NoMatch as reason:
        raise DataError(f"{channel.key} {reason}") from None
    if found.method != "pattern" or found.gain_w is None:
        raise DataError(f"{channel.key} {NO_PATTERN}")
    return found


def align_node(
    channels: Sequence[RawChannel],
    targets: Sequence[str],
    schedule: Schedule,
    options: Options,
    clocks: Clocks,
) -> Aligned:
    """Align one node's channels. A power channel that cannot be placed is marked as `refused`."""
    node = Clues(channels, targets, schedule, options, clocks)
    place_features(node)
    powers = [signal for signal in node.signals.values() if signal.is_power]
    powers.sort(key=lambda signal: signal.channel.name not in targets)
    stream_clocks: dict[str, Alignment] = {}
    found: dict[str, Alignment] = {}
    notes: list[Note] = []
    # The node's own sensors go first, since they are evidence for the meters.
    for signal in sorted(powers, key=lambda signal: signal.channel.name not in node.own_powers):
        name, stream = signal.channel.name, signal.raw.stream.name
        found[name] = place_power(node, signal, stream_clocks.get(stream), notes)
        node.signals[name] = as_placed(signal, found[name], doubt_s(node, signal, found[name]))
        if found[name].method == "refused":
            node.unplaced.add(name)
        elif found[name].method != "declared":
            stream_clocks.setdefault(stream, found[name])
    signals = dict(node.signals)
    for name, signal in node.signals.items():
        clock = stream_clocks.get(signal.raw.stream.name)
        is_free = name not in found and name not in node.placed
        if is_free and clock is not None and moves_with(node, signal, clock):
            signals[name] = replace(
                signal,
                raw=restamped(signal.raw, clock.steps),
                lag_s=clock.lag_s,
                drift=clock.drift_ppm / 1e6,
                first_s=clock.first_s,
            )
    alignment = [found[signal.channel.name] for signal in powers]
    return Aligned(signals, alignment, list(node.placed.values()), notes)
