"""`deposit.json`, which says how a deposit's tables are rebuilt."""

from pathlib import Path
from typing import Annotated

import msgspec

from harness.core.channel import Origin
from harness.core.documents import MAX_DOCUMENT_BYTES, read_document
from harness.core.errors import DataError
from harness.dataset.metadata import TABLE
from harness.dataset.options import Options

FORMAT = 1
MANIFEST = "deposit.json"
SOURCES = "sources"
CSV = "csv"
TABLE_FILE = "table.parquet"


class DepositedRecording(msgspec.Struct, frozen=True, kw_only=True):
    """One campaign, recording, import or plain table."""

    name: Annotated[str, msgspec.Meta(pattern=r"^[a-z]+-[0-9]+\Z")]
    """Its folder under `sources`, and its value in the column `source`."""
    options: Options

    @property
    def is_table(self) -> bool:
        """Whether it is a `TABLE_FILE`, and not a journal with its raw streams."""
        return self.name.startswith(f"{TABLE}-")


class BaselineScore(msgspec.Struct, frozen=True, kw_only=True):
    model: str
    split: str
    held_out: str
    """The split, in words."""
    rows: int
    mae: float
    mae_interval: tuple[float, float] | None
    mape_pct: float | None


class Baseline(msgspec.Struct, frozen=True, kw_only=True):
    """What `harness train` gives on the deposit, with these options."""

    model: str | None
    target: str
    features: list[str] | None
    unit: str
    scores: list[BaselineScore]
    notes: list[str] = []


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    version: str
    """Of the harness that wrote it."""
    code_sha256: str = ""
    """Of that harness's code, which may change while its version stays. Empty from 0.1.0."""
    title: str
    origin: Origin
    sources: Annotated[list[DepositedRecording], msgspec.Meta(min_length=1)]
    baseline: Baseline | None = None


def read_small(file: Path) -> bytes:
    """Read one of a deposit's documents, unless it is past the limit of size."""
    if file.stat().st_size > MAX_DOCUMENT_BYTES:
        raise DataError(f"{file} is larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB")
    return file.read_bytes()


def read_manifest(deposit: Path) -> Manifest:
    """Read a deposit's `deposit.json`."""
    return read_document(deposit / MANIFEST, Manifest, FORMAT, "fetch the deposit again")


def recordings_of(deposit: Path) -> dict[str, Path]:
    """Return each source's recording. A directory that is not a deposit has none."""
    if not (deposit / MANIFEST).is_file():
        return {}
    sources = read_manifest(deposit).sources
    return {s.name: deposit / SOURCES / s.name for s in sources if not s.is_table}
