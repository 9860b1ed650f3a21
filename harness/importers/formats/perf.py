"""What `perf stat -I` prints."""

import itertools
import re
from collections.abc import Iterator

import pyarrow as pa

from harness.core.errors import DataError
from harness.importers.log import Format, Log, LogBlock, LogRecord, blocks, number
from harness.tables import text
from harness.tables.times import TimeParser

_COUNT = r"(?P<count>\d[\d.,]*|<not \w+>)"
_PERF_PLACE = r"(?:(?:CPU\d+|(?:S\d+(?:-[A-Z]+\d+)*|N\d+){0}+\d+){0}+)?"
_PERF_FORMS = (
    *(
        re.compile(
            rf" *(?P<time>\d+\.\d{{9}}){s}{_PERF_PLACE.format(s)}(?P<count>\d+(?:\.\d+)?|"
            rf"\d+,\d\d(?={s}[A-Za-z]+{s})|<not \w+>){s}(?:(?P<unit>[A-Za-z]*){s}(?=\D))?"
            rf"(?P<event>\w+/[^/]*/\w*|[^{s}]+)"
        )
        for s in ",;"
    ),
    re.compile(
        rf" *(?P<time>\d+\.\d{{9}}) +{_PERF_PLACE.format(' ')}{_COUNT} +"
        r"(?:(?P<unit>Joules|msec|MiB|ns) +)?(?P<event>[A-Za-z]\S*)"
    ),
)


def _perf_line(line: str) -> re.Match[str] | None:
    return next(filter(None, (form.match(line) for form in _PERF_FORMS)), None)


def _is_perf(head: list[str]) -> bool:
    """Its only header is a comment, which tells it from a long table with such times."""
    rows = [line for line in head[:50] if line.strip() and not line.startswith("#")]
    return bool(rows and _perf_line(rows[0]))


def _perf_intervals(log: Log) -> Iterator[LogRecord]:
    """Add up each event over the CPUs. Counts stay counts for the interval; joules become watts."""
    before_s = 0.0
    matches = filter(None, map(_perf_line, log.lines()))
    for stamp, group in itertools.groupby(matches, lambda match: match["time"]):
        time_s = float(stamp)
        if time_s <= before_s:
            raise DataError(
                f"{text.locate(log.path, stamp)}: the time goes back to {stamp}",
                "put each run of perf in a file of its own",
            )
        values: dict[str, float | None] = {}
        for match in group:
            header, cell = match["event"], match["count"]
            # With a unit perf prints two decimals; every other mark parts thousands.
            decimals = match["unit"] and re.search(r"[.,]\d\d$", cell)
            value = number(re.sub("[.,]", "", cell) + ("e-2" if decimals else ""))
            if re.fullmatch(r"\d+\.\d{4,}", cell):
                value = float(cell)
            if match["unit"] == "Joules":
                header, value = f"{header} [W]", value and value / (time_s - before_s)
            total = values.get(header, 0.0)
            values[header] = None if value is None or total is None else total + value
        before_s = time_s
        yield time_s, values


def _perf(log: Log) -> Iterator[LogBlock]:
    started = re.match(r"# started on (.*)", text.head(log.path)[0])
    if started is None:
        yield from blocks(log.clock("time_s"), _perf_intervals(log))
        return
    start_ns = log.clock("started on").stamps_ns(pa.array([started[1].strip()]))[0]
    clock = TimeParser(log.path, "time_s", start_ns=start_ns.as_py())
    yield from blocks(clock, _perf_intervals(log))


FORMAT = Format("perf", _is_perf, _perf, totals=("power_energy_pkg_w",), site="cpu", averaged=True)
