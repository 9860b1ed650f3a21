"""The values of parameters, and the processor settings that any workload can sweep."""

import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal

from harness.core.config import Scalar
from harness.core.errors import ConfigError
from harness.core.workload import spell

PROCESSOR_SETTINGS = ("freq", "boost")
MAX_RANGE = 10_000
_NUMBER = r"(-?\d{1,18}(?:\.\d{1,9})?)"
_RANGE = re.compile(rf"{_NUMBER}\.\.{_NUMBER}(?::{_NUMBER})?")
_SWITCH = {"true": True, "on": True, "yes": True, "1": True}
_SWITCH |= {"false": False, "off": False, "no": False, "0": False}


def spelt(settings: Mapping[str, Sequence[Scalar]]) -> dict[str, list[str]]:
    """Return settings as text, so that a Python caller's give the plan that `--set` would."""
    return {key: list(map(spell, values)) for key, values in settings.items()}


def with_ranges(values: Sequence[Scalar]) -> list[Scalar]:
    """Write out each range among the values: `1..4`, or with a step `0.5..2:0.5`."""
    found: list[Scalar] = []
    for value in values:
        if not (match := _RANGE.fullmatch(str(value))):
            found.append(value)
            continue
        first, last, step = (Decimal(part or 1) for part in match.groups())
        if step <= 0 or not 0 <= (last - first) / step < MAX_RANGE:
            raise ConfigError(
                f"the range {value} must rise, by at most {MAX_RANGE:,} steps",
                "write it like 1..8 or 0.5..2:0.5",
            )
        count = int((last - first) / step) + 1
        found += [f"{(first + n * step).normalize():f}" for n in range(count)]
    return found


def typed(values: Sequence[Scalar]) -> list[Scalar]:
    """Return values as numbers, if a program would get each of them spelt as it is."""
    try:
        numbers = [like(0, value, "") for value in values]
    except ConfigError:
        return list(values)
    return numbers if list(map(spell, numbers)) == list(map(spell, values)) else list(values)


def like(example: Scalar, value: Scalar, name: str) -> Scalar:
    """Give `value` the type of a parameter's default."""
    if isinstance(example, str):
        return value if isinstance(value, str) else str(value)
    if isinstance(example, bool):
        if (switch := _SWITCH.get(str(value).lower())) is None:
            raise ConfigError(f"{name} = {value!r} is neither on nor off")
        return switch
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ConfigError(f"{name} = {value!r} is not a number")
    return int(number) if isinstance(example, int) and number.is_integer() else number


def frequency_mhz(value: Scalar, name: str = "freq") -> int:
    """Parse a frequency such as `1.2GHz`."""
    match = re.fullmatch(r"(\d+\.?\d*)\s*([gmk])hz", str(value).strip().lower())
    if not match:
        raise ConfigError(f"{name} = {value!r} needs a unit", "write it like 1.2GHz or 1200MHz")
    if not (mhz := round(float(match[1]) * {"g": 1e3, "m": 1, "k": 1e-3}[match[2]])):
        raise ConfigError(f"{name} = {value!r} is under 1 MHz", "write it like 1.2GHz or 1200MHz")
    return mhz
