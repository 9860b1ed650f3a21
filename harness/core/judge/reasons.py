"""Why a stretch of readings is condemned."""

from typing import Literal, NamedTuple

import numpy as np

from harness.core.arrays import Floats, Indices, Mask

Reason = Literal[
    "sentinel", "spike", "negative", "zero", "stuck", "dip", "frozen", "reset", "dead", "clock"
]

EXPLANATIONS: dict[Reason, str] = {
    "sentinel": "gave an error code, such as 65535, in place of a reading",
    "spike": "read far more than the node ever draws",
    "negative": "read less than 0 W",
    "zero": "read 0 W on a running node",
    "stuck": "was stuck on one value",
    "dip": "counted out of order, and came back",
    "frozen": "stopped counting",
    "reset": "started counting anew",
    "dead": "stopped for good",
    "clock": "cannot be placed in time, since a clock stepped",
}
# Nothing is in doubt around these, so they count as lost readings, and one alone is bridged.
LOST_READINGS: tuple[Reason, ...] = ("sentinel", "dip")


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
