"""Ratios of two workloads' mean energies, with 95% intervals; and runs that stand out."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from harness.core.arrays import Mask
from harness.dataset.signals.energy import Z_95

# A run stands out if it is this many robust standard deviations, and this share, from the median.
OUTLIER_SIGMAS, OUTLIER_SHARE, MIN_RUNS_FOR_OUTLIERS = 5.0, 0.05, 5
SIGMAS_A_MAD = 1.4826


class SampleMean(NamedTuple):
    """A mean over repetitions, and its variance. That is NaN for a single one."""

    value: float
    variance: float
    runs: int

    @classmethod
    def of(cls, values: ArrayLike, uncertainties: ArrayLike = 0.0) -> Self:
        """Average the values. `uncertainties` are halves of the meter's own 95% intervals.

        An error that every value may have, and that their scatter does not show, may be common to
        them all, as rounding is under a steady load. Repetitions do not shrink it.
        """
        known = np.asarray(values, dtype=float)
        if len(known) < 2:
            return cls(float(known[0]) if len(known) else math.nan, math.nan, len(known))
        scatter = float(known.var(ddof=1))
        common = float(np.min(np.nan_to_num(uncertainties)) / Z_95) ** 2
        return cls(float(known.mean()), scatter / len(known) + max(common - scatter, 0), len(known))

    @property
    def half_interval(self) -> float:
        """Half of the 95% interval."""
        return student_95(self.runs - 1) * math.sqrt(self.variance)


class Ratio(NamedTuple):
    """A ratio and its 95% interval. What is not known is NaN."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    @property
    def differs(self) -> bool:
        """Whether the interval leaves out 1."""
        return self.low > 1 or self.high < 1

    def texts(self) -> tuple[str, str]:
        """Show the ratio and its interval, with a third decimal if that is narrow."""
        if math.isnan(self.low):
            return f"{self.value:.2f}", ""
        digits = min(max(2, 1 - math.floor(math.log10(max(self.high - self.low, 1e-9)))), 3)
        return f"{self.value:.{digits}f}", f"{self.low:.{digits}f} to {self.high:.{digits}f}"

    def is_known(self, width_pct: float) -> bool:
        """Return whether the interval is this narrow; or twice that, and far from 1."""
        width = (self.high - self.low) / self.value
        is_far = abs(math.log(self.value)) >= width
        return 100 * width <= (2 * width_pct if is_far else width_pct)


def student_95(degrees: float) -> float:
    """Return how many standard errors make half of a 95% interval."""
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(degrees, 0.975))


def ratio(mean: SampleMean, baseline: SampleMean) -> Ratio:
    """Return one mean over another.

    The interval takes the fewer degrees of freedom of the two. Welch's would be narrower, and
    would miss too often once repetitions stop as soon as it is narrow.
    """
    if not (mean.value > 0 and baseline.value > 0):
        return Ratio()
    value = mean.value / baseline.value
    if min(mean.runs, baseline.runs) < 2:
        return Ratio(value)
    error = math.sqrt(mean.variance / mean.value**2 + baseline.variance / baseline.value**2)
    factor = math.exp(student_95(min(mean.runs, baseline.runs) - 1) * error)
    return Ratio(value, value / factor, value * factor)


def are_known(means: Sequence[SampleMean], width_pct: float, least_runs: int) -> bool:
    """Return whether each mean's ratio to the first is known; or a lone mean itself."""
    if not all(mean.runs >= least_runs and mean.value > 0 for mean in means):
        return False
    if len(means) == 1:
        return 200 * means[0].half_interval / means[0].value <= width_pct
    return all(ratio(mean, means[0]).is_known(width_pct) for mean in means[1:])


def outlying(values: "pd.Series[float]") -> Mask:
    """Mark the values that lie far from the rest."""
    if values.count() < MIN_RUNS_FOR_OUTLIERS:
        return np.zeros(len(values), dtype=bool)
    distance = (values - values.median()).abs()
    limit = max(OUTLIER_SIGMAS * SIGMAS_A_MAD * distance.median(), OUTLIER_SHARE * values.median())
    return (distance > limit).to_numpy()
