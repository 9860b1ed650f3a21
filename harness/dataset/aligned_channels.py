"""A built dataset's power channels, reading by reading, as its alignment and its judge left them.

`samples` has only each channel's mean over the target's windows. Nothing is fitted or judged here.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from harness.core.arrays import Floats
from harness.core.judge.reasons import Stretch
from harness.core.recording import Recording
from harness.dataset.align.placing import restamped
from harness.dataset.metadata import Alignment, Condemned, Metadata
from harness.dataset.signals.judging import without
from harness.dataset.signals.raw import read_raw
from harness.dataset.signals.signal import Signal, chunks


@dataclass(frozen=True)
class AlignedChannel:
    signal: Signal
    """Its sound readings, of which there may be none."""
    as_read: Signal
    """All its readings that can be placed in time."""
    alignment: Alignment
    condemned: list[Condemned]

    def readings(self) -> Iterator[tuple[Floats, Floats]]:
        """Yield node times and watts, a piece at a time. A time is the middle of its window."""
        for end_s, window_s, watts in self._pieces(self.signal):
            yield end_s - window_s / 2, watts

    def condemned_readings(self) -> Iterator[tuple[Floats, Floats]]:
        """Yield the readings that the judge left out, as `readings` does the others."""
        if not self.condemned:
            return
        starts_s, ends_s = np.array(sorted((c.start_s, c.end_s) for c in self.condemned)).T
        for end_s, window_s, watts in self._pieces(self.as_read):
            last = np.searchsorted(starts_s, end_s) - 1
            inside = (last >= 0) & (end_s <= np.maximum.accumulate(ends_s)[last])
            yield (end_s - window_s / 2)[inside], watts[inside]

    def energy(self, edges_s: Floats) -> tuple[Floats, Floats]:
        """Return the joules between each two edges, and how many seconds of readings they are."""
        totals = np.zeros((2, len(edges_s)))
        for low_s, high_s in chunks([self.signal]):
            cells = self.signal.cells(low_s, high_s)
            running = np.array(cells.integrals(edges_s.clip(low_s, high_s), cells.values, 1.0))
            totals += running - running[:, :1]
        energy_j, known_s = np.diff(totals)
        return energy_j, known_s

    def _pieces(self, signal: Signal) -> Iterator[tuple[Floats, Floats | float, Floats]]:
        for low_s, high_s in chunks([signal]) if signal.raw.blocks else ():
            stamp_s, watts, since_s = signal.readings(low_s, high_s)
            end_s = signal.to_node(stamp_s)
            own = slice(*np.searchsorted(end_s, [low_s, high_s]))
            window_s = self.alignment.window_s if since_s is None else (stamp_s - since_s)[own]
            yield end_s[own], window_s, watts[own]


@contextmanager
def aligned_channels(
    metadata: Metadata, recording: Recording, keys: Collection[str]
) -> Iterator[list[AlignedChannel]]:
    """Open these power channels of a dataset's recording. One with no reading is left out."""
    alignments, condemned = defaultdict(list), defaultdict(list)
    for found in metadata.alignment:
        alignments[found.key].append(found)
    for stretch in metadata.condemned:
        condemned[stretch.key].append(stretch)
    with read_raw(recording, set(keys)) as raw_data:
        channels = []
        for key in keys:
            if not (raw := raw_data.channels[key]).blocks:
                continue
            # Merged recordings each have a fit of a channel; a fit names its first reading.
            found = min(alignments[key], key=lambda fit: abs(fit.first_s - raw.first_s))
            if (raw := restamped(raw, found.steps)).blocks:
                as_read = replace(
                    Signal.declared(raw),
                    lag_s=found.lag_s,
                    drift=found.drift_ppm / 1e6,
                    first_s=found.first_s,
                )
                sound = _without(as_read, condemned[key])
                channels.append(AlignedChannel(sound, as_read, found, condemned[key]))
        yield channels


def _without(clock: Signal, condemned: Sequence[Condemned]) -> Signal:
    """Return a power channel as its dataset has it."""
    # An inset of less than a reading keeps the sound ones on either side.
    inset_s = min(clock.channel.period_s / 4, 1e-3)
    stretches = [
        Stretch(clock.to_stamp(c.start_s) + inset_s, clock.to_stamp(c.end_s) - inset_s, c.reason)
        for c in condemned
    ]
    raw = without(clock.raw, sorted(stretches))
    return replace(
        clock, raw=raw, period_s=(Signal.declared(raw) if raw.blocks else clock).period_s
    )
