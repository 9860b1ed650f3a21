"""`harness report`, and how other commands leave their scores for it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import click

from harness.cli.output import emit, json_option, say, tell
from harness.core.errors import ConfigError, HarnessError
from harness.core.files import why_kept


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
    from harness.dataset.current import load_current
    from harness.dataset.store import is_dataset
    from harness.report.page import build_report

    if out is not None and out.suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"--out {out}: name a file that ends in .html")
    if is_dataset(directory):
        for note in load_current(directory)[1]:
            tell(note)
    report = build_report(directory, out)
    say(f"Report: {report}")
    emit({"report": report, "bytes": report.stat().st_size})


def refresh(directory: Path) -> None:
    """Write a directory's report again, if it has one, now that what it shows has changed."""
    if not (report := directory / "report.html").is_file():
        return
    from harness.core.recording import JOURNAL
    from harness.dataset.store import is_dataset
    from harness.report.page import REPORT_FILE, build_report

    if why := why_kept(report, REPORT_FILE):
        tell(f"{report} {why}, so it is left as it is")
    elif (directory / JOURNAL).is_file() or is_dataset(directory):  # or else it is another's
        try:
            say(f"Report: {build_report(directory)}")
        except (OSError, HarnessError) as error:
            report.unlink(missing_ok=True)
            tell(f"{report} was out of date, and is removed; writing it again failed: {error}")


def keep(
    data: Sequence[Path], name: Literal["comparison", "ablation"], document: Mapping[str, Any]
) -> None:
    """Add a command's scores to the report, if they are of one result directory."""
    from harness.core.recording import JOURNAL
    from harness.report.page import build_report
    from harness.report.results import store

    # A deposit has no journal of its own, and nothing is added to one unasked.
    if len(data) == 1 and (data[0] / JOURNAL).is_file():
        try:
            store(data[0], name, document)
            say(f"\nReport: {build_report(data[0])}")
        except (OSError, HarnessError) as error:  # the scores themselves still stand
            tell(f"The report does not show these scores: {error}")
