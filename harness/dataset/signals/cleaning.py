"""The `unique` and `steady` steps. Each returns a mask and deletes nothing."""

import numpy as np

from harness.core.arrays import Floats, Mask

GUARD_S = 2.0


def repeats(stamp_s: Floats, values: Floats, refresh_s: float, period_s: float) -> Mask:
    """Flag all but one reading in each refresh period, so that a true plateau keeps its weight."""
    same = equal_to_previous(values)
    changed_s = np.maximum.accumulate(np.where(same, -np.inf, stamp_s))
    beat = np.floor((stamp_s - changed_s + period_s / 4) / refresh_s)
    return same & equal_to_previous(beat)


def equal_to_previous(values: Floats) -> Mask:
    """Mark each value that equals the last: the paper's `unique`, which erases plateaus too."""
    same = np.zeros(len(values), dtype=bool)
    same[1:] = values[1:] == values[:-1]
    return same


def near(time_s: Floats, edges_s: Floats, guard_s: float) -> Mask:
    """Flag the moments within `guard_s` of an edge. Both are sorted."""
    firsts = np.searchsorted(time_s, edges_s - guard_s, side="left")
    lasts = np.searchsorted(time_s, edges_s + guard_s, side="right")
    firsts[1:] = np.maximum(firsts[1:], lasts[:-1])
    bounds = np.concatenate([[0], np.column_stack([firsts, lasts]).ravel(), [len(time_s)]])
    return np.repeat(np.arange(len(bounds) - 1) % 2 == 1, np.diff(bounds))
