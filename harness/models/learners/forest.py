"""Trees as plain arrays, so that a saved model predicts without the library that grew it."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Self

import msgspec
import numpy as np

from harness.core.arrays import Array, Floats, Indices, Mask
from harness.models.learners.storage import Singles

if TYPE_CHECKING:
    from xgboost import Booster

# Rows times trees that descend together: few enough to stay in the processor's cache.
BATCH = 2**16


class Forest(msgspec.Struct, frozen=True, dict=True):
    """A sum of trees. A node's right child follows its left one, and a leaf is its own child."""

    base: float
    depth: int
    roots: Indices
    left_offset: Indices = msgspec.field(name="left")
    """How far after each node its left child lies."""
    column: Indices
    value: Singles
    """A leaf's output; elsewhere, the threshold below which a row goes left."""
    missing_right: Mask

    @classmethod
    def grow(
        cls,
        values: Array,
        target: Array,
        rounds: int,
        settings: Mapping[str, object],
        weights: Array | None = None,
        bins: int = 256,
    ) -> Self:
        """Boost trees with xgboost's `settings`, on one thread."""
        import xgboost

        rows = xgboost.QuantileDMatrix(values, target, weight=weights, max_bin=bins, nthread=1)
        booster = xgboost.train({**settings, "max_bin": bins, "nthread": 1}, rows, rounds)
        return cls.from_xgboost(booster)

    @classmethod
    def from_xgboost(cls, booster: "Booster") -> Self:
        """Take every tree of a regression booster. Slice it first to stop at its best round."""
        learner = msgspec.json.decode(booster.save_raw("json"))["learner"]
        trees = learner["gradient_booster"]["model"]["trees"]

        def joined(key: str) -> Array:
            return np.array([value for tree in trees for value in tree[key]])

        sizes = [len(tree["left_children"]) for tree in trees]
        roots = np.cumsum([0, *sizes])[:-1]
        children = joined("left_children").astype(np.intp)
        left = np.where(children < 0, np.arange(len(children)), children + np.repeat(roots, sizes))
        depth, level = 0, roots
        while len(level := level[left[level] != level]):
            depth, level = depth + 1, np.concatenate([left[level], left[level] + 1])
        return cls(
            base=float(learner["learner_model_param"]["base_score"].strip("[]")),
            depth=depth,
            roots=roots,
            left_offset=left - np.arange(len(left)),
            column=joined("split_indices").astype(np.intp),
            value=joined("split_conditions").astype(np.float32),
            missing_right=(joined("default_left") == 0) & (children >= 0),
        )

    @cached_property
    def _left(self) -> Indices:
        return self.left_offset + np.arange(len(self.left_offset))

    @cached_property
    def _threshold(self) -> Singles:
        return np.where(self.left_offset == 0, np.float32("nan"), self.value)

    def predict(self, values: Floats) -> Floats:
        """Return the sum of the trees for each row."""
        if not self.depth:
            return np.full(len(values), self.base + self.value.sum(dtype=np.float64))
        result = np.empty(len(values))
        step = max(1, BATCH // len(self.roots))
        for start in range(0, len(values), step):
            batch = np.ascontiguousarray(values[start : start + step], dtype=np.float32)
            offsets = np.arange(len(batch))[:, None] * batch.shape[1]
            has_gaps = np.isnan(batch).any()
            nodes = np.broadcast_to(self.roots, (len(batch), len(self.roots)))
            for _ in range(self.depth):
                seen = batch.take(self.column.take(nodes) + offsets)
                right = seen >= self._threshold.take(nodes)
                if has_gaps:
                    right |= np.isnan(seen) & self.missing_right.take(nodes)
                nodes = self._left.take(nodes) + right
            result[start : start + step] = self.value.take(nodes).sum(axis=1, dtype=np.float64)
        return result + self.base
