"""Kernel ridge regression with a Laplacian kernel: it follows like rows, and never extrapolates."""

from collections.abc import Iterator
from typing import Self

import msgspec
import numpy as np

from harness.core.arrays import Floats
from harness.models.learners.storage import Singles

MAX_ANCHORS = 600
# How fast likeness falls over the mean distance: slowly for the target, faster for what a linear
# fit misses, so that far from the training rows that fit stands alone.
RATES = (0.3, 1.5)
RIDGE = 0.02
# Differences computed at a time: few enough to stay in the processor's cache.
BLOCK = 2**18


class KernelFit(msgspec.Struct, frozen=True):
    """Two fits on the same rows: of the target, and of a linear fit's residuals."""

    scales: Singles
    """For each feature's root: its correlation with the target, over its deviation."""
    anchors: Singles
    """A column for each training row that was kept."""
    weights: Floats
    """A row for each of `rates`."""
    rates: Floats
    level: float

    @classmethod
    def fit(
        cls,
        features: Floats,
        target: Floats,
        residuals: Floats,
        weights: Floats,
        random: np.random.Generator,
    ) -> Self:
        """Fit both, on rows drawn by their weights."""
        from scipy.linalg import cho_factor, cho_solve

        weights, roots = weights / weights.sum(), _roots(features)
        level, centred = float(weights @ target), roots - weights @ roots
        covariance = np.abs((weights * (target - level)) @ centred)
        scales = covariance / (weights @ centred**2 + 1e-9)
        scales = (scales / (scales.max() or 1)).astype(np.float32)
        rows = random.choice(len(target), min(len(target), MAX_ANCHORS), replace=False, p=weights)
        points = (roots[rows] * scales).astype(np.float32)
        anchors = np.ascontiguousarray(points.T)
        distances = np.vstack(list(_distances(points, anchors)), dtype=np.float64)
        rates = np.array(RATES) / (distances.mean() or 1)
        solved = [
            cho_solve(cho_factor(np.exp(-rate * distances) + RIDGE * size * np.eye(len(rows))), y)
            for rate, size, y in zip(
                rates, RATES, (target[rows] - level, residuals[rows]), strict=True
            )
        ]
        return cls(scales, anchors, np.array(solved), rates, level)

    def predict(self, features: Floats) -> Floats:
        """Return two columns: the target, and the residual."""
        points = (_roots(features) * self.scales).astype(np.float32)
        fits = list(zip(self.rates.tolist(), self.weights, strict=True))
        # Single precision is three times as quick, and is all that the distances have.
        blocks = [
            np.column_stack([np.exp(-rate * block) @ weights for rate, weights in fits])
            for block in _distances(points, self.anchors)
        ]
        return np.asarray(np.vstack([np.empty((0, 2)), *blocks]) + np.array([self.level, 0]))


def _roots(features: Floats) -> Floats:
    return np.asarray(np.copysign(np.sqrt(np.abs(features)), features))


def _distances(points: Singles, anchors: Singles) -> Iterator[Singles]:
    """Yield the city-block distances from a few points at a time to every anchor."""
    step = max(1, BLOCK // anchors.size)
    for start in range(0, len(points), step):
        differences = points[start : start + step, :, None] - anchors
        yield np.abs(differences, out=differences).sum(axis=1)
