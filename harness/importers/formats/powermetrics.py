"""The text that macOS's `powermetrics` prints, on Apple's processors or Intel's."""

import re
from collections.abc import Iterator
from datetime import datetime

from harness.core.errors import DataError
from harness.importers.log import Format, Log, LogRecord, blocks

_SAMPLE = re.compile(r"\*\*\* Sampled system activity \((.*?)\) \((\d+\.?\d*)ms elapsed\)")
_POWER = re.compile(
    r"(?:Intel energy model derived )?([\w -]*[Pp]ower)( \(.*\))?: *(\d+\.?\d*) ?(m?W)$"
)
_ACTIVITY = re.compile(r"([\w-]+) (?:HW )?active (frequency|residency): +(\d+\.?\d*) ?(MHz|%)")


def _powermetrics(log: Log) -> Iterator[LogRecord]:
    time_s, is_sample = 0.0, False
    values: dict[str, float | None] = {}
    for line in log.lines():
        if line.startswith(("*** Sampled", "*** Summary")):
            if values:
                yield time_s, values
            values, sample = {}, _SAMPLE.match(line)
            is_sample = sample is not None
            if sample:
                # Its dates are whole seconds, and the elapsed times tell the rest.
                second = _unix_s(log, sample[1])
                time_s = min(max(time_s + float(sample[2]) / 1000, second), second + 0.999)
        elif is_sample and (power := _POWER.match(line)):
            values.setdefault(f"{power[1]} [{power[4]}]", float(power[3]))
        elif is_sample and (activity := _ACTIVITY.match(line)):
            values[f"{activity[1]} {activity[2]} [{activity[4]}]"] = float(activity[3])
    if values:
        yield time_s, values


def _unix_s(log: Log, date: str) -> float:
    try:
        return datetime.strptime(date, "%a %b %d %H:%M:%S %Y %z").timestamp()
    except ValueError:
        raise DataError(f"{log.path}: {date[:80]!r} is not a time", "correct it") from None


FORMAT = Format(
    "powermetrics",
    lambda head: any(map(_SAMPLE.match, head[:50])),
    lambda log: blocks(log.clock("time_s"), _powermetrics(log)),
    totals=("package_power_w", "combined_power_w"),
    site="cpu",
    averaged=True,
)
