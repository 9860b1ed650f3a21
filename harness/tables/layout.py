"""Finding the table in a text file: its separator, its header, and where its rows end."""

import csv
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.core.errors import DataError
from harness.core.notes import Note
from harness.core.remedies import command, option
from harness.tables.headers import quantity, unit_named

MAX_COLUMNS = 10_000
MAX_TITLE_LINES = 200
BLANKS = " "
"""The separator of a table whose fields are parted by any run of spaces and tabs."""

# A number, a date or a time of day: what a header does not hold.
_DATUM = re.compile(r"[-+]?[.,]?\d[\d\s.,'/:+TZeE-]*+(\s\S{1,7})?|.*\d:\d\d.*")
_SUMMARY = re.compile(r"(grand )?(totals?|sum|average|avg|mean|median|min|max|count)\b", re.I)


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    """One for each field. It is empty where the header has none."""
    header: str
    """The header's line, which a log may repeat."""
    skip: int
    """The lines before the first row."""
    rows: list[list[str]]
    """The first rows."""


def split(line: str, separator: str) -> list[str]:
    """Return a line's cells."""
    if separator == BLANKS:
        return join_dates(line).split()
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


def join_dates(text: str) -> str:
    """Keep a date and its time of day in one field of a table parted by blanks."""
    return re.sub(r"(?<=[-/.]\d\d) (?=\d\d?:\d\d)|(?<=[/.]\d{4}) (?=\d\d?:\d\d)", "T", text)


def find_layout(path: Path, lines: list[str], columns: Sequence[str] = ()) -> Layout:
    """Find the separator and the header in a file's first lines.

    `columns` are the names for a file that has no header.
    """
    lines = lines[: MAX_TITLE_LINES + 100]
    separators = [s for s in ("\t", ";", "|", ",") if any(s in line for line in lines)]
    for separator in (*separators, BLANKS):
        if layout := _with_separator(path, lines, separator):
            return layout
    if columns:
        return _without_header(path, lines, [*separators, BLANKS], list(columns))
    filled = [i for i, line in enumerate(lines) if line.strip()]
    if len(filled) == 1:
        raise DataError(f"{path} has one line, and so no rows under a header", "export it again")
    first, second = (lines[i].strip() for i in filled[:2])
    if not _DATUM.fullmatch(first) and _DATUM.fullmatch(second) and not set(first) & set(",;\t|"):
        return Layout("\t", [first], first, filled[0] + 1, [[lines[i]] for i in filled[1:]])
    names, cells = split(first, ","), split(second, ",")
    wordy = not any(map(_DATUM.fullmatch, names))
    if wordy and 1 < len(names) < len(cells) and re.search(r"\d,\d+(,|$)", second):
        raise DataError(
            f"{path}:{filled[1] + 1}: {second[:80]!r} has {len(cells)} fields and the header has "
            f"{len(names)}, as when numbers have a decimal comma",
            "write them with a decimal point or in quotes, or name every field in the header",
        )
    raise DataError(
        f"{path} has no header that fits its rows in the first {MAX_TITLE_LINES} lines",
        "put one line of column names, such as time_s,power_w, above rows with as many fields, "
        f"or give {command('import')} the names, as in {option('columns', 'time_s,power_w')}",
    )


def _without_header(
    path: Path, lines: list[str], separators: list[str], names: list[str]
) -> Layout:
    for separator in separators:
        rows = [(i, split(line, separator)) for i, line in enumerate(lines)]
        rows = [(i, row) for i, row in rows if any(map(_DATUM.fullmatch, row))]
        fitting = [(i, row) for i, row in rows if _width(row) <= len(names) <= len(row)]
        if 2 * len(fitting) > len(rows):
            header = separator.join(names)
            return Layout(separator, names, header, fitting[0][0], [row for _, row in fitting])
    raise DataError(
        f"the rows of {path} do not have the {len(names)} fields that {option('columns')} names",
        "give a name for every field, in their order",
    )


def _with_separator(path: Path, lines: list[str], separator: str) -> Layout | None:
    numbered = []
    for number, line in _records(lines):
        cells = split(line, separator)
        if len(cells) > MAX_COLUMNS:
            raise DataError(f"{path} has more than the limit of {MAX_COLUMNS} columns", "drop some")
        if any(cells) and not line.startswith("```"):
            numbered.append((number, cells))
    rows = [cells for _, cells in numbered]
    if (found := _header_row(rows)) is None:
        return None
    at, first = found
    line = lines[numbered[at][0]]  # its last line, if a name has a line break in it
    body = [row for row in rows[first:] if not row[0].startswith("#")] or rows[first:]
    names = rows[at]
    if separator == BLANKS:
        # Names with spaces in them are parted by tabs, or by wider gaps.
        gaps = (r"\s*\t\s*", r"\s{2,}", r"\s+(?![\[(])")
        spellings = (re.split(gap, line.lstrip("# ").strip()) for gap in gaps)
        names = next((cells for cells in spellings if len(cells) == len(body[0])), names)
    width = _width(names)
    fitting = sum(_width(row) <= len(names) and len(row) >= width for row in body[:50])
    if width < 2 or 2 * fitting < len(body[:50]):
        return None
    names = [unicodedata.normalize("NFC", " ".join(name.split())) for name in names]
    names[0] = names[0].lstrip("# ") or names[0]
    names = [re.sub(r"^'(?=[-=+@])", "", name) for name in names]  # as `write_csv` guards them
    if first > at + 1:
        names = list(map(_with_unit, names, rows[at + 1] + [""] * len(names)))
    return Layout(separator, names, line, numbered[first - 1][0] + 1, body)


def _records(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Join the lines that a quoted cell spans. Each record comes with its last line's place."""
    at = 0
    while at < len(lines):
        end = at
        if lines[at].count('"') % 2:
            later = range(at + 1, min(at + 20, len(lines)))
            end = next((i for i in later if lines[i].count('"') % 2), at)
        yield end, " ".join(lines[at : end + 1])
        at = end + 1


def _header_row(rows: list[list[str]]) -> tuple[int, int] | None:
    """Return the places of the header and of the first row: the widest words above numbers."""
    wordy = [not any(map(_DATUM.fullmatch, row)) for row in rows]
    found = []
    for i in range(min(len(rows) - 1, MAX_TITLE_LINES)):
        if wordy[i] and not wordy[i + 1]:
            under_names = i > 0 and wordy[i - 1] and _is_unit_row(rows[i], rows[i - 1])
            found.append((i - under_names, i + 1))
    usual = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
    first = next((i for i, row in enumerate(rows[:-1]) if len(row) == usual), None)
    if found:
        widest = max(found, key=lambda places: min(_width(rows[places[0]]), usual))
        if first is None or widest[0] <= first + 20 or not _names_over_numbers(rows, first):
            return widest
    # A table of words alone, or one with numbers among its names.
    if first is not None and (all(wordy) or _names_over_numbers(rows, first)):
        return first, first + 1
    return None


def _names_over_numbers(rows: list[list[str]], at: int) -> bool:
    name, below = rows[at][0], rows[at + 1][0]
    return bool(name and not _DATUM.fullmatch(name) and _DATUM.fullmatch(below))


def _is_unit_row(row: list[str], above: list[str]) -> bool:
    cells = [cell for cell in row if cell.strip("-")]
    units = [cell for cell in cells if unit_named(cell) or re.fullmatch(r"[\[(].*[\])]", cell)]
    return (
        _width(above) >= _width(row)
        and all(above[1 : _width(row)])
        and (2 * len(units) >= len(cells))
    )


def _with_unit(name: str, cell: str) -> str:
    word = cell.strip("[]() ")
    named = quantity(name)
    if (unit := unit_named(word, named.unit)) is None:
        is_unknown = named.unit and not named.stated and word.strip("-")
        return f"{name} [{word}]" if is_unknown else name
    if not (unit.outcome or unit.unit in ("s", "V") or (unit.scale, unit.offset) != (1, 0)):
        return name
    return name if named.stated and named == unit else f"{name} [{word}]"


def _width(row: list[str]) -> int:
    return next((len(row) - i for i, cell in enumerate(reversed(row)) if cell), 0)


def is_remark(cells: list[str], layout: Layout) -> bool:
    """Tell a comment, a marker or a message from a row that does not fit the header."""
    if not any(cells) or cells[0].startswith(("#", "```")):
        return True
    if _starts_with_datum(layout):
        return bool(cells[0]) and not re.match(r"[-+.,]?\d", cells[0])
    return _width(cells) == 1 or not any(map(_DATUM.fullmatch, cells))


def _starts_with_datum(layout: Layout) -> bool:
    return bool(_DATUM.fullmatch(layout.rows[0][0]))


def trim_end(lines: list[str], layout: Layout) -> tuple[int, Note | None]:
    """Return how many of a file's last lines hold rows, and why the rest were left out."""
    rows = [split(line, layout.separator) for line in lines]
    keep, why = len(rows), None
    if any(rows[-1]) and _is_torn(rows, layout):
        keep, why = keep - 1, Note("last_line_cut_short", {"line": repr(lines[-1][:80])})
    while keep and not lines[keep - 1].count('"') % 2:
        if not (_is_footer(rows[keep - 1], layout) or _is_total(rows[:keep], layout)):
            break
        keep -= 1
        if any(rows[keep]):
            why = why or Note("closing_line_left_out", {"line": repr(lines[keep][:80])})
    return keep, why


def _is_footer(cells: list[str], layout: Layout) -> bool:
    if not any(cells) or (_width(cells) == 1 < len(layout.names) and is_remark(cells, layout)):
        return True
    if _SUMMARY.match(next(filter(None, cells))):
        return _starts_with_datum(layout) or sum(map(bool, cells)) < sum(map(bool, layout.rows[0]))
    return False


def _is_total(rows: list[list[str]], layout: Layout) -> bool:
    """Judge a last row that is as full as the others. A workload may be called `sum`."""
    *earlier, last = rows
    words = ((at, cell) for at, cell in enumerate(last) if cell and not _DATUM.fullmatch(cell))
    at, label = next(words, (0, ""))
    if not _SUMMARY.fullmatch(label.rstrip(": ")):
        return False
    if any(row[at : at + 1] == [label] for row in (*layout.rows[:50], *earlier) if row != last):
        return False  # one series among others, such as a meter's `total`
    if re.match("grand|total|average", label.lower()):
        return True
    for at, cell in enumerate(last):
        column = [row[at].replace(",", ".") for row in earlier if len(row) > at]
        values = [float(value) for value in column if re.fullmatch(r"-?\d+(\.\d+)?", value)]
        if len(set(values)) > 2 and re.fullmatch(r"-?\d+([.,]\d+)?", cell):
            stated = float(cell.replace(",", "."))
            if any(math.isclose(stated, sum(values) / n, rel_tol=1e-3) for n in (1, len(values))):
                return True
    return False


def _is_torn(rows: list[list[str]], layout: Layout) -> bool:
    """Judge a last line that has no line end. Editors leave those too, so it needs evidence."""
    last, width = rows[-1], _width(layout.names)
    if len(last) < width:
        return not is_remark(last, layout)
    earlier = [row[width - 1] for row in rows[:-1] if len(row) >= width and row[width - 1]]
    value = last[width - 1]
    if not re.fullmatch(r"-?\d*[.,]?", value) or len(earlier) < 3:
        return False
    if value.endswith((".", ",", "-")):
        return True
    # A `41.2` torn to `4` is a fraction of every reading before it.
    whole = [re.match(r"-?(\d{1,20})", cell) for cell in earlier]
    shorter = bool(value) and all(m and int(m[1]) > 4 * abs(int(value[:20])) > 0 for m in whole)
    return shorter and (len(earlier) >= 10 or all(re.search(r"[.,]\d", c) for c in earlier))
