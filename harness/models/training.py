"""Fitting a model, and scoring it on held-out rows."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from harness.core.arrays import Mask
from harness.core.channel import weakest
from harness.core.errors import DataError
from harness.core.files import require_replaceable
from harness.core.formatting import number
from harness.core.notes import Field, Note
from harness.core.progress import OnProgress, Progress, counter
from harness.core.remedies import option
from harness.dataset.metadata import TABLE
from harness.dataset.store import Dataset
from harness.models.adaptation import AdaptedModel, EarlierModel
from harness.models.domain import Domain
from harness.models.estimator import BRIEF_ROWS, Estimator, Task, create, kind
from harness.models.inputs import history
from harness.models.inputs.data import Data
from harness.models.inputs.pooling import HASHED_COLUMNS, row_hashes
from harness.models.inputs.problem import Problem, build_problem
from harness.models.loads import lacking_loads
from harness.models.model import MODEL_FILE, SKETCH_ROWS, Card, Model, encode
from harness.models.parallel import cluster, one_thread
from harness.models.scoring import splits as holding
from harness.models.scoring.cross_validation import cross_validate
from harness.models.variants.curves import learning_curve

# Models that take over from `auto` on the data that they say they suit.
SPECIALISTS = ("surrogate", "thermal")
LEAST_COVERAGE_PCT = 75
EFFECT_ROWS = 300
# Floors, effects and lacking loads come from an even sample of about this many values.
DESCRIBED_VALUES = 2**22


def train_model(
    data: Data,
    out: str | os.PathLike[str] | None = None,
    *,
    model: str | None = None,
    target: str = "power_w",
    features: Sequence[str] | None = None,
    without: Sequence[str] = (),
    workload: str | None = None,
    earlier: Model | None = None,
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
    """Fit a model, score it and save it, as `harness.train` does once it has checked arguments."""
    if model:
        create(model, options)  # A misspelling is refused before any data is read.
    if out is not None:
        require_replaceable(Path(out), MODEL_FILE)
    has_reference = "reference" in (options or {})
    problem = build_problem(
        data, target, features, seed, without, workload, splits, has_reference=has_reference
    )
    name, notes = (model, []) if model and model != "auto" else default_model(problem.task)

    def unfitted() -> Estimator:
        own = create(name, options)
        return own if earlier is None else AdaptedModel(own, _starting_point(earlier, problem))

    estimator, learnt = unfitted(), problem.usable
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
            raise _with_left_out_columns(error, problem) from None
        card = _card(name, dict(options or {}), estimator, problem, learnt)
        card.notes[:0] = [problem.sample.text, *notes] if problem.sample else notes
        if earlier:
            card.adapted, card.origin = True, weakest([card.origin, earlier.card.origin])
        if held_out:
            baselines = {other: create(other) for other in estimator.baselines if other != name}
            estimators = {name: unfitted(), **baselines}
            count = counter(progress, "Scoring on held-out data")
            of_folds = replace(problem, task=replace(problem.task, is_fold=True))
            scored = cross_validate(of_folds, estimators, held_out, count)
            card.scores, card.held_out = scored.scores, scored.points
            if estimator.brief_folds and card.rows > BRIEF_ROWS:
                card.notes.append("Folds get a briefer fit, so held-out errors are a little high.")
            if name in scored.skipped:
                card.notes.append(f"Not scored in every split: {scored.skipped[name]}")
            if "clusters" in held_out and not splits:
                card.notes.append(
                    Note("model_scored_on_clusters", {"how": option("workload")}).text
                )
            card.notes += [f"WARNING: {note}" for note in card.warnings]
            _widen_interval(card)
        if curve:
            count = counter(progress, "Learning curve")
            points = learning_curve(problem, name, options, count)
            card.details["learning_curve"] = msgspec.to_builtins(points)
    trained = Model(card, estimator, list(problem.notes), None if out is None else Path(out))
    if out is not None:
        trained.save(out)
    return trained


def default_target(dataset: Dataset) -> str:
    """Return what a dataset's own model estimates: power, or the cost of a variant."""
    if dataset.metadata.kind == TABLE:
        held = dataset.metadata.columns["samples"]
        return "energy_j" if "energy_j" in held and "power_w" not in held else "power_w"
    if dataset.metadata.kind != "variants":
        return "power_w"
    return "energy_j" if dataset.runs["energy_j"].notna().any() else "runtime_s"


def default_model(task: Task) -> tuple[str, list[str]]:
    """Return the name of the model for such data, and what to say of that choice."""
    for name in SPECIALISTS:
        if reason := kind(name).suits(task):
            return name, [f"The default chose the model {name}: {reason}."]
    return "auto", []


def _starting_point(earlier: Model, problem: Problem) -> EarlierModel:
    card, task = earlier.card, problem.task
    if card.categories or card.variants or task.variants:
        raise DataError(f"{option('from')} adapts a model of readings, and not one of whole runs")
    if card.unit != task.unit:
        raise DataError(
            f"the earlier model estimates {card.target}, whose unit is not that of {task.target}",
            f"name a like column with {option('target')}",
        )
    estimator = earlier.estimator
    state = msgspec.json.decode(encode(estimator.state()))
    return EarlierModel(card.model, card.options, card.adapted, estimator.inputs, state)


def _widen_interval(card: Card) -> None:
    """Widen the interval until it would hold 90% in each split where it held far too few rows."""
    failed = [
        score
        for score in card.scores
        if score.model == card.model
        and score.coverage_pct is not None
        and score.coverage_pct < LEAST_COVERAGE_PCT
    ]
    if worst := max(failed, key=lambda score: score.interval_shortfall, default=None):
        card.interval_margin = worst.interval_shortfall
        fields: dict[str, Field] = {
            "margin": f"{number(card.interval_margin, 3)} {card.unit}".strip(),
            "coverage_pct": worst.coverage_pct,
            "split": holding.split_title(worst.split),
        }
        card.notes.append(Note("model_interval_widened", fields).text)


def _with_left_out_columns(error: DataError, problem: Problem) -> DataError:
    if problem.task.features or not problem.left_out:
        return error
    listed = ", ".join(f"{name} ({why})" for name, why in list(problem.left_out.items())[:12])
    return DataError(f"{error}. Left out: {listed}", f"{option('features')} can name some")


def _card(
    name: str, options: dict[str, object], estimator: Estimator, problem: Problem, rows: Mask
) -> Card:
    task = problem.task
    learnt = problem.learnable(estimator, rows)
    target, places = problem.target[learnt], np.flatnonzero(learnt)
    labels = problem.frame[["workload", "node"]][learnt]
    described = places[:: 1 + len(places) * len(problem.frame.columns) // DESCRIBED_VALUES]
    frame = problem.frame.iloc[described]
    encoded = {f"{c}={level}": c for c, levels in problem.categories.items() for level in levels}
    features = list(dict.fromkeys(encoded.get(column, column) for column in estimator.inputs))
    numeric = ((c, problem.frame[c][learnt]) for c in estimator.inputs if c not in encoded)
    ranges = {c: (float(own.min()), float(own.max())) for c, own in numeric if own.notna().any()}
    hashed = problem.frame[estimator.inputs[:HASHED_COLUMNS]][learnt]
    hashes = row_hashes(hashed.assign(**{task.target: target}), [task.target, *estimator.inputs])
    importances = estimator.importances()
    drawn = np.random.default_rng(task.seed).permutation(len(frame))[:EFFECT_ROWS]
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
        workloads=sorted(set(labels["workload"].unique()) - {""}),
        nodes=sorted(set(labels["node"].unique()) - {""}),
        workload_columns=list(problem.workload_columns),
        row_sketch=np.unique(hashes)[:SKETCH_ROWS].tolist(),
        left_out=problem.left_out,
        rows_left_out=problem.rows_left_out | ({"near transients": masked} if masked else {}),
        notes=[*estimator.workings(), *estimator.notes()],
        workings=estimator.workings(),
        importances=importances,
        effects=estimator.effects(frame.iloc[drawn].reset_index(drop=True), task),
        domain=Domain.of(frame, problem.target[described], list(ranges), importances, task),
        lacking_loads={} if task.variants else lacking_loads(frame, task),
        declined=estimator.declines(),
        headline=estimator.score,
        details=estimator.details(),
    )
