"""A built dataset's power channels, reading by reading, as its alignment and its judge left them.

`samples` has only each channel's mean over the target's windows. Nothing is fitted or judged here.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from harness.core.arrays import Floats
from harness.core.journal import Gap
from harness.core.judge.reasons import Stretch
from harness.core.recording import Recording
from harness.dataset.align.placing import restamped
from harness.dataset.metadata import Alignment, Condemned, Metadata
from harness.dataset.signals.judging import without
from harness.dataset.signals.raw import RawChannel, read_raw
from harness.dataset.signals.signal import Signal, chunks


@dataclass(frozen=True)
class AlignedChannel:
    signal: Signal
    """Its sound readings."""
    alignment: Alignment
    condemned: list[Condemned]
    down: bool
    """The meter failed, and did not come back."""

    def readings(self) -> Iterator[tuple[Floats, Floats]]:
        """Yield node times and watts, a piece at a time. A time is the middle of its window."""
        for low_s, high_s in chunks([self.signal]):
            stamp_s, watts, since_s = self.signal.readings(low_s, high_s)
            end_s = self.signal.to_node(stamp_s)
            window_s = self.alignment.window_s if since_s is None else stamp_s - since_s
            own = slice(*np.searchsorted(end_s, [low_s, high_s]))
            yield (end_s - window_s / 2)[own], watts[own]


@contextmanager
def aligned_channels(
    metadata: Metadata, recording: Recording, keys: Collection[str]
) -> Iterator[list[AlignedChannel]]:
    """Open these power channels of a dataset's recording. One with no sound reading is left out."""
    alignments, condemned = defaultdict(list), defaultdict(list)
    for found in metadata.alignment:
        alignments[found.key].append(found)
    for stretch in metadata.condemned:
        condemned[stretch.key].append(stretch)
    last_gaps = {gap.stream: gap for gap in recording.of(Gap)}
    with read_raw(recording, set(keys)) as raw_data:
        channels = []
        for key in keys:
            if not (raw := raw_data.channels[key]).blocks:
                continue
            # Merged recordings each have a fit of a channel; a fit names its first reading.
            found = min(alignments[key], key=lambda fit: abs(fit.first_s - raw.first_s))
            gap = last_gaps.get(raw.stream.name)
            down = gap is not None and gap.end_ns is None
            if signal := _as_built(raw, found, condemned[key]):
                channels.append(AlignedChannel(signal, found, condemned[key], down))
        yield channels


def _as_built(raw: RawChannel, found: Alignment, condemned: Sequence[Condemned]) -> Signal | None:
    """Return a power channel as its dataset has it; None if all of it is condemned."""
    if not (raw := restamped(raw, found.steps)).blocks:
        return None
    clock = replace(
        Signal.declared(raw),
        lag_s=found.lag_s,
        drift=found.drift_ppm / 1e6,
        first_s=found.first_s,
    )
    # An inset of less than a reading keeps the sound ones on either side.
    inset_s = min(raw.channel.period_s / 4, 1e-3)
    stretches = [
        Stretch(clock.to_stamp(c.start_s) + inset_s, clock.to_stamp(c.end_s) - inset_s, c.reason)
        for c in condemned
    ]
    if not (raw := without(raw, sorted(stretches))).blocks:
        return None
    return replace(clock, raw=raw, period_s=Signal.declared(raw).period_s)
