"""Judging readings in watts: error codes, spikes, zeros and negative readings."""

from typing import Literal

import numpy as np

from harness.core.arrays import Floats, Mask
from harness.core.judge.evidence import (
    Habits,
    Load,
    holds_of,
    is_noisy,
    jitters,
    refresh_period_s,
    resolution,
    sustained,
)
from harness.core.judge.reasons import Reason, Stretch, groups_of, stretches
from harness.core.judge.stuck import START_UP_S, stuck_rows

Role = Literal["whole", "part", "other"]
"""A channel is all of a node's `power_w`, one of several that are added up, or neither."""

# More than the largest server with GPUs draws.
MAX_NODE_W = 30_000.0
# A brief reading this many times the highest sustained level is no burst of work. One below that
# stays, and widens the uncertainty of its run.
SPIKE_RATIO = 4.0
# A meter may show one value for this long without its being a level that the node kept up.
MIN_LEVEL_S = 2.5
# Spikes are rare. More than this are how the load behaves.
MAX_SPIKES, MAX_SPIKE_SHARE = 4, 0.005
# A reading under this share of the lowest usual one counts as zero.
ZERO_SHARE = 0.02
# What follows a reading that was too low is its rebound, if it is this many times the next one.
REBOUND_RATIO = 1.4


def _error_codes() -> Floats:
    """Return the all-ones and all-nines numbers, in each unit that a meter may count in."""
    ones = [2.0**bits - less for bits in (15, 16, 24, 31, 32, 63, 64) for less in (0, 1, 2)]
    scaled = [code / 10**digits for code in ones for digits in (0, 1, 2, 3, 6)]
    nines = [10.0**digits - 1 for digits in range(4, 10)] + [999.9, 9999.9, 99999.9]
    return np.array(sorted([*scaled, *nines, 9.9e37, 9.91e37]))


ERROR_CODES = _error_codes()


def looks_like_code(watts: Floats) -> Mask:
    """Mark the values that devices send for "unknown". A true reading may equal one by chance."""
    size = np.abs(watts)
    nearest = ERROR_CODES[
        np.searchsorted(ERROR_CODES, size * (1 - 1e-7)).clip(max=len(ERROR_CODES) - 1)
    ]
    is_code: Mask = np.abs(size - nearest) <= 1e-7 * nearest
    return is_code | np.isin(watts, (-1, -999))


def habits_of(stamp_s: Floats, watts: Floats, period_s: float) -> Habits:
    """Describe a channel from its readings, or from a fair sample of them."""
    refresh_s = refresh_period_s(stamp_s, watts, period_s)
    rows = max(round(refresh_s / period_s), 1)
    sound = watts[(watts > 0) & ~looks_like_code(watts)]
    if len(sound) and np.quantile(sound, 0.1) < MAX_NODE_W / 10:
        sound = sound[sound < MAX_NODE_W]
    if not len(sound):
        return Habits(0.0, 0.0, 0.0, 0.0, rows)
    low_w, usual_w = np.quantile(sound, [0.05, 0.5]).tolist()
    firsts, lengths = holds_of(sound)
    # In a channel that hardly ever repeats itself, a long hold is one reading and no level.
    step_w = resolution(sound[sound <= SPIKE_RATIO * usual_w]) or 0.0
    brief = lengths < 1.75 * rows
    turns = jitters(sound[firsts], step_w) & brief
    if is_noisy((~brief).sum(), turns.sum(), np.array(len(firsts))):
        high_w = float(sustained(sound[firsts], 3).max())
    else:
        held = sustained(sound, max(3 * rows, round(MIN_LEVEL_S / period_s)))
        high_w = max(float(held.max()), float(sustained(sound[firsts], 3).max()), usual_w)
    return Habits(min(low_w, high_w), min(usual_w, high_w), high_w, step_w, rows)


def judge_watts(
    stamp_s: Floats, watts: Floats, habits: Habits, load: Load, role: Role
) -> list[Stretch]:
    """Return the stretches of readings that cannot be true. The stamps are sorted."""
    found = out_of_range(stamp_s, watts, habits, load, role)
    condemned = [s for reason, rows in found.items() for s in stretches(stamp_s, rows, reason)]
    if condemned:
        sound = ~np.any(list(found.values()), axis=0)
        stamp_s, watts = stamp_s[sound], watts[sound]
    if len(watts) > 2:
        stuck = stuck_rows(stamp_s, watts, habits, load, is_target=role != "other")
        condemned += stretches(stamp_s, stuck, "stuck")
    return sorted(condemned)


def out_of_range(
    stamp_s: Floats, watts: Floats, habits: Habits, load: Load, role: Role
) -> dict[Reason, Mask]:
    """Mark the readings that are too high or too low, by reason."""
    floor_w, ceiling_w = ZERO_SHARE * habits.low_w, 1.5 * habits.high_w
    if not len(watts) or (watts.min() > floor_w and watts.max() <= ceiling_w):
        return {}
    if habits.high_w:
        sentinel = looks_like_code(watts) & ((watts > ceiling_w) | (watts < -0.01 * habits.low_w))
        sentinel |= watts == -1 if habits.low_w > 1 else False
    else:  # it never gave a sound reading
        sentinel = looks_like_code(watts) & ((watts > 3000) | (watts < 0))
    spike = _spikes(stamp_s, np.where(sentinel, 0, watts), habits, load)
    negative, zero = _too_low(stamp_s, np.where(sentinel, np.inf, watts), habits, load, role)
    if (low := negative | zero).any():
        rebound = _rebounds(watts, low, habits.rows_per_reading) & ~sentinel
        spike |= rebound
    return {"sentinel": sentinel, "spike": spike, "negative": negative, "zero": zero}


def _spikes(stamp_s: Floats, watts: Floats, habits: Habits, load: Load) -> Mask:
    if not habits.high_w:
        return np.zeros(len(watts), dtype=bool)
    impossible = watts > max(MAX_NODE_W, 10 * habits.high_w)
    possible = np.where(impossible, 0, watts)
    # The habits may come from a sample, which a burst of work can lie outside.
    changing = possible[holds_of(possible)[0]]
    high_w = max(habits.high_w, float(sustained(changing, 3).max()))
    spike: Mask = possible > SPIKE_RATIO * high_w
    firsts, lasts = groups_of(spike)
    if len(firsts) > max(MAX_SPIKES, MAX_SPIKE_SHARE * len(watts)):
        return impossible | (possible > SPIKE_RATIO**2 * high_w)
    for first, last in zip(firsts, lasts, strict=True):
        if _is_burst(stamp_s, first, last, load):
            spike[first : last + 1] = False
    return spike | impossible


def _is_burst(stamp_s: Floats, first: int, last: int, load: Load) -> bool:
    """Return whether a short phase, or another power channel, shows a burst of work there."""
    reach_s = load.margin_s + START_UP_S
    starts, ends = (np.abs(load.changes.time_s - stamp_s[row]) < reach_s for row in (first, last))
    if (load.changes.direction[starts] > 0).any() and (load.changes.direction[ends] < 0).any():
        return True
    around = slice(max(first - 5, 0), last + 6)
    for witness in load.witnesses(stamp_s[around]):
        known = witness.values[np.isfinite(witness.values)]
        if witness.unit == "W" and len(known) > 4 and known.max() > 3 * np.median(known) > 0:
            return True
    return False


def _too_low(
    stamp_s: Floats, watts: Floats, habits: Habits, load: Load, role: Role
) -> tuple[Mask, Mask]:
    """Mark the negative readings and the zeros, unless they are part of the channel's range."""
    floor_w = ZERO_SHARE * habits.low_w
    negative, zero = watts < -floor_w, np.abs(watts) <= floor_w
    # An unloaded rail reads about zero, and a meter that is wired backwards reads below it.
    is_mostly_positive = habits.high_w > 0 and np.mean(watts > floor_w) > 0.5
    avoids_zero = habits.low_w > ZERO_SHARE * habits.high_w and (
        is_mostly_positive or role == "whole"
    )
    if not avoids_zero:
        negative &= watts < -SPIKE_RATIO * habits.high_w if is_mostly_positive else False
    if (avoids_zero or role == "whole") and zero.any():
        # Zeros that last into the node's work are a fault from their start to their end.
        firsts, lasts = groups_of(zero)
        zero[zero] = np.repeat(load.was_on(stamp_s, firsts, lasts, ~zero), lasts + 1 - firsts)
        return negative, zero
    return negative, np.zeros(len(watts), dtype=bool)


def _rebounds(watts: Floats, low: Mask, rows: int) -> Mask:
    """Mark a reading that makes up for low ones before it, as the rate of a counter does."""
    rebound = np.zeros(len(watts), dtype=bool)
    lasts = groups_of(low)[1]
    lasts = lasts[lasts + 1 + rows < len(watts)]
    lasts = lasts[watts[lasts + 1] > REBOUND_RATIO * np.abs(watts[lasts + 1 + rows])]
    for later in range(1, rows + 1):
        rebound[lasts + later] = True
    return rebound & ~low
