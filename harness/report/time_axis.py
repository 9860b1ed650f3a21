"""The time axis of a recording, and times and watts packed for the page."""

import base64
from datetime import UTC, datetime

import numpy as np
from numpy.typing import ArrayLike

from harness.core.formatting import duration
from harness.report.figures import Axis

TICKS = 2**32 - 1
# Times that fall between 2000 and 2100 are dates; others count from some start.
DATES_S = 946_684_800, 4_102_444_800
DATED_FROM_S = 3600


class TimeAxis:
    """UTC if the recording is long, and otherwise seconds from its start."""

    def __init__(self, start_s: float, end_s: float) -> None:
        self.start_s, self.end_s = float(start_s), max(float(end_s), float(start_s) + 1e-3)
        self.length_s = self.end_s - self.start_s
        self.is_utc = DATES_S[0] < start_s <= end_s < DATES_S[1]
        self.dated = bool(self.is_utc and end_s - start_s > DATED_FROM_S)

    def axis(self) -> Axis:
        """Return the axis of a figure."""
        if self.dated:
            return Axis("Time", "UTC", "time", range=(self.start_s, self.end_s))
        return Axis("Time from the start", "s", exact=True, range=(0, self.length_s))

    def shown(self, time_s: ArrayLike) -> list[float]:
        """Return Unix times as the axis has them."""
        origin_s = 0 if self.dated else self.start_s
        return list((np.asarray(time_s, dtype=float) - origin_s).round(3).tolist())

    def ticks(self, time_s: ArrayLike) -> str:
        """Pack Unix times as 32-bit steps from the start to the end."""
        ticks = (np.asarray(time_s, dtype=float) - self.start_s) * (TICKS / self.length_s)
        return packed(ticks.round().clip(0, TICKS), "<u4")

    def started(self) -> str:
        """Return the date and time of the start, or nothing if the stamps are not dates."""
        return f"{_utc(self.start_s):%Y-%m-%d %H:%M} UTC" if self.is_utc else ""

    def moment(self, time_s: float) -> str:
        """Say when something was, so that it can be found on the axis and in other logs."""
        elapsed = f"{duration(round(max(time_s - self.start_s, 0), 1))} after the start"
        if not self.is_utc:
            return elapsed
        utc = f"{_utc(time_s):%Y-%m-%d %H:%M:%S} UTC"
        return utc if self.dated else f"{utc} ({elapsed})"


def _utc(time_s: float) -> datetime:
    return datetime.fromtimestamp(time_s, UTC)


def packed(values: ArrayLike, kind: str) -> str:
    """Return numbers of a NumPy type as base64, which the page's script unpacks."""
    with np.errstate(over="ignore"):
        return base64.b64encode(np.asarray(values).astype(kind).tobytes()).decode()
