"""Suites of workloads, and finding a workload, suite or kernel by name or path."""

from pathlib import Path
from typing import Annotated

import msgspec

from harness.core.config import Record, Scalar, convert, read_toml
from harness.core.errors import ConfigError, suggest
from harness.core.files import bundled
from harness.core.lab import SyncMode
from harness.core.remedies import command
from harness.core.workload import WORKLOAD_FILE

SUITE_FILE = "suite.toml"
KERNEL_FILE = "kernel.toml"
KINDS = {WORKLOAD_FILE: "workload", SUITE_FILE: "suite", KERNEL_FILE: "kernel"}


class SuiteMember(Record, frozen=True, kw_only=True):
    name: str
    """A workload or another suite: bundled, or a path from this suite's folder."""
    set: dict[str, Scalar | list[Scalar]] = {}


class Suite(Record, frozen=True, kw_only=True):
    description: str = ""
    repeat: Annotated[int, msgspec.Meta(gt=0)] | None = None
    all_events: bool = False
    """Open every hardware event, as the lab file's key of this name does."""
    sync: SyncMode | None = None
    """Takes the place of the lab's."""
    members: list[SuiteMember] = msgspec.field(name="member")


def load_suite(folder: Path) -> Suite:
    """Read a suite's folder."""
    return convert(read_toml(folder / SUITE_FILE), Suite, str(folder / SUITE_FILE))


def kind_of(folder: Path) -> str | None:
    """Return `workload`, `suite` or `kernel`; None for any other folder."""
    return next((kind for file, kind in KINDS.items() if (folder / file).is_file()), None)


def catalogue() -> dict[str, Path]:
    """Return the folder of each bundled workload, suite and kernel."""
    return {f.name: f for f in sorted(bundled("workloads").iterdir()) if kind_of(f)}


def is_bundled(folder: Path) -> bool:
    """Return whether a folder is one that comes with harness."""
    return folder.parent == bundled("workloads")


def find(name: str, base: Path = Path()) -> Path:
    """Return the folder of a bundled name, or of the user's path to a folder or its TOML file."""
    known = catalogue()
    if name in known:
        return known[name]
    path = (base / Path(name).expanduser()).resolve()
    folder = path.parent if path.name in KINDS else path
    if kind_of(folder):
        return folder
    if folder.is_dir():
        raise ConfigError(
            f"{folder} has no {WORKLOAD_FILE}", f"{command('list')} shows what is bundled"
        )
    raise ConfigError(
        f"unknown workload {name!r}", f"{suggest(name, known)} (see {command('list')})"
    )
