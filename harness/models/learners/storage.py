"""What a model has learnt, to JSON's types and back. Each array's annotation gives its type."""

from typing import TypeVar, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from harness.core.arrays import Array

Singles = NDArray[np.float32]
T = TypeVar("T")


def to_stored(value: object) -> object:
    """Return Structs, arrays and their containers as lists, dicts and numbers."""
    return msgspec.to_builtins(value, enc_hook=_listed)


def from_stored(stored: object, kind: type[T]) -> T:
    """Undo `to_stored`, or raise `msgspec.ValidationError` if the value is not of this kind."""
    return msgspec.convert(stored, kind, dec_hook=_array)


def _listed(array: Array) -> object:
    if array.dtype == np.float32:  # Nine digits keep it exactly, in half the text.
        return np.char.mod("%.9g", array).astype(float).tolist()
    return array.astype(int).tolist() if array.dtype == bool else array.tolist()


def _array(annotation: type, values: object) -> Array:
    _shape, dtype = get_args(annotation)
    return np.array(values, dtype=get_args(dtype)[0])
