"""A channel as a step function of node time, with holes where nothing is known."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harness.dataset.raw import Floats, Indices

# A window's mean is missing unless this share of it is known.
MIN_KNOWN_SHARE = 0.5


@dataclass(frozen=True)
class Cells:
    """Reading i was taken over `[start_s, end_s]`, and stands for `[low_s, high_s]`."""

    low_s: Floats
    high_s: Floats
    start_s: Floats
    end_s: Floats
    values: Floats

    @cached_property
    def width_s(self) -> Floats:
        return self.high_s - self.low_s

    def integrals(self, at_s: Floats, *weights: Floats | float) -> list[Floats]:
        """Return the integral of each per-cell weight, from the first cell up to each moment."""
        if not len(self.values):
            return [np.zeros(len(at_s)) for _ in weights]
        index: Indices = np.maximum(np.searchsorted(self.low_s, at_s, side="right") - 1, 0)
        unspent_s = np.clip(self.high_s[index] - at_s, 0, self.width_s[index])
        results = []
        for weight in weights:
            level = weight if isinstance(weight, float) else weight[index]
            results.append(np.cumsum(weight * self.width_s)[index] - level * unspent_s)
        return results

    def means(self, start_s: Floats, end_s: Floats) -> Floats:
        count = len(start_s)
        area, known_s = self.integrals(np.concatenate([start_s, end_s]), self.values, 1.0)
        area, known_s = area[count:] - area[:count], known_s[count:] - known_s[:count]
        enough = known_s > MIN_KNOWN_SHARE * (end_s - start_s)
        means = np.divide(area, known_s, out=np.full(count, np.nan), where=enough)
        # Rounding errors of the running sum must not make a constant look as if it varied.
        if 1e-200 < (largest := np.abs(self.values).max(initial=0)) < 1e200:
            means = means.round(8 - int(np.log10(largest)))
        return means

    def mirrored(self) -> "Cells":
        """Return the cells with time running backwards, so that an end looks like a start."""
        times = (self.high_s, self.low_s, self.end_s, self.start_s)
        low_s, high_s, start_s, end_s = (-time_s[::-1] for time_s in times)
        return Cells(low_s, high_s, start_s, end_s, self.values[::-1])
