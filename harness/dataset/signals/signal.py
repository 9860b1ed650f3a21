"""A raw channel, with what is known of how its readings stand to the node's time."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar

import numpy as np

from harness.core.arrays import Floats, Mask
from harness.core.channel import Channel
from harness.core.gaps import gap_limit_s
from harness.dataset.metadata import Supply
from harness.dataset.signals.cells import Cells
from harness.dataset.signals.cleaning import repeats
from harness.dataset.signals.counters import rates
from harness.dataset.signals.raw import RawChannel
from harness.dataset.signals.supply import to_dc_w

LOST_PERIODS = 1.75
INSTANT_S = 1e-4
CHUNK_VALUES = 2**20

Times = TypeVar("Times", float, Floats)


def is_power(channel: Channel) -> bool:
    """Return whether a channel gives watts, or counts joules."""
    return channel.unit == ("J" if channel.kind == "counter" else "W")


class Readings(NamedTuple):
    stamp_s: Floats
    """On the channel's own clock."""
    values: Floats
    since_s: Floats | None = None
    """For a counter's rate: the stamp that it is measured from."""


@dataclass(frozen=True)
class Signal:
    raw: RawChannel
    period_s: float
    window_s: float | None
    """None means since the previous reading."""
    lag_s: float = 0.0
    drift: float = 0.0
    first_s: float = 0.0
    uncertainty_s: float = 0.0
    doubt_s: float = 0.0
    """How far off its time may be, unless a close fit has placed it. Infinite if unknown."""
    refresh_s: float = 0.0
    """Set if the meter is polled faster than it renews its value."""
    supply: Supply | None = None

    @classmethod
    def declared(cls, raw: RawChannel) -> Self:
        """Return a signal with no lag, its declared window, and the period that its stamps show."""
        channel = raw.channel
        block = max(raw.blocks, key=lambda block: block.rows)
        stamp_s, values = (raw.spool.get(held)[:20_000] for held in block[3:])
        if channel.kind == "counter" and len(changes := np.flatnonzero(np.diff(values))) > 8:
            stamp_s = stamp_s[changes + 1] if channel.unit == "J" else stamp_s
        steps_s = np.diff(stamp_s)
        steps_s = steps_s[steps_s > 0]
        # Readings that arrive in bursts have a median step far below their period.
        enough = len(steps_s) > (0 if raw.longest_tick_s else 4)
        period_s = float(np.median(steps_s)) if enough else channel.period_s
        if not period_s > 0.25 * channel.period_s and len(steps_s):
            period_s = min(channel.period_s, float(steps_s.mean()))
        window_s = {"instant": 0.0, "mean": channel.window_s, "counter": None}[channel.kind]
        return cls(raw, period_s if period_s > 0 else 1.0, window_s, first_s=raw.first_s)

    @property
    def channel(self) -> Channel:
        return self.raw.channel

    @property
    def is_power(self) -> bool:
        """Return whether a channel gives watts, or counts joules."""
        return is_power(self.channel)

    @property
    def spacing_s(self) -> float:
        """The time between fresh readings."""
        return max(self.period_s, self.refresh_s)

    @property
    def nominal_window_s(self) -> float:
        return self.spacing_s if self.window_s is None else self.window_s

    @property
    def gap_s(self) -> float:
        return max(gap_limit_s(self.period_s), self.raw.longest_tick_s + INSTANT_S)

    @property
    def context_s(self) -> float:
        """How far from a moment the readings lie that bear on it."""
        return 2 * self.nominal_window_s + 4 * max(self.spacing_s, self.gap_s)

    @property
    def span_s(self) -> tuple[float, float]:
        first_s, last_s = self.to_node(np.array([self.raw.first_s, self.raw.last_s]))
        return float(first_s), float(last_s)

    def to_node(self, stamp_s: Floats) -> Floats:
        """Turn the channel's stamps into node time."""
        if self.drift:
            return stamp_s - (self.lag_s + self.drift * (stamp_s - self.first_s))
        return stamp_s - self.lag_s if self.lag_s else stamp_s

    def to_stamp(self, node_s: Times) -> Times:
        """Turn node time into the channel's stamps."""
        return self.first_s + (node_s + self.lag_s - self.first_s) / (1 - self.drift)

    def readings(self, start_s: float, end_s: float) -> Readings:
        """Return every reading whose window ends in a span of node time, and some around it."""
        stamp_s, values = self.raw.between(self.to_stamp(start_s), self.to_stamp(end_s))
        since_s = None
        if self.channel.kind == "counter":
            broken = self._broken(stamp_s)
            since_s, stamp_s, values = rates(self.channel, stamp_s, values, broken, self.gap_s)
        if self.supply is not None:
            values = to_dc_w(self.supply, values)
        return Readings(stamp_s, values, since_s)

    def windows(self, readings: Readings) -> tuple[Floats, Floats]:
        """Return the span of node time that each reading covers."""
        end_s = self.to_node(readings.stamp_s)
        if readings.since_s is not None:
            return self.to_node(readings.since_s), end_s
        if self.window_s is not None:
            return end_s - max(self.window_s, INSTANT_S), end_s
        start_s = end_s - self.period_s
        steps_s = np.diff(end_s)
        np.copyto(start_s[1:], end_s[:-1], where=~self._gaps(readings.stamp_s) & (steps_s > 0))
        return start_s, end_s

    def cells(self, from_s: float, to_s: float) -> Cells:
        """Return the readings around a span, each with the time that it stands for."""
        readings = self.readings(from_s - self.context_s, to_s + self.context_s)
        if readings.since_s is None:
            readings = _merged(readings)
        if self.window_s is None and not self.refresh_s:
            low_s, high_s = self.windows(readings)
            return Cells(low_s, high_s, high_s, None, readings.values)
        stamp_s, values, _ = readings
        gaps = self._gaps(stamp_s)
        reach_s = self.period_s / 2
        if self.refresh_s:
            fresh = ~repeats(stamp_s, values, self.refresh_s, self.period_s)
            fresh[1:] |= gaps
            gaps, stamp_s, values = gaps[fresh[1:]], stamp_s[fresh], values[fresh]
            reach_s = self.refresh_s / 2
        window_s, end_s = self.nominal_window_s, self.to_node(stamp_s)
        if not len(end_s):
            return Cells(end_s, end_s, end_s, window_s, values)
        # Cells meet halfway between the middles of their windows, except at a gap.
        bounds_s = np.concatenate(
            [[2 * (end_s[0] - reach_s)], end_s[1:] + end_s[:-1], [2 * (end_s[-1] + reach_s)]]
        )
        bounds_s -= window_s
        bounds_s /= 2
        low_s, high_s = bounds_s[:-1], bounds_s[1:]
        if len(before := np.flatnonzero(gaps)):
            high_s = high_s.copy()
            high_s[before] = np.minimum(high_s[before], end_s[before] - window_s / 2 + reach_s)
            low_s[before + 1] = np.maximum(
                low_s[before + 1], end_s[before + 1] - window_s / 2 - reach_s
            )
        return Cells(low_s, high_s, end_s, window_s, values)

    def means(self, start_s: Floats, end_s: Floats) -> Floats:
        """Return the mean over each window. The windows' ends are sorted."""
        means = np.full(len(end_s), np.nan)
        for bounds in chunks([self]):
            part = slice(*np.searchsorted(end_s, bounds))
            if part.stop > part.start:
                cells = self.cells(float(start_s[part].min()), float(end_s[part][-1]))
                means[part] = cells.means(start_s[part], end_s[part])
        return means

    def thinned(
        self, limit: int, start_s: float = -math.inf, end_s: float = math.inf
    ) -> tuple[Floats, Floats]:
        """Return the stamps and values of about `limit` fresh readings at most, evenly chosen."""
        start_s, end_s = self.to_stamp(start_s), self.to_stamp(end_s)
        blocks = [b for b in self.raw.blocks if b.last_s >= start_s and b.first_s <= end_s]
        count = min(sum(block.rows for block in blocks), (end_s - start_s) / self.period_s)
        stride = max(math.ceil(count / limit), 1)
        stamps, values = [np.empty(0)], [np.empty(0)]
        for low_s, high_s in chunks([self]):
            first_s, last_s = max(self.to_stamp(low_s), start_s), min(self.to_stamp(high_s), end_s)
            if first_s < last_s:
                stamp_s, value, _ = self.readings(*self.to_node(np.array([first_s, last_s])))
                if self.refresh_s:
                    fresh = ~repeats(stamp_s, value, self.refresh_s, self.period_s)
                    stamp_s, value = stamp_s[fresh], value[fresh]
                first, last = np.searchsorted(stamp_s, [first_s, last_s])
                stamps.append(stamp_s[first:last:stride].copy())
                values.append(value[first:last:stride].copy())
        return np.concatenate(stamps), np.concatenate(values)

    def _broken(self, stamp_s: Floats) -> Mask:
        """Mark each step in which the journal says that the source was down, or the judge cut."""
        broken = np.zeros(max(len(stamp_s) - 1, 0), dtype=bool)
        steps = np.searchsorted(stamp_s, self.raw.breaks_s) - 1
        steps = steps[(steps >= 0) & (steps < len(broken))]
        broken[steps] = stamp_s[steps + 1] - stamp_s[steps] > 1.5 * self.period_s
        steps = np.searchsorted(stamp_s, self.raw.cuts_s) - 1
        broken[steps[(steps >= 0) & (steps < len(broken))]] = True
        return broken

    def _gaps(self, stamp_s: Floats) -> Mask:
        return (np.diff(stamp_s) > self.gap_s) | self._broken(stamp_s)


def _merged(readings: Readings) -> Readings:
    """Average the readings that share a stamp."""
    stamp_s, values, _ = readings
    distinct = stamp_s[1:] > stamp_s[:-1]
    if distinct.all():
        return readings
    firsts = np.flatnonzero(np.append(True, distinct))
    counts = np.diff(firsts, append=len(values))
    return Readings(stamp_s[firsts], np.add.reduceat(values, firsts) / counts)


def chunks(signals: Iterable[Signal]) -> Iterator[tuple[float, float]]:
    """Cut all node time into half-open spans, each with few enough readings to work on at once."""
    starts = sorted(
        (block.first_s - signal.lag_s, block.rows)
        for signal in signals
        for block in signal.raw.blocks
    )
    cuts, held = [-math.inf], 0
    for index, (start_s, rows) in enumerate(starts):
        if held >= CHUNK_VALUES and start_s > starts[index - 1][0]:
            cuts.append(start_s)
            held = 0
        held += rows
    return itertools.pairwise([*cuts, math.inf])
