"""A workbook's one table as text, which is then read as any other."""

import csv
import functools
import io
import zipfile
from datetime import timedelta
from pathlib import Path

from harness.core.errors import DataError

MAX_UNPACKED_BYTES = 2**29
_MARKS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


def is_workbook(path: Path, archive: zipfile.ZipFile) -> bool:
    """Return whether a zip archive is a workbook. One that is too large is refused."""
    if _MARKS.isdisjoint(archive.namelist()):
        return False
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise DataError(
            f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20} MiB for a "
            "workbook",
            "save the sheet as CSV",
        )
    return True


def sheet_as_text(path: Path) -> bytes:
    """Return the only sheet that has rows of numbers, with tabs between its cells."""
    status = path.stat()
    return _sheet_as_text(path, (status.st_ino, status.st_size, status.st_mtime_ns))


@functools.lru_cache(1)  # a file is opened several times: for its format, its header and its rows
def _sheet_as_text(path: Path, _version: tuple[int, int, int]) -> bytes:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for name in book.sheet_names
        }
    except CalamineError:
        raise DataError(
            f"{path} is not a readable workbook: it is damaged, or has a password", "save it as CSV"
        ) from None
    filled = [name for name, rows in sheets.items() if rows]
    tables = [
        name
        for name in filled
        if sum(any(isinstance(cell, int | float) for cell in row) for row in sheets[name]) > 1
    ] or filled
    if len(tables) > 1:
        raise DataError(
            f"{path} has several sheets of numbers: {', '.join(tables[:20])}",
            "save the one that you mean by itself",
        )
    out = io.StringIO()
    rows = (map(_spelt, row) for name in tables for row in sheets[name])
    csv.writer(out, delimiter="\t", lineterminator="\n").writerows(rows)
    return out.getvalue().encode()


def _spelt(cell: object) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if not isinstance(cell, float):
        return str(cell)
    if cell.is_integer():
        return str(int(cell))
    # Three decimals could be taken for thousands beside text that has a decimal comma.
    return f"{cell}0" if str(cell)[-4:-3] == "." and "e" not in str(cell) else str(cell)
