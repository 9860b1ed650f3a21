"""What follows every recording: the dataset, a model and the report."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from harness.api.finish import finish as derive
from harness.api.reports import first_report
from harness.cli.dataset_options import shown_if_unaligned
from harness.cli.output import emit, say, tell
from harness.cli.progress import shown_progress
from harness.core.errors import DataError, LabError
from harness.core.notes import Note
from harness.core.recording import JOURNAL, read_recording
from harness.core.summary import as_text, visible

if TYPE_CHECKING:
    from harness.dataset.options import Options


def write_report(path: Path) -> Path | None:
    report = first_report(path)
    for note in report.notes:
        tell(note.text)
    return report.path


def finish(path: Path, *, train: bool, options: "Options | None" = None) -> dict[str, Any]:
    """Derive all that a result directory holds, print a summary, and return the JSON document."""
    with shown_if_unaligned(), shown_progress() as progress:
        finished = derive(path, train=train, options=options, progress=progress)
    for block in visible(finished.summary()):
        (tell if isinstance(block, Note) else say)(as_text(block))
    fields = msgspec.structs.asdict(finished.document())
    return {name: value for name, value in fields.items() if value is not msgspec.UNSET}


def conclude(
    path: Path, acquire: Callable[[], None], last_line: str = "", options: "Options | None" = None
) -> None:
    """Run a campaign, and then `finish` it. If it stops early, the finished runs still count."""
    try:
        acquire()
    except (KeyboardInterrupt, LabError, OSError) as stop:
        if not (path / JOURNAL).exists():
            raise
        tell(f"Stopped. The finished runs are kept; `harness resume {path}` does the rest.")
        _salvage(path, options)
        if isinstance(stop, OSError):
            raise LabError(f"cannot write to {path}: {stop.strerror}; make room") from None
        raise
    document = finish(path, train=True, options=options)
    ends = {start.index: end for start, end in read_recording(path).runs()}
    failures = {index for index, end in ends.items() if end is None or end.status != "ok"}
    # The dataset can tell more: that a frequency was not held, or that a meter cannot be trusted.
    failures |= {run["index"] for run in document["runs"] if run["status"] != "ok"}
    if failed := len(failures):
        say(f"{failed} of {len(ends)} runs did not succeed; their output is in {path}/raw/output")
    if last_line:
        say(last_line)
    emit(document)
    click.get_current_context().exit(1 if failed else 0)


def _salvage(path: Path, options: "Options | None") -> None:
    from harness.dataset.build import build_dataset

    try:
        if any(end for _, end in read_recording(path).runs()):
            build_dataset(path, options)
            write_report(path)
    except (DataError, OSError) as error:  # such as the full disk that stopped it
        tell(f"The dataset is not built yet: {error}")
