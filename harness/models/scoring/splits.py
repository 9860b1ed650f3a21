"""Ways of holding rows out. Neighbouring readings are near copies, so they stay together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from harness.core.arrays import Floats, Indices, Mask
from harness.core.errors import ConfigError, DataError, suggest
from harness.core.remedies import option
from harness.models.estimator import filled, matrix, medians
from harness.models.inputs.clusters import clusters
from harness.models.inputs.data import RUN_KEY, TEXT_LABELS, codes
from harness.models.inputs.problem import Problem
from harness.models.scoring import cases

SPLITS = {
    "published": "the published test set",
    "workload": "unseen workloads",
    "clusters": "unseen clusters of like rows",
    "run": "unseen runs",
    "node": "unseen nodes",
    "time": "later time",
    "blocks": "unseen stretches of time",
    "points": "unseen points",
    "shuffled": "shuffled rows (optimistic)",
    **cases.CASES,
}
_NEEDS = {
    "published": "one deposit, and no other source,",
    "workload": "two workloads",
    "run": "a workload that ran twice",
    "node": "two nodes",
    "time": "a column time_s",
    "blocks": "a column time_s",
    "clusters": "a feature that varies",
}
# A split by any other column is stored under this and the column's name.
BY_COLUMN = "column:"
FOLDS = 5
CLUSTERED_FEATURES = 64
TRAINING_SHARE = 0.7
MAX_GAP_S = 300.0


@dataclass(frozen=True)
class Fold:
    """The rows to learn from, and those to score."""

    train: Mask
    test: Mask


def split_title(split: str) -> str:
    """Return how a score's split reads in a table."""
    if split.startswith(BY_COLUMN):
        return f"unseen values of {split.removeprefix(BY_COLUMN)}"
    return {**SPLITS, "all": "all rows", "known": "workloads seen in training"}.get(split, split)


def choose(
    problem: Problem, suitable: Sequence[str], named: Sequence[str] = (), count: int = FOLDS
) -> dict[str, list[Fold]]:
    """Return the folds of each split that is named, or else of those that apply, hardest first."""
    if named:
        return dict(_named(problem, name, count) for name in named)
    found = {name: folds(problem, name, count) for name in ("published", "workload")}
    if problem.task.variants:
        suitable = ["points" if problem.points is not None else "clusters"]
        if _workloads_are_points(problem):
            found["workload"] = []
    elif not folds(problem, "node", count):
        suitable = ["clusters", *suitable]
    for name in suitable:
        if name not in found and not (name == "clusters" and found["workload"]):
            found[name] = folds(problem, name, count)
    found = {name: split for name, split in found.items() if split}
    fallbacks = ({name: folds(problem, name, count)} for name in ("clusters", "blocks", "shuffled"))
    return found or next((split for split in fallbacks if all(split.values())), {})


def _named(problem: Problem, name: str, count: int) -> tuple[str, list[Fold]]:
    if name not in SPLITS and name not in problem.held_out_by:
        known = [*SPLITS, *problem.task.features, *problem.left_out]
        raise ConfigError(f"there is no split {name!r}, and no such column", suggest(name, known))
    split = name if name in SPLITS else BY_COLUMN + name
    if not (found := folds(problem, split, count)):
        needed = _NEEDS.get(name, "more rows" if name in SPLITS else "two values")
        raise DataError(f"{option('split', name)} needs {needed} in the data")
    return split, found


def _workloads_are_points(problem: Problem) -> bool:
    """Tell whether no workload has two variants, as when its label spells out the parameters."""
    if problem.points is None:
        return False
    by_workload = pd.Series(problem.points).groupby(problem.frame["workload"].to_numpy())
    return bool(by_workload.nunique().max() == 1)


def folds(problem: Problem, name: str, count: int = FOLDS) -> list[Fold]:
    """Return a split's folds, or none if the data has nothing of the kind to hold out."""
    usable = np.flatnonzero(problem.usable)
    frame = problem.frame[["time_s", *TEXT_LABELS]].iloc[usable]
    random = np.random.default_rng(problem.task.seed)
    if name == "published":
        sides = problem.published
        pairs = [(sides[0][usable], sides[1][usable])] if sides else []
    elif name == "time":
        pairs = _time_split(frame)
    elif name in cases.CASES:
        pairs = [cases.divide(frame, name)]
    elif name == "blocks":
        pairs = _block_folds(frame, count)
    elif name == "run":
        pairs = _group_folds(_repetitions(frame), count)
    elif name == "clusters":
        pairs = _group_folds(_like_rows(problem.frame, problem.task.features, usable), count)
    elif name.startswith(BY_COLUMN):
        values = problem.held_out_by[name.removeprefix(BY_COLUMN)][usable]
        ranks = np.unique(values, return_inverse=True)[1] - int(values.min() < 0)
        pairs = _group_folds(ranks, count)
    elif name == "points":
        points = codes(problem.frame.iloc[usable], problem.task.features or ["source"])
        if problem.points is not None:
            points = np.unique(problem.points[usable], return_inverse=True)[1]
        pairs = _group_folds(random.permutation(points.max() + 1)[points], count)
    elif name == "shuffled":
        pairs = _group_folds(random.permutation(len(frame)), count)
    else:
        named = (frame[name] != "").to_numpy()
        pairs = _group_folds(
            np.where(named, codes(frame, [name]) - int(not named.all()), -1), count
        )

    def widened(rows: Mask) -> Mask:
        mask = np.zeros(len(problem.frame), dtype=bool)
        mask[usable[rows]] = True
        return mask

    if problem.unscored is not None:
        pairs = [(train, test & ~problem.unscored[usable]) for train, test in pairs]
    return [Fold(widened(a), widened(b)) for a, b in pairs if a.sum() >= 2 and b.any()]


def _group_folds(groups: Indices, count: int) -> list[tuple[Mask, Mask]]:
    """Deal groups to the folds in turn. Group -1 is always learnt from."""
    if groups.max() < 1:
        return []
    tests = [(groups >= 0) & (groups % count == fold) for fold in range(count)]
    return [(~test, test) for test in tests]


def _like_rows(frame: pd.DataFrame, features: Sequence[str], rows: Indices) -> Indices:
    """Number clusters of rows, in which each feature counts alike and no outlier counts much."""
    if not features:
        return np.zeros(len(rows), dtype=np.intp)
    values = matrix(frame, list(features[:: -(-len(features) // CLUSTERED_FEATURES)]))[rows]
    values = filled(values, medians(values))
    low, high = np.quantile(values, [0.01, 0.99], axis=0, method="nearest")
    return clusters(np.clip((values - low) / np.where(high > low, high - low, np.inf), 0, 1))


def _repetitions(frame: pd.DataFrame) -> Indices:
    """Number each workload's runs from 0, so that a held-out run leaves a sibling in training."""
    runs = pd.Series(codes(frame, RUN_KEY)).groupby(frame["workload"].to_numpy())
    rank = runs.rank(method="dense").to_numpy(dtype=np.intp) - 1
    labelled = ((frame["workload"] != "") | (frame["run"] != "")).to_numpy()
    repeated = runs.transform("nunique").to_numpy() > 1
    return np.where(repeated & (labelled | ~labelled.any()), rank, -1)


def _time_split(frame: pd.DataFrame) -> list[tuple[Mask, Mask]]:
    time_s = frame["time_s"].to_numpy()
    if np.isnan(time_s).all():
        return []
    gap_start_s, cut_s = np.nanquantile(time_s, [TRAINING_SHARE - 0.02, TRAINING_SHARE])
    return [(time_s <= max(gap_start_s, cut_s - MAX_GAP_S), time_s > cut_s)]


def position(frame: pd.DataFrame) -> Floats:
    """Return how far through the data each row lies, from 0 to under 1, by time or by order."""
    time_s = frame["time_s"]
    if time_s.isna().any() or time_s.nunique() < FOLDS:
        return np.arange(len(frame)) / len(frame)
    return (time_s.rank(method="min").to_numpy() - 1) / len(frame)


def _block_folds(frame: pd.DataFrame, count: int) -> list[tuple[Mask, Mask]]:
    if frame["time_s"].isna().any() or frame["time_s"].nunique() < FOLDS:
        return []
    place, gap = position(frame) * count, 0.1
    return [
        ((place < k - gap) | (place >= k + 1 + gap), (place >= k) & (place < k + 1))
        for k in range(count)
    ]


def independent_groups(frame: pd.DataFrame, at_least: int = FOLDS) -> Indices:
    """Number the largest units of which there are enough: workloads, runs, or their stretches."""
    for labels in (["workload"], RUN_KEY):
        if (groups := codes(frame, labels)).max() + 1 >= at_least:
            return groups
    pieces = -(-2 * at_least // (groups.max() + 1))
    place = pd.Series(position(frame)).groupby(groups).rank(method="min", pct=True).to_numpy()
    stretch = np.minimum(place * pieces, pieces - 1).astype(np.intp)
    return np.unique(groups * pieces + stretch, return_inverse=True)[1]
