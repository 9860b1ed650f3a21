"""A dataset as it is stored, and `harness.load`."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec
import pandas as pd
import pyarrow as pa

from harness.core.channel import Origin
from harness.core.documents import read_document
from harness.core.errors import DataError
from harness.core.judge.reasons import Reason
from harness.core.recording import JOURNAL, Extent
from harness.core.remedies import command
from harness.dataset.options import Options

FORMAT = 2
DIRECTORY = "dataset"
METADATA = "dataset.json"
TABLES = ("samples", "runs", "phases")

LABELS = ("time_s", "node", "workload", "run", "phase", "origin", "source")
FLAGS = ("sync", "transient", "repeat", "warmup")
VARIANT_KINDS = ("variants", "tune")

Method = Literal["pattern", "phases", "counters", "manual", "shared", "declared", "refused"]


class Column(msgspec.Struct, frozen=True, kw_only=True):
    role: Literal["label", "flag", "feature", "outcome", "parameter"]
    unit: str = ""
    meaning: str = ""
    origin: Origin | None = None
    site: str = ""
    group: str = ""
    source: str = ""
    """For a channel: the driver, `probe`, or the imported format that gave it."""


class ChannelSummary(msgspec.Struct, frozen=True, kw_only=True):
    """A raw channel's valid readings, as read."""

    name: str
    node: str
    unit: str
    samples: int
    mean: float | None
    missing: int = 0
    target: bool = False


class Trace(msgspec.Struct, frozen=True, kw_only=True):
    """An excerpt of a fit, for drawing. Times are the middles of the windows, in node time."""

    time_s: list[float] = []
    reading_w: list[float] = []
    fitted_w: list[float] = []


class ClockStep(msgspec.Struct, frozen=True, kw_only=True):
    """A step of the meter's clock against the node's, somewhere between two of its stamps."""

    from_s: float
    to_s: float
    """Readings between the two cannot be placed, and are left out."""
    shift_s: float
    """What is taken off the stamps from here to the next step, before the lag is."""


class Condemned(msgspec.Struct, frozen=True, kw_only=True):
    """A stretch of node time in which a power channel's readings cannot be true, or are lacking."""

    node: str
    channel: str
    reason: Reason
    start_s: float
    end_s: float


class Alignment(msgspec.Struct, frozen=True, kw_only=True):
    """A reading stamped t is the mean over `[t - lag - window, t - lag]` of node time."""

    channel: str
    node: str
    method: Method = "declared"
    """`shared` is the clock of another channel in its stream; `declared` was not fitted.

    `refused` could not be placed, and the evidence is against its stamps: it gives no energy.
    """
    lag_s: float = 0.0
    """At the first reading, which is stamped `first_s`. It includes any clock offset."""
    window_s: float = 0.0
    drift_ppm: float = 0.0
    """How fast the lag grows."""
    uncertainty_s: float | None = None
    """Half of a 95% interval, for the lag and for the middle of the window."""
    first_s: float = 0.0
    target: bool = False
    base_w: float | None = None
    gain_w: float | None = None
    """The fit's level during `sync_low`, and how much `sync_high` adds."""
    r2: float | None = None
    note: str = ""
    """Why it was not fitted."""
    remedy: str = ""
    """What the user can do, if it was refused."""
    trace: Trace = Trace()
    steps: list[ClockStep] = []

    @property
    def fitted(self) -> bool:
        return self.method in ("pattern", "phases", "counters")

    @property
    def basis(self) -> str:
        """What the channel was lined up with, or why it was not, in words."""
        how = {
            "phases": "the runs' starts and ends",
            "manual": "set by hand",
            "shared": "its stream's clock",
            "declared": "not fitted",
            "refused": "refused",
        }.get(self.method, f"the {self.method}")
        if self.steps:
            how += ", on each side of a step of its clock"
        return f"{how}: {self.note}" if self.note else how


class Supply(msgspec.Struct, frozen=True, kw_only=True):
    """A power supply's loss, `a + b * dc + c * dc**2`, and the wall watts it is known for."""

    a_w: float
    b: float
    c_per_w: float
    low_w: float
    high_w: float


class Metadata(msgspec.Struct, frozen=True, kw_only=True):
    """`dataset/dataset.json`."""

    format: int = FORMAT
    title: str
    kind: str
    origin: Origin
    main: str | None = None
    reference: str | None = None
    columns: dict[str, dict[str, Column]]
    """For each table, each of its columns."""
    rows: dict[str, int] = {}
    channels: list[ChannelSummary] = []
    alignment: list[Alignment] = []
    """Of the power channels, with each node's targets first."""
    feature_alignment: list[Alignment] = []
    condemned: list[Condemned] = []
    steps: str = ""
    """The cleaning steps that ran, such as `tus`, or `raw`."""
    flagged: dict[str, int] = {}
    """How many samples carry each flag."""
    supplies: dict[str, Supply] = {}
    options: Options = Options()
    built_from: Extent | None = None
    """How much of the recording there was. A deposit's tables, and format 1, do not say."""
    warnings: list[str] = []


@dataclass(frozen=True)
class Dataset:
    """Each table is read when it is first used, and has the columns of today's format."""

    path: Path
    metadata: Metadata = field(repr=False)
    stored: Metadata | None = field(default=None, repr=False)
    """The metadata as it is on disk, where that is of an earlier format."""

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
    def _migrated(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        from harness.dataset.migration import migrate_tables  # which imports this module

        assert self.stored
        return migrate_tables(self.path, self.stored, self._read("runs"), self._read("phases"))

    def _read(self, name: str) -> pd.DataFrame:
        file = self.path / DIRECTORY / f"{name}.parquet"
        try:
            return pd.read_parquet(file)
        except (OSError, pa.ArrowException) as error:
            raise DataError(
                f"cannot read {file} ({error}); `harness dataset {self.path}` rebuilds it"
            ) from None


def holds_variants(runs: pd.DataFrame, metadata: Metadata) -> "pd.Series[bool]":
    """Mark the runs that measure a kernel's variants. A deposit names each source by its kind."""
    source = metadata.columns["runs"].get("source")
    if source and source.role == "label" and "split" in runs:
        return runs["source"].str.startswith(VARIANT_KINDS).astype(bool)
    return pd.Series(metadata.kind in VARIANT_KINDS, runs.index)


def is_dataset(path: Path) -> bool:
    return (path / DIRECTORY / METADATA).is_file()


def fingerprint(path: Path) -> str | None:
    """Return what tells one build of a directory's dataset from another, if it has one."""
    file = path / DIRECTORY / METADATA
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else None


def _why_not(path: Path) -> str:
    if not path.exists():
        return "does not exist; give a result directory or a deposit"
    if path.is_file():
        remedy = "unpack it" if path.suffix == ".zip" else f"`harness import {path}` makes one"
        return f"is not a result directory or a deposit; {remedy}"
    if (path / JOURNAL).exists():
        return f"holds no dataset; `harness dataset {path}` builds one"
    return "holds no dataset; give a result directory or a deposit, not a folder in or above it"


def load(path: str | Path) -> Dataset:
    """Open a result directory or a published dataset. One of an earlier format is migrated."""
    path = Path(path)
    stored = read_metadata(path)
    if stored.format == FORMAT:
        return Dataset(path, stored)
    from harness.dataset.migration import migrate_metadata  # which imports this module

    return Dataset(path, migrate_metadata(stored), stored)


def read_metadata(path: Path) -> Metadata:
    """Return a dataset's metadata as it is stored, which describes its files."""
    if not is_dataset(path):
        raise DataError(f"{path} {_why_not(path)}")
    remedy = f"delete it, and {command('dataset', path)} rebuilds it"
    return read_document(path / DIRECTORY / METADATA, Metadata, FORMAT, remedy)
