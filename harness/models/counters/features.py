"""Raw columns become a few scaled features, each of a known physical kind and with no gaps."""

import re
from functools import cached_property
from typing import Self

import msgspec
import numpy as np

from harness.core.arrays import Floats, Indices, Mask
from harness.models.estimator import Task
from harness.tables.features import Kind, kind_of

# Features run from 0 to 1 in training. Beyond these bounds a model learns nothing more from them.
MIN_TEMPERATURE, MAX_VALUE = -0.5, 1.5
MAX_FEATURES = 128
MIN_PRESENT = 0.1
MIN_GROUP = 3
# An activity that correlates below this with power, as idle time does, is also taken inverted.
FALLING_CORRELATION = -0.3
# Unless another feature mirrors it already.
MIRRORED_CORRELATION = -0.98
ORDER_STATISTICS = ("mean", "max", "median", "breadth")


class CounterFeatures(msgspec.Struct, frozen=True, dict=True):
    """The transform from columns to features.

    Which core is busy is an accident, so a group gives only its order statistics.
    """

    names: list[str]
    """Each feature's variable."""
    kinds: list[Kind]
    columns: list[list[int]]
    statistics: list[str]
    zero: Floats
    span: Floats
    """Negative for a feature that is inverted."""
    centre: Floats
    precision: Floats
    """The inverse covariance, from which a missing feature is inferred given the others."""

    @classmethod
    def fit(
        cls, values: Floats, target: Floats, columns: list[str], task: Task
    ) -> tuple[Self, list[str]]:
        """Return the transform, and the columns that it reads."""
        names, kinds, members, statistics = _candidates(columns, task)
        raw = _GroupStatistics(members, statistics)(values)
        usable = [j for j, feature in enumerate(raw.T) if _varies(feature)]
        correlation = np.array([_correlation(raw[:, j], target) for j in usable])
        strongest = np.sort(np.argsort(-np.abs(correlation), kind="stable")[:MAX_FEATURES])
        rising = [usable[j] for j in strongest]
        falling = [usable[j] for j in strongest if correlation[j] < FALLING_CORRELATION]
        kept = rising + [
            j
            for j in falling
            if kinds[j] == "activity"
            and all(_correlation(raw[:, k], raw[:, j]) > MIRRORED_CORRELATION for k in rising)
        ]
        raw, kinds = raw[:, kept], [kinds[j] for j in kept]
        low, high = np.nanmin(raw, axis=0), np.nanmax(raw, axis=0)
        nearly_high = np.nanquantile(raw, 0.999, axis=0) if kept else high
        high = np.where(nearly_high > low, nearly_high, high)
        falls = np.arange(len(kept)) >= len(rising)
        zero, span = np.where(falls, high, low), np.where(falls, low - high, high - low)
        roots = _root(np.clip((raw - zero) / span, 0, MAX_VALUE))
        roots = np.where(np.isnan(roots), np.nanmedian(roots, axis=0), roots) if kept else roots
        centre = roots.mean(axis=0)
        covariance = (roots - centre).T @ (roots - centre) / len(roots)
        covariance += np.diag(0.01 * covariance.diagonal() + 1e-6)
        precision = np.linalg.inv(covariance).astype(np.float32).astype(np.float64)
        names, statistics = [names[j] for j in kept], [statistics[j] for j in kept]
        read = sorted({column for j in kept for column in members[j]})
        places = [np.searchsorted(read, members[j]).tolist() for j in kept]
        fitted = cls(names, kinds, places, statistics, zero, span, centre, precision)
        return fitted, [columns[j] for j in read]

    def of_kind(self, *kinds: Kind) -> Indices:
        """Return the positions of the features of these kinds."""
        return np.flatnonzero([kind in kinds for kind in self.kinds])

    @cached_property
    def _group_statistics(self) -> "_GroupStatistics":
        return _GroupStatistics(self.columns, self.statistics)

    @cached_property
    def _floor(self) -> Floats:
        return np.array([MIN_TEMPERATURE if kind == "temperature" else 0.0 for kind in self.kinds])

    def transform(self, values: Floats) -> Floats:
        """Return the scaled features of these rows, with the missing ones imputed."""
        scaled: Floats = np.clip(
            (self._group_statistics(values) - self.zero) / self.span, self._floor, MAX_VALUE
        )
        if (missing := np.isnan(scaled)).any():
            self._impute(scaled, missing)
        return scaled

    def _impute(self, scaled: Floats, missing: Mask) -> None:
        """Give each missing feature its mean under a Gaussian, given those that are there."""
        counts = missing.sum(axis=1)
        for count in np.unique(counts[counts > 0]):
            alike = np.flatnonzero(counts == count)
            for rows in np.array_split(alike, 1 + len(alike) * count**2 // 2**21):
                gaps = np.nonzero(missing[rows])[1].reshape(len(rows), count)
                known = np.nan_to_num(_root(scaled[rows]) - self.centre)
                weighted = np.take_along_axis(known @ self.precision, gaps, axis=1)
                blocks = self.precision[gaps[:, :, None], gaps[:, None, :]]
                roots = self.centre[gaps] - np.linalg.solve(blocks, weighted[:, :, None])[:, :, 0]
                scaled[rows[:, None], gaps] = np.clip(roots, 0, 1) ** 2


def _candidates(
    columns: list[str], task: Task
) -> tuple[list[str], list[Kind], list[list[int]], list[str]]:
    groups: dict[tuple[str, Kind, str], list[int]] = {}
    for j, column in enumerate(columns):
        kind = kind_of(column, task.units.get(column, ""))
        variable = task.groups.get(column, column)
        # Levels of one text parameter, or the states of one core, are not interchangeable.
        alike = (
            re.sub(r"\d+", "", column) if "=" not in column and "state" not in column else column
        )
        groups.setdefault((variable, kind, alike), []).append(j)
    features: list[tuple[str, Kind, list[int], str]] = []
    for (variable, kind, _), members in groups.items():
        if len(members) < MIN_GROUP:
            features += [(variable, kind, [j], "mean") for j in members]
        else:
            statistics = ORDER_STATISTICS if kind == "activity" else ["mean"]
            features += [(variable, kind, members, statistic) for statistic in statistics]
    return (
        [s[0] for s in features],
        [s[1] for s in features],
        [s[2] for s in features],
        [s[3] for s in features],
    )


class _GroupStatistics:
    def __init__(self, columns: list[list[int]], statistics: list[str]) -> None:
        self.first = [members[0] for members in columns]
        self.groups: dict[tuple[int, ...], list[tuple[int, str]]] = {}
        for j, (members, statistic) in enumerate(zip(columns, statistics, strict=True)):
            if len(members) > 1:
                self.groups.setdefault(tuple(members), []).append((j, statistic))

    def __call__(self, values: Floats) -> Floats:
        result = values[:, self.first]
        for members, wanted in self.groups.items():
            ordered = np.sort(values[:, members], axis=1)  # NaN goes last
            present = ~np.isnan(ordered)
            count = present.sum(axis=1)
            divisor = np.where(count, count, np.nan)
            for j, statistic in wanted:
                if statistic == "mean":
                    result[:, j] = ordered.sum(axis=1, where=present) / divisor
                elif statistic == "breadth":  # higher when the same load is spread over more cores
                    result[:, j] = (_root(ordered).sum(axis=1, where=present) / divisor) ** 2
                else:
                    place = count - 1 if statistic == "max" else count // 2
                    result[:, j] = ordered[np.arange(len(ordered)), place]
        return result


def _root(values: Floats) -> Floats:
    return np.asarray(np.sqrt(np.maximum(values, 0)))


def _varies(feature: Floats) -> bool:
    known = feature[~np.isnan(feature)]
    return len(known) >= MIN_PRESENT * len(feature) and bool(np.ptp(known) > 0)


def _correlation(feature: Floats, target: Floats) -> float:
    if not (known := ~np.isnan(feature + target)).any():
        return 0.0
    a, b = feature[known] - feature[known].mean(), target[known] - target[known].mean()
    return float(a @ b / (np.sqrt(a @ a) * np.sqrt(b @ b) + 1e-300))
