"""`harness compare`."""

from pathlib import Path
from typing import Unpack

import click

from harness.cli.model_options import FittingOptions, data_argument, fitting_options
from harness.cli.options import comma_separated
from harness.cli.output import output_options, show
from harness.cli.progress import shown_progress


@click.command()
@data_argument
@click.option(
    "--models",
    "--model",
    multiple=True,
    callback=comma_separated,
    metavar="A,B",
    help="Default: the default model, the paper's models for such data, and the baselines.",
)
@click.option(
    "--quick/--full",
    default=None,
    help="Cut the papers' searches short, or run them whole. Default: whole only for --models.",
)
@click.option(
    "--case",
    multiple=True,
    callback=comma_separated,
    metavar="1,2,3",
    help="Learn from generic (1), also a run of each kind (2), or a run of everything (3).",
)
@fitting_options
@output_options
def compare_command(
    data: tuple[Path, ...],
    models: list[str],
    quick: bool | None,
    case: list[str],
    **options: Unpack[FittingOptions],
) -> None:
    """Score many models on the same held-out folds of DATA."""
    from harness.api.comparing import compare

    with shown_progress() as progress:
        result = compare(
            data,
            models=models,
            quick=quick is True,
            full=quick is False,
            case=case,
            progress=progress,
            **options,
        )
    show(result)
