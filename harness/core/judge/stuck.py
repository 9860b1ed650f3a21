"""Telling a stuck meter from a true plateau.

A hold is a stretch of equal readings. It is stuck if the meter is too noisy at that level to hold
still for so long, or if the load changed during it in a way that the meter shows elsewhere.
"""

from dataclasses import replace

import numpy as np

from harness.core.arrays import Floats, Indices, Mask
from harness.core.judge.evidence import (
    MIN_HOLDS,
    PULSE,
    Habits,
    Load,
    holds_of,
    is_noisy,
    jitters,
    sustained,
)
from harness.core.judge.reasons import groups_of

# The chance that a sound channel has such a hold anywhere, and at one given change of load.
CHANCE_ANYWHERE, CHANCE_AT_CHANGE = 1e-6, 1e-3
RESTLESS_REPEATS = 0.15
MIN_READINGS, MIN_HOLD_S = 4, 0.15
NEARBY_HOLDS = 20
MAX_UNSEEN_POLLS = 4
LEVEL_SHARE = 0.03
MIN_FRESH_READINGS = 8
# A hold that ends in a jump of this many times the noise did not end by chance.
JUMP_NOISES = 6.0
# A change of load is one that the meter shows if it is at least this many steps of its resolution.
MIN_SHOWN_STEPS = 2.5
MIN_SHOWN_SHARE = 0.05
USUALLY = 0.8
# A reading is short of a rise's level if at least this share of its window lies before the rise.
MIN_REST_SHARE = 0.1
# Programs take a moment to start.
START_UP_S = 0.5
MIN_WITNESS_R = 0.9
MIN_WITNESSED_READINGS = 5
MAX_WITNESSED_ROWS = 100_000
# If a log shows only one level, a witness must move by this many points, or this share.
CLEAR_LOAD_PCT, CLEAR_POWER_SHARE = 50.0, 0.25


def stuck_rows(
    stamp_s: Floats, watts: Floats, habits: Habits, load: Load, *, is_target: bool
) -> Mask:
    """Mark each reading that only repeats the one on which the meter got stuck."""
    if not _has_long_hold(stamp_s, watts):
        return np.zeros(len(watts), dtype=bool)
    firsts, lengths = holds_of(watts)
    # A meter with few changes does not show its beat, but renews no slower than its shortest hold.
    shortest = min(int(lengths[1:-1].min()), MAX_UNSEEN_POLLS) if len(lengths) > 2 else 1
    habits = replace(habits, rows_per_reading=max(habits.rows_per_reading, shortest))
    readings = lengths / habits.rows_per_reading
    if readings.max() < 3:
        return np.zeros(len(watts), dtype=bool)
    levels_w = watts[firsts]
    share, is_level_known = _repeat_share(levels_w, readings, habits)
    chance = share ** (readings - 1)
    # A real meter has quiet spells, so chance alone condemns only one that hardly ever repeats.
    # And a power cap gives a true plateau, at the top of the range.
    is_restless = share <= RESTLESS_REPEATS
    beside_w = np.pad(levels_w, 1)
    is_exceeded = np.maximum(beside_w[:-2], beside_w[2:]) > (1 + LEVEL_SHARE) * levels_w
    is_below_top = is_exceeded | (levels_w < habits.high_w)
    may_be_stuck = is_restless & is_below_top & (readings > MIN_READINGS - 0.5)
    anywhere = np.where(share <= RESTLESS_REPEATS / 2.5, CHANCE_AT_CHANGE, CHANCE_ANYWHERE)
    is_too_long = may_be_stuck & (chance < anywhere / len(firsts))
    stuck = is_too_long & is_level_known
    if is_target and len(load.changes.time_s):
        is_unlikely = chance < np.where(is_restless, CHANCE_AT_CHANGE, CHANCE_ANYWHERE**2)
        stuck |= _across_changes(stamp_s, watts, firsts, is_unlikely, habits, load)
        stuck |= _on_a_rise(stamp_s, watts, firsts, readings, habits, load)
        stuck |= _past_a_fall(stamp_s, watts, firsts, readings, habits, load)
        # At a level that the meter never shows again, a plateau is true if it lasts a whole phase,
        # or if the node is idle.
        is_jump, at_change = _bounds(stamp_s, levels_w, firsts, load)
        is_phase = at_change[:-1] & at_change[1:] & ~is_exceeded
        stuck |= is_too_long & ~is_phase & (levels_w > (1 + LEVEL_SHARE) * habits.low_w)
        catches_up = is_jump[1:] & ~at_change[1:] & (is_level_known | is_jump[:-1])
        stuck |= may_be_stuck & is_unlikely & catches_up
    if is_target and readings[~stuck].max(initial=0) >= MIN_WITNESSED_READINGS:
        stuck |= _against_witnesses(stamp_s, watts, firsts, habits, load)
    rows = np.repeat(stuck & (levels_w > 0), lengths)
    rows[firsts[firsts > 0]] = False
    return rows


def _has_long_hold(stamp_s: Floats, watts: Floats) -> bool:
    """Return whether any hold is long enough to matter. Most fast meters have none."""
    firsts, lasts = groups_of(watts[1:] == watts[:-1])
    return bool(((lasts > firsts) & (stamp_s[lasts + 1] - stamp_s[firsts] >= MIN_HOLD_S)).any())


def _repeat_share(levels_w: Floats, readings: Floats, habits: Habits) -> tuple[Floats, Mask]:
    """Return how often the meter repeats itself by chance, at each hold of three readings or more.

    That is the most of what it does overall, next to the hold, and at the hold's level, or 1 if it
    is quiet enough to rest. Also returns whether it was seen at that level.
    """
    long, order = np.flatnonzero(readings >= 3), np.argsort(levels_w)
    repeats = readings >= 1.75
    flags = np.array([repeats, jitters(levels_w, habits.step_w) & ~repeats, np.ones_like(repeats)])
    by_time, by_level = (
        np.pad(f.cumsum(axis=1), ((0, 0), (1, 0))) for f in (flags, flags[:, order])
    )
    reach_w = np.maximum(LEVEL_SHARE * np.abs(levels_w[long]), 2.5 * habits.step_w)
    low, high = (np.searchsorted(levels_w[order], levels_w[long] + s * reach_w) for s in (-1, 1))
    first, last = (long - NEARBY_HOLDS).clip(0), (long + NEARBY_HOLDS + 1).clip(max=len(levels_w))
    counts = (
        by_time[:, -1:],
        by_time[:, last] - by_time[:, first],
        by_level[:, high] - by_level[:, low],
    )
    # The hold itself is among those counted, which keeps a share above zero.
    overall, nearby, at_level = (np.where(is_noisy(*c), c[0] / c[2].clip(1), 1) for c in counts)
    share, is_level_known = np.ones(len(levels_w)), np.zeros(len(levels_w), dtype=bool)
    is_level_known[long] = high - low > MIN_HOLDS
    # A few holds at its level tell only if they repeat too.
    at_level = np.where(is_level_known[long], at_level, counts[2][0] > 1)
    share[long] = np.maximum(np.maximum(overall, nearby), at_level)
    return share, is_level_known


def _bounds(stamp_s: Floats, levels_w: Floats, firsts: Indices, load: Load) -> tuple[Mask, Mask]:
    """Mark the bounds of holds at which the meter jumps, and those at which the load changed."""
    sizes_w, reach_s = np.abs(np.diff(levels_w)), load.margin_s + START_UP_S
    is_jump = sizes_w > JUMP_NOISES * (np.median(sizes_w) if len(sizes_w) else 0)
    spans_s = [stamp_s[firsts[1:] - 1] - reach_s, stamp_s[firsts[1:]] + reach_s]
    first, last = np.searchsorted(load.changes.time_s, spans_s)
    return np.pad(is_jump, 1), np.pad(last > first, 1)


def _across_changes(
    stamp_s: Floats, watts: Floats, firsts: Indices, is_unlikely: Mask, habits: Habits, load: Load
) -> Mask:
    """Mark the holds that last through a change of load which the meter should have shown."""
    stuck = np.zeros(len(firsts), dtype=bool)
    time_s, direction, kind = load.changes
    before = np.searchsorted(stamp_s, time_s - load.margin_s, side="right") - 1
    after = np.searchsorted(stamp_s, time_s + load.margin_s + START_UP_S * (direction > 0))
    after += habits.rows_per_reading - 1
    # A meter that never moves measures nothing, if a pulse loaded every core, or if a run started
    # and its reading shows that it resolves fractions of a watt.
    is_inside = (direction != 0) & (before >= 0) & (after < len(watts))
    if len(firsts) == 1 and (is_inside & ((kind == PULSE) | (watts[0] % 1 != 0))).sum() > 1:
        return ~stuck
    # The readings on either side must belong to the phases that meet there.
    usable = is_inside
    before, after = before.clip(0), after.clip(max=len(watts) - 1)
    usable[1:] &= stamp_s[before[1:]] > time_s[:-1]
    usable[:-1] &= stamp_s[after[:-1]] < time_s[1:]
    if not usable.any():
        return stuck
    before, after, direction, kind = (a[usable] for a in (before, after, direction, kind))
    hold, later = (np.searchsorted(firsts, row, side="right") - 1 for row in (before, after))
    silent = hold == later
    least_w = _least_shown_w(habits)
    shown = direction * (watts[after] - watts[before]) >= least_w

    # Others of its kind show it; or, if it has none, nearly all other runs do.
    group = 2 * kind + (direction > 0)
    shown_alike, heard_alike = (np.bincount(group, rows)[group] for rows in (shown, ~silent))
    expected = (shown_alike >= 1) & (shown_alike >= USUALLY * heard_alike)
    of_runs = kind != PULSE
    if shown[of_runs].sum() >= max(2, USUALLY * (of_runs & ~silent).sum()):
        expected |= np.bincount(group)[group] == 1
    # Power that stays at a loaded level when the work is over needs no comparison.
    expected |= (direction < 0) & (watts[before] >= habits.low_w + 2 * least_w) & shown.any()
    # A witness may show the change that the meter, once it moves again, shows late.
    released = np.append(firsts[1:], len(watts) - 1)[hold]
    is_late = silent & (direction * (watts[released] - watts[before]) >= least_w)
    if (is_late & ~expected).any():
        for values, _ in load.witnesses(stamp_s[rows := np.union1d(before, after)]):
            moved = np.diff(values[np.searchsorted(rows, [before, after])], axis=0)[0]
            usual = np.nan_to_num(np.abs(values), nan=0).max()
            expected |= is_late & (direction * moved > CLEAR_POWER_SHARE * usual)
    # If it moves again within the same phase, and from the same level, nothing had changed.
    is_alone = np.searchsorted(load.changes.time_s, stamp_s[released] + load.margin_s) == 1 + (
        np.searchsorted(load.changes.time_s, stamp_s[before])
    )
    moved_w = np.abs(watts[released] - watts[before])
    silent &= ~(is_alone & (moved_w > 0) & (moved_w < least_w))
    stuck[hold[silent & (expected | is_unlikely[hold])]] = True
    # A meter that sticks as a rise begins shows only a trace of what the others of its kind show.
    rise_w = direction * (watts[after] - watts[before])
    clear_alike = np.bincount(group, rise_w >= 2 * least_w)[group]
    is_trace = ~shown & (direction > 0) & (clear_alike >= np.bincount(group)[group] - 1)
    is_held = np.diff(firsts, append=len(watts))[later] >= MIN_READINGS * habits.rows_per_reading
    stuck[later[is_trace & (clear_alike > 0) & is_held & (firsts[later] < after)]] = True
    return stuck


def _on_a_rise(
    stamp_s: Floats, watts: Floats, firsts: Indices, readings: Floats, habits: Habits, load: Load
) -> Mask:
    """Mark the holds that begin with a reading whose window still held some of the rest before.

    Such a reading is short of the new level, so the next one of a sound meter is higher.
    """
    stuck = np.zeros(len(firsts), dtype=bool)
    if not load.window_s:
        return stuck
    time_s = load.changes.time_s[load.changes.direction > 0]
    before = np.searchsorted(stamp_s, time_s - load.margin_s, side="right") - 1
    latest_s = time_s + (0.5 - MIN_REST_SHARE) * load.window_s - load.doubt_s
    hold = np.searchsorted(stamp_s[firsts], latest_s) - 1
    rest_share = (0.5 - (stamp_s[firsts[hold]] + load.doubt_s - time_s) / load.window_s).clip(
        0, 0.9
    )
    short_w = (watts[firsts[hold]] - watts[before]) * rest_share / (1 - rest_share)
    least_w = np.maximum(MIN_SHOWN_STEPS * habits.step_w, LEVEL_SHARE * watts[firsts[hold]])
    hold = hold[(before >= 0) & (firsts[hold] > before) & (short_w >= least_w)]
    is_held = readings[hold] >= MIN_READINGS
    # If many rises are held, the window is shorter than it seems, or the starts were logged late.
    if (~is_held).sum() >= 2 and is_held.sum() <= max(1, (1 - USUALLY) * len(hold)):
        stuck[hold[is_held]] = True
    return stuck


def _past_a_fall(
    stamp_s: Floats, watts: Floats, firsts: Indices, readings: Floats, habits: Habits, load: Load
) -> Mask:
    """Mark the holds that last into a reading which lies mostly after the end of a load.

    That is sooner than any meter is sure to show the end, so this one must do so at other ends.
    """
    stuck = np.zeros(len(firsts), dtype=bool)
    time_s = load.changes.time_s[load.changes.direction < 0]
    before = np.searchsorted(stamp_s, time_s - load.margin_s, side="right") - 1
    soonest_s = time_s + load.doubt_s + (0.5 - MIN_REST_SHARE) * load.window_s
    after = np.searchsorted(stamp_s, soonest_s) + habits.rows_per_reading - 1
    least_w = _least_shown_w(habits)
    usable = (before >= 0) & (after < len(watts)) & (watts[before] >= habits.low_w + 2 * least_w)
    before, after = before[usable], after[usable]
    hold, later = (np.searchsorted(firsts, row, side="right") - 1 for row in (before, after))
    shown = np.count_nonzero(watts[before] - watts[after] >= least_w)
    if load.window_s and shown >= max(3, USUALLY * len(hold)):
        stuck[hold[(hold == later) & (readings[hold] >= MIN_READINGS)]] = True
    return stuck


def _against_witnesses(
    stamp_s: Floats, watts: Floats, firsts: Indices, habits: Habits, load: Load
) -> Mask:
    """Mark the holds during which another channel, which the meter follows elsewhere, moved."""
    stuck = np.zeros(len(firsts), dtype=bool)
    stride = max(habits.rows_per_reading, len(watts) // MAX_WITNESSED_ROWS)
    rows = np.union1d(
        firsts[:: max(len(firsts) // MAX_WITNESSED_ROWS, 1)], np.arange(0, len(watts), stride)
    )
    hold = np.searchsorted(firsts, rows, side="right") - 1
    # Only the start of a hold is surely fresh. Where most readings are held, a lone one lies on an
    # edge, and the second of a hold is the first that the witness cannot have seen otherwise.
    is_fresh = rows == firsts[hold]
    is_second = np.append(False, is_fresh[:-1]) & ~is_fresh
    if is_second.sum() > max(is_fresh.sum() / 3, MIN_FRESH_READINGS):
        is_fresh = is_second
    # A meter that was stuck during all of the work has no other stretch that follows a witness.
    is_flat = habits.high_w - habits.low_w < _least_shown_w(habits)
    longest = np.diff(firsts, append=len(watts)).argmax()
    for values, unit in load.witnesses(stamp_s[rows]):
        known = np.isfinite(values)
        if is_flat:
            stuck[longest] |= _moves_clearly(values[known & (hold == longest)], unit, habits)
        fresh = known & is_fresh
        if fresh.sum() < MIN_FRESH_READINGS or not np.ptp(values[fresh]):
            continue
        if not np.corrcoef(values[fresh], watts[rows][fresh])[0, 1] >= MIN_WITNESS_R:
            continue
        errors_w = (
            np.polyval(np.polyfit(values[fresh], watts[rows][fresh], 1), values) - watts[rows]
        )
        limit_w = max(
            MIN_SHOWN_STEPS * habits.step_w,
            9 * float(np.median(np.abs(errors_w[fresh] - np.median(errors_w[fresh])))),
            2 * float(errors_w[fresh].std()),
            2 * MIN_SHOWN_SHARE * habits.usual_w,
        )
        # Within a hold, only how far the witness has moved since its first readings counts. The
        # second allows for a late witness, which one that agreed with the first reading was not.
        first = np.searchsorted(rows, firsts[hold])
        agreed = fresh[first] & (np.abs(errors_w[first]) < limit_w)
        second = np.where(agreed, first, first + 1).clip(max=len(rows) - 1)
        moved_w = np.abs(errors_w - errors_w[[first, second]]).min(axis=0)
        # The further off it is, the fewer readings it takes; but two may be an error of timing.
        far = np.minimum(moved_w, np.abs(errors_w)) / limit_w
        weights = np.minimum(far, MIN_WITNESSED_READINGS / 2.9)[far > 1]
        stuck |= np.bincount(hold[far > 1], weights, len(firsts)) >= MIN_WITNESSED_READINGS
    return stuck


def _least_shown_w(habits: Habits) -> float:
    """Return the least change of power that a meter shows, given its steps and its low level."""
    return max(MIN_SHOWN_STEPS * habits.step_w, MIN_SHOWN_SHARE * habits.low_w)


def _moves_clearly(values: Floats, unit: str, habits: Habits) -> bool:
    """Return whether a witness moves so far that any sound meter would show it."""
    if len(values) < 4 * MIN_WITNESSED_READINGS:
        return False
    top, bottom = (sustained(sign * values, MIN_WITNESSED_READINGS).max() for sign in (1, -1))
    if unit == "W":
        return bool(top + bottom >= CLEAR_POWER_SHARE * habits.usual_w)
    return bool(top + bottom >= CLEAR_LOAD_PCT) and _is_smooth(values)


def _is_smooth(values: Floats) -> bool:
    """Return whether a counter moves in phases, and not at random from row to row."""
    return bool(np.var(np.diff(values)) < np.var(values))
