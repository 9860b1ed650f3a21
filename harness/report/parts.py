"""The parts of a page: sections, tables and their cells."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import NamedTuple

import pandas as pd

from harness.core import formatting
from harness.report.figures import Dot, Figure

MAX_TABLE_ROWS = 500
MAX_OPEN_ROWS = 8
MAX_DIGITS = 6


class Cell(NamedTuple):
    """What a table shows, and the number that it is sorted by, if it is one."""

    text: str
    value: float | None = None


@dataclass(frozen=True)
class ReportTable:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    total: int
    opened: bool = False
    caption: str = ""

    @property
    def numeric(self) -> list[bool]:
        columns = zip(*self.rows, strict=True)
        return [any(cell.value is not None for cell in column) for column in columns]

    @property
    def has_watts(self) -> bool:
        """Whether any column is of power or energy."""
        return any(unit in header for header in self.headers for unit in ("(W", "(J", "Wh)"))


@dataclass(frozen=True)
class Section:
    title: str
    figures: list[Figure]
    tables: list[ReportTable] = field(default_factory=list)
    lead: str = ""


@dataclass(frozen=True)
class Answer:
    """What the page leads with: one sentence, its table, and what else the table shows."""

    sentence: str
    tables: list[ReportTable] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)


def table(
    title: str,
    headers: Sequence[str],
    rows: Sequence[Sequence[object]],
    *,
    opened: bool = False,
    caption: str = "",
    total: int = 0,
) -> list[ReportTable]:
    """Return the table without its empty columns, or none if it has no rows.

    `total` is how many rows there are, if not all are given.
    """
    shown = [[cell(value) for value in row] for row in rows[:MAX_TABLE_ROWS]]
    kept = [i for i in range(len(headers)) if any(row[i].text for row in shown)]
    if not kept:
        return []
    cells, named = [[row[i] for i in kept] for row in shown], [headers[i] for i in kept]
    return [ReportTable(title, named, cells, max(total, len(rows)), opened, caption)]


def frame_rows(frame: pd.DataFrame) -> list[list[object]]:
    """Return the rows of a frame, with None for what is missing."""
    return list(frame.astype(object).where(frame.notna(), None).to_numpy().tolist())


def cell(value: object) -> Cell:
    """Show one value of a table, which is empty if it is missing."""
    if isinstance(value, Cell):
        return value
    text = formatting.cell(value, missing="", grouped=True)
    is_number = bool(text) and isinstance(value, Real) and not isinstance(value, bool)
    return Cell(text, float(value)) if is_number else Cell(text)  # type: ignore[arg-type]


def exact(value: object) -> Cell:
    """Show a parameter with all its digits, since a rounded one is another setting."""
    shown = cell(value)
    if shown.value is None or not isinstance(value, float):
        return shown
    return Cell(str(value).removesuffix(".0"), shown.value)


def mean_cell(value: float, half_interval: float) -> Cell:
    """Show a mean as `696 ± 27`: the interval to two digits, and the mean to the same place."""
    if not (math.isfinite(value) and 0 < half_interval < math.inf):
        is_large = 1000 <= abs(value) < 1e15
        return Cell(f"{value:,.0f}", float(value)) if is_large else cell(float(value))
    places = 1 - math.floor(math.log10(half_interval))
    places = max(min(places, MAX_DIGITS - 1 - math.floor(math.log10(abs(value) or 1))), 0)
    half_interval = max(half_interval, 10**-places)
    return Cell(f"{value:,.{places}f} ± {half_interval:,.{places}f}", float(value))


def rounded(value: float) -> str:
    """Show a figure of a tile or a caption, to three digits."""
    return formatting.number(value, 3, grouped=True)


def with_unit(quantity: str, unit: str) -> str:
    """Put a unit, if there is one, in brackets after its quantity."""
    return f"{quantity} ({unit})" if unit else quantity


def first_of(shown: int, total: int, what: str, which: str = "first") -> str:
    """Return the sentence that owns up to what a figure leaves out."""
    return f" The {which} {shown:,} of {total:,} {what} are shown." if total > shown else ""


def mean_dot(row: str, value: float, half_interval: float) -> Dot:
    """Return a mean with its interval, for a figure."""
    text = mean_cell(value, half_interval).text
    return Dot(row, value, value - half_interval, value + half_interval, text)
