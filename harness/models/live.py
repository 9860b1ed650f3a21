"""Estimates for one node, one reading at a time."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from harness.core.errors import DataError
from harness.models.inputs import data
from harness.models.model import Model


@dataclass(frozen=True)
class Estimate:
    """One reading's estimate, with its 90% interval."""

    time_s: float
    value: float
    lower: float
    upper: float
    """NaN, like `lower`, if the model has no interval."""
    out_of_range: bool


class LiveEstimator:
    """Estimates one reading at a time, and keeps as much of the past as the model reads."""

    def __init__(self, model: Model, node: str = "") -> None:
        if model.card.categories or model.card.variants:
            raise DataError(
                f"this is a model of whole runs or of settings ({', '.join(model.features[:6])}), "
                "which no probe reports",
                "train one on a campaign's samples",
            )
        self._model, self._node = model, node
        self._rows: deque[list[float | None]] = deque()

    def estimate(self, time_s: float, features: Mapping[str, float | None]) -> Estimate:
        """Return the estimate for the node's next reading."""
        model, rows = self._model, self._rows
        oldest_s = time_s - model.estimator.memory_s()
        while rows and not oldest_s <= (rows[0][0] or 0) < time_s:
            rows.popleft()
        rows.append([time_s, *(features.get(name) for name in model.features)])
        values = np.array(rows, dtype=np.float64)
        labels: data.Labels = {"time_s": values[:, 0], "node": self._node}
        frame = data.assembled(
            values[:, 1:], model.features, labels if model.estimator.reads_labels() else None
        )
        last = np.arange(len(rows)) == len(rows) - 1
        bounded, flags = model.bounded(frame, last)
        value, lower, upper = bounded[0].tolist()
        return Estimate(time_s, value, lower, upper, bool(flags[0]))
