"""Writing `report.html`, and keeping it in step with what it shows."""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from harness.api.arguments import as_list, one_name
from harness.api.paths import PathName, as_path
from harness.core.errors import ConfigError, HarnessError
from harness.core.files import claim_file, file_errors, why_kept
from harness.core.notes import Note
from harness.core.progress import OnProgress, Progress
from harness.core.recording import JOURNAL
from harness.core.remedies import command, option
from harness.core.summary import Block, Summarised

REPORT = "report.html"
COMPARISON = "comparison.html"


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
    directory: PathName | Sequence[PathName],
    *,
    out: PathName | None = None,
    baseline: str | None = None,
    progress: OnProgress | None = None,
) -> Report:
    """Write the report of a result directory, a deposit or a plain table, as one HTML file.

    Several directories are compared, by default in `comparison.html` in the working directory.
    Ratios are to the workload `baseline`, as in `summarise`.
    """
    from harness.dataset.current import load_current
    from harness.dataset.store import is_dataset
    from harness.report.page import REPORT_FILE, build_comparison, build_report

    paths = [as_path(one, "directory") for one in as_list(directory)]
    baseline = None if baseline is None else one_name(baseline, "baseline")
    names = _names(paths)
    file = _default_file(paths) if out is None else as_path(out, "out")
    if file.suffix.lower() not in (".html", ".htm"):
        raise ConfigError(
            f"{option('out', str(file))} is not a web page", "name a file that ends in .html"
        )
    if out is not None or paths[0].exists():
        claim_file(file, REPORT_FILE)
    if progress:
        progress(Progress("Writing the report"))
    notes = [note for path in paths if is_dataset(path) for note in load_current(path)[1]]
    if len(paths) > 1:
        return Report(build_comparison(dict(zip(names, paths, strict=True)), file, baseline), notes)
    if not paths[0].is_file():
        return Report(build_report(paths[0], file, baseline), notes)
    from harness.models.inputs.table_dataset import table_dataset

    with tempfile.TemporaryDirectory(prefix="harness-") as scratch:
        return Report(build_report(table_dataset(paths[0], Path(scratch)).path, file, baseline))


def _names(paths: Sequence[Path]) -> list[str]:
    """Name each directory by as little of its path as tells them all apart."""
    whole = [path.resolve() for path in paths]
    if not whole:
        raise ConfigError("no result directory is named", "give one or more")
    if twice := [given for given, path in zip(paths, whole, strict=True) if whole.count(path) > 1]:
        raise ConfigError(f"{twice[0]} is named twice", "give each directory once")
    endings = ([str(Path(*path.parts[-count:])) for path in whole] for count in itertools.count(1))
    return next(names for names in endings if len(set(names)) == len(names))


def _default_file(paths: Sequence[Path]) -> Path:
    if len(paths) > 1:
        return Path(COMPARISON)
    # A table may lie in a folder that is not the user's, or in a deposit.
    return (
        Path(f"{paths[0].name.partition('.')[0]}.html") if paths[0].is_file() else paths[0] / REPORT
    )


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
