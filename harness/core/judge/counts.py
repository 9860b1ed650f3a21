"""Judging an energy counter: dips, jumps, resets, and stretches in which it stands still."""

import numpy as np

from harness.core.arrays import Floats, Mask
from harness.core.judge.evidence import Load, holds_of
from harness.core.judge.reasons import Reason, Stretch, stretches
from harness.core.judge.watts import Role, habits_of, out_of_range

MAX_DIP_ROWS = 64
# A counter is frozen if it stands still for this many of its usual renewals, and then shows less
# than a share of the power beside it. A coarse one truly waits for longer on an idle node.
MIN_FROZEN_RENEWALS = 2.75
FROZEN_SHARE, COARSE_FROZEN_SHARE = 0.7, 0.08
MIN_FROZEN_ROWS = 8
MAX_STALL_RENEWALS = 8
# No counter is renewed this seldom, so one that waits for longer waits for its next step.
MAX_RENEWAL_ROWS = 24
# Stamps are kept to about this.
INSTANT_S = 1e-6


def judge_counts(
    stamp_s: Floats, joules: Floats, wrap_j: float | None, load: Load, role: Role
) -> list[Stretch]:
    """Return the stretches of an energy counter that cannot be true. The stamps are sorted."""
    astray = _out_of_order(joules, wrap_j)
    condemned = stretches(stamp_s, astray, "dip")
    if condemned:
        stamp_s, joules = stamp_s[~astray], joules[~astray]
    if len(joules) < 3:
        return condemned
    firsts, lengths = holds_of(joules)
    if len(firsts) == 1:
        if role == "whole" and len(joules) >= MIN_FROZEN_ROWS and load.running(stamp_s).any():
            condemned.append(Stretch(float(stamp_s[0]), float(stamp_s[-1]), "frozen"))
        return condemned

    # An interval runs from one change of the count to the next. The last ends with the log.
    start_s = stamp_s[firsts]
    end_s = np.append(start_s[1:], stamp_s[-1] + 2 * INSTANT_S)
    last_equal_s = stamp_s[firsts + lengths - 1]
    rises_j = np.append(np.diff(joules[firsts]), 0)

    def condemn(intervals: Mask, since_s: Floats, reason: Reason) -> None:
        for low_s, high_s in zip(since_s[intervals], end_s[intervals], strict=True):
            condemned.append(Stretch(float(low_s + INSTANT_S), float(high_s - INSTANT_S), reason))

    if not wrap_j:
        condemn(rises_j < 0, last_equal_s, "reset")
    known = (rises_j > 0) & (end_s > start_s)
    if not known.any():
        return sorted(condemned)
    step_j = count_step_j(stamp_s, joules)
    renewal_s = float(np.median((end_s - start_s)[known]))
    watts = rises_j / np.maximum(end_s - start_s, renewal_s / 2)
    habits = habits_of(end_s[known], watts[known], np.inf)
    found = out_of_range(end_s[known], watts[known], habits, load, "other")
    jumps = np.zeros(len(firsts), dtype=bool)
    jumps[known] = found.get("spike", False) | found.get("sentinel", False)
    condemn(jumps & (rises_j > 4 * step_j), start_s, "spike")

    still_s = last_equal_s - start_s
    long = still_s >= (MIN_FROZEN_RENEWALS - 1) * renewal_s
    moving = np.flatnonzero(known & ~long & ~jumps)
    # A part of a node, such as its graphics, may truly rest for much of the time.
    if (
        long.any()
        and len(moving)
        and (role == "whole" or still_s[long].sum() < 0.2 * np.ptp(stamp_s))
    ):
        beside_w = watts[
            moving[np.searchsorted(moving, np.arange(len(firsts))).clip(max=len(moving) - 1)]
        ]
        share = np.where(beside_w * renewal_s > 4 * step_j, FROZEN_SHARE, COARSE_FROZEN_SHARE)
        frozen = long & (np.maximum(rises_j, step_j) < share * beside_w * (end_s - start_s))
        # One that makes up for a long wait has the energy, but not when it was used.
        frozen |= (share == FROZEN_SHARE) & (still_s > MAX_STALL_RENEWALS * renewal_s)
        powered, lasts = np.repeat(~frozen, lengths), firsts + lengths - 1
        frozen[frozen] = load.was_on(stamp_s, firsts[frozen], lasts[frozen], powered)
        condemn(frozen, start_s, "frozen")
    return sorted(condemned)


def count_step_j(stamp_s: Floats, joules: Floats) -> float:
    """Return a counter's resolution, or 0 if its readings show none."""
    firsts, lengths = holds_of(joules)
    rises_j = np.diff(joules[firsts])
    rises_j = rises_j[rises_j > 0]
    gaps_j = np.diff(np.unique(np.append(rises_j, 0)))
    gaps_j = gaps_j[gaps_j > 1e-12 * np.abs(joules).max()]
    if not len(gaps_j):
        return 0.0
    step_j = float(f"{gaps_j.min():.6g}")
    # A steady load gives equal rises on a beat. Rounding makes either the rises or the beat uneven.
    waits_s = np.diff(stamp_s[firsts[1:]])
    uneven = (np.abs(np.diff(rises_j)) > step_j / 2).sum()
    uneven += (np.abs(np.diff(waits_s)) > 0.2 * waits_s[1:]).sum()
    is_slow = np.median(lengths) > MAX_RENEWAL_ROWS
    return step_j if is_slow or uneven > 0.15 * len(rises_j) else 0.0


def _out_of_order(joules: Floats, wrap_j: float | None) -> Mask:
    """Mark the readings between a fall and a rise nearby that makes up for it."""
    astray = np.zeros(len(joules), dtype=bool)
    rises_j = np.diff(joules)
    falls: list[int] = np.flatnonzero(rises_j < 0).tolist()
    if len(falls) >= len(joules) / 4:  # it is no counter
        return astray
    for fall in falls:
        low = max(fall - MAX_DIP_ROWS, 0)
        near_j = rises_j[low : fall + MAX_DIP_ROWS + 1]
        usual_j = float(np.median(near_j[near_j > 0])) if (near_j > 0).any() else 0.0
        # A fall that a wrap explains is one, however small the counter's range.
        if wrap_j and 0 <= rises_j[fall] + wrap_j <= 3 * usual_j:
            continue
        makes_up = (near_j >= -rises_j[fall]) & (near_j > 1.5 * usual_j)
        if len(others := low + np.flatnonzero(makes_up)):
            other = others[np.lexsort((-rises_j[others], np.abs(others - fall)))[0]]
            first, last = sorted([int(fall), int(other)])
            astray[first + 1 : last + 1] = True
    return astray
