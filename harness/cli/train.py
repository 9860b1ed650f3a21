"""`harness train` and `harness evaluate`."""

from pathlib import Path
from typing import Unpack

import click

from harness.cli.model_options import FittingOptions, data_argument, fitting_options, model_argument
from harness.cli.options import Number
from harness.cli.output import output_options, show
from harness.cli.progress import shown_progress
from harness.core.errors import ConfigError


@click.command()
@data_argument
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="MODEL.json",
    help="Where to save the model. Without it, only the scores are printed.",
)
@click.option("--model", metavar="NAME", help="Default: auto. `harness list` names the others.")
@click.option(
    "--from",
    "from_model",
    type=click.Path(path_type=Path),
    metavar="MODEL.json",
    help="Adapt another machine's model, where DATA has only a few workloads.",
)
@click.option("--evaluate/--no-evaluate", default=True, help="Score on held-out data, or only fit.")
@click.option(
    "--case",
    type=Number(int, ge=1, le=3),
    help="Learn only from generic (1), also a run of each kind (2), or a run of everything (3).",
)
@click.option("--curve", is_flag=True, help="For variants: also score growing training sets.")
@fitting_options
@output_options
def train_command(
    data: tuple[Path, ...],
    out: Path | None,
    model: str | None,
    from_model: Path | None,
    evaluate: bool,
    case: int | None,
    curve: bool,
    **options: Unpack[FittingOptions],
) -> None:
    """Fit a model on DATA and print its held-out error.

    DATA is a result directory, a published dataset, or a CSV or Parquet table.
    """
    from harness.api.models import train

    if out is None and not evaluate:
        raise ConfigError("with --no-evaluate, give --out MODEL.json to keep the model")
    with shown_progress() as progress:
        result = train(
            data,
            out,
            model=model,
            from_model=from_model,
            evaluate=evaluate,
            case=case,
            curve=curve,
            progress=progress,
            **options,
        )
    show(result)


@click.command()
@model_argument
@data_argument
@output_options
def evaluate_command(model_path: Path, data: tuple[Path, ...]) -> None:
    """Score a trained model on DATA, which should be other data than it learnt from."""
    from harness.api.models import evaluate

    with shown_progress() as progress:
        result = evaluate(model_path, data, progress=progress)
    show(result)
