"""The models that `auto` blends. They share their inputs, and a target scaled to [0, 1]."""

from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np

from harness.core.arrays import Floats, Indices, Mask
from harness.models.counters import physical
from harness.models.counters.kernel import KernelFit
from harness.models.counters.physical import Terms
from harness.models.learners import levenberg
from harness.models.learners.forest import Forest
from harness.models.learners.levenberg import Network

# Each member, and its prior weight.
PRIORS = {
    "constant": 0.002,
    "linear": 0.05,
    "kernel": 0.25,
    "physical committee": 0.3,
    "heat flow": 0.1,
    "heat flow with activity": 0.1,
    "committee with kernel": 0.3,
    "monotone trees": 0.1,
    "networks": 0.1,
}
PRIOR_WEIGHTS = np.array(list(PRIORS.values()))
NEEDS_PAST = np.array([name.startswith("heat flow") for name in PRIORS])
# Format 1 had `physical` in the place of `kernel`, and `physical with trees` in that of the other.
PRIORS_OF_FORMAT_1 = (0.002, 0.05, 0.15, 0.3, 0.1, 0.1, 0.3, 0.1, 0.05)
# Among the linear members: the one whose residuals another member learns.
CORRECTED = 2

# How far past the lowest and highest training values an estimate may go, as a share of their gap.
LOWEST, HIGHEST = -0.02, 1.15
TREES, TREES_FOR_FEW_ROWS, FEW_ROWS = 100, 30, 300
# On fewer rows, these members take most of the time and have too little to learn from.
FEWEST_NETWORK_ROWS, FEWEST_TREE_ROWS = 500, 60
NETWORK_ROWS, NETWORK_WEIGHTS, NETWORK_EPOCHS, NETWORK_DECAY = 1200, 260, 30, 0.02


@dataclass(frozen=True)
class Inputs:
    """What the members read of each row."""

    features: Floats
    terms: Floats
    has_past: Mask

    def __getitem__(self, rows: Indices | Mask) -> Self:
        return type(self)(self.features[rows], self.terms[rows], self.has_past[rows])


@dataclass(frozen=True)
class TrainingSet:
    """Weighted rows to learn from."""

    inputs: Inputs
    target: Floats
    weights: Floats
    terms: Terms
    monotone: tuple[int, ...]
    """For each feature, 1 if power may only rise with it."""

    def __getitem__(self, rows: Indices | Mask) -> Self:
        parts = self.inputs[rows], self.target[rows], self.weights[rows]
        return type(self)(*parts, self.terms, self.monotone)


class Members(msgspec.Struct, frozen=True):
    """The fitted members, in the order of `PRIORS`."""

    weights: Floats
    """A column for each linear member: the terms' weights, then the intercept."""
    monotone_trees: Forest | None
    networks: list[Network]
    kernel: KernelFit | None = None
    residual_trees: Forest | None = None
    """Only in a file of format 1, which has no kernel."""

    @classmethod
    def fit(cls, training_set: TrainingSet, networks: int, seed: int) -> Self:
        """Fit every member, with so many `networks`."""
        random = np.random.default_rng(seed)
        features, target = training_set.inputs.features, training_set.target
        linear = _linear(training_set, random)
        base = np.clip(
            physical.apply(training_set.inputs.terms, linear[:, CORRECTED]), LOWEST, HIGHEST
        )
        return cls(
            linear,
            _monotone_trees(training_set, seed) if len(target) >= FEWEST_TREE_ROWS else None,
            [_network(training_set, random) for _ in range(networks)],
            KernelFit.fit(features, target, target - base, training_set.weights, random),
        )

    @property
    def priors(self) -> Floats:
        """Each member's prior weight; zero for one that was not fitted."""
        fitted = [self.monotone_trees is not None, bool(self.networks)]
        return np.append(PRIOR_WEIGHTS[:-2], PRIOR_WEIGHTS[-2:] * fitted)

    def predict(self, inputs: Inputs) -> Floats:
        """Return a column for each member."""
        linear, features = physical.apply(inputs.terms, self.weights), inputs.features
        corrected = np.clip(linear[:, CORRECTED], LOWEST, HIGHEST)
        if self.kernel:
            like_rows, residuals = self.kernel.predict(features).T
            linear = np.column_stack([linear[:, :CORRECTED], like_rows, linear[:, CORRECTED:]])
            corrected = corrected + residuals
        elif self.residual_trees:
            corrected += self.residual_trees.predict(np.column_stack([features, corrected]))
        networks = self._networks(features) if self.networks else corrected
        trees = self.monotone_trees.predict(features) if self.monotone_trees else corrected
        return np.clip(np.column_stack([linear, corrected, trees, networks]), LOWEST, HIGHEST)

    def _networks(self, features: Floats) -> Floats:
        scaled = _network_inputs(features)
        outputs = np.sort([net.output(scaled) for net in self.networks], axis=0)
        quarter = len(outputs) // 4
        return np.asarray((outputs[quarter : len(outputs) - quarter].mean(axis=0) + 1) / 2)


def _linear(training_set: TrainingSet, random: np.random.Generator) -> Floats:
    def moments(part: TrainingSet, used: Mask) -> physical.Moments:
        return physical.robust_moments(part.inputs.terms, part.target, part.weights, terms, used)

    terms = training_set.terms
    present, everything = ~terms.trend, np.ones_like(terms.trend)
    current = moments(training_set, present)
    fits = [
        np.append(np.zeros(len(present)), training_set.target.mean()),
        current.solve(terms, present & (terms.penalty <= 1), signed=everything),
        physical.bagged(current, terms, present, random),
    ]
    if terms.trend.any() and training_set.inputs.has_past.sum() > 2 * terms.trend.sum():
        past = moments(training_set[training_set.inputs.has_past], everything)
        fits.append(past.solve(terms, terms.source < 0))
        fits.append(physical.bagged(past, terms, everything, random))
    else:
        fits += [fits[-1]] * NEEDS_PAST.sum()
    return np.column_stack(fits)


def _monotone_trees(training_set: TrainingSet, seed: int) -> Forest:
    values, target, weights = (
        training_set.inputs.features,
        training_set.target,
        training_set.weights,
    )
    count = TREES if len(target) > FEW_ROWS else TREES_FOR_FEW_ROWS
    settings = {
        "max_depth": 4,
        "eta": 10 / count,
        "colsample_bynode": max(0.2, min(1, 3 / values.shape[1])),
        "subsample": 0.7,
        "min_child_weight": min(10, len(target) / 50),
        "seed": seed,
        "monotone_constraints": str(training_set.monotone),
    }
    return Forest.grow(values, target, count, settings, weights / weights.mean(), bins=64)


def _network_inputs(features: Floats) -> Floats:
    """Return a network's inputs: one column a row, near [-1, 1], with small values drawn apart."""
    roots = np.sqrt(np.abs(features))
    return np.ascontiguousarray((2 * np.copysign(roots * np.sqrt(roots), features) - 1).T)


def _network(training_set: TrainingSet, random: np.random.Generator) -> Network:
    count, width = training_set.inputs.features.shape
    probabilities = training_set.weights / training_set.weights.sum()
    rows = random.choice(count, min(count, NETWORK_ROWS), replace=False, p=probabilities)
    units = int(np.clip(min(NETWORK_WEIGHTS, count // 2) // (width + 2), 2, 10))
    inputs = _network_inputs(training_set.inputs.features[rows]).astype(np.float32)
    target = (2 * training_set.target[rows] - 1).astype(np.float32)
    start = Network.initial((width, units), random)
    return levenberg.fit(start, inputs, target, decay=NETWORK_DECAY, epochs=NETWORK_EPOCHS)[0]
