"""What ipmitool prints of a BMC's sensors."""

import re
from collections import Counter
from collections.abc import Iterator

from harness.core.errors import DataError
from harness.core.notes import Note
from harness.importers.log import Format, Log, LogRecord, blocks, time_in
from harness.tables.headers import unit_named

_READING = re.compile(r"\|\s*(-?\d+(?:\.\d+)?)\s*[ |]\s*([A-Za-z][A-Za-z ]*?)\s*(?:\||$)")
_DCMI = re.compile(r"\s*Instantaneous power reading:\s*(\d+) Watts")


def _is_ipmitool(head: list[str]) -> bool:
    lines = [line for line in head[:400] if len(line) < 300]
    return any(_DCMI.match(line) for line in lines) or any(
        _READING.search(line) and re.match(r"[^|]+(\|[^|]*){1,2}\|\s*ok\s*(\||$)", line)
        for line in lines
    )


def _ipmitool(log: Log) -> Iterator[LogRecord]:
    """Read `sdr`, `sdr elist`, `sensor` or `dcmi power reading`, with a time above each pass."""
    stamp: str | float | None = None
    values: dict[str, float | None] = {}
    seen: Counter[str] = Counter()
    activated = any(re.search(r"state is:\s+activated", line) for line in log.lines())
    is_frozen = len({int(m[1]) for m in map(_DCMI.match, log.lines()) if m} - {0}) < 2
    for line in log.lines():
        if len(line) > 300:
            continue
        if dcmi := _DCMI.match(line):
            values["DCMI power [W]"] = float(dcmi[1]) or None  # 0 stands for no reading
        elif "Power reading state" in line and "deactivated" in line:
            # OpenBMC says so while it measures. Others then repeat one stale value, or 0.
            if is_frozen or activated:
                values["DCMI power [W]"] = None
            log.note(Note("dcmi_deactivated" if is_frozen or activated else "dcmi_measuring"))
        elif (new := time_in(line)) is not None:
            if values and stamp is not None:
                yield stamp, values
            stamp, values, seen = new, {}, Counter()
        elif "|" in line:
            # Names repeat, and only a sensor's place tells which it is, even while it is silent.
            seen[name := line.partition("|")[0].strip()] += 1
            if reading := _READING.search(line):
                unit = f" [{reading[2]}]" if unit_named(reading[2]) else ""
                place = f" {seen[name]}" if seen[name] > 1 else ""
                values[f"{name}{place}{unit}"] = float(reading[1])
    if stamp is None:
        raise DataError(
            f"{log.path} holds ipmitool's readings but no times",
            "print `date +%s` before each pass",
        )
    yield stamp, values


FORMAT = Format(
    "ipmitool",
    _is_ipmitool,
    lambda log: blocks(log.clock("Timestamp"), _ipmitool(log)),
    totals=(
        r"((pwr|power)_(consumption|meter)|(sys|system|total|node|dcmi|avg)_"
        r"(total_|input_)?(power|pwr)|system_level|power)_w",
    ),
    site="bmc",
)
