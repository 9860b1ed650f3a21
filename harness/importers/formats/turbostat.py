"""What turbostat prints."""

import re
from collections.abc import Iterator

from harness.importers.log import Format, Log, LogRecord, blocks, number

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
        if _TIME_OF_DAY in row:
            time_s = number(row.pop(_TIME_OF_DAY))
        else:
            time_s = (before_s or 0) + log.period_s(period_s)
        if time_s is None:
            continue
        values = {name: number(cell) for name, cell in row.items() if name not in _TOPOLOGY}
        for name in [name for name in values if name.endswith("_J")]:  # as --Joules prints
            joules, elapsed_s = values.pop(name), time_s - (before_s or time_s)
            known = joules is not None and elapsed_s > 0
            values[f"{name[:-2]}Watt"] = (joules or 0) / elapsed_s if known else None
        before_s = time_s
        yield time_s, values


FORMAT = Format(
    "turbostat",
    lambda head: any(map(_is_turbostat_header, head[:2000])),
    lambda log: blocks(log.clock("time_s"), _turbostat(log)),
    totals=("pkgwatt",),
    site="cpu",
    averaged=True,
)
