"""Trees as plain arrays, so that a saved model predicts without the library that grew it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from harness.core.arrays import Array, Floats, Indices, Mask
from harness.models.estimator import State

# Rows times trees that descend together: few enough to stay in the processor's cache.
BATCH = 2**16


@dataclass(frozen=True)
class Forest:
    """A sum of trees. A node's right child follows its left one, and a leaf is its own child."""

    base: float
    depth: int
    roots: Indices
    left: Indices
    column: Indices
    value: NDArray[np.float32]
    """A leaf's output; elsewhere, the threshold below which a row goes left."""
    missing_right: Mask

    @classmethod
    def grow(
        cls,
        values: Array,
        target: Array,
        rounds: int,
        settings: dict[str, Any],
        weights: Array | None = None,
        bins: int = 256,
    ) -> Self:
        """Boost trees with xgboost's `settings`, on one thread."""
        import xgboost

        shared: dict[str, Any] = {"max_bin": bins, "nthread": 1}
        rows = xgboost.QuantileDMatrix(values, target, weight=weights, **shared)
        return cls.from_xgboost(xgboost.train(settings | shared, rows, rounds))

    @classmethod
    def from_xgboost(cls, booster: Any) -> Self:
        """Take every tree of a regression booster. Slice it first to stop at its best round."""
        learner = msgspec.json.decode(booster.save_raw("json"))["learner"]
        trees = learner["gradient_booster"]["model"]["trees"]

        def joined(key: str) -> NDArray[Any]:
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
            left=left,
            column=joined("split_indices").astype(np.intp),
            value=joined("split_conditions").astype(np.float32),
            missing_right=(joined("default_left") == 0) & (children >= 0),
        )

    @cached_property
    def _threshold(self) -> NDArray[np.float32]:
        return np.where(self.left == np.arange(len(self.left)), np.float32("nan"), self.value)

    def predict(self, values: Floats) -> Floats:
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
                nodes = self.left.take(nodes) + right
            result[start : start + step] = self.value.take(nodes).sum(axis=1, dtype=np.float64)
        return result + self.base

    def state(self) -> State:
        return {
            "base": self.base,
            "depth": self.depth,
            "roots": self.roots,
            "left": self.left - np.arange(len(self.left)),
            "column": self.column,
            # Nine digits keep a float32 exactly, in half the text.
            "value": [float(f"{value:.9g}") for value in self.value.tolist()],
            "missing_right": self.missing_right.astype(int),
        }

    @classmethod
    def restore(cls, state: State) -> Self:
        steps = np.array(state["left"], dtype=np.intp)
        return cls(
            base=float(state["base"]),
            depth=int(state["depth"]),
            roots=np.array(state["roots"], dtype=np.intp),
            left=steps + np.arange(len(steps)),
            column=np.array(state["column"], dtype=np.intp),
            value=np.array(state["value"], dtype=np.float32),
            missing_right=np.array(state["missing_right"], dtype=bool),
        )
