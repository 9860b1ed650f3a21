"""A meter's true period, which may be longer than the time between its readings."""

import math

import numpy as np

from harness.dataset.metadata import Timing
from harness.dataset.signals.signal import Signal

READINGS = 5000


def timing_of(signal: Signal) -> Timing:
    """Return how often a power channel was read, and how often it gave a new value."""
    every_s = round(signal.period_s, 6)
    if signal.refresh_s:
        return Timing(read_every_s=every_s, period_s=round(signal.refresh_s, 6))
    stamp_s, values = signal.raw.between(-math.inf, signal.first_s + READINGS * signal.period_s)
    changed = np.diff(values) != 0
    if signal.channel.kind == "counter" and len(stamp_s) > 1:  # its period is that of its changes
        every_s = min(every_s, round(float(np.median(np.diff(stamp_s))), 6))
    holds_s = np.diff(stamp_s[1:][changed])
    if not len(holds_s):
        return Timing(read_every_s=every_s, period_s=None)
    shortest_s = float(np.quantile(holds_s, 0.1, method="lower"))
    if shortest_s > 1.5 * signal.period_s:
        return Timing(read_every_s=every_s, period_s=round(shortest_s, 6), at_most=True)
    return Timing(read_every_s=every_s, period_s=round(signal.period_s, 6))
