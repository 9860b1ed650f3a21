"""`harness publish` and `harness verify`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from harness.cli.options import F, comma_separated
from harness.cli.output import output_options, show
from harness.cli.progress import shown_progress


def _words(name: str, metavar: str, text: str) -> Callable[[F], F]:
    return click.option(name, multiple=True, callback=comma_separated, metavar=metavar, help=text)


@click.command()
@click.argument(
    "directories", metavar="DIR|TABLE...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option(
    "--out",
    required=True,
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The deposit's folder. Its archive is DIR.zip.",
)
@click.option("--title", metavar="TEXT")
@click.option("--author", "authors", multiple=True, metavar='"FAMILY, GIVEN"', help="Repeatable.")
@click.option("--license", "--licence", metavar="SPDX", help="Such as CC-BY-4.0 or CC0-1.0.")
@click.option("--description", metavar="TEXT", help="What was measured, on what, and why.")
@click.option(
    "--about",
    metavar="FILE.toml",
    help="Read these from a file, and also the hardware, meter, upstream source and ORCIDs.",
)
@_words("--keep", "NAME", "Publish the text of this parameter or metric.")
@_words("--redact", "WORD", "Hide this word too, wherever it stands.")
@click.option("--csv", is_flag=True, help="Add the tables as CSV.")
@click.option("--allow-simulated", is_flag=True, help="Publish simulated data, named as such.")
@click.option("--model", metavar="NAME", help="The baseline. Default: as `harness train` chooses.")
@click.option("--target", metavar="COLUMN", help="Default: power_w; for variants, energy_j.")
@_words("--features", "A,B", "The baseline's features. Default: all that are safe.")
@click.option("--no-model", is_flag=True, help="Publish no model and no scores.")
@click.option("--zenodo", is_flag=True, help="Upload a draft, with the token in ZENODO_TOKEN.")
@click.option(
    "--zenodo-url",
    metavar="URL",
    help="Or ZENODO_URL. To practise: https://sandbox.zenodo.org.",
)
@output_options
def publish_command(directories: tuple[Path, ...], **options: Any) -> None:
    """Make result directories, or plain tables, a deposit that others can cite and check.

    Nodes get aliases, and addresses, accounts, paths and workloads' output stay behind.
    """
    from harness.api.publishing import publish

    with shown_progress() as progress:
        result = publish(directories, progress=progress, **options)
    show(result)


@click.command()
@click.argument("deposit", type=click.Path(path_type=Path))
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="DIR", help="Keep the rebuilt tables here."
)
@click.option("--retrain", is_flag=True, help="Also fit the model again, and compare the scores.")
@output_options
def verify_command(deposit: Path, out: Path | None, retrain: bool) -> None:
    """Check DEPOSIT, a folder or its archive: its sums, its schema, and its tables.

    The tables are built again from the raw streams. The deposit is not changed.
    """
    from harness.api.publishing import verify

    with shown_progress() as progress:
        result = verify(deposit, out=out, retrain=retrain, progress=progress)
    show(result)
    click.get_current_context().exit(0 if result.ok else 1)
