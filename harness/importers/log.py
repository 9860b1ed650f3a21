"""What every format is given, and what it gives back."""

import csv
import fnmatch
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from harness.core.channel import ORIGIN_COLUMNS, table_origin
from harness.core.errors import DataError
from harness.core.journal import Status
from harness.core.notes import Note
from harness.importers.energy import EnergyKind
from harness.tables import text
from harness.tables.headers import Quantity, bare, fold, unit_given
from harness.tables.reading import TableReader, about_file
from harness.tables.times import TimeParser, is_date

RECORDS_A_BLOCK = 20_000
NODE = "node"
"""The node of logs that name none."""
_Told = TypeVar("_Told")


@dataclass(frozen=True)
class ImportOptions:
    """What a log does not say about itself."""

    power: tuple[str, ...] = ()
    units: dict[str, str] = field(default_factory=dict)
    """For a column, or a pattern such as `PSU*_Power`, the unit of its values."""
    energy: dict[str, EnergyKind] = field(default_factory=dict)
    """For a column of energy, or a pattern, whether it is a counter."""
    series: tuple[str, ...] = ()
    """The columns that part rows into series."""
    turns: int | None = None
    """How many series take turns in rows that no column parts."""
    columns: tuple[str, ...] = ()
    """The names for a log that has no header."""
    zone: tzinfo | None = None
    day_first: bool | None = None
    time_column: str | None = None
    start_ns: int | None = None
    """When a log that has no dates began."""
    period_s: float | None = None
    """The time between the readings of a log that has no times."""


@dataclass(frozen=True)
class RunEvent:
    """One phase of a run, as a table states it."""

    start_ns: int
    end_ns: int
    workload: str | None
    run: int | None
    phase: str
    node: str | None = None
    warmup: bool = False
    status: Status = "ok"
    suspect: bool = False


@dataclass(frozen=True)
class LogBlock:
    """Readings of one node that share their stamps. The headers tell the units."""

    t_ns: pa.Array
    columns: dict[str, pa.Array]
    node: str | None = None
    series: str = ""
    """What tells these columns from others of the same names, such as `gpu0`."""


@dataclass
class Log:
    """One file that is being imported, and what has been learnt of it."""

    path: Path
    settings: ImportOptions
    notes: list[Note] = field(default_factory=list)
    keys: dict[str, None] = field(default_factory=dict)
    """The columns that parted its rows into series."""
    events: list[RunEvent] = field(default_factory=list)
    """The runs that the log itself labels."""
    clocks: list[TimeParser] = field(default_factory=list)
    simulated: bool = False
    """Whether it says of any row that it is simulated, as harness's own tables do."""
    energy_kinds: dict[str, EnergyKind] = field(default_factory=dict)
    """What earlier series have shown of each column of energy."""
    in_joules: set[str] = field(default_factory=set)
    """The columns with no unit that are taken as joules."""
    shift_ns: int = 0
    """How much later than other logs it starts, if it has no dates."""
    _noted: set[str] = field(default_factory=set)

    def tables(self) -> Iterator[pa.Table]:
        """Yield the log as a table, in batches."""
        reader = TableReader(self.path, columns=self.settings.columns)
        yield from reader.batches()
        for note in reader.notes:
            self.note(note)

    def read_origin(self, table: pa.Table) -> None:
        """Find whether a batch says that any of its rows is simulated."""
        for name in table.column_names:
            if fold(name) in ORIGIN_COLUMNS:
                self.simulated |= table_origin(table[name].unique().to_pylist()) == "simulated"

    def clock(self, header: str, *, day_first: bool | None = None) -> TimeParser:
        """Return a parser for one time column of this log."""
        order = self.settings.day_first if day_first is None else day_first
        start_ns = (self.settings.start_ns or 0) + self.shift_ns
        self.clocks.append(TimeParser(self.path, header, self.settings.zone, order, start_ns))
        self.clocks[-1].unit = self.told_unit(header) or self.clocks[-1].unit
        return self.clocks[-1]

    def told_unit(self, *headers: str) -> Quantity | None:
        """Return the unit that the user gave for a column, if any."""
        word = told(self.settings.units, *headers)
        return unit_given(word) if word else None

    def note(self, note: Note) -> None:
        """Keep a note about this file, once."""
        if repr(note) not in self._noted:
            self._noted.add(repr(note))
            self.notes.append(about_file(note, self.path.name))

    def lines(self) -> Iterator[str]:
        """Yield whole lines. A program ends each of its lines, so one with no end is torn."""
        for line in text.lines(self.path):
            if line.endswith("\n") or line.rstrip().endswith(("}", ";", "| ok")):
                yield line.rstrip()
            elif line.strip():
                self.note(Note("last_line_without_end", {"line": repr(line[:80])}))

    def rows(self, separator: str) -> Iterator[list[str]]:
        """Yield the cells of each line that has any."""
        try:
            for row in csv.reader(self.lines(), delimiter=separator, skipinitialspace=True):
                if any(row):
                    yield [cell.strip() for cell in row]
        except csv.Error:
            raise text.unclosed_quote(self.path) from None

    def readings(self, names: list[str], cells: list[str]) -> dict[str, float | None]:
        """Return a row's numbers by their names. A field with no name is left out."""
        if any(names[len(cells) :]) or any(cells[len(names) :]):
            raise DataError(
                f"{self.path}: the row that starts {' '.join(cells[:3])[:80]!r} has {len(cells)} "
                f"fields, and the header has {len(names)}",
                "correct or delete that line",
            )
        return {name: number(cell) for name, cell in zip(names, cells, strict=False) if name}

    def period_s(self, usual_s: float) -> float:
        """Return the step of a log that has no times: the user's, or else the tool's usual one."""
        if self.settings.period_s is None:
            self.note(Note("no_times", {"period_s": usual_s}))
        return self.settings.period_s or usual_s


@dataclass(frozen=True)
class Format:
    """How one tool's logs are recognised and read."""

    name: str
    recognises: Callable[[list[str]], bool]
    """Judges a file by its first lines."""
    read: Callable[[Log], Iterator[LogBlock]]
    totals: tuple[str, ...] = ()
    """Patterns for the name of the channel that is customarily the total, the best first."""
    adds: bool = False
    """Channels that fit one pattern are parts that do not overlap, and the total is their sum."""
    site: str = ""
    """What that total covers."""
    meter: bool = False
    """Everything in it is a meter's reading, so nothing is a feature."""
    averaged: bool = False
    """Its watts are means since the previous reading."""
    energy: EnergyKind | None = None
    """What its columns of energy hold."""

    def total_rank(self, channel: str) -> int | None:
        """Return which of `totals` a channel's name fits, if any."""
        fitting = (i for i, form in enumerate(self.totals) if re.fullmatch(form, channel.lower()))
        return next(fitting, None)


LogRecord = tuple[str | float, dict[str, float | None]]
"""A time as it was written, and a value for each header."""


def blocks(
    clock: TimeParser, records: Iterable[LogRecord], node: str | None = None
) -> Iterator[LogBlock]:
    """Gather a log's records into blocks."""
    headers: dict[str, None] = {}
    remaining = iter(records)
    while batch := list(itertools.islice(remaining, RECORDS_A_BLOCK)):
        for _, values in batch:
            if not values.keys() <= headers.keys():
                headers |= dict.fromkeys(values)
        table = pa.array(
            [values for _, values in batch], pa.struct([(h, pa.float64()) for h in headers])
        )
        alike = itertools.groupby((stamp for stamp, _ in batch), type)
        stamps_ns = pa.concat_arrays([clock.stamps_ns(pa.array(same)) for _, same in alike])
        yield LogBlock(stamps_ns, {header: table.field(header) for header in headers}, node)


SeriesReading = tuple[str | None, str, str, str | float, float | None]
"""A node, a series, a header, a time as it was written, and a value."""


def series_blocks(clock: TimeParser, readings: Iterable[SeriesReading]) -> Iterator[LogBlock]:
    """Gather readings, of which each series has its own times, into blocks."""
    remaining = iter(readings)
    while batch := list(itertools.islice(remaining, 10 * RECORDS_A_BLOCK)):
        found: dict[tuple[str | None, str, str], list[tuple[str | float, float | None]]] = {}
        for node, series, header, stamp, value in batch:
            found.setdefault((node, series, header), []).append((stamp, value))
        for (node, series, header), own in found.items():
            stamps, values = zip(*own, strict=True)
            t_ns = clock.stamps_ns(pa.array(stamps))
            yield LogBlock(t_ns, {header: pa.array(values, pa.float64())}, node, series)


def has_fields(head: list[str], *fields: str) -> bool:
    """Return whether one of a file's first lines holds all these names."""
    return any(all(field in line for field in fields) for line in head[:20])


def separator_of(header: str) -> str:
    """Return what parts the names in a tool's header."""
    return max(",;\t", key=header.count)


def time_in(line: str) -> str | float | None:
    """Return the time on a line that a shell loop printed before a tool's output."""
    cell = re.sub(r"(?i)^[\s#=-]*((timestamp|time|date)\s*[|:=]?)?\s*", "", line).rstrip(" \t=-")
    if re.fullmatch(r"\d{10}(\.\d+)?|\d{13}", cell):
        return float(cell)
    return cell if ":" in cell and is_date(cell) else None


def told(options: Mapping[str, _Told], *headers: str) -> _Told | None:
    """Return what the user said of the column that has these spellings, if anything."""
    return next((options[key] for key in options for header in headers if fits(key, header)), None)


def means(name: str, header: str) -> bool:
    """Tell whether a name that the user typed is this header, with or without its unit."""
    return fold(name) in (fold(header), fold(bare(header)))


def fits(pattern: str, header: str) -> bool:
    """Return whether a name that the user typed, in which `*` is any text, fits a header."""
    if "*" in pattern:
        return fnmatch.fnmatch(header.lower(), pattern.lower().replace("[", "[[]"))
    return means(pattern, header)


def number(cell: str) -> float | None:
    """Read a number that a program printed, with a decimal point or comma."""
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
