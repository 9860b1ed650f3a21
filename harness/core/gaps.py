"""The one rule for when the time between two readings is a gap."""

# One lost reading is bridged, and so is a fast meter's hiccup. Anything longer is a gap.
GAP_PERIODS = 2.75
MIN_GAP_S = 0.5


def gap_limit_s(period_s: float) -> float:
    """Return the longest time between two readings of this period that is not a gap."""
    return max(GAP_PERIODS * period_s, MIN_GAP_S)
