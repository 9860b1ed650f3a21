"""The `unique` and `steady` steps. Each returns a mask and deletes nothing."""

import numpy as np

from harness.dataset.raw import Floats, Mask

GUARD_S = 2.0
MIN_CHANGES = 12
MAX_REFRESH_S = 65.0


def refresh_period_s(stamp_s: Floats, values: Floats, period_s: float) -> float:
    """Return how often a meter that is polled too fast renews its value; 0 if it is not.

    Such a meter changes on a beat of its own and hardly ever sooner, whereas a fresh one with
    coarse steps sometimes changes twice in a row.
    """
    changes = np.flatnonzero(np.diff(values)) + 1
    holds_s = np.diff(stamp_s[changes])
    if len(holds_s) < MIN_CHANGES or len(np.unique(values[changes])) < MIN_CHANGES / 2:
        return 0.0
    shortest_s = float(np.quantile(holds_s, 0.1))
    on_beat = holds_s[holds_s < shortest_s + min(1.5 * period_s, 0.75 * shortest_s)]
    if not 1.5 * period_s < shortest_s < MAX_REFRESH_S or len(on_beat) < 0.5 * len(holds_s):
        return 0.0
    return float(on_beat.mean())


def repeats(stamp_s: Floats, values: Floats, refresh_s: float, period_s: float) -> Mask:
    """Flag all but one reading in each refresh period, so that a true plateau keeps its weight."""
    same = equal_to_previous(values)
    changed_s = np.maximum.accumulate(np.where(same, -np.inf, stamp_s))
    beat = np.floor((stamp_s - changed_s + period_s / 4) / refresh_s)
    return same & equal_to_previous(beat)


def equal_to_previous(values: Floats) -> Mask:
    """The paper's `unique`, which also erases plateaus."""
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
