"""What `nvidia-smi dmon` prints: a row for each GPU, with times only under `-o T` or `-o DT`."""

import re
from collections.abc import Iterator

from harness.importers.log import Format, Log, LogBlock, SeriesReading, series_blocks

_HEADER = re.compile(r"#\s*((Date|Time)\s+)*gpu\s+\w")
_PLACE = ("Date", "Time", "gpu")


def _is_dmon(head: list[str]) -> bool:
    return any(_HEADER.match(line) for line in head[:20]) and any(" Idx" in n for n in head[:21])


def _readings(log: Log) -> Iterator[SeriesReading]:
    names: list[str] = []
    headers: list[str] = []
    passes: dict[str, int] = {}
    for line in log.lines():
        cells = line.lstrip("#").split()
        if _HEADER.match(line):
            names = cells
        elif line.startswith("#") and "Idx" in cells:
            units = zip(names, cells, strict=False)
            headers = ["" if name in _PLACE else f"{name} [{unit}]" for name, unit in units]
        elif headers and cells and cells[0][0].isdigit():
            values, row = log.readings(headers, cells), dict(zip(names, cells, strict=False))
            gpu = row.get("gpu", "")
            passes[gpu] = passes.get(gpu, -1) + 1
            written = " ".join(row[name] for name in _PLACE[:2] if name in row)
            stamp = written if "Time" in row else passes[gpu] * log.period_s(1.0)
            for header, value in values.items():
                yield None, f"gpu{gpu}", header, stamp, value


def _dmon(log: Log) -> Iterator[LogBlock]:
    return series_blocks(log.clock("time_s"), _readings(log))


FORMAT = Format("nvidia-dmon", _is_dmon, _dmon, totals=(r"gpu\d+_pwr_w",), adds=True, site="gpu")
