"""What `rocm-smi` prints in a loop: its summary table, its `--show...` lines, or `--csv`."""

import re
from collections.abc import Iterator

from harness.core.errors import DataError
from harness.core.remedies import option
from harness.importers.log import Format, Log, LogRecord, blocks, number, time_in

_LINE = re.compile(r"GPU\[(\d+)\]\s*: ([^:]*\((?:W|C|%)\)): *(\S+)")
_SUMMARY = re.compile(r"(\d+) +(?:\S+ +){0,4}?(\d+\.\d)\S?[cC] +(\S+?)W? ")


def _is_rocm_smi(head: list[str]) -> bool:
    return any(
        "ROCm System Management" in line
        or _LINE.match(line)
        or (line.startswith("device,") and "Package Power (W)" in line)
        for line in head[:50]
    )


def _lines(log: Log) -> Iterator[str | float | dict[str, float | None]]:
    """Yield what each line holds: a time, or readings."""
    names: list[str] = []
    for line in log.lines():
        if shown := _LINE.match(line):
            yield {f"gpu{shown[1]} {shown[2]}": number(shown[3])}
        elif row := _SUMMARY.match(line):
            gpu = f"gpu{row[1]}"
            yield {f"{gpu} temp [C]": number(row[2]), f"{gpu} power [W]": number(row[3])}
        elif line.startswith("device,"):
            names = [n if re.search(r"\((W|C|%)\)$", n) else "" for n in line.split(",")[1:]]
        elif card := re.match(r"card(\d+),(.*)", line):
            values = log.readings(names, card[2].split(","))
            yield {f"gpu{card[1]} {name}": value for name, value in values.items()}
        elif len(line) < 100 and (stamp := time_in(line)) is not None:
            yield stamp


def _passes(log: Log) -> Iterator[tuple[str | float | None, dict[str, float | None]]]:
    stamp: str | float | None = None
    values: dict[str, float | None] = {}
    for found in _lines(log):
        if values and not (isinstance(found, dict) and values.keys().isdisjoint(found)):
            yield stamp, values
            values = {}
        if isinstance(found, dict):
            values |= found
        else:
            stamp = found
    if values:
        yield stamp, values


def _rocm_smi(log: Log) -> Iterator[LogRecord]:
    for count, (stamp, values) in enumerate(_passes(log)):
        if log.settings.period_s and stamp is None:
            stamp = count * log.settings.period_s
        if stamp is None:
            raise DataError(
                f"{log.path} holds rocm-smi's readings but no times",
                f"print `date +%s.%N` before each pass, or give their step with {option('period')}",
            )
        yield stamp, values


FORMAT = Format(
    "rocm-smi",
    _is_rocm_smi,
    lambda log: blocks(log.clock("time_s"), _rocm_smi(log)),
    totals=(r"gpu\d+_(average|current_socket)_graphics_package_power_w", r"gpu\d+_power_w"),
    adds=True,
    site="gpu",
)
