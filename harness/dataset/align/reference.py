"""What a meter is lined up with: the sync pattern, or the node's own counters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from harness.core.arrays import Floats, Mask
from harness.core.journal import IDLE_PHASE, SYNC_PHASES, Phase
from harness.dataset.signals.signal import Signal

MAX_KNOTS = 200_000
MAX_COUNTERS = 24
# Over more patterns than this, the unevenness of their load averages out.
MAX_NOISY_PATTERNS = 40
MAX_SLOT_PAUSE_S = 0.25
# These follow power late, or measure it, so they say nothing sure of when the load changed.
SLOW_UNITS = ("C", "rpm", "V", "A", "W", "J", "B")


@dataclass(frozen=True)
class LoadReference:
    """Step functions of node time that power should follow, and the spans where they hold."""

    knots_s: Floats
    levels: Floats
    """One row a function, with its value between each two knots."""
    start_s: Floats
    end_s: Floats
    detail_s: float
    """The usual length of a slot, or the time between counter readings."""
    is_pattern: bool
    """The pattern is row 0, and is matched by level. Counters are matched by their changes."""
    fitted_levels: int = 0
    """How many of the levels were fitted to the meter's own readings."""

    @cached_property
    def _integrals(self) -> Floats:
        return np.pad(np.cumsum(self.levels * np.diff(self.knots_s), axis=1), ((0, 0), (1, 0)))

    def means(self, middle_s: Floats, window_s: Floats | float) -> Floats:
        """Return each function's mean over each window, along a new first axis."""
        half_s = np.maximum(window_s, 1e-3) / 2
        start_s, end_s = middle_s - half_s, middle_s + half_s
        rows = [
            np.interp(end_s, self.knots_s, row) - np.interp(start_s, self.knots_s, row)
            for row in self._integrals
        ]
        means: Floats = np.array(rows) / (end_s - start_s)
        return means

    def holds(self, middle_s: Floats, window_s: float) -> Mask:
        """Mark the windows that lie wholly within a span."""
        span = np.searchsorted(self.start_s, middle_s - window_s / 2, side="right") - 1
        held: Mask = (span >= 0) & (middle_s + window_s / 2 <= self.end_s[span])
        return held

    def only(self, rows: Sequence[int]) -> "LoadReference":
        """Return the reference with only these functions."""
        return replace(self, levels=self.levels[list(rows)])


def pattern_reference(phases: Sequence[Phase]) -> LoadReference | None:
    """Return the load of the sync patterns among these phases, if there is one."""
    slots = sorted((p for p in phases if p.phase in SYNC_PHASES), key=lambda p: p.start_ns)
    start_s, end_s = np.array([(p.start_ns, p.end_ns) for p in slots]).reshape(-1, 2).T / 1e9
    high = np.array([slot.phase == "sync_high" for slot in slots], dtype=bool)
    if not (high & (end_s > start_s)).any():
        return None
    pulse_s = float(np.median((end_s - start_s)[high & (end_s > start_s)]))
    if high.all():  # only the pulses were logged, so the node is taken to rest around them
        start_s = np.concatenate([start_s, start_s - pulse_s / 2])
        end_s = np.concatenate([end_s, end_s + pulse_s / 2])
        high = np.append(high, ~high)
    else:
        rest_s = _rests_s(phases, start_s, end_s, pulse_s)
        start_s, end_s = np.append(start_s, rest_s[0]), np.append(end_s, rest_s[1])
        high = np.append(high, np.zeros(rest_s.shape[1], dtype=bool))
    knots_s = np.unique(np.concatenate([start_s, end_s]))
    begun, ended = (np.searchsorted(np.sort(t[high]), knots_s, "right") for t in (start_s, end_s))
    levels = (begun > ended)[None, :-1].astype(float)
    order = np.argsort(start_s, kind="stable")
    start_s, end_s = start_s[order], np.maximum.accumulate(end_s[order])
    apart = start_s[1:] - end_s[:-1] > MAX_SLOT_PAUSE_S
    spans_s = start_s[np.append(True, apart)], end_s[np.append(apart, True)]
    return LoadReference(knots_s, levels, *spans_s, pulse_s, is_pattern=True)


def _rests_s(phases: Sequence[Phase], start_s: Floats, end_s: Floats, pulse_s: float) -> Floats:
    """Return the starts and ends of the idle time that touches a pattern, which lengthens it."""
    rests = []
    end_s = np.sort(end_s)
    for phase in phases:
        if phase.phase == IDLE_PHASE:
            first_s, last_s = phase.start_ns / 1e9, phase.end_ns / 1e9
            if np.diff(np.searchsorted(end_s, [first_s - MAX_SLOT_PAUSE_S, last_s]))[0]:
                rests.append((first_s, min(last_s, first_s + 2 * pulse_s)))
            if np.diff(np.searchsorted(start_s, [first_s, last_s + MAX_SLOT_PAUSE_S]))[0]:
                # Its first part still holds the tail of the run before it.
                rests.append((max((first_s + last_s) / 2, last_s - 2 * pulse_s), last_s))
    return np.array(rests).reshape(-1, 2).T


def with_load(pattern: LoadReference, features: Sequence[Signal]) -> LoadReference:
    """Add the counter that follows the pattern best: it tells how much load really ran."""
    loads = [
        s for s in quick_counters(features) if s.channel.kind == "mean" and s.channel.unit == "%"
    ]
    if not loads or len(pattern.start_s) > MAX_NOISY_PATTERNS:
        return pattern
    step_s = max(loads[0].period_s, float((pattern.end_s - pattern.start_s).sum()) / MAX_KNOTS)
    steps = [
        np.arange(*span, step_s / 2) for span in zip(pattern.start_s, pattern.end_s, strict=True)
    ]
    knots_s = np.unique(np.concatenate([pattern.knots_s, *steps]))
    middle_s = (knots_s[1:] + knots_s[:-1]) / 2
    planned = pattern.levels[0][np.searchsorted(pattern.knots_s, knots_s[:-1], "right") - 1]
    held = pattern.holds(middle_s, 0)
    best, rows = 0.5, [planned]
    for signal in loads[:4]:
        load = signal.means(knots_s[:-1], knots_s[1:])
        known = held & np.isfinite(load)
        if known.sum() > 0.9 * held.sum() and np.ptp(load[known]) and np.ptp(planned[known]):
            slope, base = np.polyfit(planned[known], load[known], 1)
            if (match := np.corrcoef(planned[known], load[known])[0, 1]) > best:
                best, rows = match, [planned, np.where(known, (load - base) / slope, planned)]
    return replace(pattern, knots_s=knots_s, levels=np.array(rows))


def counter_reference(
    features: Sequence[Signal], powers: Sequence[Signal] = (), *, temperatures: bool = False
) -> LoadReference | None:
    """Return the node's own view of its load: `powers`, such as RAPL, and its quick counters."""
    signals = [*powers, *quick_counters(features)][:MAX_COUNTERS]
    if temperatures and signals:
        signals += [signal for signal in features if signal.channel.unit == "C"][:4]
    if not signals:
        return None
    first_s = min(signal.span_s[0] for signal in signals)
    last_s = max(signal.span_s[1] for signal in signals)
    detail_s = min(signal.period_s for signal in signals)
    knots_s = np.arange(first_s, last_s, max(detail_s / 4, (last_s - first_s) / MAX_KNOTS))
    if len(knots_s) < 16:
        return None
    rows, known = [], np.zeros(len(knots_s) - 1, dtype=bool)
    for signal in signals:
        means = signal.means(knots_s[:-1], knots_s[1:])
        valid = np.isfinite(means)
        if valid.any() and np.ptp(means[valid]):
            filled = np.interp(knots_s[1:], knots_s[1:][valid], means[valid])
            rows.append((filled - filled.mean()) / filled.std())
            known |= valid
    if not rows:
        return None
    spans_s = knots_s[np.flatnonzero(np.diff(known, prepend=False, append=False))]
    detail_s = max(detail_s, float(knots_s[1] - knots_s[0]))
    return LoadReference(knots_s, np.array(rows), spans_s[::2], spans_s[1::2], detail_s, False)


def quick_counters(features: Sequence[Signal]) -> list[Signal]:
    """Return the counters that react at once, with the members of groups last."""
    quick = (signal for signal in features if signal.channel.unit not in SLOW_UNITS)
    return sorted(quick, key=lambda signal: bool(signal.channel.group))
