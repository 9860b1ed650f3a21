"""Where bundled files lie, and how derived files and result directories come into being."""

import itertools
import os
import re
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.core.calls import file_errors as file_errors
from harness.core.calls import hold
from harness.core.documents import to_json as to_json
from harness.core.errors import ConfigError
from harness.core.recording import JOURNAL, RAW
from harness.core.remedies import option
from harness.core.scratch import in_use, is_scratch, locked_folder, scratch_folder

PACKAGE = Path(__file__).resolve().parent.parent
SIGNATURE_BYTES = 4096
DEPOSIT_SUMS = "SHA256SUMS"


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
    """Raise if writing at `path` would lose something."""
    if why := why_kept(path, kind):
        raise ConfigError(
            f"{path} {why}, and is never overwritten", "move it, or name another file"
        )


def claim_file(path: Path, kind: FileKind) -> None:
    """Raise before the work if `path` cannot be written, and keep other commands from it."""
    require_replaceable(path, kind)
    hold(scratch_folder(path, purpose="claim"))


def require_writable(folder: Path) -> None:
    """Raise before the work if no file can be made in a folder that exists."""
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        error.filename = str(folder)
        raise


@contextmanager
def replacing(path: Path, kind: FileKind = NEW_FILE) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` atomically if the block succeeds.

    Only an earlier file of the same `kind` is replaced. Two writers of one path take turns.
    """
    require_replaceable(path, kind)
    with scratch_folder(path, wait=True) as folder:
        yield (scratch := folder / path.name)
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        require_replaceable(path, kind)
        scratch.replace(path)


def result_directory(out: Path | None, title: str, *, simulated: bool = False) -> Path:
    """Make a result directory that holds nothing yet, and keep other commands from it.

    It is held until the API function returns, and then removed if nothing was put in it.
    """
    if out is None:
        names = unused_directories(title, simulated=simulated)
        return next(path for path in names if hold(locked_folder(path)) and _is_empty(path))
    is_folder = out.is_dir() or not os.path.lexists(out)
    if is_folder and not hold(locked_folder(out)):
        raise in_use(out)
    if not is_folder or not _is_empty(out):
        raise occupied(out)
    if out.exists():
        require_writable(out)
    return out


def occupied(out: Path) -> ConfigError:
    """Return the error for a result directory that holds something."""
    remedy = f"give another {option('out')}"
    return ConfigError(f"{out} already exists and is never overwritten", remedy)


def unused_directories(title: str, *, simulated: bool = False) -> Iterator[Path]:
    """Yield the default names of a result directory that do not exist yet."""
    safe = "".join(c if c.isalnum() or c in "-_+" else "_" for c in title)[:60]
    label = f"{safe}-simulated" if simulated else safe
    stem = f"{label}-{time.strftime('%Y%m%d-%H%M%S')}"
    names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    return (path for name in names if not os.path.lexists(path := Path("results", name)))


def _is_empty(folder: Path) -> bool:
    return not folder.exists() or all(map(is_scratch, folder.iterdir()))
