"""`harness report`."""

from pathlib import Path

import click

from harness.api.reports import write_report
from harness.cli.output import output_options, show
from harness.cli.progress import shown_progress


@click.command()
@click.argument("directory", type=click.Path(path_type=Path))
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="FILE.html",
    help="Default: report.html in DIRECTORY.",
)
@output_options
def report_command(directory: Path, out: Path | None) -> None:
    """Write the report of DIRECTORY, a result directory or a deposit, as one HTML file."""
    with shown_progress() as progress:
        report = write_report(directory, out=out, progress=progress)
    show(report)
