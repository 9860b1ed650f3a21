"""Building and opening datasets."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Unpack

from harness.api.dataset_options import DatasetOptions, parse_options
from harness.api.finish import require_aligned
from harness.api.paths import PathName, as_path
from harness.api.reports import Report, refresh_report
from harness.core.files import file_errors, require_writable
from harness.core.progress import OnProgress, Progress
from harness.core.summary import Block
from harness.dataset import build
from harness.dataset.current import load_current
from harness.dataset.metadata import DIRECTORY
from harness.dataset.store import Dataset


@dataclass(frozen=True)
class BuiltDataset(Dataset):
    """A dataset that has just been built."""

    report: Report = field(default_factory=Report, repr=False)
    """The directory's report, which is written again if there is one."""

    def summary(self) -> Iterator[Block]:
        yield from super().summary()
        yield f"\nDataset: {self.path / DIRECTORY}"
        yield from self.report.summary()


@file_errors()
def build_dataset(
    directory: PathName,
    *,
    reset: bool = False,
    progress: OnProgress | None = None,
    **options: Unpack[DatasetOptions],
) -> BuiltDataset:
    """Rebuild the dataset of a result directory from its raw streams.

    The options of the last build hold, unless they are given again or `reset` is true.
    """
    path, chosen = as_path(directory, "directory"), parse_options(options)
    if not reset:
        chosen = build.stored_options(path).updated(chosen)
    if path.is_dir():
        require_writable(path)
    if progress:
        progress(Progress("Building the dataset"))
    metadata = build.build_dataset(path, chosen).metadata
    built = BuiltDataset(path, metadata, report=refresh_report(path))
    require_aligned(metadata, built)
    return built


@file_errors()
def load(path: PathName) -> Dataset:
    """Open a result directory or a deposit.

    A dataset of an earlier format is migrated, and one whose recording has grown is rebuilt.
    """
    dataset, notes = load_current(as_path(path, "path"), or_stored=True)
    return replace(dataset, opening_notes=notes)
