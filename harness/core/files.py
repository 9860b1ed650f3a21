"""Where bundled files lie, and how derived files and result directories come into being."""

import errno
import itertools
import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import msgspec

from harness.core.errors import ConfigError
from harness.core.recording import JOURNAL, RAW
from harness.core.remedies import option

PACKAGE = Path(__file__).resolve().parent.parent
SIGNATURE_BYTES = 4096
DEPOSIT_SUMS = "SHA256SUMS"
_FILE_REMEDIES = {
    errno.ENOENT: "check the path",
    errno.ENOTDIR: "check the path",
    errno.EISDIR: "name a file",
    errno.EACCES: "change its permissions, or name another path",
    errno.EROFS: "name a path that can be written",
    errno.ENOSPC: "free some space, or name a path on another disk",
}


def bundled(name: str) -> Path:
    """Return `workloads` or `inventory`: inside a wheel, or beside the package in a checkout."""
    installed = PACKAGE / "_bundled" / name
    return installed if installed.is_dir() else PACKAGE.parent / name


@dataclass(frozen=True)
class FileKind:
    """A kind of file that harness writes, and may therefore write again."""

    name: str
    """Such as `a model`."""
    recognises: Callable[[Path], bool]


def signed(name: str, signature: bytes) -> FileKind:
    """Return the kind of file whose start matches the regular expression `signature`."""

    def recognises(path: Path) -> bool:
        with path.open("rb") as file:
            return re.match(signature, file.read(SIGNATURE_BYTES), re.DOTALL) is not None

    return FileKind(name, recognises)


NEW_FILE = FileKind("a file", lambda _: False)
"""Is written once, and replaces nothing."""
INTERNAL_FILE = FileKind("a file", lambda _: True)
"""Has a fixed name in a folder that only harness fills, so even a damaged one is replaced."""


def why_kept(path: Path, kind: FileKind) -> str | None:
    """Return why a file of this kind must not be written at `path`, or None if it may be."""
    real = Path(os.path.realpath(path))
    in_raw = any(up.name == RAW and (up.parent / JOURNAL).exists() for up in real.parents)
    if in_raw or real.name == JOURNAL:
        return "belongs to a recording's raw data"
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISDIR(status.st_mode):
        return "is a directory"
    if stat.S_ISLNK(status.st_mode):
        return "is a link"
    if not stat.S_ISREG(status.st_mode):
        return "is not a regular file"
    sums = path.with_name(DEPOSIT_SUMS)
    if sums.is_file() and b"  " + os.fsencode(path.name) + b"\n" in sums.read_bytes():
        return f"is sealed by the {DEPOSIT_SUMS} beside it"
    # An empty file, such as `mktemp` makes, holds nothing to lose.
    if status.st_size and not kind.recognises(path):
        return "exists" if kind is NEW_FILE else f"is not {kind.name} that harness wrote"
    return None


def require_replaceable(path: Path, kind: FileKind) -> None:
    """Raise if writing at `path` would lose something. Call it before long work, too."""
    if why := why_kept(path, kind):
        raise ConfigError(
            f"{path} {why}, and is never overwritten", "move it, or name another file"
        )


@contextmanager
def replacing(path: Path, kind: FileKind = NEW_FILE) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` atomically if the block succeeds.

    Only an earlier file of the same `kind` is replaced.
    """
    require_replaceable(path, kind)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        require_replaceable(path, kind)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def file_errors() -> Iterator[None]:
    """Turn the system's refusal of a file into a `ConfigError`. Also use as `@file_errors()`."""
    try:
        yield
    except OSError as error:
        if error.errno is None or isinstance(error, BrokenPipeError):
            raise
        problem = f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
        raise ConfigError(problem, _FILE_REMEDIES.get(error.errno, "")) from error


def to_json(document: object) -> bytes:
    """Encode records, paths and NumPy's numbers alike. NaN becomes null."""
    return msgspec.json.encode(document, enc_hook=_plain)


def _plain(value: Any) -> object:
    return str(value) if isinstance(value, PurePath) else value.tolist()


def result_directory(out: Path | None, title: str, *, simulated: bool = False) -> Path:
    """Choose, but do not create, a result directory that holds nothing yet."""
    if out is not None:
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise ConfigError(
                f"{out} already exists and is never overwritten", f"give another {option('out')}"
            )
        return out
    safe = "".join(c if c.isalnum() or c in "-_+" else "_" for c in title)[:60]
    label = f"{safe}-simulated" if simulated else safe
    stem = f"{label}-{time.strftime('%Y%m%d-%H%M%S')}"
    names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    return next(path for name in names if not (path := Path("results", name)).exists())
