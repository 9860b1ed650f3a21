"""The lines of a raw stream's file. One that is damaged is named, and none of it is read."""

import csv
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from harness.core.arrays import Indices
from harness.core.errors import DataError
from harness.core.journal import Stream
from harness.core.notes import Note
from harness.core.recording import STRAY_NS, Recording, row_pattern

BLOCK_BYTES = 8 * 2**20
MAX_LINES_NAMED = 10
# An imported log may be in any order. A date that has lost a digit is off by more than this.
IMPORTED_STRAY_NS = 9 * 10**17


class SoundLines(NamedTuple):
    text: memoryview
    table: pa.Table


def sound_lines(recording: Recording, stream: Stream, notes: list[Note]) -> Iterator[SoundLines]:
    """Yield a stream's rows in blocks, without its header, and add a note of any left out."""
    file = recording.path / stream.file
    if not file.is_file():
        raise DataError(f"{file} is missing, though the journal names it", "restore it")
    names = ["t_ns", *(channel.key for channel in stream.channels)]
    stray_ns = IMPORTED_STRAY_NS if recording.header.kind == "import" else STRAY_NS
    # A wide stream needs larger blocks, or each channel would get only a few rows of one.
    size = BLOCK_BYTES * min(max(len(names) // 16, 1), 8)
    with file.open("rb") as source:
        if not (header := source.readline()).endswith(b"\n"):
            return
        named = [] if _is_header(header, names, file) else [1]
        damaged, first_line = len(named), 2
        for text in _whole_lines(source, size, stream, notes):
            table = _parsed(text, names)
            if table is not None and not _is_stray(table["t_ns"].to_numpy(), stray_ns).any():
                first_line += table.num_rows
                yield SoundLines(text, table)
                continue
            lines = bytes(text).split(b"\n")[:-1]
            is_sound = _is_sound(lines, len(stream.channels), stray_ns)
            bad = np.flatnonzero(~is_sound) + first_line
            named = [*named, *bad.tolist()][:MAX_LINES_NAMED]
            damaged, first_line = damaged + len(bad), first_line + len(lines)
            if is_sound.any():
                text = memoryview(b"".join(lines[i] + b"\n" for i in np.flatnonzero(is_sound)))
                if (table := _parsed(text, names)) is None:
                    raise DataError(f"{file} has a row past the limit of 1 MiB")
                yield SoundLines(text, table)
    if damaged:
        notes.append(Note("damaged_lines", {"file": stream.file, "count": damaged, "at": [*named]}))


def _is_header(line: bytes, names: list[str], file: Path) -> bool:
    """Return False if the first line is damaged. Raise if it is the header of some other table."""
    text = line.decode(errors="surrogateescape").rstrip("\r\n")
    if _cells(text) == names:
        return True
    if not text.isprintable() or ",".join(names).startswith(text.replace('"', "")):
        return False
    raise DataError(
        f"{file}:1 does not have the columns that the journal declares for it", "restore that line"
    )


def _cells(text: str) -> list[str]:
    try:
        return next(csv.reader([text]))
    except csv.Error:
        return []


def _whole_lines(
    source: BinaryIO, size: int, stream: Stream, notes: list[Note]
) -> Iterator[memoryview]:
    """Yield blocks that end with a line. A line that is longer than a block is yielded empty."""
    # Stop at the present end, since a recorder may still be appending.
    offset, end = source.tell(), os.fstat(source.fileno()).st_size
    is_too_long = False
    while data := os.pread(source.fileno(), min(size, end - offset), offset):
        whole = (data.find(b"\n") if is_too_long else data.rfind(b"\n")) + 1
        if whole:
            yield memoryview(b"\n") if is_too_long else memoryview(data)[:whole]
        offset, is_too_long = offset + (whole or len(data)), not whole
    if is_too_long:
        notes.append(Note("last_line_unfinished", {"stream": stream.name}))


def _parsed(text: memoryview, names: list[str]) -> pa.Table | None:
    """Return the lines as a table, or None unless each is a stamp and its numbers."""
    types = dict.fromkeys(names, pa.float64()) | {"t_ns": pa.int64()}
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(text)),
            pyarrow.csv.ReadOptions(column_names=names, block_size=2**20),
            pyarrow.csv.ParseOptions(quote_char=False, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=[""]),
        )
    except pa.ArrowInvalid:
        return None
    return None if table["t_ns"].null_count else table


def _is_sound(lines: list[bytes], channels: int, stray_ns: int) -> NDArray[np.bool_]:
    rows = list(map(row_pattern(channels).fullmatch, lines))
    is_sound = np.array([row is not None for row in rows])
    t_ns = np.array([int(row["t_ns"]) for row in rows if row], dtype=np.intp)
    is_sound[np.flatnonzero(is_sound)[_is_stray(t_ns, stray_ns)]] = False
    return is_sound


def _is_stray(t_ns: Indices, stray_ns: int) -> NDArray[np.bool_]:
    """Mark each stamp that is far from the middle one of itself and its two neighbours."""
    if len(t_ns) < 3 or int(t_ns.max()) - int(t_ns.min()) <= stray_ns:
        return np.zeros(len(t_ns), dtype=np.bool_)
    middle_ns = np.median([t_ns[:-2], t_ns[1:-1], t_ns[2:]], axis=0)
    return np.asarray(np.abs(t_ns - np.pad(middle_ns, 1, mode="edge")) > stray_ns)
