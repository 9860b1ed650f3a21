"""Training a model, scoring it on other data, and adding its estimates to a table."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from harness.api.arguments import (
    Names,
    SettingValues,
    name_list,
    one_name,
    setting_lists,
    whole_number,
)
from harness.api.paths import PathName, as_path
from harness.api.reports import refresh_report
from harness.core.errors import ConfigError
from harness.core.files import claim_file, file_errors
from harness.core.progress import OnProgress, Progress
from harness.core.remedies import option
from harness.dataset.store import Dataset
from harness.models.inputs.data import Data, DataInput
from harness.models.model import MODEL_FILE, Model, load_model
from harness.models.prediction import ESTIMATES_FILE, Prediction, predict_rows
from harness.models.scoring.evaluation import Evaluation, evaluate_model
from harness.models.scoring.splits import FOLDS
from harness.models.training import train_model

MAX_FOLDS = 100
MAX_SEED = 2**31 - 1


@file_errors()
def train(
    data: Data,
    out: PathName | None = None,
    *,
    model: str | None = None,
    target: str = "power_w",
    features: Names | None = None,
    without: Names = (),
    workload: str | None = None,
    from_model: Model | PathName | None = None,
    settings: SettingValues | None = None,
    evaluate: bool = True,
    split: Names = (),
    folds: int = FOLDS,
    case: int | None = None,
    curve: bool = False,
    seed: int = 0,
    scheduler: str | None = None,
    progress: OnProgress | None = None,
) -> Model:
    """Fit a model on all usable rows, score it on held-out ones, and save it if `out` is given.

    `data` is a result directory, a table's path, a DataFrame or a Dataset, or a list of them.
    `workload` names a table's column of workloads, and `split` may name any column to hold out by.
    `from_model` is another machine's model, which is adapted to this data.
    A learning `case` of 1, 2 or 3 fits only on that case's runs, and scores on the later ones.
    """
    inputs, file = data_inputs(data), _output(out, "out")
    if file:
        _refuse_input_as_output(file, "out", inputs)
        claim_file(file, MODEL_FILE)
    trained = train_model(
        inputs,
        file,
        model=None if model is None else one_name(model, "model"),
        target=one_name(target, "target"),
        features=None if features is None else name_list(features, "features"),
        without=name_list(without, "without"),
        workload=None if workload is None else one_name(workload, "workload"),
        earlier=None if from_model is None else _opened(from_model),
        options=model_options(settings),
        evaluate=evaluate,
        splits=name_list(split, "split"),
        folds=whole_number(folds, "folds", 2, MAX_FOLDS),
        case=None if case is None else whole_number(case, "case", 1, 3),
        curve=curve,
        seed=whole_number(seed, "seed", 0, MAX_SEED),
        scheduler=None if scheduler is None else one_name(scheduler, "scheduler"),
        progress=progress,
    )
    if file is None or file.name != "model.json":
        return trained
    report = refresh_report(file.parent)
    return replace(trained, notes=[*trained.notes, *report.notes], report=report.path)


@file_errors()
def evaluate(
    model: Model | PathName, data: Data, *, progress: OnProgress | None = None
) -> Evaluation:
    """Score a trained model on other data, beside the mean of its training rows."""
    if progress:
        progress(Progress("Scoring"))
    return evaluate_model(_opened(model), data_inputs(data))


@file_errors()
def predict(
    model: Model | PathName,
    data: DataInput,
    *,
    out: PathName | None = None,
    daily: PathName | None = None,
    runs: PathName | None = None,
    progress: OnProgress | None = None,
) -> Prediction:
    """Return the rows of `data`, in order, with the model's estimate beside each.

    `out` gets those rows, `daily` the mean watts and kilowatt-hours of each node and UTC day, and
    `runs` each run's energy: as CSV, or as Parquet if the name ends in .parquet.
    """
    opened, source = _opened(model), _data_input(data)
    named = {"out": out, "daily": daily, "runs": runs}
    files = {name: as_path(path, name) for name, path in named.items() if path is not None}
    for first, second in itertools.combinations(files, 2):
        if files[first].resolve() == files[second].resolve():
            raise ConfigError(
                f"{option(first)} and {option(second)} are the same file", "name another file"
            )
    inputs = [source] if isinstance(model, Model) else [source, Path(model)]
    for name, file in files.items():
        _refuse_input_as_output(file, name, inputs)
        claim_file(file, ESTIMATES_FILE)
    if progress:
        progress(Progress("Estimating"))
    return predict_rows(opened, source, files.get("out"), files.get("daily"), files.get("runs"))


def data_inputs(data: object) -> list[DataInput]:
    """Return the argument `data` as a list of paths, DataFrames and Datasets."""
    if isinstance(data, Sequence) and not isinstance(data, str):
        return [_data_input(item) for item in data]
    return [_data_input(data)]


def model_options(settings: SettingValues | None) -> dict[str, object]:
    """Return one value for each option of a model. A list, as of columns, is joined by commas."""
    return {
        key: values[0] if len(values) == 1 else ",".join(map(str, values))
        for key, values in setting_lists(settings).items()
    }


def _data_input(data: object) -> DataInput:
    return data if isinstance(data, pd.DataFrame | Dataset) else as_path(data, "data")


def _opened(model: Model | PathName) -> Model:
    return model if isinstance(model, Model) else load_model(as_path(model, "model"))


def _output(given: PathName | None, name: str) -> Path | None:
    return None if given is None else as_path(given, name)


def _refuse_input_as_output(file: Path, name: str, inputs: Sequence[DataInput]) -> None:
    paths = [path for path in inputs if isinstance(path, Path) and path.exists()]
    if file.is_file() and any(map(file.samefile, paths)):
        raise ConfigError(
            f"{option(name, str(file))} is also an input, and would be lost", "name another file"
        )
