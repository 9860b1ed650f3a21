"""Choosing among a task's features, and telling whether one is the target again."""

from fnmatch import fnmatchcase

import numpy as np

from harness.core.arrays import Floats
from harness.core.errors import DataError, suggest
from harness.models.estimator import Task


def copies_target(values: Floats, target: Floats) -> bool:
    """Tell whether a column is the target again, in any unit, give or take a little noise.

    A good predictor is not a copy: load follows power closely, but from another zero.
    """
    both = ~np.isnan(values + target)
    values, target = values[both], target[both]
    if len(target) < 8 or not values.sum():
        return False
    variation = np.abs(target - np.median(target))
    size = np.abs(values).sum()
    factor = np.sign(values.sum()) * np.abs(target).sum() / size
    nonzero = values != 0
    for scale in (factor, np.median(target[nonzero] / values[nonzero])):
        miss = np.abs(scale * values - target)
        # Quantiles, so that a second meter's dropouts and spikes do not disguise it.
        typical_miss = np.quantile(miss, 0.9)
        if typical_miss < 0.1 * np.quantile(variation, 0.9) and typical_miss < 0.05 * target.mean():
            return True
    return False


def all_features(task: Task) -> list[str]:
    if not task.features:
        raise DataError(f"the data has no column from which to estimate {task.target}")
    return list(task.features)


def mapped(option: str, task: Task) -> list[str]:
    """Return the columns that an option names: `a,b` or a pattern such as `core_*`."""
    found: list[str] = []
    for pattern in filter(None, map(str.strip, option.split(","))):
        matches = [name for name in task.features if name == pattern or fnmatchcase(name, pattern)]
        if not matches:
            raise DataError(f"no feature matches {pattern!r}", suggest(pattern, task.features))
        found += matches
    return found
