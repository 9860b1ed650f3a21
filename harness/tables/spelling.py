"""Cells as people type them become numbers, or stay text."""

import re
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from harness.core.errors import DataError
from harness.tables.headers import quantity, unit_named
from harness.tables.text import locate

_MISSING = (
    r"(?i)^([-\x{2013}\x{2014}?_.]*|[\[<(]?(na|n/a|n\.a\.|[-+]?nan|null|none|nil|missing|no data|"
    r"no reading|not (supported|counted|available)|unknown error|disabled|"
    r"unavailable|unknown|undefined|[-+]?inf(inity)?)[\]>)]?|"
    r"#[a-z/0]+[!?]?)$"
)
_NUMBER = (
    r"^(?P<number>[-+]?(?:\d{1,3}(?:[ '\x{2019}]\d{3})+(?:[.,]\d*)?|\d[\d.,]*|[.,]\d+)"
    r"(?:[eE][-+]?\d+)?)(?P<gap> ?)(?P<unit>[\pL%°\x{fffd}][\pL/ ]{0,9})?$"
)
# What a number looks like with each decimal mark. `1,234` and `1.234` fit both.
_WITH_MARK = {
    mark: rf"^[-+]?(\d*|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d+)?$"
    for mark, group in (".,", ",.")
}


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the decimal marks that some cell leaves in no doubt."""
    marks = set()
    for cell in cells:
        number = re.sub(r"\s|(?<=\d)\s*[^\W\deE]+$", "", cell)
        fitting = [mark for mark, pattern in _WITH_MARK.items() if re.match(pattern, number)]
        if len(fitting) == 1:
            marks.add(fitting[0])
    return marks


def tidy_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Trim each cell, and make an empty one missing. `None` can be a workload's name."""
    if not pc.all(pc.ascii_is_printable(column)).as_py():
        column = pc.replace_substring(pc.utf8_normalize(column, "NFC"), "\xa0", " ")
    column = pc.utf8_trim(column, " \t\n\0")
    if pc.any(pc.starts_with(column, "'")).as_py():  # as `write_csv` guards a formula
        column = pc.replace_substring_regex(column, r"^'([-=+@\t\r])", r"\1")
    return pc.if_else(pc.equal(column, ""), None, column)


def numbers(
    path: Path, name: str, column: pa.ChunkedArray, marks: set[str], *, required: bool = False
) -> tuple[pa.ChunkedArray, str] | None:
    """Return a text column as numbers, and the unit typed beside them; None if it is words.

    `marks` are the decimal marks seen elsewhere in the file.
    """
    numeric = pc.match_substring_regex(_plain(column[:1000]), f"{_NUMBER}|{_MISSING}")
    if not (required or pc.any(numeric).as_py()):
        return None
    # Each spelling is judged once, since readings repeat.
    spellings = pc.unique(column)
    cells = _plain(spellings)
    cells = pc.if_else(pc.match_substring_regex(cells, _MISSING), None, cells)
    parts = pc.extract_regex(cells, _NUMBER)
    digits = pc.replace_substring_regex(pc.struct_field(parts, "number"), r"[ '\x{2019}]", "")
    suffixes = pc.struct_field(parts, "unit")
    fits = {mark: pc.match_substring_regex(digits, form) for mark, form in _WITH_MARK.items()}
    good = pc.fill_null(pc.or_(*fits.values()), False)
    words = [word for word in pc.unique(suffixes).to_pylist() if word]
    if unknown := [word for word in words if unit_named(word, quantity(name).unit) is None]:
        # `12 MB` throughout is a number; `2d` and `4k` are names.
        spaced = pc.all(pc.equal(pc.struct_field(parts, "gap"), " ")).as_py()
        if len(words) > 1 or not spaced or quantity(name).unit:
            good = pc.and_(good, pc.invert(pc.is_in(suffixes, pa.array(unknown))))
    places = pc.index_in(column, spellings)
    bad = pc.and_(pc.is_valid(cells), pc.invert(good))
    if pc.any(bad).as_py():
        n_bad, n_good = (pc.sum(pc.take(mask, places)).as_py() for mask in (bad, good))
        typed = quantity(name).outcome and pc.any(pc.is_valid(parts)).as_py()
        if not (required or typed or (n_bad < n_good and n_bad <= max(1, n_good // 20))):
            return None
        value = pc.filter(spellings, bad)[0].as_py()
        raise DataError(
            f"{locate(path, value)}: {value[:80]!r} in column {name!r} is not a number",
            "correct it, or leave the cell empty",
        )
    mark = _mark(path, name, spellings, fits, marks)
    digits = pc.replace_substring(digits, "," if mark == "." else ".", "")
    digits = pc.utf8_ltrim(pc.replace_substring(digits, ",", "."), "+")
    whole = pc.all(pc.match_substring_regex(digits, r"^-?(\d{1,18}|[1-8]\d{18})$")).as_py()
    values = pc.cast(digits, pa.int64() if whole else pa.float64())
    values, unit = _in_one_unit(path, name, spellings, values, suffixes, words)
    return pc.take(values, places), unit


def _plain(cells: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(pc.utf8_normalize(cells, "NFKC"))
    return pc.replace_substring(trimmed, "\N{MINUS SIGN}", "-")


def _mark(
    path: Path, name: str, cells: pa.Array, fits: dict[str, pa.Array], marks: set[str]
) -> str:
    possible = {mark for mark, fit in fits.items() if pc.all(fit, min_count=0).as_py()}
    if len(possible) == 1:
        return possible.pop()
    marked = pc.filter(cells, pc.match_substring_regex(cells, r"\d[.,]\d"))
    if possible and len(marks) == 1:
        return next(iter(marks))
    if possible and not (len(marked) and (marks or "," in marked[0].as_py())):
        return "."
    if not possible:
        marked = pc.filter(cells, pc.invert(fits["," if marks == {","} else "."]))
    value = marked[0].as_py()
    raise DataError(
        f"{locate(path, value)}: cannot tell the decimal mark of {value!r} in column {name!r}",
        "save the numbers with a decimal point and no thousands separator",
    )


def _in_one_unit(
    path: Path, name: str, cells: pa.Array, values: pa.Array, suffixes: pa.Array, words: list[str]
) -> tuple[pa.Array, str]:
    """Bring `1.2 kW` to the header's unit. Return the unit too, if the header has none."""
    header = quantity(name)
    units = {word: unit for word in words if (unit := unit_named(word, header.unit))}
    if not units:
        return values, ""
    base = header.unit if header.stated else next(iter(units.values())).unit
    for word, unit in units.items():
        if unit.unit != base:
            value = pc.filter(cells, pc.equal(suffixes, word))[0].as_py()
            raise DataError(
                f"{locate(path, value)}: {value!r} in column {name!r} is not in {base}",
                "correct the value or the header",
            )
    places = pc.fill_null(pc.index_in(suffixes, pa.array(list(units))), len(units))
    scales = [unit.scale / header.scale for unit in (*units.values(), header)]
    offsets = [(unit.offset - header.offset) / header.scale for unit in (*units.values(), header)]
    values = pc.multiply(pc.cast(values, pa.float64(), safe=False), pc.take(scales, places))
    return pc.add(values, pc.take(offsets, places)), "" if header.stated else base
