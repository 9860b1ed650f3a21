"""A user's file as whole lines, compressed or not, a few megabytes at a time."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, BinaryIO

import pyarrow as pa

from harness.core.errors import DataError
from harness.tables.workbook import is_workbook, sheet_as_text

MAX_LINE_BYTES = 2**20
MAX_EXPANSION = 500
CHUNK_BYTES = 2**24
HEAD_BYTES = 2**18


def chunks(path: Path, size: int = CHUNK_BYTES) -> Generator[bytes, None, None]:
    """Yield runs of lines that end in LF. Only the last may lack it, and it is never small."""
    with _opened(path) as (packed, file):
        held = file.read(size).removeprefix(codecs.BOM_UTF8)
        unpacked = 0
        while more := file.read(size):
            _check_lines(path, held)
            unpacked += len(more)
            packed_bytes = path.stat().st_size if isinstance(file, io.BytesIO) else packed.tell()
            if unpacked >= CHUNK_BYTES and unpacked > MAX_EXPANSION * packed_bytes:
                raise DataError(
                    f"{path} unpacks to more than the limit of {MAX_EXPANSION} times its size",
                    "unpack it yourself if it is real data",
                )
            if len(more) == size and (cut := _last_line_end(held)):
                yield _with_line_feeds(held[:cut])
                held = held[cut:]
            held += more
        _check_lines(path, held)
        yield _with_line_feeds(held)


def start(path: Path, size: int) -> bytes:
    """Return a file's first `size` bytes, unpacked."""
    with _opened(path) as (_, file):
        return bytes(file.read(size)).removeprefix(codecs.BOM_UTF8)


def decode(data: bytes) -> str:
    """Return bytes as text, with a mark for whatever is not UTF-8."""
    return data.decode(errors="replace")


def head(path: Path) -> list[str]:
    """Return the first lines, from which a format is told."""
    with closing(chunks(path, HEAD_BYTES)) as pieces:
        data = next(pieces)
        if data.count(b"\n") < 8:  # a very wide table
            data += b"".join(piece for _, piece in zip(range(8), pieces, strict=False))
    if not data.strip():
        raise DataError(f"{path} is empty", "export it again")
    if data.count(b"\0", 0, 4096) * 4 > min(len(data), 4096):
        raise DataError(f"{path} is not UTF-8 text", "save it as CSV in UTF-8")
    return decode(data).split("\n")


def lines(path: Path) -> Iterator[str]:
    """Yield each line, with its line end if it has one."""
    for chunk in chunks(path):
        yield from re.findall(r".*\n|.+", decode(chunk))


def locate(path: Path, value: str) -> str:
    """Return `path:line` for the first cell that holds `value`, to start a message with."""
    cell = re.compile(rb"(?<![\w.])%s(?![\w.])" % re.escape(value.encode()))
    line = 1
    if is_parquet(path):
        return str(path)
    for chunk in chunks(path):
        if found := cell.search(chunk):
            line += chunk.count(b"\n", 0, found.start())
            return f"{path}:{line}"
        line += chunk.count(b"\n")
    return str(path)


def damaged(path: Path, kind: str) -> DataError:
    """Return the error for a file that begins as one of its kind, and cannot be read."""
    return DataError(f"the {kind} file {path} is damaged or cut short", "copy or export it again")


def unclosed_quote(path: Path) -> DataError:
    """Return the error for a file whose cells cannot be told apart, with the likely line."""
    odd = (number for number, line in enumerate(lines(path), 1) if line.count('"') % 2)
    if number := next(odd, None):
        return DataError(f"{path}:{number}: a quote is not closed", "close it or delete it")
    return DataError(
        f"{path} has a cell that is too long, or a line break within a cell", "export it again"
    )


def is_parquet(path: Path) -> bool:
    """Return whether a file is Parquet, whatever its name."""
    return _magic(path).startswith(b"PAR1")


def _magic(path: Path) -> bytes:
    if not path.is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise DataError(f"{path} {problem}", "give the path of a saved table or log")
    with path.open("rb") as file:
        return file.read(6)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[BinaryIO, IO[bytes]]]:
    magic = _magic(path)
    try:
        with path.open("rb") as packed, _unpacking(path, magic, packed) as file:
            yield packed, file
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if reason := getattr(error, "strerror", None):
            raise DataError(f"cannot read {path}: {reason}") from None
        raise damaged(path, "compressed") from None


def _unpacking(path: Path, magic: bytes, packed: BinaryIO) -> IO[bytes]:
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        return io.BytesIO(sheet_as_text(path))
    if magic.startswith(b"PK\3\4"):
        with zipfile.ZipFile(packed) as archive:
            if is_workbook(path, archive):
                return io.BytesIO(sheet_as_text(path))
            names = [n for n in archive.namelist() if not re.search("/$|^__MACOSX", n)]
            if len(names) != 1:
                raise DataError(f"{path} is an archive of several files", "unpack it")
            try:
                return archive.open(names[0])
            except RuntimeError:
                raise DataError(
                    f"{path} has a password, or a rare method of compression", "unpack it first"
                ) from None
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        stream: IO[bytes] = pa.input_stream(packed, compression="zstd")
        return stream
    for start, module in {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma}.items():
        if magic.startswith(start):
            unpacked: IO[bytes] = module.open(packed)
            return unpacked
    return packed


def _check_lines(path: Path, data: bytes) -> None:
    start = 0
    while len(data) - start > MAX_LINE_BYTES:
        end = start + MAX_LINE_BYTES + 1
        start = (data.rfind(b"\n", start, end) + 1) or (data.rfind(b"\r", start, end) + 1)
        if not start:
            raise DataError(
                f"{path} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MiB",
                "is it a table or a log?",
            )


def _last_line_end(data: bytes) -> int:
    cut = (data.rfind(b"\n") + 1) or (data.rfind(b"\r") + 1)
    if b'"' in data and data.count(b'"', 0, cut) % 2:
        # That line end is inside quotes, unless the odd quote is a stray one.
        opened = data.rfind(b"\n", 0, data.rfind(b'"', 0, cut)) + 1
        if opened and cut - opened < MAX_LINE_BYTES:
            return opened
    return cut


def _with_line_feeds(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
