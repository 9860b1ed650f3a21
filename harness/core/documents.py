"""Reading a JSON document that carries its format's version."""

from pathlib import Path
from typing import TypeVar

import msgspec

from harness.core.errors import DataError

MAX_DOCUMENT_BYTES = 128 * 2**20
# What msgspec raises for bytes that are not the document that was expected.
UNREADABLE = (msgspec.DecodeError, RecursionError, UnicodeDecodeError)

T = TypeVar("T")


class _Version(msgspec.Struct):
    format: int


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
        found = msgspec.json.decode(content, type=_Version).format
        if found > newest:
            raise DataError(
                f"{name} has format version {found}, and this harness reads up to {newest}",
                "upgrade power-harness",
            )
        return msgspec.json.decode(content, type=kind)
    except UNREADABLE as error:
        raise DataError(f"{name} is damaged ({error})", remedy) from None
