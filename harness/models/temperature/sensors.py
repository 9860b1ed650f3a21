"""Temperatures and fans: which columns they are, and the idle server that stands for the room."""

from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np
import pandas as pd

from harness.core.arrays import Floats
from harness.core.errors import DataError
from harness.core.remedies import setting
from harness.models.estimator import Task
from harness.models.inputs.columns import mapped
from harness.tables.columns import matching
from harness.tables.features import CHIP, COOLANT, FAN, TEMPERATURE

# A reading stands in for later missing ones for this many of the usual intervals.
STALE_PERIODS = 12
# An idle server's power, and its temperature within an hour, vary by no more than this.
IDLE_POWER_SPREAD = 0.15
IDLE_SWING_C = 6.0


class Sensors(msgspec.Struct, frozen=True):
    """The columns of temperatures and fans."""

    heated: list[str]
    """Temperatures that follow the server's own power."""
    coolant: list[str]
    fans: list[str]

    @classmethod
    def of(cls, task: Task, temperatures: str = "", coolant: str = "") -> Self:
        """Sort the features by unit and name, unless the options name the columns."""

        def found(unit: str, pattern: str) -> list[str]:
            named = matching(task.features, pattern)
            units = {name: task.units.get(name, "") for name in task.features}
            return [n for n, u in units.items() if u == unit or (n in named and u in ("", "%"))]

        fans = found("rpm", FAN)
        warm = [name for name in found("C", f"{TEMPERATURE}|{COOLANT}") if name not in fans]
        cool = mapped(coolant, task) or [
            name for name in warm if task.sites.get(name) == "inlet" or matching([name], COOLANT)
        ]
        heated = [name for name in mapped(temperatures, task) or warm if name not in cool]
        return cls(heated, cool, [name for name in fans if name not in heated + cool])

    def require(self) -> Self:
        """Return these sensors, or raise if none follows the server's power."""
        if not self.heated:
            raise DataError(
                "no column holds a chip's temperature",
                f"name some with {setting('temperatures', 'A,B')}",
            )
        return self

    @property
    def chips(self) -> list[str]:
        """The processors' temperatures, or else all heated ones."""
        return matching(self.heated, CHIP) or self.heated


def reference_temperature(frame: pd.DataFrame, node: str, temperature: Floats) -> Floats:
    """Return, for each row, the reference server's latest temperature; NaN if that is stale."""
    time_s = frame["time_s"].to_numpy()
    own = np.flatnonzero((frame["node"] == node).to_numpy() & ~np.isnan(temperature + time_s))
    if not len(own):
        raise DataError(
            f"the data has no timed temperature of the reference server {node!r}, which stands "
            "for the coolant",
            "include its rows",
        )
    own = own[np.argsort(time_s[own], kind="stable")]
    steps = np.diff(time_s[own], prepend=np.nan)
    # Each reading's life comes from the intervals before it, never from later rows.
    life_s = STALE_PERIODS * pd.Series(steps).rolling(9, min_periods=1).median().fillna(np.inf)
    latest = np.searchsorted(time_s[own], time_s, side="right") - 1
    fresh = (latest >= 0) & (time_s - time_s[own][latest] <= life_s.to_numpy()[latest])
    return np.where(fresh, temperature[own][latest], np.nan)


def require_idle(frame: pd.DataFrame, node: str, temperature: Floats, power: Floats) -> None:
    """Refuse a reference whose own load would be taken for a change in the coolant."""
    reference_temperature(frame, node, temperature)
    own = (frame["node"] == node).to_numpy()
    remedy = (
        f"keep it idle, name another with {setting('reference', 'NODE')}, or use an inlet sensor"
    )
    if len(watts := power[own & ~np.isnan(power)]):
        low, high = np.quantile(watts, [0.02, 0.98])
        if high - low > IDLE_POWER_SPREAD * high:
            raise DataError(
                f"the reference server {node} is not idle: it drew {low:.0f} to {high:.0f} W",
                remedy,
            )
        return
    hours = pd.Series(temperature[own]).groupby(frame["time_s"].to_numpy()[own] // 3600)
    if (swing := (hours.quantile(0.98) - hours.quantile(0.02)).quantile(0.9)) > IDLE_SWING_C:
        raise DataError(
            f"the reference server {node} is not idle: its temperature moves by {swing:.0f} °C "
            "within an hour",
            remedy,
        )


def mean_of(frame: pd.DataFrame, columns: Sequence[str]) -> Floats:
    """Return each row's mean of the columns that it has."""
    return frame[list(columns)].mean(axis="columns").to_numpy(dtype=np.float64)
