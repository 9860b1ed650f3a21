"""`harness dataset`."""

from pathlib import Path
from typing import Unpack

import click

from harness.api.dataset_options import DatasetOptions
from harness.cli.dataset_options import dataset_options, shown_if_unaligned
from harness.cli.output import output_options, show
from harness.cli.progress import shown_progress


@click.command()
@click.argument("directory", type=click.Path(path_type=Path))
@dataset_options
@click.option("--reset", is_flag=True, help="Forget the options of the last build.")
@output_options
def dataset_command(directory: Path, reset: bool, **options: Unpack[DatasetOptions]) -> None:
    """Rebuild the dataset in DIRECTORY from its raw streams.

    The options of the last build hold, unless they are given again.
    """
    from harness.api.datasets import build_dataset

    with shown_if_unaligned(), shown_progress() as progress:
        dataset = build_dataset(directory, reset=reset, progress=progress, **options)
    show(dataset)
