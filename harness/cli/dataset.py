"""`harness dataset`."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, Unpack

import click

from harness.api.dataset_options import DatasetOptions, parse_options
from harness.cli import dataset_options as shared
from harness.cli.output import json_option, show
from harness.cli.progress import shown_progress


def dataset_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options of a build. The command gets them as one argument, `options`."""

    @functools.wraps(command)
    def with_options(**given: Any) -> Any:
        names = ("steps", "literal", "power", "lag", "window", "drift", "psu")
        own: Any = {name: given.pop(name) for name in names}
        return command(options=parse_options(own), **given)

    return shared.dataset_options(with_options)


@click.command()
@click.argument("directory", type=click.Path(path_type=Path))
@shared.dataset_options
@click.option("--reset", is_flag=True, help="Forget the options of the last build.")
@json_option
def dataset_command(directory: Path, reset: bool, **options: Unpack[DatasetOptions]) -> None:
    """Rebuild the dataset in DIRECTORY from its raw streams.

    The options of the last build hold, unless they are given again.
    """
    from harness.api.datasets import build_dataset

    with shared.shown_if_unaligned(), shown_progress() as progress:
        dataset = build_dataset(directory, reset=reset, progress=progress, **options)
    show(dataset)
