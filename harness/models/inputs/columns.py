"""What a column's name and values say of it: its unit, its variable, and whether it leaks."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Literal

import numpy as np

from harness.core.arrays import Floats
from harness.core.errors import DataError, suggest
from harness.models.estimator import Task
from harness.tables.headers import quantity

Kind = Literal["activity", "temperature", "fan", "voltage", "frequency"]

_IDENTIFIER = re.compile(
    r"unnamed( \d+)?|index|row|(\w+ )?id|seed|repetition|epoch|date|date ?time"
    r"|(\w+ )?(time ?stamp|ts)( \w+)?|(unix )?(time|t)( (s|ms|us|ns))?|(start|end) s"
)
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
# Looser than `_KINDS`, for a BMC's sensors, among which there is no counter to mistake for one.
COOLANT = r"(.* )?(inlet|intake|ambient|amb|coolant|water|room)( .*)?"
TEMPERATURE = (
    r".*(temp(?![olt])|tmp|therm|celsius).*|(.* )?(outlet|exhaust|tctl|tdie|tjunc\w*)( .*)?"
)
FAN = r".*(fan|pump).*|(.* )?rpm( .*)?"
CHIP = r"(.* )?(cpu|gpu|core|package|pkg|proc|processor|socket|die|tctl|tdie)(temp)?( .*)?"


def words(name: str) -> list[str]:
    """Split `PkgWatt`, `cpu0_util_pct` or `power.draw [W]` into lower-case words and numbers."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+|\d+", spaced.lower())


def matching(columns: Iterable[str], pattern: str) -> list[str]:
    """Return the columns whose words, joined by spaces, match a regular expression in full."""
    return [column for column in columns if re.fullmatch(pattern, " ".join(words(column)))]


def unit_of(name: str) -> str:
    """Return a column's unit, if its name states a plain one: `W`, and not `mW`."""
    if (found := quantity(name)).unit:
        return found.unit if found.scale == 1 else ""
    endings = {"bytes_per_s": "B/s", "per_s": "1/s", "bytes": "B"}
    return next((unit for ending, unit in endings.items() if name.endswith(ending)), "")


def is_outcome(name: str, *, is_setting: bool = False) -> bool:
    """Tell whether a name is that of a time taken, or of watts, joules or amperes.

    `is_setting` says that a variant's values are a few whole numbers, so `vec_a` is no current.
    """
    parts = words(name) or [""]
    if parts[0] in ("obs", "runtime", "duration", "elapsed") or "rapl" in parts:
        return True
    spelt_out = re.search("power|watt|energy|joule", name.lower())
    return quantity(name).outcome and bool(spelt_out or not is_setting)


def is_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(" ".join(words(name)))) and name != "T"


def kind_of(name: str, unit: str) -> Kind:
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


def all_features(task: Task) -> list[str]:
    if not task.features:
        raise DataError(f"the data has no column from which to estimate {task.target}")
    return list(task.features)


def mapped(option: str, task: Task) -> list[str]:
    """Return the columns that an option names: `a,b` or a pattern such as `core_*`."""
    found: list[str] = []
    for pattern in filter(None, map(str.strip, option.split(","))):
        matches = [name for name in task.features if name == pattern or fnmatchcase(name, pattern)]
        if not matches:
            raise DataError(f"no feature matches {pattern!r}; {suggest(pattern, task.features)}")
        found += matches
    return found
