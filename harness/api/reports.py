"""Writing `report.html`, and keeping it in step with what it shows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from harness.api.paths import PathName, as_path
from harness.core.errors import ConfigError, HarnessError
from harness.core.files import claim_file, file_errors, why_kept
from harness.core.notes import Note
from harness.core.progress import OnProgress, Progress
from harness.core.recording import JOURNAL
from harness.core.remedies import command, option
from harness.core.summary import Block, Summarised

REPORT = "report.html"


class ReportDocument(msgspec.Struct):
    report: Path | None
    bytes: int


@dataclass(frozen=True)
class Report(Summarised):
    """A report that was written, or why it was not."""

    path: Path | None = None
    notes: list[Note] = field(default_factory=list)

    def summary(self) -> Iterator[Block]:
        yield from self.notes
        if self.path:
            yield f"Report: {self.path}"

    def document(self) -> ReportDocument:
        return ReportDocument(self.path, self.path.stat().st_size if self.path else 0)


@file_errors()
def write_report(
    directory: PathName, *, out: PathName | None = None, progress: OnProgress | None = None
) -> Report:
    """Write the report of a result directory or a deposit, as one HTML file."""
    from harness.dataset.current import load_current
    from harness.dataset.store import is_dataset
    from harness.report.page import REPORT_FILE, build_report

    path = as_path(directory, "directory")
    file = None if out is None else as_path(out, "out")
    if file and file.suffix.lower() not in (".html", ".htm"):
        raise ConfigError(
            f"{option('out', str(file))} is not a web page", "name a file that ends in .html"
        )
    if file or path.is_dir():
        claim_file(file or path / REPORT, REPORT_FILE)
    if progress:
        progress(Progress("Writing the report"))
    notes = load_current(path)[1] if is_dataset(path) else []
    return Report(build_report(path, file), notes)


def first_report(directory: Path) -> Report:
    """Write a new result's report, unless a file of the user's has its name."""
    from harness.report.page import REPORT_FILE, build_report

    if why := why_kept(file := directory / REPORT, REPORT_FILE):
        remedy = f"{command('report', directory)} with {option('out', 'FILE.html')}"
        fields = {"path": str(file), "why": why, "command": remedy}
        return Report(None, [Note("other_report_kept", {**fields}, level="info")])
    return Report(build_report(directory))


def refresh_report(directory: Path) -> Report:
    """Write a directory's report again, if it has one, because what it shows has changed."""
    if not (file := directory / REPORT).is_file():
        return Report()
    from harness.dataset.store import is_dataset
    from harness.report.page import REPORT_FILE, build_report

    if why := why_kept(file, REPORT_FILE):
        note = Note("report_not_refreshed", {"path": str(file), "why": why}, level="info")
        return Report(None, [note])
    if not (directory / JOURNAL).is_file() and not is_dataset(directory):
        return Report()  # it is the report of another directory
    try:
        return Report(build_report(directory))
    except (OSError, HarnessError) as error:
        file.unlink(missing_ok=True)
        note = Note("outdated_report_removed", {"path": str(file), "error": str(error)}, "info")
        return Report(None, [note])


def report_scores(
    data: Sequence[Path], name: Literal["comparison", "ablation"], document: object
) -> Report:
    """Keep a command's scores and add them to the report, if they are of one result directory."""
    from harness.report.page import build_report
    from harness.report.results import store

    # A deposit has no journal of its own, and nothing is added to one unasked.
    if len(data) != 1 or not (data[0] / JOURNAL).is_file():
        return Report()
    try:
        store(data[0], name, document)
        return Report(build_report(data[0]))
    except (OSError, HarnessError) as error:  # the scores themselves still stand
        return Report(None, [Note("scores_not_reported", {"error": str(error)}, level="info")])
