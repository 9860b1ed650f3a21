"""How much to trust each member of `auto`, learnt from rows that the members did not see.

Flexible members win on rows like the training ones, and constrained members on a new workload. So
each fold holds out both kinds, and a row's distance from the training rows sets its blend.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from harness.core.arrays import Floats, Indices, Mask
from harness.models.counters.members import NEEDS_PAST, PRIOR_WEIGHTS, Members, TrainingSet
from harness.models.estimator import COVERAGE, State
from harness.models.learners.nonnegative import least_squares

FOLDS = 5
CLUSTERS = 10
LANDMARKS = 500
TRIAL_NETWORKS = 2
# How firmly a blend keeps to the members' own merits. A few workloads are thin evidence.
FAMILIAR_CAUTION, NOVEL_CAUTION = 0.003, 0.2
MERIT_POWER = 5
# Members that need a node's past are kept only if they take this share off the error.
PAST_GAIN = 0.1
# The blend was fitted to the rows that size its interval, so they flatter it a little.
MARGIN = 0.02
# Nine tenths of a normal distribution lie within this many deviations.
NORMAL_90 = 1.645


def landmarks(signals: Floats) -> Floats:
    rows = np.linspace(0, len(signals) - 1, min(LANDMARKS, len(signals))).astype(int)
    return np.asarray(np.sqrt(np.abs(signals[rows])).round(3))


def _squared_distances(points: Floats, others: Floats) -> Floats:
    squared: Floats = points @ (-2 * others.T)
    squared += np.einsum("ij,ij->i", others, others)
    squared += np.einsum("ij,ij->i", points, points)[:, None]
    return squared


def novelty(signals: Floats, marks: Floats) -> Floats:
    """Return each row's distance to the nearest landmark."""
    nearest = _squared_distances(np.sqrt(np.abs(signals)), marks).min(axis=1)
    return np.asarray(np.sqrt(np.maximum(nearest, 0) / marks.shape[1]))


def kinds_of_load(workloads: Indices, signals: Floats) -> Indices:
    """Number the workloads or, where they are too few, clusters of like rows (k-means)."""
    if len(np.unique(workloads)) >= FOLDS:
        return np.unique(workloads, return_inverse=True)[1]
    points = np.sqrt(np.abs(signals))
    random = np.random.default_rng(0)
    centres = points[random.integers(len(points), size=1)]
    for _ in range(CLUSTERS - 1):
        gaps = np.maximum(_squared_distances(points, centres).min(axis=1), 1e-12)
        centres = np.vstack([centres, points[random.choice(len(points), p=gaps / gaps.sum())]])
    for _ in range(10):
        nearest = _squared_distances(points, centres).argmin(axis=1)
        centres = np.array([points[nearest == k].mean(axis=0) for k in np.unique(nearest)])
    return np.unique(nearest, return_inverse=True)[1]


def folds(kinds: Indices, position: Floats, nodes: int) -> list[tuple[Mask, Mask]]:
    """Return, for each fold, the rows held out and those of them whose whole kind is.

    The others are short stretches of time, the same on all nodes, which run the same work.
    """
    moments = len(kinds) // nodes
    fold_of_kind = np.argsort(np.argsort(-np.bincount(kinds), kind="stable")) % FOLDS
    stretch = (position * np.clip(moments // 4, 20, 200)).astype(int) % (2 * FOLDS)
    novel = [fold_of_kind[kinds] == k for k in range(FOLDS)]
    held = [(whole | (stretch == k), whole) for k, whole in enumerate(novel)]
    return [(out, whole) for out, whole in held if out.any() and (~out).sum() >= 2]


@dataclass(frozen=True)
class HeldOutFold:
    """Held-out rows."""

    estimates: Floats
    target: Floats
    weights: Floats
    novel: Mask
    novelty: Floats
    has_past: Mask

    @classmethod
    def run(cls, lesson: TrainingSet, held_out: Mask, novel: Mask, seed: int) -> Self:
        seen, unseen = lesson[~held_out], lesson[held_out]
        estimates = Members.fit(seen, TRIAL_NETWORKS, seed).predict(unseen.inputs)
        distance = novelty(unseen.inputs.signals, landmarks(seen.inputs.signals))
        past = unseen.inputs.has_past
        return cls(estimates, unseen.target, unseen.weights, novel[held_out], distance, past)

    @classmethod
    def joined(cls, trials: list[Self]) -> Self:
        names = cls.__dataclass_fields__
        return cls(*(np.concatenate([getattr(trial, name) for trial in trials]) for name in names))

    def or_all(self, rows: Mask) -> Mask:
        return rows if rows.any() else np.ones_like(rows)

    def mix(self, rows: Mask, allowed: Mask, caution: float) -> tuple[Floats, float]:
        """Return the weights, summing to one, of least absolute error, and that error."""
        errors = (self.estimates - self.target[:, None])[rows][:, allowed]
        shares = self.weights[rows] / self.weights[rows].sum()
        alone = shares @ np.abs(errors) + 1e-9
        merit = PRIOR_WEIGHTS[allowed] * (alone.min() / alone) ** MERIT_POWER
        weights = merit = merit / merit.sum()
        stiffness, sum_to_one = caution / (merit + 0.02), 1e3
        for _ in range(12):
            miss = np.abs(errors @ weights)
            error = float(shares @ miss) + 1e-6
            squares = (errors.T * (shares / np.maximum(miss, 0.1 * error) / error)) @ errors / 2
            squares += np.diag(stiffness) + sum_to_one
            unsigned = np.zeros(len(merit), dtype=bool)
            weights = least_squares(squares, stiffness * merit + sum_to_one, unsigned)
            weights /= weights.sum()
        everyone = np.zeros(len(allowed))
        everyone[allowed] = weights
        return everyone, error


@dataclass(frozen=True)
class Blend:
    weights: Floats
    """By whether a row has a past, by whether it is familiar or novel, and by member."""
    distances: Floats
    """Up to the first a row is familiar, and from the second it is novel."""
    widths: Floats
    """What each of `_doubts` adds to half the prediction interval."""
    dissent: float = 0.0
    """How many of the members' deviations from the blend widen a novel row's interval."""

    @classmethod
    def learn(cls, trial: HeldOutFold) -> Self:
        familiar, novel = trial.or_all(~trial.novel), trial.or_all(trial.novel)
        cases = [(familiar, FAMILIAR_CAUTION), (novel, NOVEL_CAUTION)]
        weights = np.array([[trial.mix(rows, ~NEEDS_PAST, c)[0] for rows, c in cases]] * 2)
        if all((rows & trial.has_past).sum() >= 20 for rows, _ in cases):
            rows, everyone = novel & trial.has_past, np.ones_like(NEEDS_PAST)
            gained, plain = (trial.mix(rows, a, NOVEL_CAUTION)[1] for a in (everyone, ~NEEDS_PAST))
            if gained < (1 - PAST_GAIN) * plain:
                weights[1] = [trial.mix(r & trial.has_past, everyone, c)[0] for r, c in cases]
        near = np.quantile(trial.novelty[familiar], 0.75)
        far = max(np.median(trial.novelty[novel]), 1.5 * near, 1e-3)
        blend = cls(weights, np.array([near, far]), np.zeros(4))
        estimate, doubts = blend._doubts(trial.estimates, trial.novelty, trial.has_past)
        miss = np.abs(estimate - trial.target)
        scaled = doubts.T * trial.weights / trial.weights.sum()
        capped = np.minimum(miss, np.quantile(miss, 0.98))
        widths = least_squares(
            scaled @ doubts + 1e-9 * np.eye(4), scaled @ capped, np.zeros(4, bool)
        )
        widths[0] += 0.1 * miss.mean() + 1e-9
        ratio = miss / (doubts @ widths)
        stretch = max(
            np.quantile(
                ratio[rows], COVERAGE + MARGIN, weights=trial.weights[rows], method="inverted_cdf"
            )
            for rows, _ in cases
        )
        return cls(weights, blend.distances, widths * stretch, NORMAL_90)

    @property
    def uses_past(self) -> bool:
        return bool(self.weights[1][:, NEEDS_PAST].any())

    def _newness(self, distance: Floats) -> Floats:
        near, far = self.distances
        return np.asarray(np.clip((distance - near) / (far - near), 0, 1))

    def _doubts(self, estimates: Floats, distance: Floats, has_past: Mask) -> tuple[Floats, Floats]:
        familiar, novel = self.weights[has_past.astype(int)].transpose(1, 0, 2)
        weights = familiar + self._newness(distance)[:, None] * (novel - familiar)
        estimate = (weights * estimates).sum(axis=1)
        discord = (novel * np.abs(estimates - estimate[:, None])).sum(axis=1)
        return estimate, np.column_stack(
            [np.ones_like(estimate), discord, estimate.clip(0), distance]
        )

    def __call__(
        self, estimates: Floats, distance: Floats, has_past: Mask
    ) -> tuple[Floats, Floats]:
        """Return the blended estimates, and half the width of their intervals.

        Held-out errors show how good the blend is only if it chose the right members, and a few
        workloads can choose wrongly. So on a novel row, those that it passed over count too.
        """
        estimate, doubts = self._doubts(estimates, distance, has_past)
        say = PRIOR_WEIGHTS * (~NEEDS_PAST | (has_past & self.uses_past)[:, None])
        variance = (say * (estimates - estimate[:, None]) ** 2).sum(axis=1) / say.sum(axis=1)
        unsettled = self.dissent * self._newness(distance) * np.sqrt(variance)
        return estimate, np.hypot(doubts @ self.widths, unsettled)

    @classmethod
    def restore(cls, state: State) -> Self:
        weights, distances, widths = (
            np.array(state[name], float) for name in ("weights", "distances", "widths")
        )
        return cls(weights, distances, widths, float(state.get("dissent", 0)))
