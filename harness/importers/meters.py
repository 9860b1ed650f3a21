"""The logs of wattmeters and BMCs."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator

import msgspec

from harness.core.errors import DataError
from harness.importers import plain_table
from harness.importers.log import Format, Log, LogBlock, LogRecord, blocks, number
from harness.tables.headers import unit_named
from harness.tables.times import is_date

_PTD_LINE = re.compile(r"Time,\d\d-\d\d-\d{4} [\d:.]+,(Watts|NOTICE|WARNING|ERROR),")


def _ptdaemon(log: Log) -> Iterator[LogRecord]:
    for line in log.lines():
        cells = line.split(",")
        if not _PTD_LINE.match(line) or cells[2] != "Watts":
            continue
        values, channel = {}, ""
        fields = iter(cells[2:])
        for key in fields:
            if re.fullmatch(r"Ch\d+", key):
                channel = f"{key} "
            elif (cell := next(fields, "")) and key in ("Watts", "Volts", "Amps", "PF"):
                # PTDaemon writes -1 for a value that it lacks, and -2 before its first reading.
                value = number(cell)
                values[channel + key] = None if value in (-1, -2) else value
        yield cells[1], values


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
                log.note("damaged records were left out")
                continue
            if entry.key == "power_reading":
                yield entry.time_ms, {"power_reading [W]": number(str(entry.value))}
            elif entry.key == "conversion_eff":
                log.note(f"its conversion efficiency of {entry.value} is not applied to the watts")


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
            log.note("damaged frames were left out, each keeping its place in time")
            continue
        values = {
            header: int(cells[at]) / divisor if cells[at].isdecimal() else None
            for header, (at, divisor) in _WATTS_UP.items()
        }
        yield count * period_s, values


_YOKOTOOL = {"P": "W", "I": "A", "V": "V", "S": "VA", "Q": "var", "J": "J", "Wh": "Wh"}


def _is_yokotool(head: list[str]) -> bool:
    names = [name.strip() for name in head[0].split(",")]
    return {"T", "P"} <= set(names) and all(re.fullmatch(r"[A-Z][a-z]{0,6}", n) for n in names)


def _yokotool(log: Log) -> Iterator[LogBlock]:
    for block in plain_table.read(log):
        columns = {
            f"{item} [{_YOKOTOOL[item]}]" if item in _YOKOTOOL else item: values
            for item, values in block.columns.items()
        }
        yield dataclasses.replace(block, columns=columns)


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
    for line in log.lines():
        if len(line) > 300:
            continue
        if dcmi := _DCMI.match(line):
            values["DCMI power [W]"] = float(dcmi[1])
        elif "Power reading state" in line and "deactivated" in line:
            values["DCMI power [W]"] = None
            log.note("readings taken while the BMC's power measurement was off were left out")
        elif (new := _time_in(line)) is not None:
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
            f"{log.path} holds ipmitool's readings but no times; print `date +%s` before each pass"
        )
    yield stamp, values


def _time_in(line: str) -> str | float | None:
    cell = re.sub(r"(?i)^[\s#=-]*((timestamp|time|date)\s*[|:=]?)?\s*|[\s=-]+$", "", line)
    if re.fullmatch(r"\d{10}(\.\d+)?|\d{13}", cell):
        return float(cell)
    return cell if ":" in cell and is_date(cell) else None


FORMATS = (
    Format(
        "ptdaemon",
        lambda head: any(map(_PTD_LINE.match, head[:50])),
        lambda log: blocks(log.clock("Time", day_first=False), _ptdaemon(log)),
        total="watts",
        site="wall",
        meter=True,
    ),
    Format(
        "mllog",
        lambda head: any(":::MLLOG" in line for line in head),
        lambda log: blocks(log.clock("time_ms"), _mllog(log)),
        total="power_reading_w",
        site="wall",
        meter=True,
    ),
    Format(
        "wattsup",
        lambda head: any("#d,-,18," in line for line in head[:50]),
        lambda log: blocks(log.clock("time_s"), _watts_up(log)),
        total="watts",
        site="wall",
        meter=True,
    ),
    Format("yokotool", _is_yokotool, _yokotool, total="p_w", site="wall", meter=True),
    Format(
        "ipmitool",
        _is_ipmitool,
        lambda log: blocks(log.clock("Timestamp"), _ipmitool(log)),
        total=r"((pwr|power)_(consumption|meter)|(sys|system|total|node|dcmi|avg)_"
        r"(total_|input_)?(power|pwr)|system_level|power)_w",
        site="bmc",
    ),
)
