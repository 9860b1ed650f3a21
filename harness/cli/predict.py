"""`harness predict`."""

from pathlib import Path

import click

from harness.cli.model_options import model_argument
from harness.cli.output import output_options, show
from harness.cli.progress import shown_progress
from harness.core.errors import ConfigError


@click.command()
@model_argument
@click.argument("data", type=click.Path(path_type=Path))
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="FILE.csv",
    help="The table to write: CSV, or Parquet if its name ends in .parquet.",
)
@click.option(
    "--daily",
    type=click.Path(path_type=Path),
    metavar="FILE.csv",
    help="Write mean watts and kilowatt-hours for each node and UTC day.",
)
@click.option(
    "--runs",
    type=click.Path(path_type=Path),
    metavar="FILE.csv",
    help="Write each run's estimated energy, with its interval.",
)
@output_options
def predict_command(
    model_path: Path, data: Path, out: Path | None, daily: Path | None, runs: Path | None
) -> None:
    """Write the rows of DATA, in order, with the model's estimate beside each."""
    from harness.api.models import predict

    if not (out or daily or runs):
        raise ConfigError(
            "give --out FILE.csv for the rows, or --daily or --runs with another file"
        )
    with shown_progress() as progress:
        result = predict(model_path, data, out=out, daily=daily, runs=runs, progress=progress)
    show(result)
