"""What a column's header says: its name however it is spelt, and its unit."""

import functools
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction

# Anything in these units tells the power, so it must not feed a model of the power.
OUTCOME_UNITS = ("W", "J", "A", "VA", "var")

# U+FFFD is what is left of a micro sign that was not saved as UTF-8.
_PREFIXES = {"": 1.0, "k": 1e3, "m": 1e-3, "u": 1e-6, "μ": 1e-6, "\ufffd": 1e-6}
_PREFIXES |= {"kilo": 1e3, "milli": 1e-3, "micro": 1e-6, "nano": 1e-9, "mega": 1e6}
_PREFIXES |= {"deci": 0.1, "centi": 0.01, "tenthsof": 0.1, "tenthsofa": 0.1, "hundredthsof": 0.01}
_BTU_J = 1055.05585
_BASES = {
    ("W", 1.0): "w watt watts",
    ("J", 1.0): "j joule joules wattsecond wattseconds",
    ("J", 3600.0): "wh watthour watthours",
    ("A", 1.0): "a amp amps ampere amperes",
    ("V", 1.0): "v volt volts",
    ("VA", 1.0): "va voltamps voltamperes",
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
    ("W", _BTU_J / 3600): "btu/h btu/hr btu/hour btuh btuhr btuperhour btuperhr",
    ("W", 1.0): "j/s joules/s wac wdc wrms",
    ("J", _BTU_J): "btu",
    ("J", 1e3): "kws",
    ("%", 1.0): "% pct percent",
    ("rpm", 1.0): "rpm",
    ("var", 1.0): "var",
    ("var", 1e3): "kvar",
    **{(unit, 1.0): unit.lower() for unit in ("Hz", "kHz", "MHz", "GHz", "KiB", "MiB", "GiB")},
}
_UNITS = {word: unit for unit, words in _OTHERS.items() for word in words.split()} | {
    prefix + word: (unit, scale * factor)
    for (unit, scale), words in _BASES.items()
    for word in words.split()
    for prefix, factor in _PREFIXES.items()
}
# A value times the first number, plus the second, is in Celsius.
_DEGREES = dict.fromkeys(
    ("f", "°f", "\ufffdf", "degf", "degreesf", "fahrenheit"), (5 / 9, -160 / 9)
) | dict.fromkeys(("k", "°k", "degk", "degreesk", "kelvin"), (1.0, -273.15))
# These spell a unit only beside the name of its quantity: `tile_k` is no temperature.
_BESIDE = {
    "W": {"dw": 0.1, "cw": 0.01, "nw": 1e-9},
    "J": {"ws": 1.0, "nj": 1e-9, "pj": 1e-12},
    "C": {"mc": 1e-3},
}
_SCALED = re.compile(r"(?:[x*\u00d7] ?)?(0[.,]0*[1-9]\d*|1/10+|1e-0?\d|10+(?= ))\s*(\D+)")
# What brackets may hold beside a quantity's name, without being its unit.
_QUALIFIER = re.compile(
    r"((avg|average|mean|median|min|max|peak|total|sum|all|rms|inst\w*|now|real|active|in|out|input|"
    r"output|ac|dc|cpu|gpu|dram|ram|pkg|package|core|socket|psu|node|host|system|server|wall|bmc|"
    r"rapl|ipmi|pdu|inlet|outlet|ch|channel|phase|l|measured|estimated|cumulative|counter|delta|"
    r"interval)?[ _#]*+\d*+[ _]*+)*+"
)
_ODD_UNITS = re.compile(r"db[mw]?|m?ah|k?cal|hp|ergs?|raw|lsb|ticks|counts|x10+|10+x|tenths")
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
    offset: float = 0.0
    """What is added after `scale`, as for Fahrenheit."""
    unknown: str = ""
    """What the header has in the place of a unit, if that is none that is known."""


def unit_named(word: str, beside: str = "") -> Quantity | None:
    """Return the unit that `word` spells, such as `mW`, `0.1 W` or `degrees C`.

    `beside` is the usual unit of the column's quantity, if its name tells that.
    """
    word = unicodedata.normalize("NFKC", word).strip()
    if scaled := _SCALED.fullmatch(word):
        unit, factor = unit_named(scaled[2], beside), float(Fraction(scaled[1].replace(",", ".")))
        return unit and replace(unit, scale=unit.scale * factor)
    word = re.sub(r"[\s._*·-]", "", word).lower()
    if word in _DEGREES and (len(word) > 1 or beside == "C"):
        return Quantity("C", _DEGREES[word][0], stated=True, offset=_DEGREES[word][1])
    if word in _BESIDE.get(beside, ()):
        return Quantity(beside, _BESIDE[beside][word], True, beside in OUTCOME_UNITS)
    if (found := _UNITS.get(word)) is None:
        return None
    return Quantity(*found, stated=True, outcome=found[0] in OUTCOME_UNITS)


def unit_given(word: str) -> Quantity | None:
    """Return the unit that a user or a tool gives for a column, where it can be nothing else."""
    if word in ("MW", "MWh", "MJ"):
        return unit_named(f"mega{word[1:]}")
    return next(filter(None, (unit_named(word, beside) for beside in _BESIDE)), None)


@functools.lru_cache(2**14)
def quantity(header: str) -> Quantity:
    """Tell a column's unit from a header such as `power_w`, `Power [mW]` or `PSU1_Total_Power`."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", unicodedata.normalize("NFKC", header))
    words = re.findall(r"(?:[^\W_]|\ufffd)+|%", spaced.lower())
    name = "_".join(words)
    setting = bool(_SETTINGS.search(name))
    tells_power = not setting and bool(re.search("power|pwr|watt|energy|joule", name))
    if name.endswith("_yes_no"):  # a flag, such as `Power Limit Exceeded [Yes/No]`
        return Quantity(outcome=tells_power)
    usual = next((unit for unit, form in _QUANTITIES.items() if re.search(form, name)), None)
    stated = _stated(header, words, usual or "")
    if "btu" in words and (heat := unit_named("".join(words[words.index("btu") :]))):
        return heat
    if stated and stated.unit == "J" and re.search("per_(interval|sample|row)", name):
        return stated
    if "per" in words and (tells_power or (stated and stated.outcome)):
        return Quantity(outcome=True)
    if stated and stated.unit == "s" and _is_rate(header, words):
        return Quantity(outcome=tells_power or words[-2] == "j")
    if stated:
        outcome = stated.outcome or (tells_power and stated.unit == "%")
        odd = words[-1] if outcome and re.fullmatch("x10+|10+x", words[-1]) else ""
        return replace(stated, outcome=outcome, unknown=odd)
    if setting or usual is None:
        return Quantity()
    unknown = _unknown_unit(header, words) if usual else ""
    return Quantity(usual, outcome=usual in OUTCOME_UNITS or not usual, unknown=unknown)


def _unknown_unit(header: str, words: list[str]) -> str:
    for inside in _BRACKETS.findall(header):
        if not _QUALIFIER.fullmatch(inside.lower()):
            return str(inside)
    return words[-1] if _ODD_UNITS.fullmatch(words[-1]) else ""


def is_limit(header: str) -> bool:
    """Return whether a column of watts holds a cap or an extreme, and not what was drawn."""
    pattern = r"limit|(^|_)(cap|max|min|maximum|minimum|peak|tdp|pl\d|rated|budget|capacity)(_|$)"
    return bool(re.search(pattern, fold(header)))


def _is_rate(header: str, words: list[str]) -> bool:
    """`ops_per_ms` and `MB/s` are not times, whereas `Time/s` is."""
    if len(words) < 2 or _TIMES.fullmatch(words[-2]):
        return False
    return "per" in words[-2:] or bool(re.search(r"/\s*\w+[\])\s]*$", header))


def _stated(header: str, words: list[str], usual: str) -> Quantity | None:
    for inside in reversed(_BRACKETS.findall(header)):
        if inside in ("MW", "MWh", "MJ") and not header.isupper():
            return unit_given(inside)
        # Of all that is measured on a computer, only a temperature is in `(F)`.
        if found := unit_named(inside, "C" if inside == "F" else usual):
            return found
    if usual and _unknown_unit(header, ["", ""]) and header.rstrip().endswith((")", "]")):
        words = words[: -len(re.findall(r"[^\W_]+", _BRACKETS.findall(header)[-1])) or None]
    last = words[-1] if words else ""
    if len(words) > 1 and (hours := unit_named("".join(words[-2:]))) and hours.unit == "J":
        return hours if last.startswith("h") else unit_named(last)
    if len(words) == 1 and len(last) < 3 and last not in ("w", "kw", "wh", "%"):
        return None  # `uj` is an unroll factor
    indexed = len(last) < 3 and len(words) > 1 and _INDEXED.fullmatch(words[-2])
    if not indexed and last not in _ONLY_IN_BRACKETS and (found := unit_named(last, usual)):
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
    text = _BRACKETS.sub(lambda match: "" if unit_given(match[1]) else match[0], header).strip()
    if text != header or not (stated := quantity(header)).stated:
        return text
    for word in reversed(list(re.finditer(r"(?:[^\W_]|\ufffd)+|%", header))):
        if unit_named(word[0], stated.unit) == stated and word[0] != header:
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
