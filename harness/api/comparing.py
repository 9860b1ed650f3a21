"""Scoring many models on the same folds, and one model on each way of cleaning the data."""

import itertools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import msgspec

from harness.api.arguments import (
    Names,
    SettingValues,
    as_list,
    name_list,
    one_name,
    whole_number,
)
from harness.api.dataset_options import DatasetOptions, parse_options
from harness.api.models import MAX_FOLDS, MAX_SEED, data_inputs, model_options
from harness.api.paths import PathName, as_path
from harness.api.reports import report_scores
from harness.core.errors import ConfigError, DataError
from harness.core.files import file_errors
from harness.core.progress import OnProgress, counter
from harness.core.recording import JOURNAL
from harness.core.remedies import command, option
from harness.dataset.build import build_dataset, stored_options
from harness.dataset.options import Options, parse_steps
from harness.models.estimator import create
from harness.models.inputs.data import Data
from harness.models.inputs.problem import build_problem
from harness.models.scoring.ablation import Ablation, CleaningScore, score_cleaning
from harness.models.scoring.comparison import Comparison, compare_models
from harness.models.scoring.splits import FOLDS


@file_errors()
def compare(
    data: Data,
    *,
    models: Names = (),
    quick: bool = False,
    full: bool = False,
    case: int | Sequence[int] | Names = (),
    target: str = "power_w",
    features: Names | None = None,
    without: Names = (),
    workload: str | None = None,
    settings: SettingValues | None = None,
    split: Names = (),
    folds: int = FOLDS,
    seed: int = 0,
    scheduler: str | None = None,
    progress: OnProgress | None = None,
) -> Comparison:
    """Score many models on the same held-out folds. One result directory's report gets the scores.

    The papers' searches are cut short if `quick`, and run whole if `full` or `models` are named.
    """
    if quick and full:
        raise ConfigError(f"{option('quick')} contradicts {option('full')}", "drop one")
    inputs, names = data_inputs(data), name_list(models, "models")
    cases = name_list(case, "case") if isinstance(case, str | None) else as_list(case)
    splits = [*name_list(split, "split"), *(f"case{number}" for number in cases)]
    options, folds = model_options(settings), whole_number(folds, "folds", 2, MAX_FOLDS)
    problem = build_problem(
        inputs,
        one_name(target, "target"),
        None if features is None else name_list(features, "features"),
        whole_number(seed, "seed", 0, MAX_SEED),
        name_list(without, "without"),
        None if workload is None else one_name(workload, "workload"),
        splits,
        has_reference="reference" in options,
    )
    comparison = compare_models(
        problem,
        names,
        options=options,
        splits=splits,
        folds=folds,
        quick=bool(quick) or not (full or names),
        scheduler=None if scheduler is None else one_name(scheduler, "scheduler"),
        progress=progress,
    )
    if len(paths := [path for path in inputs if isinstance(path, Path)]) == len(inputs):
        report = report_scores(paths, "comparison", comparison.document())
        comparison.report, comparison.notes = report.path, [*comparison.notes, *report.notes]
    return comparison


@file_errors()
def ablate(
    data: PathName | Sequence[PathName],
    *,
    model: str = "auto",
    progress: OnProgress | None = None,
    **options: Unpack[DatasetOptions],
) -> Ablation:
    """Rebuild result directories with each combination of the cleaning steps, and score a model.

    `steps` limits which are combined. The directories' own datasets are not changed.
    """
    create(one_name(model, "model"))  # a misspelling is refused before any work
    given, paths = parse_options(options), [as_path(path, "data") for path in as_list(data)]
    for path in paths:
        if not (path / JOURNAL).is_file():
            raise DataError(
                f"{path} has no raw streams to clean",
                f"give a result directory, which {command('import')} makes of a table",
            )
    chosen = [(path, stored_options(path).updated(given)) for path in paths]
    calibrated = all(own.psu_points or own.psu_rails for _, own in chosen)
    letters = [step for step in parse_steps(given.steps or "ptus") if step != "p" or calibrated]
    combinations = [
        "".join(steps) or "raw"
        for size in range(len(letters) + 1)
        for steps in itertools.combinations(letters, size)
    ]
    scores, count = [], counter(progress, "Scoring combinations")
    for steps in combinations:
        scores.append(_rebuilt_and_scored(chosen, steps, model))
        count(len(scores), len(combinations))
    origin = next((score.origin for score in scores if score.origin), None)
    if origin is None:
        raise DataError(str(scores[-1].error))
    ablation = Ablation(model=model, origin=origin, ablation=scores, calibrated=calibrated)
    report = report_scores(paths, "ablation", ablation.document())
    ablation.report, ablation.notes = report.path, report.notes
    return ablation


def _rebuilt_and_scored(
    chosen: Sequence[tuple[Path, Options]], steps: str, model: str
) -> CleaningScore:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            datasets = [
                build_dataset(
                    path, msgspec.structs.replace(own, steps=steps), out=Path(scratch, str(number))
                )
                for number, (path, own) in enumerate(chosen)
            ]
            return score_cleaning(steps, build_problem(datasets), model)
        except DataError as error:  # as when, without timesync, no counter meets a reading
            reason = str(error).replace(scratch, "the rebuilt dataset")
            return CleaningScore(steps, None, None, None, None, error=reason)
