"""HWiNFO's sensor log. Names repeat, and it closes with the header and the sensors' owners."""

import re
from collections import Counter
from collections.abc import Iterator

from harness.importers.log import Format, Log, LogRecord, blocks, separator_of
from harness.tables import text

_SENSORS = ("Package Power [W]", "Virtual Memory Commit", "Physical Memory Used [", "[Yes/No]")
_FLAGS = {"Yes": "1", "No": "0"}


def _is_hwinfo(head: list[str]) -> bool:
    return bool(re.match('Date[,;]Time[,;]"', head[0])) and any(s in head[0] for s in _SENSORS)


def _names(headers: list[str]) -> Iterator[str]:
    """Number a name from its second use on."""
    seen: Counter[str] = Counter()
    for header in headers:
        seen[header] += 1
        if header and seen[header] > 1:
            header = re.sub(r"( \[[^\[]*\])?$", rf" {seen[header]}\1", header, count=1)
        yield header


def _hwinfo(log: Log) -> Iterator[LogRecord]:
    names: list[str] = []
    for cells in log.rows(separator_of(text.head(log.path)[0][:10])):
        if cells[0] == "Date":
            names = names or list(_names(cells[2:]))
        elif cells[0][:1].isdigit() and len(cells) > 1:
            time = re.sub(r":(\d)(?!\d)", r":0\1", cells[1])  # it writes 9:5:3.120
            own = [_FLAGS.get(cell, cell) for cell in cells[2:]]
            # A sensor that appears later lengthens the rows. So would decimal commas.
            if any("." in cell for cell in own):
                own = own[: len(names)]
            yield f"{cells[0]} {time}", log.readings(names, own)


FORMAT = Format(
    "hwinfo",
    _is_hwinfo,
    lambda log: blocks(log.clock("Time"), _hwinfo(log)),
    totals=(r"cpu_package_power(_smu)?_w", "cpu_total_power_w"),
    site="cpu",
)
