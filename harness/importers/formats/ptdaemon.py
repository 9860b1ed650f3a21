"""The log of SPEC's PTDaemon."""

import re
from collections.abc import Iterator

from harness.importers.log import Format, Log, LogRecord, blocks, number

_PTD_LINE = re.compile(r"Time,\d\d-\d\d-\d{4} [\d:.]+,(Watts|NOTICE|WARNING|ERROR),")


def _ptdaemon(log: Log) -> Iterator[LogRecord]:
    for line in log.lines():
        cells = line.split(",")
        if not _PTD_LINE.match(line) or cells[2] != "Watts":
            continue
        values, channel = {}, ""
        fields = iter(cells[2:])
        for key in fields:
            if re.fullmatch(r"Ch\d+", key):
                channel = f"{key} "
            elif (cell := next(fields, "")) and key in ("Watts", "Volts", "Amps", "PF"):
                # PTDaemon writes -1 for a value that it lacks, and -2 before its first reading.
                value = number(cell)
                values[channel + key] = None if value in (-1, -2) else value
        yield cells[1], values


FORMAT = Format(
    "ptdaemon",
    lambda head: any(map(_PTD_LINE.match, head[:50])),
    lambda log: blocks(log.clock("Time", day_first=False), _ptdaemon(log)),
    totals=("watts",),
    site="wall",
    meter=True,
)
