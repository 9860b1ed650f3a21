"""What a column's name and values say of it: its unit, its variable, and whether it leaks."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from harness.models.estimator import Floats

_SUFFIX_UNITS = {
    "per_s": "1/s",
    "w": "W",
    "j": "J",
    "a": "A",
    "v": "V",
    "c": "C",
    "s": "s",
    "pct": "%",
    "mhz": "MHz",
    "rpm": "rpm",
    "bytes": "B",
}
_ELECTRIC_WORDS = re.compile(
    r"(milli|micro|kilo)?(watt|joule|amp|ampere)s?|power|pwr|energy|rapl|amperage|wattage"
)
_ELECTRIC_UNITS = re.compile(r"[mukµ]?(w|j|wh)|m?a|current|[pic](in|out)")
_SETTING_WORDS = {"limit", "cap", "mode", "state", "policy", "profile"}
_IDENTIFIER = re.compile(
    r"unnamed( \d+)?|index|row|(\w+ )?id|seed|repetition|epoch|date|date ?time"
    r"|(\w+ )?(time ?stamp|ts)( \w+)?|(unix )?(time|t)( (s|ms|us|ns))?|(start|end) s"
)
_LOADS = (
    r"cpu (util|utili[sz]ation|usage|load|busy)( pct| percent)?|busy|cpu( pct| percent)",
    r"(gpu )?(util|utili[sz]ation|usage|load)( gpu)?( pct| percent)?",
)
_CORE_LOAD = r"(cpu|core) \d+( (util|usage|load)( pct)?)?"


def words(name: str) -> list[str]:
    """Split `PkgWatt`, `cpu0_util_pct` or `power.draw [W]` into lower-case words and numbers."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+|\d+", spaced.lower())


def matching(columns: Iterable[str], pattern: str) -> list[str]:
    """Return the columns whose words, joined by spaces, match a regular expression in full."""
    return [column for column in columns if re.fullmatch(pattern, " ".join(words(column)))]


def unit_of(name: str) -> str:
    lower = name.lower()
    if lower.endswith("bytes_per_s"):
        return "B/s"
    return next((unit for end, unit in _SUFFIX_UNITS.items() if lower.endswith(f"_{end}")), "")


def is_outcome(name: str, *, is_setting: bool = False) -> bool:
    """Tell whether a name is that of a time taken, or of watts, joules or amperes.

    `is_setting` says that the values are a few whole numbers, so that `tile_j` is not in joules.
    """
    parts = words(name)
    if not parts:
        return False
    if parts[0] in ("obs", "runtime", "duration", "elapsed"):
        return True
    if any(map(_ELECTRIC_WORDS.fullmatch, parts)) and not _SETTING_WORDS.intersection(parts):
        return True
    in_unit = bool(_ELECTRIC_UNITS.fullmatch(parts[-1])) and (
        len(parts) > 1 or parts == ["current"]
    )
    return in_unit and not is_setting


def is_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(" ".join(words(name)))) and name != "T"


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


def copies_target(values: Floats, target: Floats) -> bool:
    """Tell whether a column is the target again, in any unit, give or take a little noise.

    A good predictor is not a copy: load follows power closely, but from another zero.
    """
    both = ~np.isnan(values + target)
    values, target = values[both], target[both]
    if len(target) < 8 or not values.sum():
        return False
    variation = np.abs(target - np.median(target))
    size = np.abs(values).sum()
    factor = np.sign(values.sum()) * np.abs(target).sum() / size
    nonzero = values != 0
    for scale in (factor, np.median(target[nonzero] / values[nonzero])):
        miss = np.abs(scale * values - target)
        # Quantiles, so that a second meter's dropouts and spikes do not disguise it.
        typical_miss = np.quantile(miss, 0.9)
        if typical_miss < 0.1 * np.quantile(variation, 0.9) and typical_miss < 0.05 * target.mean():
            return True
    return False
