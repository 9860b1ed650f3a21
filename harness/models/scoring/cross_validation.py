"""Scores of several models on the same held-out folds."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np

from harness.core.arrays import Floats
from harness.core.errors import DataError
from harness.core.progress import CountDone
from harness.models.estimator import Estimator
from harness.models.inputs.problem import Problem
from harness.models.parallel import parallel_map
from harness.models.scoring import scores
from harness.models.scoring.scores import Points, Score
from harness.models.scoring.splits import Fold

# Below this many values, starting processes takes longer than the fits.
SMALL_TABLE = 50_000
# Past this many, each process would take too much memory for its copy, and so would many threads.
LARGE_TABLE, LARGE_TABLE_THREADS = 2**22, 4


@dataclass
class ScoreSet:
    """The scores of several models in several splits."""

    scores: list[Score] = field(default_factory=list)
    """By split, then by model, in the orders given."""
    points: Points | None = None
    """The first model's estimates in the first split."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Why a model has no score in some split."""


def cross_validate(
    problem: Problem,
    estimators: Mapping[str, Estimator],
    splits: Mapping[str, Sequence[Fold]],
    progress: CountDone | None = None,
) -> ScoreSet:
    """Fit a copy of each unfitted estimator in each fold, and score its pooled estimates."""
    keys = [(s, name, fold) for s, folds in splits.items() for name in estimators for fold in folds]
    is_large = problem.frame.size > LARGE_TABLE or problem.sample is not None
    is_quick = next(iter(estimators.values())).brief_folds and problem.task.is_fold
    results = parallel_map(
        _held_out,
        [(problem, estimators[name], fold) for _, name, fold in keys],
        threads=is_large or is_quick or problem.frame.size < SMALL_TABLE,
        at_once=LARGE_TABLE_THREADS if is_large else len(keys),
        progress=progress,
    )
    found = ScoreSet()
    for split in splits:
        pooled = {name: np.full((len(problem.frame), 3), np.nan) for name in estimators}
        failures = {}
        for (its_split, name, fold), result in zip(keys, results, strict=True):
            if its_split == split and isinstance(result, str):
                failures[name] = result
            elif its_split == split:
                pooled[name][fold.test] = result
        found.skipped |= failures
        add_scores(found, problem, split, {n: e for n, e in pooled.items() if n not in failures})
    return found


def add_scores(
    found: ScoreSet, problem: Problem, split: str, estimates: Mapping[str, Floats]
) -> None:
    """Score models on the rows for which all of them gave an estimate."""
    # The reference node stays idle, so it would flatter every model.
    others = problem.usable & (problem.frame["node"] != problem.task.reference).to_numpy()
    scored = others if others.any() else problem.usable
    given = {name: ~np.isnan(values[:, 0]) & scored for name, values in estimates.items()}
    given = {name: rows for name, rows in given.items() if rows.any()}
    if not given or not (rows := np.logical_and.reduce(list(given.values()))).any():
        return
    frame = problem.frame.loc[rows, ["time_s", "node", "workload", "run", "source"]]
    measured, first = problem.target[rows], None
    for name in given:
        own = estimates[name][rows]
        found.scores.append(
            scores.score(name, split, frame, measured, own, problem.transient[rows], first)
        )
        if found.points is None and name == next(iter(estimates)):
            found.points = scores.points(split, frame, measured, own[:, 0])
        first = own[:, 0] if first is None else first


def _held_out(problem: Problem, estimator: Estimator, fold: Fold) -> Floats | str:
    estimator = deepcopy(estimator)
    try:
        problem.fit(estimator, fold.train)
        return problem.estimate(estimator, fold.test)
    except DataError as error:
        return str(error)
