"""Files for Arrow to read and write. Given a path, it refuses one that is not UTF-8.

Each is unbuffered, and is closed when its last reference goes.
"""

import os
from pathlib import Path

import pyarrow as pa


def arrow_source(path: Path) -> pa.NativeFile:
    """Open a file to read."""
    return _opened(path, "rb")


def arrow_sink(path: Path) -> pa.NativeFile:
    """Open a file to write."""
    return _opened(path, "wb")


def _opened(path: Path, mode: str) -> pa.NativeFile:
    path.open(mode).close()  # Python's error has the path as a field, and Arrow's has not
    return pa.OSFile(os.fsencode(path), mode)
