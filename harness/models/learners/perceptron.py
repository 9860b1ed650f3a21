"""A two-layer ReLU network for many rows, trained by Adam on absolute errors.

Each group of rows (a server) can have a short learnt embedding that calibrates the first layer.
Group 0 is "unknown": some rows are shown as that, so the network also answers for a new server.
"""

from typing import Self

import msgspec
import numpy as np

from harness.core.arrays import Array, Indices
from harness.models.learners.storage import Singles

EMBEDDING_SIZE = 8
UNKNOWN_SHARE = 0.12
BATCH = 256
LEARNING_RATE = 0.005
WEIGHT_DECAY = 0.1
# Errors below this, in the target's standard deviations, count as squares.
HUBER_DELTA = 0.05
CHUNK = 4096


class Perceptron(msgspec.Struct, frozen=True):
    """A trained network."""

    parameters: list[Singles] = msgspec.field(name="parts")
    """Weights and biases of three layers, then the groups' embeddings and their weights."""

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
            ((count, EMBEDDING_SIZE), 0),
            ((EMBEDDING_SIZE, units), 0.3),
        ]
        start = [scale * rng.normal(size=shape).ravel() for shape, scale in layout]
        # One flat array, so that a step of Adam is a handful of operations.
        flat = np.concatenate(start).astype(np.float32)
        pieces = np.split(flat, np.cumsum([len(piece) for piece in start])[:-1])
        network = cls([p.reshape(shape) for p, (shape, _) in zip(pieces, layout, strict=True)])
        x, y = x.astype(np.float32, copy=False), y.astype(np.float32)
        weights = (weights / weights.mean() / BATCH).astype(np.float32)
        momentum, second_moment = np.zeros_like(flat), np.zeros_like(flat)
        for step in range(1, steps + 1):
            rows = rng.integers(len(x), size=BATCH)
            shown = groups[rows]
            shown[: int(UNKNOWN_SHARE * BATCH)] = 0
            # The tiny constant keeps dead units' moments out of the slow subnormal range.
            gradient = network._gradient(x[rows], y[rows], weights[rows], shown) + np.float32(1e-12)
            momentum += 0.1 * (gradient - momentum)
            second_moment += 0.01 * (gradient * gradient - second_moment)
            rate = LEARNING_RATE * min(1, step / 50) * (1 - step / steps)
            flat -= rate * (
                momentum / (np.sqrt(second_moment / (1 - 0.99**step)) + 1e-7) + WEIGHT_DECAY * flat
            )
        return network

    def predict(self, x: Array, groups: Indices) -> Array:
        """Return the standardised estimate for each row."""
        chunks = (slice(start, start + CHUNK) for start in range(0, len(x), CHUNK))
        return np.concatenate([self._layers(x[rows], groups[rows])[-1] for rows in chunks])

    def _layers(self, x: Array, groups: Indices) -> tuple[Array, Array, Array]:
        w1, b1, w2, b2, w3, b3, embeddings, mixing = self.parameters
        first = x @ w1
        first += (embeddings @ mixing + b1)[groups]
        second = np.maximum(first, 0, out=first) @ w2
        second += b2
        return first, np.maximum(second, 0, out=second), second @ w3 + b3

    def _gradient(self, x: Array, y: Array, weights: Array, groups: Indices) -> Array:
        _, _, w2, _, w3, _, embeddings, mixing = self.parameters
        first, second, output = self._layers(x, groups)
        error = ((output - y) / HUBER_DELTA).clip(-1, 1) * weights
        at_second = error[:, None] * w3 * (second > 0)
        at_first = at_second @ w2.T * (first > 0)
        cells = groups[:, None] * EMBEDDING_SIZE + np.arange(EMBEDDING_SIZE)
        gradients = [
            x.T @ at_first,
            at_first.sum(0),
            first.T @ at_second,
            at_second.sum(0),
            error @ second,
            error.sum(keepdims=True),
            np.bincount(cells.ravel(), (at_first @ mixing.T).ravel(), embeddings.size),
            embeddings[groups].T @ at_first,
        ]
        return np.concatenate(gradients, axis=None, dtype=np.float32)
