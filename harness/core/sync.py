"""The load pattern that lets a dataset line up each meter with its node."""

from collections.abc import Iterable

Pattern = list[tuple[str, float]]
"""Phases (`sync_low` or `sync_high`) and their lengths in seconds."""

# Slots that are a whole number of meter periods would hide the lag.
SLOT_PERIODS = 2.3
BARKER_13 = (5, 2, 2, 1, 1, 1, 1)  # run lengths of 1111100110101, whose side peak is 0.08


def _unit_s(period_s: float) -> float:
    return max(1.0, period_s)


def spread(index: int) -> float:
    """Return a number from 0 to 1, far from those of the neighbouring indices."""
    return index * 0.618034 % 1


def pulses(unit_s: float, indices: Iterable[int]) -> Pattern:
    """Return a pulse for each index, between rests. Their lengths vary, so none look alike."""
    # The lead-in is long enough to hold a whole reading of the idle node, more often than not.
    pattern = [("sync_low", 1.5 * unit_s)]
    for index in indices:
        pattern.append(("sync_high", (SLOT_PERIODS - 0.4 + 0.8 * spread(index)) * unit_s))
        pattern.append(("sync_low", (SLOT_PERIODS - 0.05) * unit_s))
    return pattern


def short_pattern(period_s: float, index: int) -> Pattern:
    """Return the pulse before run `index`."""
    return pulses(_unit_s(period_s), [index])


def full_pattern(period_s: float) -> Pattern:
    """Return the code that opens and closes a long campaign."""
    slot_s = SLOT_PERIODS * _unit_s(period_s)
    lengths = enumerate((1, *BARKER_13, 1))
    return [("sync_high" if i % 2 else "sync_low", slots * slot_s) for i, slots in lengths]


def settle_s(period_s: float) -> float:
    """Return the length of the idle phase that closes a run, while the meter catches up."""
    return 1.5 * _unit_s(period_s)


def length_s(pattern: Pattern) -> float:
    """Return how long a pattern takes."""
    return sum(slot_s for _, slot_s in pattern)
