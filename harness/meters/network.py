"""What the drivers of networked devices share: their keys, and sober reading of numbers."""

import math
import re
from collections.abc import Iterable
from typing import Annotated, Any

import msgspec

from harness.core.channel import Channel
from harness.core.notes import Field, Note

# A bare name or address. A URL could carry a password into the journal.
Host = Annotated[
    str,
    msgspec.Meta(
        pattern=r"^[A-Za-z0-9_.:-]{1,253}\Z",
        description="a host name or an IP address, with no http://",
    ),
]
Url = Annotated[
    str,
    msgspec.Meta(
        pattern=r"^https?://[A-Za-z0-9_.:\[\]-]+(/[\w./-]*)?\Z",
        description='an address such as "https://bmc1:443", with no login or query in it',
    ),
]
Port = Annotated[int, msgspec.Meta(ge=1, le=65535)]
Index = Annotated[int, msgspec.Meta(ge=0, le=9999)]
Period = Annotated[float, msgspec.Meta(ge=0.001, le=3600)]
Timeout = Annotated[float, msgspec.Meta(ge=0.05, le=300)]

NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
J_PER_WH = 3600.0


def number(value: object, scale: float = 1.0) -> float | None:
    """Return a JSON number or a numeral times `scale`; None for anything else."""
    if isinstance(value, str) and re.fullmatch(NUMBER, value.strip()):
        value = float(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e30:
        return None
    return round(value * scale, 9)


def total(parts: Iterable[float | None]) -> float | None:
    """Add the supplies of one node. Half of a node's power is not its power."""
    values = list(parts)
    known = [value for value in values if value is not None]
    return round(math.fsum(known), 9) if known and len(known) == len(values) else None


def dig(document: object, *path: str | int) -> object:
    """Follow keys and indices into a device's JSON; None where it has another shape."""
    for step in path:
        if isinstance(document, dict):
            document = document.get(step)
        elif isinstance(document, list) and isinstance(step, int) and step < len(document):
            document = document[step]
        else:
            return None
    return document


def members(document: object, *path: str) -> list[dict[str, object]]:
    """Return the objects in the JSON array at `path`."""
    found = dig(document, *path)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def wall_channel(node: str, unit: str, period_s: float, **fields: Any) -> Channel:
    """Declare `wall_w`, `wall_v`, `wall_a` or `wall_j`."""
    if unit == "J":
        fields |= {"kind": "counter", "window_s": None}
    name = f"wall_{unit.lower()}"
    return Channel(name=name, unit=unit, node=node, site="wall", period_s=period_s, **fields)


def polarity(node: str, watts: Iterable[float | None]) -> list[Note]:
    """Warn of negative power, which is kept as it was read."""
    if any(value is not None and value < 0 for value in watts):
        return [Note("negative_power", node=node)]
    return []


def over_range(node: str, amps: float | None, range_a: float | None) -> list[Note]:
    """Mark a reading above a fixed current range as suspect: clipping gives believable watts."""
    if amps is None or range_a is None or abs(amps) <= range_a:
        return []
    fields: dict[str, Field] = {"range_a": range_a}
    return [Note("current_over_range", fields, "suspect", node=node, figures={"current_a": amps})]
