"""What `powerstat` prints: times of day, and a summary below the rows."""

import re
from collections.abc import Iterator

from harness.core.notes import Note
from harness.importers.log import Format, Log, LogRecord, blocks

_HEADER = re.compile(r"\s*Time +User +Nice +Sys +Idle .*\bWatts\b")
_SHARES = ("User", "Nice", "Sys", "Idle", "IO")
_DOMAIN = re.compile(r"pkg-\d+|core|uncore|dram|psys")


def _names(line: str) -> list[str]:
    """Name the columns up to the watts, and RAPL's domains after them. Others have no units."""
    before, _, after = line.partition("Watts")
    names = [f"{n} [%]" if n in _SHARES else n.replace("/", " per ") for n in before.split()[1:]]
    domains = list(filter(_DOMAIN.fullmatch, after.split()))
    # Each package has a `core` and a `dram` of its own.
    places = (domains[:at].count(name) or "" for at, name in enumerate(domains))
    return [*names, "Watts", *(f"{n}{at} [W]" for n, at in zip(domains, places, strict=True))]


def _powerstat(log: Log) -> Iterator[LogRecord]:
    names: list[str] = []
    for line in log.lines():
        if _HEADER.match(line):
            names = _names(line)
        # With -s, the processes that start and end are listed among the rows.
        elif names and re.match(r"\d\d:\d\d:\d\d +\d", line):
            stamp, *cells = line.split()
            if any(cell.endswith("E") for cell in cells[: len(names)]):
                log.note(Note("estimates_left_out"))
            yield stamp, log.readings(names, cells[: len(names)])


FORMAT = Format(
    "powerstat",
    lambda head: any(map(_HEADER.match, head[:300])),
    lambda log: blocks(log.clock("Time"), _powerstat(log)),
    totals=("watts",),
    site="parts",
    averaged=True,
)
