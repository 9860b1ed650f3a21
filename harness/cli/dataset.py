"""`harness dataset`."""

from pathlib import Path
from typing import Unpack

import click

from harness.api.dataset_options import DatasetOptions
from harness.cli.dataset_options import dataset_options, shown_if_unaligned
from harness.cli.output import json_option, show
from harness.cli.progress import shown_progress


@click.command()
@click.argument("directory", type=click.Path(path_type=Path))
@dataset_options
@click.option("--reset", is_flag=True, help="Forget the options of the last build.")
@json_option
def dataset_command(directory: Path, reset: bool, **options: Unpack[DatasetOptions]) -> None:
    """Rebuild the dataset in DIRECTORY from its raw streams.

    The options of the last build hold, unless they are given again.
    """
    from harness.api.datasets import build_dataset

    with shown_if_unaligned(), shown_progress() as progress:
        dataset = build_dataset(directory, reset=reset, progress=progress, **options)
    show(dataset)
