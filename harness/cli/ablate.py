"""`harness ablate`."""

from pathlib import Path
from typing import Unpack

import click

from harness.api.dataset_options import DatasetOptions
from harness.cli.dataset_options import dataset_options
from harness.cli.model_options import data_argument
from harness.cli.output import output_options, show
from harness.cli.progress import shown_progress


@click.command()
@data_argument
@click.option("--model", default="auto", show_default=True, metavar="NAME", help="What to fit.")
@dataset_options
@output_options
def ablate_command(data: tuple[Path, ...], model: str, **options: Unpack[DatasetOptions]) -> None:
    """Rebuild DATA with each combination of the cleaning steps, and score a model on each.

    --steps limits which are combined. DATA's dataset is not changed.
    """
    from harness.api.comparing import ablate

    with shown_progress() as progress:
        result = ablate(data, model=model, progress=progress, **options)
    show(result)
