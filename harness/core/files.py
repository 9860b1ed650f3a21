"""Where bundled files lie, and how derived files and result directories come into being."""

import itertools
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

import msgspec

from harness.core.errors import ConfigError

PACKAGE = Path(__file__).resolve().parent.parent


def bundled(name: str) -> Path:
    """Return `workloads` or `inventory`: inside a wheel, or beside the package in a checkout."""
    installed = PACKAGE / "_bundled" / name
    return installed if installed.is_dir() else PACKAGE.parent / name


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` atomically if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def to_json(document: object) -> bytes:
    """Encode records, paths and NumPy's numbers alike. NaN becomes null."""
    return msgspec.json.encode(document, enc_hook=_plain)


def _plain(value: Any) -> object:
    return str(value) if isinstance(value, PurePath) else value.tolist()


def result_directory(out: Path | None, title: str, *, simulated: bool = False) -> Path:
    """Choose, but do not create, a result directory that holds nothing yet."""
    if out is not None:
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise ConfigError(f"{out} already exists and is never overwritten; give another --out")
        return out
    safe = "".join(c if c.isalnum() or c in "-_+" else "_" for c in title)[:60]
    stem = f"{safe}-{'simulated-' * simulated}{time.strftime('%Y%m%d-%H%M%S')}"
    names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    return next(path for name in names if not (path := Path("results", name)).exists())
