"""A dataset as it is stored, and `harness.load`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
import pandas as pd

from harness.core.channel import Origin
from harness.core.errors import DataError
from harness.core.recording import require_format

FORMAT = 1
DIRECTORY = "dataset"
METADATA = "dataset.json"

LABELS = ("time_s", "node", "workload", "run", "phase", "origin", "source")
FLAGS = ("sync", "transient", "repeat", "warmup")


class Column(msgspec.Struct, frozen=True, kw_only=True):
    role: Literal["label", "flag", "feature", "outcome", "parameter"]
    unit: str = ""
    meaning: str = ""
    origin: Origin | None = None
    site: str = ""
    group: str = ""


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
    warnings: list[str] = []


@dataclass(frozen=True)
class Dataset:
    path: Path
    metadata: Metadata
    samples: pd.DataFrame
    """One row a node and reading of its target meter."""
    runs: pd.DataFrame
    """One row a run and node."""


def is_dataset(path: Path) -> bool:
    return (path / DIRECTORY / METADATA).is_file()


def load(path: str | Path) -> Dataset:
    """Open a result directory or a published dataset."""
    path = Path(path)
    if not is_dataset(path):
        raise DataError(f"{path} holds no dataset; `harness dataset {path}` builds one")
    folder = path / DIRECTORY
    metadata = msgspec.json.decode((folder / METADATA).read_bytes(), type=Metadata)
    require_format(folder / METADATA, metadata.format, FORMAT)
    samples, runs = (pd.read_parquet(folder / f"{name}.parquet") for name in ("samples", "runs"))
    return Dataset(path, metadata, samples, runs)
