"""The load pattern that lets a dataset line up each meter with its node."""

Pattern = list[tuple[str, float]]
"""Phases (`sync_low` or `sync_high`) and their lengths in seconds."""

# Slots that are a whole number of meter periods would hide the lag.
SLOT_PERIODS = 2.3
BARKER_13 = (5, 2, 2, 1, 1, 1, 1)  # run lengths of 1111100110101, whose side peak is 0.08


def _unit_s(period_s: float) -> float:
    return max(1.0, period_s)


def short_pattern(period_s: float, index: int) -> Pattern:
    """Return the pulse before run `index`. Its length varies, so that no two runs look alike."""
    unit_s = _unit_s(period_s)
    high_s = (SLOT_PERIODS - 0.4 + 0.8 * (index * 0.618034 % 1)) * unit_s
    # The lead-in is long enough to hold a whole reading of the idle node, more often than not.
    lengths_s = (1.5 * unit_s, high_s, (SLOT_PERIODS - 0.05) * unit_s)
    return list(zip(("sync_low", "sync_high", "sync_low"), lengths_s, strict=True))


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
