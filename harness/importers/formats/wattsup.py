"""The frames of a Watts Up? meter."""

import re
from collections.abc import Iterator

from harness.core.notes import Note
from harness.importers.log import Format, Log, LogRecord, blocks

# A frame's field, and what brings it to the header's unit.
_WATTS_UP = {
    "Watts": (3, 10),
    "Volts": (4, 10),
    "Amps": (5, 1000),
    "Energy [Wh]": (6, 10),
    "PF": (16, 100),
}


def _watts_up(log: Log) -> Iterator[LogRecord]:
    period_s = log.period_s(1.0)
    frames = (f for line in log.lines() for f in re.findall(r"#d[^#]*", line.replace("\0", "")))
    for count, frame in enumerate(frames):
        cells = frame.partition(";")[0].split(",")
        if ";" not in frame or len(cells) != 21:
            log.note(Note("damaged_frames"))
            continue
        values = {
            header: int(cells[at]) / divisor if cells[at].isdecimal() else None
            for header, (at, divisor) in _WATTS_UP.items()
        }
        yield count * period_s, values


FORMAT = Format(
    "wattsup",
    lambda head: any("#d,-,18," in line for line in head[:50]),
    lambda log: blocks(log.clock("time_s"), _watts_up(log)),
    totals=("watts",),
    site="wall",
    meter=True,
)
