"""A dataset as it is stored."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd
import pyarrow as pa

from harness.core.calls import is_out_of_memory
from harness.core.documents import read_document
from harness.core.errors import DataError
from harness.core.notes import Note
from harness.core.recording import JOURNAL
from harness.core.remedies import command
from harness.core.summary import Block, Summarised
from harness.dataset.describe import WorkloadCosts, contents, dataset_document, run_problems
from harness.dataset.documents import DatasetDocument
from harness.dataset.metadata import DIRECTORY, FORMAT, METADATA, Metadata
from harness.dataset.migration import migrate_metadata, migrate_tables
from harness.tables.arrow_files import arrow_source


@dataclass(frozen=True)
class Dataset(Summarised):
    """The tables of a recording. Each is read when first used, and has today's columns."""

    path: Path
    metadata: Metadata = field(repr=False)
    stored: Metadata | None = field(default=None, repr=False)
    """The metadata as it is on disk, where that is of an earlier format."""
    opening_notes: Sequence[Note] = field(default=(), repr=False)
    """What happened when it was opened, such as a rebuild. These are not stored."""

    @cached_property
    def samples(self) -> pd.DataFrame:
        """One row a node and reading of its target meter."""
        return self._read("samples")

    @cached_property
    def runs(self) -> pd.DataFrame:
        """One row a run and node."""
        return self._migrated[0] if self.stored else self._read("runs")

    @cached_property
    def phases(self) -> pd.DataFrame:
        """One row a phase and node."""
        return self._migrated[1] if self.stored else self._read("phases")

    @cached_property
    def costs(self) -> WorkloadCosts:
        """What one solution of each workload costs."""
        return WorkloadCosts.of(self.runs, self.metadata)

    @property
    def notes(self) -> list[Note]:
        """What a reader of the tables should know."""
        return [*self.opening_notes, *self.metadata.notes]

    def contents(self) -> Iterator[Block]:
        """Yield the channels, the alignment and each run. Most are details."""
        return contents(self.path, self.metadata, self.runs)

    def summary(self) -> Iterator[Block]:
        yield from self.contents()
        yield from self.costs.summary()
        yield run_problems(self.path, self.runs)
        yield from self.notes

    def document(self) -> DatasetDocument:
        return dataset_document(self.path, self.metadata, self.runs, self.costs)

    @cached_property
    def _migrated(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        assert self.stored
        return migrate_tables(self.path, self.stored, self._read("runs"), self._read("phases"))

    def _read(self, name: str) -> pd.DataFrame:
        file = self.path / DIRECTORY / f"{name}.parquet"
        try:
            return pd.read_parquet(arrow_source(file))
        except (OSError, pa.ArrowException) as error:
            if is_out_of_memory(error):
                raise
            raise DataError(
                f"{file} is missing or damaged", f"{command('dataset', self.path)} rebuilds it"
            ) from None


def is_dataset(path: Path) -> bool:
    """Return whether a directory holds a dataset."""
    return (path / DIRECTORY / METADATA).is_file()


def fingerprint(path: Path) -> str | None:
    """Return what tells one build of a directory's dataset from another, if it has one."""
    file = path / DIRECTORY / METADATA
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else None


def _no_dataset(path: Path) -> DataError:
    wanted = "a result directory or a deposit"
    if not path.exists():
        return DataError(f"{path} does not exist", f"give {wanted}")
    if path.is_file():
        remedy = "unpack it" if path.suffix == ".zip" else f"{command('import', path)} makes one"
        return DataError(f"{path} is not {wanted}", remedy)
    if (path / JOURNAL).exists():
        return DataError(f"{path} holds no dataset", f"{command('dataset', path)} builds one")
    return DataError(f"{path} holds no dataset", f"give {wanted}, not a folder in or above it")


def load(path: str | Path) -> Dataset:
    """Open a dataset as it was last built. One of an earlier format is migrated."""
    path = Path(path)
    stored = read_metadata(path)
    if stored.format == FORMAT:
        return Dataset(path, stored)
    return Dataset(path, migrate_metadata(stored), stored)


def read_metadata(path: Path) -> Metadata:
    """Return a dataset's metadata as it is stored, which describes its files."""
    if not is_dataset(path):
        raise _no_dataset(path)
    remedy = f"delete it, and {command('dataset', path)} rebuilds it"
    return read_document(path / DIRECTORY / METADATA, Metadata, FORMAT, remedy)
