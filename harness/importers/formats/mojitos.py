"""What MojitO/S prints. RAPL's columns are the microjoules since the previous row."""

import re
from collections.abc import Iterator

from harness.importers.log import Format, Log, LogRecord, blocks, number

_UNITS = {r"(package-|psys|dram|core|uncore)[-_\d]*": "uJ", r"gpu\d+_power": "mW"}
_OTHER_SENSORS = r"(\w+:)?[rt]x[pb]|cpu_cycles|instructions|page_faults|softirq|overhead"


def _header(name: str) -> str:
    units = (unit for form, unit in _UNITS.items() if re.fullmatch(form, name))
    return " ".join([name, *(f"[{unit}]" for unit in units)])


def _is_mojitos(head: list[str]) -> bool:
    first, *names = head[0].split() or [""]
    known = "|".join([*_UNITS, _OTHER_SENSORS])
    return first == "#timestamp" and any(re.fullmatch(known, name) for name in names)


def _mojitos(log: Log) -> Iterator[LogRecord]:
    names: list[str] = []
    for line in log.lines():
        stamp, *cells = line.split() or [""]
        if stamp == "#timestamp":
            names = [_header(name) for name in cells]
        elif (time_s := number(stamp)) is not None:
            yield time_s, log.readings(names, cells)


FORMAT = Format(
    "mojitos",
    _is_mojitos,
    lambda log: blocks(log.clock("time_s"), _mojitos(log)),
    totals=(r"package_[\d_]+_w", r"gpu\d+_power_w"),
    adds=True,
    site="cpu",
    energy="interval",
)
