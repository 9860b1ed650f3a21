"""A user's own input data, as the bytes of a kernel's array."""

import io
import math
from pathlib import Path

import numpy as np

from harness.core.errors import ConfigError
from harness.kernels.nest import Variable
from harness.kernels.syntax import ELEMENT_BYTES, FLOATING

TEXT_SUFFIXES = (".csv", ".txt")


def array_bytes(path: Path, array: Variable) -> bytes:
    """Read a NumPy file, numbers as text, or else the elements as they lie in memory."""
    kind = "f" if array.type in FLOATING else "u" if array.type.startswith("unsigned") else "i"
    dtype, count = np.dtype(f"{kind}{ELEMENT_BYTES[array.type]}"), math.prod(array.extents)
    try:
        if path.suffix == ".npy":
            values = np.load(path, allow_pickle=False)
        elif path.suffix in TEXT_SUFFIXES:
            words = path.read_text("utf-8-sig").replace(",", " ").split()
            values = np.loadtxt(io.StringIO("\n".join(words)), dtype, ndmin=1)
        else:
            values = np.frombuffer(path.read_bytes(), dtype)
        converted = values.astype(dtype)
    except (OSError, ValueError, EOFError) as error:
        raise ConfigError(f"{path} cannot be read as the input {array.name}: {error}") from None
    if values.size != count:
        raise ConfigError(f"{path} has {values.size} numbers, and {array.name} holds {count}")
    if kind != "f" and (converted != values).any():
        raise ConfigError(f"{path} has numbers that are not of the type {array.type}")
    return bytes(converted.tobytes())
