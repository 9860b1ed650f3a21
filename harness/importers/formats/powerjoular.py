"""The CSV of PowerJoular, for a whole computer or for one process."""

import re
from collections.abc import Iterator

from harness.core.notes import Note
from harness.importers.log import Format, Log, LogRecord, blocks

# With milliseconds, it writes each part as a bare number: ` 7. 90` and `7.90` are 7.090 s.
_PARTS = re.compile(r"(\d+)- *(\d+)- *(\d+) +(\d+): *(\d+): *(\d+)(?:\. *(\d{1,3}))?")
_LOAD = "CPU Utilization [%]"


def _powerjoular(log: Log) -> Iterator[LogRecord]:
    names: list[str] = []
    for stamp, *cells in log.rows(","):
        if stamp == "Date":
            names = [_LOAD, *(f"{name} [W]" for name in cells[1:])]
            if "Total Power" not in cells:
                log.note(Note("one_process_only"))
            continue
        if parts := _PARTS.fullmatch(stamp):
            stamp = "{}-{:02}-{:02} {:02}:{:02}:{:02}.{:03}".format(*map(int, parts.groups("0")))
        values = log.readings(names, cells)
        share = values[_LOAD]
        yield stamp, values | {_LOAD: None if share is None else 100 * share}


FORMAT = Format(
    "powerjoular",
    lambda head: bool(re.match("Date,CPU Utilization,(Total Power,)?CPU Power", head[0])),
    lambda log: blocks(log.clock("Date"), _powerjoular(log)),
    totals=("total_power_w", "cpu_power_w"),
    site="parts",
    averaged=True,
)
