"""Why a stretch of readings is condemned."""

from typing import Literal, NamedTuple

import numpy as np

from harness.core.arrays import Floats, Indices, Mask
from harness.core.notes import Note

Reason = Literal[
    "sentinel", "spike", "negative", "zero", "stuck", "dip", "frozen", "reset", "dead", "clock"
]

# Nothing is in doubt around these, so they count as lost readings, and one alone is bridged.
LOST_READINGS: tuple[Reason, ...] = ("sentinel", "dip")
_CODES: dict[Reason, str] = {
    "sentinel": "read_error_code",
    "spike": "read_spike",
    "negative": "read_negative",
    "zero": "read_zero",
    "stuck": "read_stuck",
    "dip": "counter_dipped",
    "frozen": "counter_frozen",
    "reset": "counter_reset",
    "dead": "meter_dead",
    "clock": "clock_stepped",
}


def explanation(reason: Reason) -> Note:
    """Return what was wrong with the readings, in words that follow the channel's name."""
    return Note(_CODES[reason])


class Stretch(NamedTuple):
    """The readings stamped from `start_s` to `end_s`, both included, cannot be true."""

    start_s: float
    end_s: float
    reason: Reason


def groups_of(rows: Mask) -> tuple[Indices, Indices]:
    """Return the first and the last row of each group of marked rows."""
    bounds = np.flatnonzero(np.diff(rows, prepend=False, append=False))
    return bounds[::2], bounds[1::2] - 1


def stretches(stamp_s: Floats, rows: Mask, reason: Reason) -> list[Stretch]:
    """Return a stretch for each group of marked rows."""
    if not rows.any():
        return []
    starts_s, ends_s = (stamp_s[bound].tolist() for bound in groups_of(rows))
    return [Stretch(*span_s, reason) for span_s in zip(starts_s, ends_s, strict=True)]
