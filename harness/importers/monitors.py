"""The logs of programs that run on the node: turbostat, PMT, perf and sysstat."""

import itertools
import re
from collections.abc import Iterator

import pyarrow as pa

from harness.core.errors import DataError
from harness.importers.log import Format, Log, LogBlock, LogRecord, blocks, number
from harness.tables import text
from harness.tables.times import TimeParser

_TOPOLOGY = ("Package", "Node", "Die", "L3", "Core", "CPU", "APIC", "X2APIC", "usec")
_TIME_OF_DAY = "Time_Of_Day_Seconds"


def _is_turbostat_header(line: str) -> bool:
    known = {"Avg_MHz", "Bzy_MHz", "Busy%", "PkgWatt", "Pkg_J"}
    return not (known.isdisjoint(line.split()) or re.search(r"(?i)[,;]|\btime(_s|stamp)?\b", line))


def _turbostat(log: Log) -> Iterator[LogRecord]:
    """Read the summary row of each interval. The rows of single CPUs are left out."""
    names: list[str] = []
    period_s, before_s = 5.0, None
    for line in log.lines():
        cells = line.split()
        if cells and cells[0][0].isalpha():
            if _is_turbostat_header(line):
                names = cells
            elif interval := re.match(r"Measurement interval: (\d+\.?\d*)", line):
                period_s = float(interval[1])
            continue
        row = dict(zip(names, cells, strict=False))
        if not cells or len(cells) != len(names) or row.get("CPU", row.get("Core", "-")) != "-":
            continue
        if _TIME_OF_DAY not in row:
            time_s = (before_s or 0) + log.period_s(period_s)
        elif (time_s := number(row.pop(_TIME_OF_DAY))) is None:  # type: ignore[assignment]
            continue
        values = {name: number(cell) for name, cell in row.items() if name not in _TOPOLOGY}
        for name in [name for name in values if name.endswith("_J")]:  # as --Joules prints
            joules, elapsed_s = values.pop(name), time_s - (before_s or time_s)
            known = joules is not None and elapsed_s > 0
            values[f"{name[:-2]}Watt"] = (joules or 0) / elapsed_s if known else None
        before_s = time_s
        yield time_s, values


def _is_pmt(head: list[str]) -> bool:
    sensor = r"(gpu|module)_(instant|average)|package-\d+|dram(-\d+)?|psys|device"
    return bool(re.fullmatch(rf"timestamp( [\w-]+)*? ({sensor})( [\w-]+)* *", head[0][:2000]))


def _pmt(log: Log) -> Iterator[LogRecord]:
    lines = log.lines()
    headers = [f"{name} [W]" for name in next(lines, "").split()[1:]]
    for line in lines:
        stamp, *cells = line.split() or [""]
        if (time_s := number(stamp)) is not None and len(cells) == len(headers):
            yield time_s, dict(zip(headers, map(number, cells), strict=True))
        elif stamp:
            log.note("markers and other lines that are not readings were left out")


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
                f"{text.locate(log.path, stamp)}: the time goes back to {stamp}; "
                "put each run of perf in a file of its own"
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


_SADF_ROW = re.compile(r"[^;#]+;\d+;(\d{4}-\d\d-\d\d [\d:]{8}( \w+)?|\d{10});")
# What `sar -u` and `sar -u ALL` print, for a file that has lost its header.
_SAR_CPU = {
    7: "CPU %user %nice %system %iowait %steal %idle",
    11: "CPU %usr %nice %sys %iowait %steal %irq %soft %guest %gnice %idle",
}


def _is_sadf(head: list[str]) -> bool:
    return head[0].startswith("# hostname;interval;timestamp") or bool(_SADF_ROW.match(head[0]))


def _sadf_rows(log: Log) -> Iterator[tuple[tuple[str, ...], str, dict[str, float | None]]]:
    names: tuple[str, ...] = ()
    host = None
    for line in log.lines():
        cells = line.split(";")
        if line.startswith("# hostname"):
            names = tuple(cells[3:])
        elif _SADF_ROW.match(line):
            names = names or tuple(_SAR_CPU.get(len(cells) - 3, "").split())
            if len(names) != len(cells) - 3 or cells[0] != (host := host or cells[0]):
                raise DataError(
                    f"{text.locate(log.path, line)}: this row does not fit the header, or is of "
                    "another host; keep the `# hostname;...` lines, and one host in a file"
                )
            row = dict(zip(names, cells[3:], strict=True))
            item = ""
            if names[0].isupper():  # CPU, IFACE, DEV...
                item = row.pop(names[0])
                item = "" if item in ("-1", "all") else f"{names[0]}{item} "
            values = {
                item + re.sub(r"^%(.*)", r"\1 [%]", name).replace("/", " per "): number(cell)
                for name, cell in row.items()
            }
            yield names, cells[2], values


def _sadf(log: Log) -> Iterator[LogBlock]:
    for _, section in itertools.groupby(_sadf_rows(log), lambda row: row[0]):
        records = (
            (
                float(stamp) if stamp.isdigit() else stamp,
                {header: value for row in rows for header, value in row[2].items()},
            )
            for stamp, rows in itertools.groupby(section, lambda row: row[1])
        )
        yield from blocks(log.clock("timestamp"), records)


FORMATS = (
    Format(
        "turbostat",
        lambda head: any(map(_is_turbostat_header, head[:2000])),
        lambda log: blocks(log.clock("time_s"), _turbostat(log)),
        total="pkgwatt",
        site="cpu",
        averaged=True,
    ),
    Format(
        "pmt",
        _is_pmt,
        lambda log: blocks(log.clock("timestamp"), _pmt(log)),
        total="gpu_instant_w",
        site="gpu",
    ),
    Format("perf", _is_perf, _perf, total="power_energy_pkg_w", site="cpu", averaged=True),
    Format("sadf", _is_sadf, _sadf),
)
