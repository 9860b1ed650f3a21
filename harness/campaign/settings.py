"""The values of parameters, and the processor settings that any workload can sweep."""

import math
import re
from collections.abc import Mapping, Sequence

from harness.core.config import Scalar
from harness.core.errors import ConfigError
from harness.core.workload import spell

PROCESSOR_SETTINGS = ("freq", "boost")
_SWITCH = {"true": True, "on": True, "yes": True, "1": True}
_SWITCH |= {"false": False, "off": False, "no": False, "0": False}


def spelt(settings: Mapping[str, Sequence[Scalar]]) -> dict[str, list[str]]:
    """Return settings as text, so that a Python caller's give the plan that `--set` would."""
    return {key: list(map(spell, values)) for key, values in settings.items()}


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


def frequency_mhz(value: Scalar) -> int:
    """Parse a frequency such as `1.2GHz`."""
    match = re.fullmatch(r"(\d+\.?\d*)\s*([gmk])hz", str(value).strip().lower())
    if not match:
        raise ConfigError(f"freq = {value!r} needs a unit", "write it like 1.2GHz or 1200MHz")
    if not (mhz := round(float(match[1]) * {"g": 1e3, "m": 1, "k": 1e-3}[match[2]])):
        raise ConfigError(f"freq = {value!r} is under 1 MHz", "write it like 1.2GHz or 1200MHz")
    return mhz
