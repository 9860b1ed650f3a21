"""How much to trust each member of `auto`, learnt from rows that the members did not see.

Flexible members win on rows like the training ones, and constrained members on a new workload. So
each fold holds out both kinds, and a row's distance from the training rows sets its blend.
"""

from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np

from harness.core.arrays import Floats, Indices, Mask
from harness.models.counters.members import NEEDS_PAST, PRIORS_OF_FORMAT_1, Members, TrainingSet
from harness.models.estimator import COVERAGE
from harness.models.inputs.clusters import clusters, squared_distances
from harness.models.learners.nonnegative import least_squares

FOLDS = 5
LANDMARKS = 500
# Shrinkage towards weights by each member's own error, since a few workloads are thin evidence.
FAMILIAR_SHRINKAGE, NOVEL_SHRINKAGE = 0.003, 0.5
ERROR_EXPONENT = 6
# Members that need a node's past are kept only if they take this share off the error.
PAST_GAIN = 0.1
# The blend was fitted to the rows that size its interval, so they flatter it a little.
MARGIN = 0.02
# Clusters of one workload are more alike than workloads are, so novel rows get this much more room.
CLUSTER_WIDENING = 2.0
# A blend has learnt something if its held-out error is under this share of the mean's.
USEFUL_ERROR = 0.97
# Nine tenths of a normal distribution lie within this many deviations.
NORMAL_90 = 1.645


def landmarks(features: Floats) -> Floats:
    """Return an even sample of the rows, from which `novelty` is measured."""
    rows = np.linspace(0, len(features) - 1, min(LANDMARKS, len(features))).astype(int)
    return np.asarray(np.sqrt(np.abs(features[rows])).round(3))


def novelty(features: Floats, landmarks: Floats) -> Floats:
    """Return each row's distance to the nearest landmark."""
    nearest = squared_distances(np.sqrt(np.abs(features)), landmarks).min(axis=1)
    return np.asarray(np.sqrt(np.maximum(nearest, 0) / landmarks.shape[1]))


def load_groups(workloads: Indices, features: Floats) -> Indices:
    """Number the workloads or, where they are too few, clusters of like rows (k-means)."""
    if len(np.unique(workloads)) >= FOLDS:
        return np.unique(workloads, return_inverse=True)[1]
    return clusters(np.sqrt(np.abs(features)))


def folds(groups: Indices, position: Floats, nodes: int) -> list[tuple[Mask, Mask]]:
    """Return, for each fold, the rows held out and those of them whose whole group is.

    The others are short stretches of time, the same on all nodes, which run the same work.
    """
    moments = len(groups) // nodes
    fold_of_group = np.argsort(np.argsort(-np.bincount(groups), kind="stable")) % FOLDS
    stretch = (position * np.clip(moments // 4, 20, 200)).astype(int) % (2 * FOLDS)
    novel = [fold_of_group[groups] == k for k in range(FOLDS)]
    held = [(whole | (stretch == k), whole) for k, whole in enumerate(novel)]
    return [(out, whole) for out, whole in held if out.any() and (~out).sum() >= 2]


@dataclass(frozen=True)
class HeldOutFold:
    """The members' estimates of rows that they did not learn from."""

    estimates: Floats
    target: Floats
    weights: Floats
    novel: Mask
    novelty: Floats
    has_past: Mask

    @classmethod
    def run(
        cls, training_set: TrainingSet, held_out: Mask, novel: Mask, networks: int, seed: int
    ) -> Self:
        """Fit the members without the held-out rows, and estimate those."""
        seen, unseen = training_set[~held_out], training_set[held_out]
        estimates = Members.fit(seen, networks, seed).predict(unseen.inputs)
        distance = novelty(unseen.inputs.features, landmarks(seen.inputs.features))
        past = unseen.inputs.has_past
        return cls(estimates, unseen.target, unseen.weights, novel[held_out], distance, past)

    @classmethod
    def joined(cls, folds: list[Self]) -> Self:
        """Return the rows of several folds as one."""
        names = cls.__dataclass_fields__
        return cls(*(np.concatenate([getattr(fold, name) for fold in folds]) for name in names))

    def fit_weights(self, rows: Mask, priors: Floats, shrinkage: float) -> tuple[Floats, float]:
        """Return the weights, summing to one, of least absolute error, and that error."""
        allowed = priors > 0
        errors = (self.estimates - self.target[:, None])[rows][:, allowed]
        shares = self.weights[rows] / self.weights[rows].sum()
        own_errors = shares @ np.abs(errors) + 1e-9
        prior = priors[allowed] * (own_errors.min() / own_errors) ** ERROR_EXPONENT
        weights = prior = prior / prior.sum()
        penalty, sum_to_one = shrinkage / (prior + 0.02), 1e3
        for _ in range(12):
            residuals = np.abs(errors @ weights)
            error = float(shares @ residuals) + 1e-6
            squares = (
                (errors.T * (shares / np.maximum(residuals, 0.1 * error) / error)) @ errors / 2
            )
            squares += np.diag(penalty) + sum_to_one
            unsigned = np.zeros(len(prior), dtype=bool)
            weights = least_squares(squares, penalty * prior + sum_to_one, unsigned)
            weights /= weights.sum()
        padded = np.zeros(len(allowed))
        padded[allowed] = weights
        return padded, error


class Blend(msgspec.Struct, frozen=True):
    """The members' stacking weights, and the size of the prediction interval."""

    weights: Floats
    """By whether a row has a past, by whether it is familiar or novel, and by member."""
    distances: Floats
    """Up to the first a row is familiar, and from the second it is novel."""
    widths: Floats
    """Half the interval is linear in 1, the disagreement, the estimate and the distance."""
    disagreement_factor: float = msgspec.field(default=0.0, name="dissent")
    """How many of the members' deviations from the blend widen a novel row's interval."""
    priors: Floats = msgspec.field(default_factory=lambda: np.array(PRIORS_OF_FORMAT_1))
    novel_widening: float = 1.0
    doubtful_half: float | None = None
    """Half the interval that one in ten held-out novel rows passed."""
    novel_error: float | None = None
    """The mean error on those rows."""

    @classmethod
    def fit(cls, fold: HeldOutFold, priors: Floats, *, by_workload: bool) -> Self:
        """Fit the weights and the interval to estimates of held-out workloads, or clusters."""
        familiar, novel = (rows if rows.any() else ~rows for rows in (~fold.novel, fold.novel))
        cases = [(familiar, FAMILIAR_SHRINKAGE), (novel, NOVEL_SHRINKAGE)]
        present, mean_alone = priors * ~NEEDS_PAST, np.eye(len(priors))[0]
        fits = [fold.fit_weights(rows, present, shrinkage) for rows, shrinkage in cases]
        weights = np.array([[found for found, _ in fits]] * 2)
        if all(
            error > USEFUL_ERROR * fold.fit_weights(rows, mean_alone, shrinkage)[1]
            for (_, error), (rows, shrinkage) in zip(fits, cases, strict=True)
        ):
            weights[:] = mean_alone
        if all((rows & fold.has_past).sum() >= 20 for rows, _ in cases):
            with_past, without_past = (
                fold.fit_weights(novel & fold.has_past, allowed, NOVEL_SHRINKAGE)[1]
                for allowed in (priors, present)
            )
            if with_past < (1 - PAST_GAIN) * without_past:
                weights[1] = [fold.fit_weights(r & fold.has_past, priors, c)[0] for r, c in cases]
        near = np.quantile(fold.novelty[familiar], 0.75)
        far = max(np.median(fold.novelty[novel]), 1.5 * near, 1e-3)
        blend = cls(weights, np.array([near, far]), np.zeros(4))
        estimate, terms = blend._estimate_and_terms(fold.estimates, fold.novelty, fold.has_past)
        residuals = np.abs(estimate - fold.target)
        scaled = terms.T * fold.weights / fold.weights.sum()
        capped = np.minimum(residuals, np.quantile(residuals, 0.98))
        widths = least_squares(
            scaled @ terms + 1e-9 * np.eye(4), scaled @ capped, np.zeros(4, bool)
        )
        widths[0] += 0.1 * residuals.mean() + 1e-9
        ratio = residuals / (terms @ widths)
        conformal_factor = max(
            np.quantile(
                ratio[rows],
                COVERAGE + MARGIN,
                weights=fold.weights[rows],
                method="inverted_cdf",
            )
            for rows, _ in cases
        )
        blend = cls(weights, blend.distances, widths * conformal_factor, NORMAL_90, priors)
        halves = blend(fold.estimates, fold.novelty, fold.has_past)[1][novel]
        return msgspec.structs.replace(
            blend,
            novel_widening=1.0 if by_workload else CLUSTER_WIDENING,
            doubtful_half=float(np.quantile(halves, COVERAGE, method="higher")),
            novel_error=float(np.average(residuals[novel], weights=fold.weights[novel])),
        )

    @property
    def is_mean(self) -> bool:
        """Whether nothing did better than the mean, which it therefore gives."""
        return bool((self.weights[..., 0] == 1).all())

    @property
    def uses_past(self) -> bool:
        """Whether a member that needs a node's past has any weight."""
        return bool(self.weights[1][:, NEEDS_PAST].any())

    def _novel_share(self, distance: Floats) -> Floats:
        near, far = self.distances
        return np.asarray(np.clip((distance - near) / (far - near), 0, 1))

    def _estimate_and_terms(
        self, estimates: Floats, distance: Floats, has_past: Mask
    ) -> tuple[Floats, Floats]:
        familiar, novel = self.weights[has_past.astype(int)].transpose(1, 0, 2)
        weights = familiar + self._novel_share(distance)[:, None] * (novel - familiar)
        estimate = (weights * estimates).sum(axis=1)
        disagreement = (novel * np.abs(estimates - estimate[:, None])).sum(axis=1)
        return estimate, np.column_stack(
            [np.ones_like(estimate), disagreement, estimate.clip(0), distance]
        )

    def __call__(
        self, estimates: Floats, distance: Floats, has_past: Mask
    ) -> tuple[Floats, Floats]:
        """Return the blended estimates, and half the width of their intervals.

        Held-out errors show how good the blend is only if it chose the right members, and a few
        workloads can choose wrongly. So on a novel row, those that it passed over count too.
        """
        estimate, terms = self._estimate_and_terms(estimates, distance, has_past)
        priors = self.priors * (~NEEDS_PAST | (has_past & self.uses_past)[:, None])
        variance = (priors * (estimates - estimate[:, None]) ** 2).sum(axis=1) / priors.sum(axis=1)
        novel_share = self._novel_share(distance)
        if self.novel_widening > 1:  # and a row need not lie as far off to be as wrong
            novel_share = np.sqrt(novel_share)
        model_uncertainty = self.disagreement_factor * novel_share * np.sqrt(variance)
        widening = 1 + novel_share * (self.novel_widening - 1)
        return estimate, widening * np.hypot(terms @ self.widths, model_uncertainty)
