"""What follows every recording: the dataset, a model and the report."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from harness.cli.output import emit, say, tell
from harness.cli.progress import shown_progress
from harness.core.errors import DataError, LabError
from harness.core.files import why_kept
from harness.core.recording import JOURNAL, read_recording
from harness.core.summary import as_text, visible

if TYPE_CHECKING:
    from harness.dataset.options import Options


def write_report(path: Path) -> Path | None:
    """Write a directory's report, unless a file of the user's has its name."""
    from harness.report.page import REPORT_FILE, build_report

    if why := why_kept(path / "report.html", REPORT_FILE):
        tell(f"{path}/report.html {why}, and is kept; see `harness report {path} --out FILE.html`")
        return None
    return build_report(path)


def finish(path: Path, *, train: bool, options: "Options | None" = None) -> dict[str, Any]:
    """Derive all that a result directory holds, print a summary, and return the JSON document."""
    from harness.cli.dataset import require_aligned, show_workloads, summarise
    from harness.dataset.build import build_dataset

    dataset = build_dataset(path, options)
    document = summarise(dataset)
    if train:
        target = "power_w"
        if dataset.metadata.kind == "variants":
            target = "energy_j" if dataset.runs["energy_j"].notna().any() else "runtime_s"
        # A lab with no meter has been told so already.
        metered = target != "power_w" or any(c.target for c in dataset.metadata.channels)
        document["model"] = _train(path, target) if metered else None
    document |= show_workloads(dataset)
    report = write_report(path)
    say(f"\nResults: {path}\nReport:  {report or 'not written'}")
    if dataset.metadata.kind == "import":
        require_aligned(dataset)
    return document | {"directory": path, "report": report}


def _train(path: Path, target: str) -> object:
    from harness.models.training import train

    file = path / "model.json"
    if os.path.lexists(file) and not _is_automatic(file):
        tell(f"\n{file} is not this campaign's own, and is kept; `harness train {path}` fits anew")
        return None
    try:
        with shown_progress() as progress:
            model = train(path, target=target, progress=progress)
    except DataError as error:
        tell(f"\nNo model was trained: {error}")
        return None
    model.card.automatic = True
    model.save(file)
    model = replace(model, path=file)
    for block in visible(model.summary(brief=True)):
        say(as_text(block))
    return model.document()


def _is_automatic(file: Path) -> bool:
    from harness.models.model import load_model

    try:
        return not file.is_symlink() and load_model(file).card.automatic
    except DataError:
        return False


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
