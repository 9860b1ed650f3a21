"""`harness report`, and how other commands leave their scores for it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import click

from harness.api.reports import Report, refresh_report, report_scores, write_report
from harness.cli.output import json_option, say, show, tell
from harness.cli.progress import shown_progress


@click.command()
@click.argument("directory", type=click.Path(path_type=Path))
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="FILE.html",
    help="Default: report.html in DIRECTORY.",
)
@json_option
def report_command(directory: Path, out: Path | None) -> None:
    """Write the report of DIRECTORY, a result directory or a deposit, as one HTML file."""
    with shown_progress() as progress:
        report = write_report(directory, out=out, progress=progress)
    show(report)


def refresh(directory: Path) -> None:
    _print(refresh_report(directory))


def keep(data: Sequence[Path], name: Literal["comparison", "ablation"], document: object) -> None:
    _print(report_scores(data, name, document))


def _print(report: Report) -> None:
    for block in report.summary():
        (say if isinstance(block, str) else tell)(str(block))
