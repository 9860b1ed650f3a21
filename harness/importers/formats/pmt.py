"""A dump of the Power Measurement Toolkit."""

import re
from collections.abc import Iterator

from harness.core.notes import Note
from harness.importers.log import Format, Log, LogRecord, blocks, number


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
            log.note(Note("markers_left_out"))


FORMAT = Format(
    "pmt",
    _is_pmt,
    lambda log: blocks(log.clock("timestamp"), _pmt(log)),
    totals=("gpu_instant_w",),
    site="gpu",
)
