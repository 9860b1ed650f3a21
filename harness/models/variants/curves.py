"""Learning curves: how the error on unseen variants falls as more are measured."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from harness.core.arrays import Floats, Mask
from harness.core.errors import DataError
from harness.core.progress import CountDone
from harness.models.estimator import create
from harness.models.inputs.data import codes
from harness.models.inputs.problem import Problem
from harness.models.parallel import parallel_map
from harness.models.scoring.scores import CurvePoint
from harness.models.variants.tiwari import RAILS, TIME
from harness.tables.features import unit_of

HELD_OUT = 0.4
STEPS = 6
FEWEST_POINTS = 10


def learning_curve(
    problem: Problem,
    name: str,
    options: Mapping[str, object] | None = None,
    progress: CountDone | None = None,
) -> list[CurvePoint]:
    """Score growing training sets on one held-out set: the target, then time and each rail."""
    if not problem.task.variants:
        raise DataError("a learning curve needs variants, one a row; this data is a time series")
    points = np.full(len(problem.frame), -1)
    points[problem.usable] = codes(problem.frame[problem.usable], problem.task.features)
    if problem.points is not None:
        points[problem.usable] = np.unique(problem.points[problem.usable], return_inverse=True)[1]
    count = int(points.max()) + 1
    if (most := int(count * (1 - HELD_OUT))) < FEWEST_POINTS:
        raise DataError(f"{count} variants are too few for a learning curve", "measure 20 or more")
    rank = np.random.default_rng(problem.task.seed).permutation(count)[points]
    sizes = np.unique(np.geomspace(max(FEWEST_POINTS, most / 16), most, STEPS).round().astype(int))
    problems = {problem.task.target: problem}
    for outcome in (TIME, *(rail for rails in RAILS for rail in rails)):
        if outcome in problem.task.outcomes and (problem.frame[outcome][problem.usable] > 0).all():
            task = replace(problem.task, target=outcome, unit=unit_of(outcome))
            target = np.where(problem.usable, problem.frame[outcome], np.nan)
            problems[outcome] = replace(problem, task=task, target=target)
    keys = [(target, int(size)) for target in problems for size in sizes]
    test = (rank >= most) & problem.usable
    jobs = [(problems[target], name, options, rank < size, test) for target, size in keys]
    errors = parallel_map(_errors_pct, jobs, progress=progress)
    return [
        CurvePoint(target, size, float(error.mean()), float(error.std()))
        for (target, size), error in zip(keys, errors, strict=True)
    ]


def _errors_pct(
    problem: Problem, name: str, options: Mapping[str, object] | None, train: Mask, test: Mask
) -> Floats:
    estimator = create(name, options)
    problem.fit(estimator, train)
    return 100 * np.abs(problem.estimate(estimator, test)[:, 0] / problem.target[test] - 1)
