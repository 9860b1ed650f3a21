"""`harness.train`, and the scoring of a trained model on other data."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from harness.core.arrays import Mask
from harness.core.errors import DataError
from harness.core.files import require_replaceable
from harness.core.notes import Note, free_text
from harness.core.progress import OnProgress, Progress, counter
from harness.models.estimator import Estimator, Task, create, kind
from harness.models.inputs import data as tables
from harness.models.inputs import history
from harness.models.inputs.data import Data
from harness.models.inputs.problem import Problem, build_problem, usable_target
from harness.models.model import MODEL_FILE, Card, Model
from harness.models.parallel import cluster, one_thread
from harness.models.scoring import splits as holding
from harness.models.scoring.evaluation import Evaluation, add_scores, cross_validate
from harness.models.variants.curves import learning_curve

# Models that take over from `auto` on the data that they say they suit.
SPECIALISTS = ("surrogate", "thermal")
LEAST_COVERAGE_PCT = 75


def train(
    data: Data,
    out: str | os.PathLike[str] | None = None,
    *,
    model: str | None = None,
    target: str = "power_w",
    features: Sequence[str] | str | None = None,
    without: Sequence[str] = (),
    evaluate: bool = True,
    options: Mapping[str, object] | None = None,
    splits: Sequence[str] = (),
    folds: int = holding.FOLDS,
    case: int | None = None,
    curve: bool = False,
    seed: int = 0,
    scheduler: str | None = None,
    progress: OnProgress | None = None,
) -> Model:
    """Fit a model on all usable rows, score it on held-out ones, and save it if `out` is given.

    `data` is a result directory, a table's path, a DataFrame or a Dataset, or a list of them.
    A learning `case` of 1, 2 or 3 fits only on that case's runs, and scores on the later ones.
    """
    if model:
        create(model, options)  # A misspelling is refused before any data is read.
    if out is not None:
        require_replaceable(Path(out), MODEL_FILE)
    named = features.split(",") if isinstance(features, str) else features
    problem = build_problem(data, target, named, seed, without)
    name, notes = (model, []) if model and model != "auto" else default_model(problem.task)
    estimator, learnt = create(name, options), problem.usable
    if case is not None:
        splits = [f"case{case}"]
        learnt = holding.choose(problem, (), splits)[splits[0]][0].train
        notes.append(f"It learnt only from the first runs of {holding.SPLITS[splits[0]]}.")
    held_out = holding.choose(problem, estimator.splits, splits, folds) if evaluate else {}
    with cluster(scheduler), one_thread():
        if progress:
            progress(Progress(f"Fitting {name}"))
        task = replace(problem.task, progress=counter(progress, f"Fitting {name}"))
        try:
            replace(problem, task=task).fit(estimator, learnt)
        except DataError as error:
            raise _explained(error, problem) from None
        card = _card(name, dict(options or {}), estimator, problem, learnt)
        card.notes[:0] = notes
        if held_out:
            baselines = {other: create(other) for other in estimator.baselines if other != name}
            estimators = {name: create(name, options), **baselines}
            count = counter(progress, "Scoring on held-out data")
            evaluation = cross_validate(problem, estimators, held_out, count)
            card.scores, card.held_out = evaluation.scores, evaluation.points
            if name in evaluation.skipped:
                card.notes.append(f"Not scored in every split: {evaluation.skipped[name]}")
            card.notes += [f"WARNING: {note}" for note in card.warnings]
            card.notes += map(str, _narrow_intervals(card))
        if curve:
            count = counter(progress, "Learning curve")
            card.details["learning_curve"] = learning_curve(problem, name, options, count)
    warnings = [free_text(str(note), level="info") for note in problem.notes]
    trained = Model(card, estimator, warnings, None if out is None else Path(out))
    if out is not None:
        trained.save(out)
    return trained


def default_model(task: Task) -> tuple[str, list[str]]:
    """Return the name of the model for such data, and what to say of that choice."""
    for name in SPECIALISTS:
        if reason := kind(name).suits(task):
            return name, [f"The default chose the model {name}: {reason}."]
    return "auto", []


def _narrow_intervals(card: Card) -> list[Note]:
    shares = [
        Note(
            "model_interval_share",
            {"coverage_pct": score.coverage_pct, "split": holding.SPLITS[score.split]},
        )
        for score in card.scores
        if score.model == card.model
        and score.coverage_pct is not None
        and score.coverage_pct < LEAST_COVERAGE_PCT
    ]
    return [Note("model_interval_too_narrow", {"shares": [*shares]})] if shares else []


def _explained(error: DataError, problem: Problem) -> DataError:
    if problem.task.features or not problem.left_out:
        return error
    listed = ", ".join(f"{name} ({why})" for name, why in list(problem.left_out.items())[:12])
    return DataError(f"{error}. Left out: {listed}; --features can name some")


def _card(
    name: str, options: dict[str, object], estimator: Estimator, problem: Problem, rows: Mask
) -> Card:
    task = problem.task
    learnt = problem.learnable(estimator, rows)
    frame, target = problem.frame[learnt], problem.target[learnt]
    encoded = {f"{c}={level}": c for c, levels in problem.categories.items() for level in levels}
    features = list(dict.fromkeys(encoded.get(column, column) for column in estimator.inputs))
    known = [c for c in estimator.inputs if c not in encoded and frame[c].notna().any()]
    ranges = {column: (float(frame[column].min()), float(frame[column].max())) for column in known}
    masked = int(rows.sum() - learnt.sum())
    return Card(
        model=name,
        options=options,
        target=task.target,
        unit=task.unit,
        origin=problem.origin,
        datasets=list(problem.datasets),
        features=features,
        units={column: task.units.get(column, "") for column in features},
        ranges={task.target: (float(target.min()), float(target.max())), **ranges},
        categories={c: levels for c, levels in problem.categories.items() if c in features},
        variants=task.variants,
        period_s=history.period_s(problem.frame["time_s"].to_numpy(), history.series(problem.frame))
        or None,
        rows=len(target),
        mean=float(target.mean()),
        workloads=sorted(set(frame["workload"].unique()) - {""}),
        nodes=sorted(set(frame["node"].unique()) - {""}),
        left_out=problem.left_out,
        rows_left_out=problem.rows_left_out | ({"near transients": masked} if masked else {}),
        notes=estimator.notes(),
        importances=estimator.importances(),
        headline=estimator.score,
        details=estimator.details(),
    )


def evaluate(model: Model, data: Data) -> tuple[Evaluation, Problem]:
    """Score a model beside its training mean. Workloads that it learnt from are scored apart."""
    card = model.card
    rows = tables.combine(data, card.target, card.features)
    target, left_out = usable_target(rows, card.target, at_least=1)
    frame = model.prepared(rows)
    task = Task(card.target, tuple(model.estimator.inputs), card.unit, reference=rows.reference)
    transient = tables.flag(rows.frame, "transient")
    problem = Problem(frame, target, transient, task, rows.origin, {}, {}, left_out, rows.notes)
    with one_thread(fitting=False):
        estimates = {card.model: problem.estimate(model.estimator, np.ones(len(frame), bool))}
    if np.isnan(estimates[card.model][problem.usable, 0]).all():
        raise DataError(f"the model applies to no row of {rows.title}; it knows {card.nodes}")
    estimates.setdefault("mean", np.tile([card.mean, np.nan, np.nan], (len(frame), 1)))
    evaluation = Evaluation()
    add_scores(evaluation, problem, "all", estimates)
    known = frame["workload"].isin(card.workloads).to_numpy()
    new = ~known & (frame["workload"] != "").to_numpy()
    if (known & problem.usable).any() and (new & problem.usable).any():
        for split, part in (("known", known), ("workload", new)):
            add_scores(
                evaluation,
                replace(problem, target=np.where(part, target, np.nan)),
                split,
                estimates,
            )
    return evaluation, problem
