"""`harness report`."""

from pathlib import Path

import click

from harness.api.reports import write_report
from harness.cli.output import output_options, show
from harness.cli.progress import shown_progress


@click.command()
@click.argument(
    "directories", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="DIR..."
)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="FILE.html",
    help="Default: report.html in DIR; for several, comparison.html here.",
)
@click.option("--baseline", metavar="WORKLOAD", help="The workload that the ratios are to.")
@output_options
def report_command(directories: tuple[Path, ...], out: Path | None, baseline: str | None) -> None:
    """Write the report of DIR as one HTML file, or compare several.

    DIR is a result directory, a deposit, or a plain table such as a CSV file.
    """
    with shown_progress() as progress:
        report = write_report(directories, out=out, baseline=baseline, progress=progress)
    show(report)
