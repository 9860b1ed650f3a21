"""What a column's header says: its name however it is spelt, and its unit."""

import functools
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

# Anything in these units tells the power, so it must not feed a model of the power.
OUTCOME_UNITS = ("W", "J", "A", "VA", "var")

# U+FFFD is what is left of a micro sign that was not saved as UTF-8.
_PREFIXES = {"": 1.0, "k": 1e3, "m": 1e-3, "u": 1e-6, "μ": 1e-6, "\ufffd": 1e-6}
_PREFIXES |= {"kilo": 1e3, "milli": 1e-3, "micro": 1e-6}
_BASES = {
    ("W", 1.0): "w watt watts",
    ("J", 1.0): "j joule joules",
    ("J", 3600.0): "wh watthour watthours",
    ("A", 1.0): "a amp amps ampere amperes",
    ("V", 1.0): "v volt volts",
    ("VA", 1.0): "va",
}
_OTHERS = {
    ("s", 1.0): "s sec secs second seconds",
    ("s", 1e-3): "ms msec millis milliseconds",
    ("s", 1e-6): "us μs \ufffds usec micros microseconds",
    ("s", 1e-9): "ns nsec nanos nanoseconds",
    ("s", 60.0): "min minutes",
    ("s", 3600.0): "h hours",
    ("C", 1.0): "c °c \ufffdc degc degreesc celsius",
    ("C", 1e-3): "m°c mdegc millicelsius",
    ("%", 1.0): "% pct percent",
    ("rpm", 1.0): "rpm",
    ("var", 1.0): "var",
    **{(unit, 1.0): unit.lower() for unit in ("Hz", "kHz", "MHz", "GHz", "KiB", "MiB", "GiB")},
}
_UNITS = {word: unit for unit, words in _OTHERS.items() for word in words.split()} | {
    prefix + word: (unit, scale * factor)
    for (unit, scale), words in _BASES.items()
    for word in words.split()
    for prefix, factor in _PREFIXES.items()
}
_BRACKETS = re.compile(r"[\[(]([^\[\]()]{1,30})[\])]")
# `tile_j` is a loop's index and `power_min` a minimum.
_INDEXED = re.compile(r"tile|unroll|block|stride|size|dims?|loop|index|pad|split|matrix|class")
_TIMES = re.compile(r"t|.*time|.*stamp|duration|elapsed|start|end|latency|delay|period")
_ONLY_IN_BRACKETS = ("min", "h", "var")
_SETTINGS = re.compile(r"(power|pwr|energy)_?(limit|cap|state|mode|perf|policy|profile|sav|gov)")
_QUANTITIES = {
    "C": r"(?<![a-z])(temp|tmp)(?![a-z])|temperature|(cpu|gpu|core|pkg)_?(temp|tmp)",
    "": r"power_?factor|(?<![a-z])pf(?![a-z])",
    "VA": r"apparent",
    "var": r"reactive",
    "V": r"volt|(?<![a-z])v(in|out|rms)(?![a-z])",
    "A": r"current(_?(\d++|in|out|rms|avg|mean|total|l\d|ch\d)){0,4}$"
    r"|(^|_)(cin|iin|iout|irms)(_|$)",
    "J": r"energy|joule",
    "W": r"power|pwr|watt|psu\d*_p(in|out)",
}


@dataclass(frozen=True)
class Quantity:
    unit: str = ""
    """W, J, A, V, VA, var, C, s, %, rpm, MHz and so on; empty if the header does not tell."""
    scale: float = 1.0
    """A value times this is in `unit`: 0.001 for milliwatts, 3.6e6 for kilowatt-hours."""
    stated: bool = False
    """False if the unit is only the usual one for a word such as `power`."""
    outcome: bool = False
    """Whether it tells the power, and so may be a feature only if the user names it."""


def unit_named(word: str) -> Quantity | None:
    """Return the unit that `word` spells, such as `mW`, `Watts` or `degrees C`."""
    word = re.sub(r"[\s._-]", "", unicodedata.normalize("NFKC", word))
    if (found := _UNITS.get(word.lower())) is None:
        return None
    return Quantity(*found, stated=True, outcome=found[0] in OUTCOME_UNITS)


@functools.lru_cache(2**14)
def quantity(header: str) -> Quantity:
    """Tell a column's unit from a header such as `power_w`, `Power [mW]` or `PSU1_Total_Power`."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", unicodedata.normalize("NFKC", header))
    words = re.findall(r"(?:[^\W_]|\ufffd)+|%", spaced.lower())
    name = "_".join(words)
    setting = bool(_SETTINGS.search(name))
    tells_power = not setting and bool(re.search("power|pwr|watt|energy|joule", name))
    stated = _stated(header, words)
    if "per" in words and (tells_power or (stated and stated.outcome)):
        return Quantity(outcome=True)
    if stated and stated.unit == "s" and _is_rate(header, words):
        return Quantity(outcome=tells_power or words[-2] == "j")
    if stated:
        outcome = stated.outcome or (tells_power and stated.unit == "%")
        return Quantity(stated.unit, stated.scale, True, outcome)
    for unit, pattern in _QUANTITIES.items():
        if not setting and re.search(pattern, name):
            return Quantity(unit, outcome=unit in OUTCOME_UNITS or not unit)
    return Quantity()


def _is_rate(header: str, words: list[str]) -> bool:
    """`ops_per_ms` and `MB/s` are not times, whereas `Time/s` is."""
    if len(words) < 2 or _TIMES.fullmatch(words[-2]):
        return False
    return "per" in words[-2:] or bool(re.search(r"/\s*\w+[\])\s]*$", header))


def _stated(header: str, words: list[str]) -> Quantity | None:
    for inside in reversed(_BRACKETS.findall(header)):
        if inside in ("MW", "MWh", "MJ") and not header.isupper():
            milli = _UNITS[inside.lower()]
            return Quantity(milli[0], milli[1] * 1e9, True, True)
        if found := unit_named(inside):
            return found
    last = words[-1] if words else ""
    if len(words) > 1 and (hours := unit_named("".join(words[-2:]))) and hours.unit == "J":
        return hours if last.startswith("h") else unit_named(last)
    if len(words) == 1 and len(last) < 3 and last not in ("w", "kw", "wh", "%"):
        return None  # `uj` is an unroll factor
    indexed = len(last) < 3 and len(words) > 1 and _INDEXED.fullmatch(words[-2])
    if not indexed and last not in _ONLY_IN_BRACKETS and (found := unit_named(last)):
        return found
    # A unit in the middle: `power_mw_avg`, `watts_total`, `node_energy_joules_total`.
    after = "power", "pwr", "energy", "current"
    for before, word in zip(["", *words], words, strict=False):
        found = unit_named(word)
        if found and found.outcome and (len(word) > 3 or (before in after and word != "a")):
            return found
    return None


def bare(header: str) -> str:
    """Return a header without its unit: `Power` for `Power [mW]` and `Power_mW`."""
    text = _BRACKETS.sub(lambda match: "" if unit_named(match[1]) else match[0], header).strip()
    if text != header or not (stated := quantity(header)).stated:
        return text
    for word in reversed(list(re.finditer(r"(?:[^\W_]|\ufffd)+|%", header))):
        if unit_named(word[0]) == stated and word[0] != header:
            return (header[: word.start()].rstrip("_ /") + header[word.end() :]).strip("_ ")
    return header


@functools.lru_cache(2**14)
def fold(header: str) -> str:
    """Return one spelling for `Power (W)`, `POWER_W` and `power w`."""
    text = unicodedata.normalize("NFKC", header).casefold().replace("%", " pct ")
    return "_".join(re.findall(r"[^\W_]+", re.sub("[μ\ufffd]", "u", text)))


def find_column(name: str, columns: Iterable[str]) -> str | None:
    """Return the column that `name` means: itself, or else the only one that differs in style."""
    columns = list(columns)
    if name in columns:
        return name
    wanted = fold(name).replace("_", "")
    alike = [column for column in columns if fold(column).replace("_", "") == wanted]
    return alike[0] if len(alike) == 1 else None
