"""What a measurement at a new point is expected to be worth."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, ndtr

from harness.core.arrays import Array
from harness.models.variants.gaussian import Covariance
from harness.tuning.tuning import TuningRow, pareto_front

COMPROMISE = "time and energy"


@dataclass
class Acquisition:
    """One outcome's Gaussian process, and the bound that a new measurement should come in under."""

    kernel: Covariance
    x: Array
    y: Array
    bound: float
    exploration: float
    """For the objective, the factor on its uncertainty. Zero for a limit, which is just met."""

    def __post_init__(self) -> None:
        self._whitener = self.kernel.whitener(self.x)

    def log_value(self, at: Array) -> Array:
        """Return the log of the expected improvement, or of the chance of keeping to a limit."""
        mean, deviation = self.kernel.posterior(self.x, self._whitener, self.y, at)
        if not self.exploration:
            return np.asarray(
                log_ndtr((self.bound - mean) / np.hypot(deviation, self.kernel.noise**0.5))
            )
        deviation *= self.exploration
        z = (self.bound - mean) / deviation
        near = z.clip(-6)
        gain = near * ndtr(near) + np.exp(-(near**2) / 2) / np.sqrt(2 * np.pi)
        return np.asarray(np.log(deviation * gain) - (z**2 - near**2) / 2)

    def add_pending(self, point: Array) -> None:
        """Take a pending point to come out as predicted, so that a batch spreads out."""
        mean, deviation = self.kernel.posterior(self.x, self._whitener, self.y, point)
        # One more row of the Cholesky factor's inverse.
        pull = self._whitener.T @ (self._whitener @ self.kernel.between(self.x, point)[:, 0])
        row = np.r_[-pull, 1] / np.hypot(deviation, self.kernel.noise**0.5)
        self._whitener = np.vstack([np.pad(self._whitener, ((0, 0), (0, 1))), row])
        self.x, self.y = np.vstack([self.x, point]), np.r_[self.y, mean]
        if self.exploration:
            self.bound = min(self.bound, float(mean[0]))


def with_compromise(variants: list[TuningRow], weight: float) -> list[TuningRow]:
    """Add the outcome `COMPROMISE`, whose least value lies on the front (Knowles's ParEGO).

    `weight` goes from 0, for the least energy, to 1, for the least time.
    """

    def logs(rows: list[TuningRow]) -> Array:
        return np.log([[row["runtime_s"], row["energy_j"]] for row in rows])

    front = logs(pareto_front(variants))
    spans = np.ptp(front, axis=0).clip(0.05)
    excess = (logs(variants) - front.min(axis=0)) / spans * [weight, 1 - weight]
    costs = np.exp((excess.max(axis=1) + 0.05 * excess.sum(axis=1)) * spans.mean())
    return [row | {COMPROMISE: cost} for row, cost in zip(variants, costs.tolist(), strict=True)]
