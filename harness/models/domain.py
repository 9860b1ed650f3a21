"""Whether a row's counters can be trusted: present, alive, and on the scale that they had."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Self

import msgspec
import numpy as np
import pandas as pd

from harness.core.arrays import Floats
from harness.models.estimator import Task
from harness.tables.features import load_columns

# A value counts as outside the training range when it passes it by this share of its width.
RANGE_MARGIN = 0.1
# A counter is dead, or on another scale, below this share of the least that it usually read.
FLOOR, BUSY_FLOOR, USUAL_LEAST = 0.1, 0.03, 0.01
# So much of the weight is spread evenly, since a feature that mattered little may matter here.
EVEN_WEIGHT = 0.2
# Faulty features are borne up to the first share of the weight. From the second, nothing is known.
BORNE, HOPELESS = 0.1, 0.3
# A model that does not extrapolate gets no worse once a feature is so many ranges off.
SATURATED = 10.0


class Domain(msgspec.Struct, frozen=True):
    """What the training rows say of each numeric feature, beside its range."""

    weights: dict[str, float]
    """Each one's share of the model's attention; none if the model does not say."""
    floors: dict[str, float]
    busy_floors: dict[str, float]
    """The floors of rows whose `load` is at least `busy`. An idle node may count nothing."""
    load: str
    busy: float

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        target: Floats,
        features: list[str],
        importances: Mapping[str, float],
        task: Task,
    ) -> Self | None:
        """Describe the training rows; None if the model reads no number."""
        if not features:
            return None
        variables = [task.groups.get(name, name) for name in features]
        sizes = Counter(variables)
        own = np.array([importances.get(variable, 0) / sizes[variable] for variable in variables])
        weights = {}
        if own.any() and not task.variants:
            own = (1 - EVEN_WEIGHT) * own / own.sum() + EVEN_WEIGHT / len(own)
            weights = dict(zip(features, own.tolist(), strict=True))
        load = (load_columns(features) or [features[int(own.argmax())]])[0]
        busy = float(frame[load][target >= np.median(target)].median())
        busy = busy if np.isfinite(busy) else float(frame[load].max())

        def floors(rows: pd.DataFrame, share: float) -> dict[str, float]:
            least = zip(features, rows.quantile(USUAL_LEAST).tolist(), strict=True)
            return {name: share * value for name, value in least if value > 0}

        frame = frame[features].copy()  # in one block, which is quick to search
        everywhere = floors(frame, FLOOR)
        return cls(weights, everywhere, floors(frame[frame[load] >= busy], BUSY_FLOOR), load, busy)


class RangeCheck:
    """Judges rows of these features. With no weights, one feature out of range is enough."""

    def __init__(
        self,
        features: Sequence[str],
        ranges: Mapping[str, tuple[float, float]],
        domain: Domain | None,
        *,
        extrapolates: bool,
    ) -> None:
        def listed(values: Mapping[str, float], default: float) -> Floats:
            return np.array([values.get(name, default) for name in features])

        low, high = np.reshape([ranges.get(n, (np.nan, np.nan)) for n in features], (-1, 2)).T
        self._low, self._high = (
            low - RANGE_MARGIN * (high - low),
            high + RANGE_MARGIN * (high - low),
        )
        self._width = np.where(high > low, high - low, np.inf)
        self._most = np.inf if extrapolates else SATURATED
        self._is_weighted = bool(domain and domain.weights)
        self._weights = listed(domain.weights if domain else {}, 1 / max(len(features), 1))
        self._floors = listed(domain.floors if domain else {}, -np.inf)
        self._busy_floors = listed(domain.busy_floors if domain else {}, -np.inf)
        self._load = features.index(domain.load) if domain else 0
        self._busy = domain.busy if domain else np.inf

    def doubt(self, values: Floats) -> Floats:
        """Return 0 for a sound row, and up to 1 for one whose features say nothing."""
        is_busy = values[:, self._load : self._load + 1] >= self._busy
        lost = np.isnan(values) | (values < self._floors) | (is_busy & (values < self._busy_floors))
        excess = np.fmax(np.maximum(self._low - values, values - self._high), 0)
        faulty = np.clip(excess / self._width, lost, self._most) @ self._weights
        if not self._is_weighted:
            faulty = np.maximum(faulty, 2 * BORNE * (excess > 0).any(axis=1))
        return np.asarray(np.clip((faulty - BORNE) / (HOPELESS - BORNE), 0, 1))
