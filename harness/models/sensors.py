"""Temperatures and fans: which columns they are, and what each server's sensors did before."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from harness.core.errors import DataError
from harness.models.baselines import mapped
from harness.models.columns import matching
from harness.models.data import codes
from harness.models.encoding import Array
from harness.models.estimator import Codes, Floats, Mask, Task

_COOLANT = r"(.* )?(inlet|intake|ambient|amb|coolant|water|room)( .*)?"
_TEMPERATURE = (
    r".*(temp(?![olt])|tmp|therm|celsius).*|(.* )?(outlet|exhaust|tctl|tdie|tjunc\w*)( .*)?"
)
_FAN = r".*(fan|pump).*|(.* )?rpm( .*)?"
_CHIP = r"(.* )?(cpu|gpu|core|package|pkg|proc|processor|socket|die|tctl|tdie)(temp)?( .*)?"

# A reading stands in for later missing ones for this many of the usual intervals.
STALE_PERIODS = 12
# An idle server's power, and its temperature within an hour, vary by no more than this.
IDLE_POWER_SPREAD = 0.15
IDLE_SWING_C = 6.0


@dataclass(frozen=True)
class Sensors:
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

        fans = found("rpm", _FAN)
        warm = [name for name in found("C", f"{_TEMPERATURE}|{_COOLANT}") if name not in fans]
        cool = mapped(coolant, task) or [
            name for name in warm if task.sites.get(name) == "inlet" or matching([name], _COOLANT)
        ]
        heated = [name for name in mapped(temperatures, task) or warm if name not in cool]
        return cls(heated, cool, [name for name in fans if name not in heated + cool])

    def require(self) -> Self:
        if not self.heated:
            raise DataError(
                "no column holds a chip's temperature; name some with --set temperatures=A,B"
            )
        return self

    @property
    def chips(self) -> list[str]:
        return matching(self.heated, _CHIP) or self.heated


class Timeline:
    """The rows of a frame, put in order of series and time. Without times, rows are in order."""

    def __init__(self, frame: pd.DataFrame, labels: Sequence[str], period_s: float = 1.0) -> None:
        series, time_s = codes(frame, labels), frame["time_s"]
        if time_s.isna().all():
            time_s = time_s.groupby(series).cumcount() * period_s
        self.order: Codes = np.lexsort((time_s, series))
        self.time_s: Floats = time_s.to_numpy(dtype=np.float64)[self.order]
        # A row without a time has no history and is nobody's.
        self.first: Mask = (np.diff(series[self.order], prepend=-1) != 0) | np.isnan(self.time_s)
        self.step_s: Floats = np.where(self.first, np.inf, np.diff(self.time_s, prepend=0))

    def period_s(self) -> float:
        steps = self.step_s[~self.first & (self.step_s > 0)]
        return float(f"{np.median(steps):.3g}") if len(steps) else 1.0

    def held(self, values: Floats, limit_s: float) -> Floats:
        """Fill each column's gaps from its last reading, while that is fresh."""
        rows = np.arange(len(values))[:, None]
        last = np.maximum.accumulate(np.where(~np.isnan(values) | self.first[:, None], rows, 0))
        stale = self.time_s[:, None] - self.time_s[last] > limit_s
        return np.where(stale, np.nan, np.take_along_axis(values, last, axis=0))

    def trailing(self, values: Floats, memory_s: float) -> Floats:
        """Return exponential means over real time, so that a gap is forgotten as it passes."""
        from scipy.linalg.lapack import dtbtrs

        kept = np.exp(-self.step_s / memory_s)
        # mean[i] - kept[i] * mean[i - 1] = (1 - kept[i]) * value[i] is a bidiagonal system.
        bands = np.array([np.ones(len(kept)), np.r_[-kept[1:], 0]])
        return np.asarray(dtbtrs(bands, (1 - kept)[:, None] * values, uplo="L", diag="U")[0])

    def restored(self, values: Any) -> Array:
        """Put rows back in the frame's order."""
        result: Array = np.empty_like(values)
        result[self.order] = values
        return result


def reference_temperature(frame: pd.DataFrame, node: str, temperature: Floats) -> Floats:
    """Return, for each row, the reference server's latest temperature; NaN if that is stale."""
    time_s = frame["time_s"].to_numpy()
    own = np.flatnonzero((frame["node"] == node).to_numpy() & ~np.isnan(temperature + time_s))
    if not len(own):
        raise DataError(
            f"the data has no timed temperature of the reference server {node!r}, which stands "
            "for the coolant; include its rows"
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
    remedy = "keep it idle, name another with --set reference=NODE, or use an inlet sensor"
    if len(watts := power[own & ~np.isnan(power)]):
        low, high = np.quantile(watts, [0.02, 0.98])
        if high - low > IDLE_POWER_SPREAD * high:
            raise DataError(
                f"the reference server {node} is not idle: it drew {low:.0f} to {high:.0f} W; "
                f"{remedy}"
            )
        return
    hours = pd.Series(temperature[own]).groupby(frame["time_s"].to_numpy()[own] // 3600)
    if (swing := (hours.quantile(0.98) - hours.quantile(0.02)).quantile(0.9)) > IDLE_SWING_C:
        raise DataError(
            f"the reference server {node} is not idle: its temperature moves by {swing:.0f} °C "
            f"within an hour; {remedy}"
        )


def mean_of(frame: pd.DataFrame, columns: Sequence[str]) -> Floats:
    return frame[list(columns)].mean(axis="columns").to_numpy(dtype=np.float64)
