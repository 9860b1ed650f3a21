"""Writing and reading JSON, and documents that carry their format's version."""

import json
from pathlib import Path, PurePath
from typing import Any, TypeVar

import msgspec

from harness.core.calls import utf8
from harness.core.errors import DataError

MAX_DOCUMENT_BYTES = 128 * 2**20
# What msgspec raises for bytes that are not the document that was expected.
UNREADABLE = (msgspec.DecodeError, RecursionError, UnicodeDecodeError)

T = TypeVar("T")


class _Version(msgspec.Struct):
    format: int


def to_json(document: object) -> bytes:
    """Encode records, paths and NumPy's numbers alike. NaN becomes null, and text is as `utf8`."""
    try:
        return msgspec.json.encode(document, enc_hook=_plain)
    except UnicodeEncodeError:
        return msgspec.json.encode(_storable(msgspec.to_builtins(document, enc_hook=_plain)))


def _plain(value: Any) -> object:
    return str(value) if isinstance(value, PurePath) else value.tolist()


def _storable(value: object) -> object:
    if isinstance(value, dict):
        return {_storable(key): _storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_storable(item) for item in value]
    return utf8(value) if isinstance(value, str) else value


def to_exact_json(document: object) -> bytes:
    """Encode paths that will be opened again. A byte that is not UTF-8 becomes `\\udce9`."""
    try:
        return msgspec.json.encode(document)
    except UnicodeEncodeError:
        return json.dumps(msgspec.to_builtins(document), separators=(",", ":")).encode()


def from_exact_json(content: bytes, kind: type[T]) -> T:
    """Decode what `to_exact_json` or Python's `json` wrote."""
    try:
        return msgspec.json.decode(content, type=kind)
    except msgspec.DecodeError as error:
        if "surrogate" not in str(error):
            raise
    try:
        return msgspec.convert(json.loads(content), kind, str_keys=True)
    except ValueError as error:
        raise msgspec.DecodeError(str(error)) from None


def read_document(
    file: Path, kind: type[T], newest: int, remedy: str, limit_bytes: int = MAX_DOCUMENT_BYTES
) -> T:
    """Read a file whose format is at most `newest`. `remedy` says how to replace a damaged one."""
    if file.stat().st_size > limit_bytes:
        raise DataError(f"{file} is larger than the limit of {limit_bytes >> 20} MiB", remedy)
    return decode_document(file.read_bytes(), str(file), kind, newest, remedy)


def decode_document(content: bytes, name: str, kind: type[T], newest: int, remedy: str) -> T:
    """Decode a document. The version goes first, since a later format is not damage."""
    try:
        found = from_exact_json(content, _Version).format
        if found > newest:
            raise DataError(
                f"{name} has format version {found}, and this harness reads up to {newest}",
                "upgrade power-harness",
            )
        return from_exact_json(content, kind)
    except UNREADABLE as error:
        is_json = isinstance(error, msgspec.ValidationError)
        how = "its contents are of another kind" if is_json else "it is cut short, or is not JSON"
        raise DataError(f"{name} is damaged: {how}", remedy) from error
