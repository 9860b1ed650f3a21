"""Finding the dataset behind a directory or one of its tables, and bringing it up to date."""

from pathlib import Path

from harness.core.errors import DataError
from harness.core.journal import SessionEnd
from harness.core.notes import Note
from harness.core.recording import JOURNAL, read_recording
from harness.core.remedies import command
from harness.dataset.build import build_dataset
from harness.dataset.manifest import CSV
from harness.dataset.metadata import DIRECTORY, TABLES
from harness.dataset.store import Dataset, is_dataset, load


def dataset_holding(file: Path) -> Dataset | None:
    """Return the result directory or deposit of which a file is a table, if it is one."""
    folder = file.resolve().parent
    is_table = file.stem in TABLES and folder.name in (DIRECTORY, CSV)
    return load(folder.parent) if is_table and is_dataset(folder.parent) else None


def is_outdated(dataset: Dataset) -> bool:
    """Return whether the recording holds more than the dataset was built from."""
    if not (dataset.path / JOURNAL).is_file():
        return False
    try:
        recording = read_recording(dataset.path)
    except DataError:  # the tables are sound, and nothing could be built from this journal
        return False
    if (built_from := dataset.metadata.built_from) is None:
        # Release 0.1.0 did not say, but it built the dataset after each session that it ended.
        return not isinstance(recording.entries[-1], SessionEnd)
    # Less than before means that the tables were passed on without their raw streams.
    extent = recording.extent()
    return extent.entries > built_from.entries or extent.raw_bytes > built_from.raw_bytes


def load_current(path: Path, *, or_stored: bool = False) -> tuple[Dataset, list[Note]]:
    """Return the dataset of all that `path` holds, and a note if it had to be rebuilt.

    With `or_stored`, a directory that cannot be written gives its stored tables, and a warning.
    """
    if not is_outdated(dataset := load(path)):
        return dataset, []
    try:
        return build_dataset(path), [Note("dataset_rebuilt", {"path": str(path)}, level="info")]
    except OSError as error:
        if or_stored:
            return dataset, [Note("dataset_outdated", {"path": str(path), "why": error.strerror})]
        raise DataError(
            f"the recording in {path} has grown since its dataset was built, and that cannot be "
            f"rebuilt ({error.strerror})",
            f"run {command('dataset')} on a copy that you may write to",
        ) from None
