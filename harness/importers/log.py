"""What every format is given, and what it gives back."""

import fnmatch
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path

import pyarrow as pa

from harness.core.channel import ORIGIN_COLUMNS, table_origin
from harness.core.journal import Status
from harness.core.notes import Note
from harness.tables import text
from harness.tables.headers import Quantity, bare, fold, unit_named
from harness.tables.reading import about_file
from harness.tables.times import TimeParser

RECORDS_A_BLOCK = 20_000


@dataclass(frozen=True)
class ImportOptions:
    """What a log does not say about itself."""

    power: tuple[str, ...] = ()
    units: dict[str, str] = field(default_factory=dict)
    """For a column, or a pattern such as `PSU*_Power`, the unit of its values."""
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


@dataclass
class Log:
    """One file that is being imported, and what has been learnt of it."""

    path: Path
    settings: ImportOptions
    notes: list[Note] = field(default_factory=list)
    events: list[RunEvent] = field(default_factory=list)
    """The runs that the log itself labels."""
    clocks: list[TimeParser] = field(default_factory=list)
    simulated: bool = False
    """Whether it says of any row that it is simulated, as harness's own tables do."""

    def read_origin(self, table: pa.Table) -> None:
        """Find whether a batch says that any of its rows is simulated."""
        for name in table.column_names:
            if fold(name) in ORIGIN_COLUMNS:
                self.simulated |= table_origin(table[name].unique().to_pylist()) == "simulated"

    def clock(self, header: str, *, day_first: bool | None = None) -> TimeParser:
        """Return a parser for one time column of this log."""
        order = self.settings.day_first if day_first is None else day_first
        start_ns = self.settings.start_ns or 0
        self.clocks.append(TimeParser(self.path, header, self.settings.zone, order, start_ns))
        self.clocks[-1].unit = self.told_unit(header) or self.clocks[-1].unit
        return self.clocks[-1]

    def told_unit(self, header: str) -> Quantity | None:
        """Return the unit that the user gave for a column, if any."""
        units = self.settings.units
        return next((unit_named(units[key]) for key in units if fits(key, header)), None)

    def note(self, note: Note) -> None:
        """Keep a note about this file, once."""
        if (note := about_file(note, self.path.name)) not in self.notes:
            self.notes.append(note)

    def lines(self) -> Iterator[str]:
        """Yield whole lines. A program ends each of its lines, so one with no end is torn."""
        for line in text.lines(self.path):
            if line.endswith("\n") or line.rstrip().endswith(("}", ";", "| ok")):
                yield line.rstrip()
            elif line.strip():
                self.note(Note("last_line_without_end", {"line": repr(line[:80])}))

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
    total: str = "(?!)"
    """A pattern for the name of the channel that is customarily the total."""
    site: str = ""
    """What that total covers."""
    meter: bool = False
    """Everything in it is a meter's reading, so nothing is a feature."""
    averaged: bool = False
    """Its watts are means since the previous reading."""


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


def means(name: str, header: str) -> bool:
    """Tell whether a name that the user typed is this header, with or without its unit."""
    return fold(name) in (fold(header), fold(bare(header)))


def fits(pattern: str, header: str) -> bool:
    """Return whether a name that the user typed, in which `*` is any text, fits a header."""
    if "*" in pattern:
        return fnmatch.fnmatch(header.lower(), pattern.lower())
    return means(pattern, header)


def number(cell: str) -> float | None:
    """Read a number that a program printed, with a decimal point or comma."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None
