"""A two-layer ReLU network for many rows, trained by Adam on absolute errors.

Each group of rows (a server) can have a short learnt vector that calibrates the first layer.
Group 0 is "unknown": some rows are shown as that, so the network also answers for a stranger.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from harness.core.arrays import Array, Indices
from harness.models.estimator import State

CALIBRATION = 8
UNKNOWN_SHARE = 0.12
BATCH = 256
RATE = 0.005
DECAY = 0.1
# Errors below this, in the target's standard deviations, count as squares.
SOFT = 0.05
CHUNK = 4096


@dataclass(frozen=True)
class Perceptron:
    parts: list[Array]
    """Weights and biases of three layers, then the groups' vectors and their weights."""

    @classmethod
    def fit(
        cls, x: Array, y: Array, weights: Array, groups: Indices, units: int, steps: int, seed: int
    ) -> Self:
        """Learn from standardised inputs and targets."""
        rng = np.random.default_rng(seed)
        inputs, count = x.shape[1], int(groups.max()) + 1
        layout = [
            ((inputs, units), 0.7 / inputs**0.5),
            ((units,), 0.3),
            ((units, units), 1 / units**0.5),
            ((units,), 0),
            ((units,), 0),
            ((1,), 0),
            ((count, CALIBRATION), 0),
            ((CALIBRATION, units), 0.3),
        ]
        start = [scale * rng.normal(size=shape).ravel() for shape, scale in layout]
        # One flat array, so that a step of Adam is a handful of operations.
        flat = np.concatenate(start).astype(np.float32)
        pieces = np.split(flat, np.cumsum([len(piece) for piece in start])[:-1])
        network = cls([p.reshape(shape) for p, (shape, _) in zip(pieces, layout, strict=True)])
        x, y = x.astype(np.float32, copy=False), y.astype(np.float32)
        weights = (weights / weights.mean() / BATCH).astype(np.float32)
        momentum, power = np.zeros_like(flat), np.zeros_like(flat)
        for step in range(1, steps + 1):
            rows = rng.integers(len(x), size=BATCH)
            shown = groups[rows]
            shown[: int(UNKNOWN_SHARE * BATCH)] = 0
            # The tiny constant keeps dead units' moments out of the slow subnormal range.
            slope = network._slope(x[rows], y[rows], weights[rows], shown) + np.float32(1e-12)
            momentum += 0.1 * (slope - momentum)
            power += 0.01 * (slope * slope - power)
            rate = RATE * min(1, step / 50) * (1 - step / steps)
            flat -= rate * (momentum / (np.sqrt(power / (1 - 0.99**step)) + 1e-7) + DECAY * flat)
        return network

    def predict(self, x: Array, groups: Indices) -> Array:
        chunks = (slice(start, start + CHUNK) for start in range(0, len(x), CHUNK))
        return np.concatenate([self._layers(x[rows], groups[rows])[-1] for rows in chunks])

    def _layers(self, x: Array, groups: Indices) -> tuple[Array, Array, Array]:
        w1, b1, w2, b2, w3, b3, vectors, mixing = self.parts
        first = x @ w1
        first += (vectors @ mixing + b1)[groups]
        second = np.maximum(first, 0, out=first) @ w2
        second += b2
        return first, np.maximum(second, 0, out=second), second @ w3 + b3

    def _slope(self, x: Array, y: Array, weights: Array, groups: Indices) -> Array:
        _, _, w2, _, w3, _, vectors, mixing = self.parts
        first, second, output = self._layers(x, groups)
        error = ((output - y) / SOFT).clip(-1, 1) * weights
        at_second = error[:, None] * w3 * (second > 0)
        at_first = at_second @ w2.T * (first > 0)
        cells = groups[:, None] * CALIBRATION + np.arange(CALIBRATION)
        slopes = [
            x.T @ at_first,
            at_first.sum(0),
            first.T @ at_second,
            at_second.sum(0),
            error @ second,
            error.sum(keepdims=True),
            np.bincount(cells.ravel(), (at_first @ mixing.T).ravel(), vectors.size),
            vectors[groups].T @ at_first,
        ]
        return np.concatenate(slopes, axis=None, dtype=np.float32)

    def state(self) -> State:
        return {"parts": self.parts}

    @classmethod
    def restore(cls, state: State) -> Self:
        return cls([np.array(part, dtype=np.float32) for part in state["parts"]])
