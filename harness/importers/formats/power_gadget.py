"""The log of Intel Power Gadget: times of day, and a summary below the rows."""

import re
from collections.abc import Iterator

from harness.importers.log import Format, Log, LogRecord, blocks, separator_of
from harness.tables import text

# Other clocks, the watts again as running totals, and limits.
_LEFT_OUT = re.compile(r"RDTSC|Elapsed Time|Cumulative|.*PL\d_|.*Power Limit")


def _power_gadget(log: Log) -> Iterator[LogRecord]:
    names: list[str] = []
    for stamp, *cells in log.rows(separator_of(text.head(log.path)[0])):
        if stamp == "System Time":
            names = ["" if _LEFT_OUT.match(name) else name for name in cells]
        elif re.match(r"\d\d?:\d\d:\d\d", stamp):
            yield stamp, log.readings(names, cells)


FORMAT = Format(
    "power-gadget",
    lambda head: bool(re.match(r'"?System Time"?[,;] *"?RDTSC', head[0])),
    lambda log: blocks(log.clock("System Time"), _power_gadget(log)),
    totals=(r"(processor|package)_power_\d+_w",),
    adds=True,
    site="cpu",
    averaged=True,
)
