"""From a counter's readings to its rate: wraps, resets, gaps and stale values."""

import numpy as np

from harness.core.arrays import Floats, Mask
from harness.core.channel import Channel
from harness.dataset.signals.raw import CONTEXT_ROWS

# What an energy counter may have drawn, at least, while nobody was looking.
UNSEEN_W = 1000.0
# A fall that would mean this many times the highest rate seen is a reset, not a wrap.
IMPLAUSIBLE = 10


def rates(
    channel: Channel, stamp_s: Floats, counts: Floats, broken: Mask, gap_s: float
) -> tuple[Floats, Floats, Floats]:
    """Return the start, end and rate of each interval whose increase is known."""
    steps_s, rises = np.diff(stamp_s), np.diff(counts)
    fell, long = rises < 0, steps_s > gap_s
    unknown = broken | fell | long
    if channel.wrap:
        rises = np.where(fell, rises + channel.wrap, rises)
        rate = rises / np.maximum(steps_s, 1e-3 * channel.period_s + 1e-9)
        sure = rate[~unknown]
        peak = float(sure.max()) if len(sure) else None
        reset = fell & ((rises < 0) | (rate > IMPLAUSIBLE * (peak or np.inf)))
        ceiling = np.maximum(2 * np.maximum(rate, peak or 0), UNSEEN_W * (channel.unit == "J"))
        unknown = broken | reset | (long & (steps_s * ceiling >= channel.wrap))
    # An interval joins the next if it has no length, or if the energy was not yet renewed.
    joins = steps_s == 0
    if channel.unit == "J":
        moved = np.flatnonzero((rises != 0) | unknown)
        lengths = np.diff(moved, prepend=-1)
        stale = np.repeat(lengths < CONTEXT_ROWS // 2, lengths)
        stale[moved] = False
        joins[: len(stale)] |= stale
        joins[len(stale) :] |= 0 < len(stale) > len(joins) - CONTEXT_ROWS // 2
    lasts = np.flatnonzero(~joins | unknown)
    firsts = np.append(0, lasts + 1)[:-1]
    totals = np.add.reduceat(rises[: lasts[-1] + 1], firsts) if len(lasts) else np.empty(0)
    start_s, end_s = stamp_s[firsts], stamp_s[lasts + 1]
    known = ~unknown[lasts] & (end_s > start_s)
    return start_s[known], end_s[known], totals[known] / (end_s - start_s)[known]
