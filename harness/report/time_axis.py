"""The time axis of a recording, and times and watts packed for the page."""

import base64
from datetime import UTC, datetime

import numpy as np
from numpy.typing import ArrayLike

from harness.report.parts import PlotlyJson, axis

TICKS = 2**32 - 1
# Times that fall between 2000 and 2100 are dates; others count from some start.
DATES_S = 946_684_800, 4_102_444_800
DATED_FROM_S = 3600


class TimeAxis:
    """UTC if the recording is long, and otherwise seconds from its start."""

    def __init__(self, start_s: float, end_s: float) -> None:
        self.start_s, self.end_s = float(start_s), max(float(end_s), float(start_s) + 1e-3)
        self.length_s = self.end_s - self.start_s
        self.tick_s = self.length_s / TICKS
        self.is_utc = DATES_S[0] < start_s <= end_s < DATES_S[1]
        self.dated = bool(self.is_utc and end_s - start_s > DATED_FROM_S)

    def axis(self) -> PlotlyJson:
        """Return the axis as plotly reads it."""
        if self.dated:
            return axis("Time", "UTC", type="date")
        return axis("Time from the start", "s", type="linear", zeroline=False)

    def shown(self, time_s: ArrayLike) -> list[float] | list[str]:
        """Return Unix times as the axis shows them."""
        moments_s = np.asarray(time_s, dtype=float)
        if self.dated:
            return list(np.datetime_as_string((moments_s * 1e3).astype("datetime64[ms]")).tolist())
        return list((moments_s - self.start_s).round(3).tolist())

    def ticks(self, time_s: ArrayLike) -> str:
        """Pack Unix times as 32-bit steps from the start."""
        ticks = (np.asarray(time_s, dtype=float) - self.start_s) / self.tick_s
        return packed(ticks.round().clip(0, TICKS), "<u4")

    def started(self) -> str:
        """Return the date and time of the start, or nothing if the stamps are not dates."""
        return (
            f"{datetime.fromtimestamp(self.start_s, UTC):%Y-%m-%d %H:%M} UTC" if self.is_utc else ""
        )


def packed(values: ArrayLike, kind: str) -> str:
    """Return numbers of a NumPy type as base64, which the page's script unpacks."""
    with np.errstate(over="ignore"):
        return base64.b64encode(np.asarray(values).astype(kind).tobytes()).decode()
