"""MLPerf's power log."""

from collections.abc import Iterator

import msgspec

from harness.core.notes import Note
from harness.importers.log import Format, Log, LogRecord, blocks, number


class _Mllog(msgspec.Struct):
    time_ms: float
    key: str
    value: object = None


def _mllog(log: Log) -> Iterator[LogRecord]:
    for line in log.lines():
        if "power_reading" in line or "conversion_eff" in line:
            try:
                entry = msgspec.json.decode(line.partition(":::MLLOG")[2], type=_Mllog)
            except (msgspec.DecodeError, RecursionError):
                log.note(Note("damaged_records"))
                continue
            if entry.key == "power_reading":
                yield entry.time_ms, {"power_reading [W]": number(str(entry.value))}
            elif entry.key == "conversion_eff":
                log.note(Note("efficiency_not_applied", {"efficiency": number(str(entry.value))}))


FORMAT = Format(
    "mllog",
    lambda head: any(":::MLLOG" in line for line in head),
    lambda log: blocks(log.clock("time_ms"), _mllog(log)),
    totals=("power_reading_w",),
    site="wall",
    meter=True,
)
