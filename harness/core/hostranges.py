"""Ranges of hosts, such as `node[01-64]`, in the order in which they are written."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence

from harness.core.errors import ConfigError

MAX_HOSTS = 1024
_RANGE = re.compile(r"\[([0-9]{1,9}(?:-[0-9]{1,9})?(?:,[0-9]{1,9}(?:-[0-9]{1,9})?)*)\]")


def expand_range(text: str) -> list[str]:
    """Return the names that `text` stands for. Leading zeros are kept."""
    pieces = _RANGE.split(text)
    groups = [[_span(part, text) for part in listed.split(",")] for listed in pieces[1::2]]
    if math.prod(sum(len(span) for span, _ in group) for group in groups) > MAX_HOSTS:
        raise ConfigError(f"{text[:80]} is past the limit of {MAX_HOSTS} hosts", "give fewer")
    choices = [[piece] for piece in pieces]
    choices[1::2] = [[f"{n:0{width}}" for span, width in group for n in span] for group in groups]
    return ["".join(parts) for parts in itertools.product(*choices)]


def _span(part: str, text: str) -> tuple[range, int]:
    first, _, last = part.partition("-")
    if not (span := range(int(first), int(last or first) + 1)):
        raise ConfigError(f"the range {part} in {text[:80]} runs backwards", "write it upwards")
    return span, len(first)


def expand_table(table: Mapping[str, object], keys: Sequence[str]) -> list[dict[str, object]]:
    """Return one table for each host. The ranges under `keys` are paired in order."""
    ranges = {
        key: expand_range(text)
        for key in keys
        if isinstance(text := table.get(key), str) and _RANGE.search(text)
    }
    if len({len(names) for names in ranges.values()}) > 1:
        lengths = " and ".join(f"{table[key]} has {len(names)}" for key, names in ranges.items())
        raise ConfigError(f"{lengths} hosts", "make the ranges of one table equally long")
    rows = (dict(zip(ranges, names, strict=True)) for names in zip(*ranges.values(), strict=True))
    return [{**table, **row} for row in rows] or [dict(table)]
