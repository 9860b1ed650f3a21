"""A channel as a step function of node time, with holes where nothing is known."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harness.core.arrays import Floats
from harness.dataset.signals.cleaning import near

# A window's mean is missing unless this share of it is known.
MIN_KNOWN_SHARE = 0.5


@dataclass(frozen=True)
class Cells:
    """Each reading was taken over a window, and stands for the time from `low_s` to `high_s`."""

    low_s: Floats
    high_s: Floats
    end_s: Floats
    window_s: float | None
    """None if each window is its cell."""
    values: Floats

    @cached_property
    def start_s(self) -> Floats:
        return self.low_s if self.window_s is None else self.end_s - self.window_s

    @cached_property
    def width_s(self) -> Floats:
        return self.high_s - self.low_s

    def integrals(self, at_s: Floats, *weights: Floats | float) -> list[Floats]:
        """Return the integral of each per-cell weight, from the first cell up to a few moments."""
        if not len(self.values):
            return [np.zeros(len(at_s)) for _ in weights]
        index = np.maximum(np.searchsorted(self.low_s, at_s, side="right") - 1, 0)
        spent_s = np.clip(at_s - self.low_s[index], 0, self.width_s[index])
        firsts, slots = np.unique(np.append(index, 0), return_inverse=True)
        results = []
        for weight in weights:
            uniform = isinstance(weight, float)
            sums = np.add.reduceat(self.width_s if uniform else weight * self.width_s, firsts)
            before = np.append(0, np.cumsum(sums))[slots[:-1]]
            results.append(
                weight * (before + spent_s)
                if isinstance(weight, float)
                else before + weight[index] * spent_s
            )
        return results

    def means(self, start_s: Floats, end_s: Floats) -> Floats:
        """Return the mean over each window; NaN where too little of it is known."""
        if not len(self.values):
            return np.full(len(start_s), np.nan)
        # A hole gets a knot at each end, between which the running sums stay level.
        holes = np.flatnonzero(self.high_s[:-1] < self.low_s[1:]) + 1
        knots_s = np.append(self.low_s, self.high_s[-1])
        if len(holes):
            knots_s = np.insert(knots_s, holes, self.high_s[holes - 1])

        def over_windows(amounts: Floats) -> Floats:
            running = np.zeros(len(knots_s))
            np.cumsum(np.insert(amounts, holes, 0) if len(holes) else amounts, out=running[1:])
            return np.interp(end_s, knots_s, running) - np.interp(start_s, knots_s, running)

        means, known_s = over_windows(self.values * self.width_s), end_s - start_s
        if len(holes) or start_s.min() < knots_s[0] or end_s.max() > knots_s[-1]:
            length_s, known_s = known_s, over_windows(self.width_s)
            known_s[known_s <= MIN_KNOWN_SHARE * length_s] = np.nan
        means /= known_s
        # Rounding errors of the running sum must not make a constant look as if it varied.
        if 1e-200 < (largest := max(self.values.max(), -self.values.min())) < 1e200:
            means.round(8 - int(np.log10(largest)), out=means)
        return means

    def around(self, at_s: Floats, reach_s: float) -> "Cells":
        """Return only the cells near some moments."""
        near_by = near(self.end_s, np.sort(at_s), reach_s)
        low_s, high_s, end_s, values = (
            array[near_by] for array in (self.low_s, self.high_s, self.end_s, self.values)
        )
        return Cells(low_s, high_s, end_s, self.window_s, values)

    def mirrored(self) -> "Cells":
        """Return the cells with time running backwards, so that an end looks like a start."""
        low_s, high_s, end_s = (-t_s[::-1] for t_s in (self.high_s, self.low_s, self.start_s))
        return Cells(low_s, high_s, end_s, self.window_s, self.values[::-1])
