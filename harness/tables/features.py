"""What a feature measures, by its name: a load, a temperature, a clock or a slow level."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from harness.tables.columns import matching, words
from harness.tables.headers import fold, quantity

Kind = Literal["activity", "temperature", "fan", "voltage", "frequency"]

_LOADS = (
    r"cpu (util|utili[sz]ation|usage|load|busy)( pct| percent)?|busy|cpu( pct| percent)",
    r"(gpu )?(util|utili[sz]ation|usage|load)( gpu)?( pct| percent)?",
)
_CORE_LOAD = r"(cpu|core) \d+( (util|usage|load)( pct)?)?"
_KINDS: dict[Kind, tuple[tuple[str, ...], str]] = {
    "temperature": (("C",), r"temp(erature)?|tmp|thermal|inlet|outlet|exhaust|ambient"),
    "fan": (("rpm",), r"fans?|rpm"),
    "voltage": (("V",), r"volt(age|s)?|vdd|vcore"),
    "frequency": (("MHz", "GHz", "kHz"), r"freq(uency)?|[kmg]hz|clocks"),
}
_STORE = re.compile(r"\b(mem(ory)?|swap|disk|part|fs|filesystem|ram|vram|fb)\b")
_LEVEL = re.compile(
    r"\b(free|used|usage|avail(able)?|cached|buffers|shared|total|size|active|inactive|slab)\b"
)
_SLOW = re.compile(r".*\b(uptime|boottime)\b.*|(load|load ?avg|ldavg) (5|15|five|fifteen)")
# Also inside a word, as in sar's `kbmemfree`.
_READ_AT_AN_INSTANT = re.compile(
    r"temp|fan|freq|clock|volt|load_?(avg|\d)|free|cached|buffers|used|total|size|mem_usage"
)
# Looser than `_KINDS`, for a BMC's sensors, among which there is no counter to mistake for one.
COOLANT = r"(.* )?(inlet|intake|ambient|amb|coolant|water|room)( .*)?"
TEMPERATURE = (
    r".*(temp(?![olt])|tmp|therm|celsius).*|(.* )?(outlet|exhaust|tctl|tdie|tjunc\w*)( .*)?"
)
FAN = r".*(fan|pump).*|(.* )?rpm( .*)?"
CHIP = r"(.* )?(cpu|gpu|core|package|pkg|proc|processor|socket|die|tctl|tdie)(temp)?( .*)?"


def unit_of(name: str) -> str:
    """Return a column's unit, if its name states a plain one: `W`, and not `mW`."""
    if (found := quantity(name)).unit:
        return found.unit if (found.scale, found.offset) == (1, 0) else ""
    endings = {"bytes_per_s": "B/s", "per_s": "1/s", "bytes": "B"}
    return next((unit for ending, unit in endings.items() if name.endswith(ending)), "")


def kind_of(name: str, unit: str) -> Kind:
    """Return what a feature measures. Whatever is not a known sensor is activity."""
    for kind, (units, pattern) in _KINDS.items():
        if unit in units or any(re.fullmatch(pattern, word) for word in words(name)):
            return kind
    return "activity"


def is_slow_state(name: str) -> bool:
    """Tell a level, such as free memory, from a flow. A level names a run; it draws no power."""
    text = " ".join(words(name))
    is_flow = re.search(r"\b(per|read|write|written|bw|bandwidth|io|cycles)\b", text)
    return bool(
        _SLOW.fullmatch(text) or (_STORE.search(text) and _LEVEL.search(text) and not is_flow)
    )


def is_level(name: str) -> bool:
    """Tell whether a column with no unit is read at an instant, and not counted over a period."""
    if kind_of(name, "") != "activity" or is_slow_state(name):
        return True
    return bool(_READ_AT_AN_INSTANT.search(fold(name)))


def load_columns(columns: Sequence[str]) -> list[str]:
    """Return the column of processor load, or failing that those of each core's."""
    for pattern in _LOADS:
        if found := matching(columns, pattern):
            return found[:1]
    return matching(columns, _CORE_LOAD)


def variables(columns: Sequence[str]) -> dict[str, str]:
    """Group columns that differ only in a core's, socket's or fan's number."""
    numbered = r"(?i)(core|cpu|socket|package|pkg|fan|freq|temp|gpu|dimm)([ _-]?)\d+"
    stems = {column: re.sub(numbered, r"\1\2*", column) for column in columns}
    counts = Counter(stems.values())
    return {column: stem if counts[stem] > 1 else column for column, stem in stems.items()}


def site_of(header: str) -> str:
    """Return the part of a node that a column is of, such as `gpu`; empty if it is unknown."""
    name = fold(header)
    sites = {"inlet": "inlet|ambient", "gpu": "gpu", "dimm": "dimm|dram", "cpu": "cpu|pkg|package"}
    if name.startswith("psu"):
        return "psu"
    return next((site for site, pattern in sites.items() if re.search(pattern, name)), "")
