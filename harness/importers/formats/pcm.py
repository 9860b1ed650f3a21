"""The CSV of Intel's `pcm`: two rows of names, and joules for each interval."""

import itertools
import re
from collections.abc import Iterator

from harness.importers.log import Format, Log, LogRecord, blocks, separator_of
from harness.tables import text


def _upper_header(head: list[str]) -> str | None:
    for upper, lower in itertools.pairwise(head[:200]):
        if re.match("System[,;]", upper) and re.match("Date[,;]Time[,;]", lower):
            return upper
    return None


def _names(upper: list[str], lower: list[str]) -> Iterator[str]:
    """Join each name to its group, which is written above all its columns or only the first."""
    group = ""
    for above, name in itertools.zip_longest(upper, lower, fillvalue=""):
        group = above or group
        name = "headroom" if name == "TEMP" else name  # degrees below the limit
        if re.fullmatch(r"SKT\d+", name):
            yield f"{name} {group}"
        else:
            yield name if group == "System" or not name else f"{group} {name}"


def _pcm(log: Log) -> Iterator[LogRecord]:
    names: list[str] = []
    upper: list[str] = []
    for cells in log.rows(separator_of(_upper_header(text.head(log.path)) or "")):
        if cells[0] == "System":
            upper = cells
        elif cells[0] == "Date":
            names = list(_names(upper, cells))[2:]
        elif names and re.match(r"\d{4}-\d", cells[0]):
            yield " ".join(cells[:2]), log.readings(names, [c.rstrip("% ") for c in cells[2:]])


FORMAT = Format(
    "pcm",
    lambda head: _upper_header(head) is not None,
    lambda log: blocks(log.clock("Time"), _pcm(log)),
    totals=("proc_energy_w", r"skt\d+_proc_energy_w"),
    adds=True,
    site="cpu",
    energy="interval",
)
