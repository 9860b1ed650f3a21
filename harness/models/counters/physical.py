"""Linear fits that physics constrains, which is why they carry over to new workloads.

More activity never takes less power, and each further step of it costs no more than the last.
Switching power grows with the square of the voltage, and a fan's with the cube of its speed. Heat
flows down a difference of temperatures, in step with the air that carries it.
"""

from dataclasses import dataclass

import numpy as np

from harness.core.arrays import Floats, Indices, Mask
from harness.models.counters.features import CounterFeatures
from harness.models.learners.nonnegative import least_squares

RIDGE = 2e-5
# The ridge on concave terms and on temperatures, as multiples of that on straight terms.
CONCAVE_PENALTY, TEMPERATURE_PENALTY = 5.0, 0.1
BAGGED_FITS = 24
REWEIGHTINGS = 2


@dataclass(frozen=True)
class Terms:
    """What the fits weigh: a column of values for each."""

    signed: Mask
    """Whether its weight may be negative."""
    penalty: Floats
    source: Indices
    """The activity feature that it comes from; -1 for the others."""
    trend: Mask
    """Whether it needs a node's past."""


class Basis:
    """Turns features, and the trends of their temperatures, into terms."""

    def __init__(self, features: CounterFeatures, trends: int) -> None:
        self.activity = features.of_kind("activity")
        self.heat, self.fans = features.of_kind("temperature"), features.of_kind("fan")
        self.settings, volts = features.of_kind("voltage", "frequency"), features.of_kind("voltage")
        self.volts = volts[features.zero[volts] >= 0][:1]
        lowest = features.zero[self.volts]
        self.lowest_volts = lowest / (lowest + features.span[self.volts])
        loads, heats = 1 + len(self.volts), 1 + len(self.volts) + bool(len(self.fans))
        rows = [
            *[(False, p, j, False) for p in (1, CONCAVE_PENALTY) for j in self.activity] * loads,
            *[(False, 1, -1, False)] * (2 * len(self.settings) + 3 * len(self.fans)),
            *[(True, TEMPERATURE_PENALTY, -1, False)] * len(self.heat) * heats,
            *[(True, TEMPERATURE_PENALTY, -1, True)] * trends,
        ]
        signed, penalty, source, trend = np.array(rows, float).reshape(-1, 4).T
        self.terms = Terms(signed == 1, penalty, source.astype(np.intp), trend == 1)

    def __call__(self, features: Floats, trends: Floats) -> Floats:
        activity, heat = features[:, self.activity], features[:, self.heat]
        settings, fans = features[:, self.settings], features[:, self.fans]
        loads, heats = [activity, np.sqrt(activity)], [heat]
        if len(self.volts):
            squared = (self.lowest_volts + (1 - self.lowest_volts) * features[:, self.volts]) ** 2
            loads += [load * squared for load in loads]
            heats.append(heat * squared)
        if len(self.fans):
            heats.append(heat * fans.mean(axis=1, keepdims=True))
        others = [settings, settings**2, fans, fans**2, fans**3]
        return np.hstack([*loads, *others, *heats, trends])


class Moments:
    """Weighted sums of squares and products, from which any subset of terms is fitted quickly."""

    def __init__(self, values: Floats, target: Floats, weights: Floats) -> None:
        weights = weights / weights.sum()
        self.centre, self.level = weights @ values, float(weights @ target)
        self.variance = float(weights @ (target - self.level) ** 2)
        scaled = values - self.centre
        scaled *= (roots := np.sqrt(weights))[:, None]
        self.squares, self.products = scaled.T @ scaled, (roots * (target - self.level)) @ scaled

    def squared_error(self, weights: Floats) -> float:
        """Return the weighted mean squared error of a fit that `solve` gave."""
        slopes = weights[:-1]
        return float(self.variance + slopes @ (self.squares @ slopes - 2 * self.products))

    def solve(self, terms: Terms, used: Mask, signed: Mask | None = None) -> Floats:
        """Return a weight for every term, zero for those not used, and then the intercept."""
        signed = (terms.signed if signed is None else signed)[used]
        squares = self.squares[np.ix_(used, used)] + np.diag(RIDGE * terms.penalty[used])
        weights = np.zeros(len(used))
        weights[used] = least_squares(squares, self.products[used], signed)
        return np.append(weights, self.level - self.centre @ weights)


def apply(values: Floats, weights: Floats) -> Floats:
    """Return the estimates of linear fits, whose intercepts are the last row of `weights`."""
    estimates: Floats = values @ weights[:-1] + weights[-1]
    return estimates


def robust_moments(
    values: Floats, target: Floats, weights: Floats, terms: Terms, used: Mask
) -> Moments:
    """Weigh down the rows that the fit misses most, which moves it towards least absolute error."""
    moments = Moments(values, target, weights)
    for _ in range(REWEIGHTINGS):
        residuals = np.abs(target - apply(values, moments.solve(terms, used)))
        moments = Moments(
            values, target, weights / np.maximum(1, residuals / (np.median(residuals) + 1e-12))
        )
    return moments


def bagged(moments: Moments, terms: Terms, used: Mask, random: np.random.Generator) -> Floats:
    """Average fits on random halves of the activities, so that none is trusted alone.

    Counters that move together in training may part in a new workload.
    """
    fits = []
    for _ in range(BAGGED_FITS // 2):
        half = random.random(terms.source.max() + 2) < 0.5
        for drawn in (half, ~half):
            fits.append(moments.solve(terms, used & (drawn[terms.source] | (terms.source < 0))))
    precisions = [1 / max(moments.squared_error(fit), 1e-12) for fit in fits]
    return np.asarray(np.average(fits, axis=0, weights=precisions))
