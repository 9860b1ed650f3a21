"""A variant's parameters as numbers that a kernel or a network can use."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Self

import msgspec
import numpy as np
import pandas as pd

from harness.core.arrays import Array

ColumnArrays = Mapping[str, Array]

MAX_KNOTS = 10
MAX_CATEGORIES = 64
MAX_PRODUCTS = 2000
# Speed hangs on products and ratios of parameters: a tile's area, the work of one thread.
POWERS: dict[str, list[tuple[int, ...]]] = {
    "pair": [(1, 1), (1, -1)],
    "triple": [(1, 1, 1), (1, 1, -1), (1, -1, 1), (1, -1, -1)],
    "quadruple": [(1, 1, -1, -1), (1, -1, 1, -1), (1, -1, -1, 1)],
}


class NumericTerm(msgspec.Struct, frozen=True):
    """A numeric parameter."""

    name: str
    knots: list[float]
    """The values that were seen, or their quantiles if they are many."""

    @property
    def wide(self) -> bool:
        """Whether this is like a size or a count, so that its products mean something."""
        return self.knots[0] >= 0 and self.knots[-1] >= 2 * (self.knots[0] or self.knots[1])

    @property
    def levels(self) -> Array:
        """The knots, scaled."""
        return self.scaled(np.array(self.knots))

    def scaled(self, values: Array) -> Array:
        """Return the values' logs, unless they may be negative. A missing one is the median."""
        values = np.nan_to_num(values, nan=self.knots[len(self.knots) // 2])
        if self.knots[0] <= 0 and not self.wide:
            return values
        # Zero, as in "no unrolling", lies one doubling below the smallest size.
        return np.log2(np.where(values > 0, values, (self.knots[0] or self.knots[1]) / 2))


class Product(msgspec.Struct, frozen=True):
    """A product or ratio of numeric parameters that has a curve of its own."""

    powers: list[int]
    """The exponent of each number."""
    levels: list[float]
    """Knots, on the scale of logs."""


class Encoding(msgspec.Struct, frozen=True):
    """A coordinate for each number and category, then ramps between the knots of each curve."""

    numbers: list[NumericTerm]
    categories: dict[str, list[str]]
    products: list[Product] = []

    @classmethod
    def of(cls, columns: ColumnArrays) -> Self:
        """Return the encoding of the parameters that vary in these columns."""
        numbers, categories = [], {}
        for name, values in columns.items():
            if values.dtype.kind in "biuf":
                if len(knots := knots_of(values.astype(float))) > 1:
                    numbers.append(NumericTerm(name, knots.tolist()))
            else:
                names, counts = np.unique(values.astype(str), return_counts=True)
                if len(names) > 1:
                    common = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
                    categories[name] = names[common].tolist()
        return cls(numbers, categories)

    @property
    def width(self) -> int:
        """The number of plain coordinates, which come before the ramps."""
        return len(self.numbers) + sum(map(len, self.categories.values()))

    @property
    def ramp_counts(self) -> list[int]:
        """The number of ramps in each curve."""
        counts = [len(number.knots) - 1 for number in self.numbers if len(number.knots) > 2]
        return counts + [len(product.levels) - 1 for product in self.products]

    def logs(self, columns: ColumnArrays, dtype: type = np.float64) -> Array:
        """Return one row a number."""
        return np.array([n.scaled(columns[n.name].astype(dtype)) for n in self.numbers], dtype)

    def encode(
        self, columns: ColumnArrays, dtype: type = np.float64, *, curves: bool = True
    ) -> Array:
        """Return one row a point. Values that were seen lie in [-0.5, 0.5]."""
        logs = self.logs(columns, dtype)
        axes = [(row, number.levels) for row, number in zip(logs, self.numbers, strict=True)]
        rows = [(row - float(levels[0])) / float(np.ptp(levels)) for row, levels in axes]
        for name, known in self.categories.items():
            rows.extend(columns[name].astype(str) == np.array(known)[:, None])
        if curves:
            axes = [(row, levels) for row, levels in axes if len(levels) > 2]
            axes += [(np.array(p.powers, dtype) @ logs, np.array(p.levels)) for p in self.products]
            rows.extend(ramp for axis in axes for ramp in ramps(*axis))
        count = len(next(iter(columns.values())))
        encoded: Array = np.array(rows, dtype).reshape(len(rows), count).T
        encoded -= 0.5
        return encoded

    def spelt(self, product: Product) -> str:
        """Write a product out, as in `ti * tj / ui`."""
        pairs = list(zip(self.numbers, product.powers, strict=True))
        top = " * ".join(number.name for number, power in pairs if power > 0)
        return " / ".join([top, *(number.name for number, power in pairs if power < 0)])

    def exponents(self) -> dict[str, Array]:
        """Return the products worth trying, by family: one row each, one column a number."""
        wide = [i for i, number in enumerate(self.numbers) if number.wide]
        unit = np.eye(len(self.numbers), dtype=int)
        return {
            family: np.vstack(
                [
                    np.array(powers) @ unit[[*group]]
                    for group in itertools.combinations(wide, len(powers[0]))
                ]
            )
            for family, powers in POWERS.items()
            if 0 < math.comb(len(wide), len(powers[0])) * len(powers) <= MAX_PRODUCTS
        }

    def directions(self) -> dict[str, Array]:
        """Return families of rows to multiply encoded points by: what may set a variant's cost."""
        unit = np.eye(self.width + sum(self.ramp_counts))
        curves = np.split(unit[self.width :], np.cumsum(self.ramp_counts, dtype=int)[:-1])
        families = {
            "plain": unit[: self.width],
            "step": unit[self.width :],
            "level": np.vstack([np.diff(rows, axis=0) for rows in curves]),
        }
        for family, powers in self.exponents().items():
            rows = powers * [np.ptp(number.levels) for number in self.numbers]
            rows /= np.linalg.norm(rows, axis=1, keepdims=True)
            families[family] = rows @ unit[: len(self.numbers)]
        return {family: rows for family, rows in families.items() if len(rows)}


def columns_of(frame: pd.DataFrame, names: Sequence[str]) -> dict[str, Array]:
    """Return these columns as arrays."""
    return {name: frame[name].to_numpy() for name in names}


def knots_of(values: Array) -> Array:
    """Return the distinct values in order, or their quantiles if they are many."""
    knots: Array = np.unique(values[np.isfinite(values)])
    # Predictions are made in single precision, where closer knots would be one.
    knots = knots[np.diff(knots, prepend=-np.inf) > 1e-5 * np.abs(knots)]
    if len(knots) > MAX_KNOTS:
        return np.quantile(knots, np.linspace(0, 1, MAX_KNOTS), method="nearest")
    return knots


def ramps(values: Array, levels: Array) -> Array:
    """Return one row for each gap between levels: 0 below it, 1 above it and linear across it."""
    levels = levels.astype(values.dtype)
    return np.asarray(((values - levels[:-1, None]) / np.diff(levels)[:, None]).clip(0, 1))
