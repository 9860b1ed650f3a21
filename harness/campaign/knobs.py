"""The settings of a node, beside frequency and boost, that any workload can sweep."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from harness.campaign.settings import frequency_mhz
from harness.core.config import Scalar
from harness.core.errors import ConfigError

KnobValues = dict[str, int | str]


def _watts(value: Scalar, name: str) -> int:
    if not (match := re.fullmatch(r"(?i)([1-9]\d{0,5}) ?W?", str(value).strip())):
        raise ConfigError(f"{name} = {value!r} is not a number of watts", "write it like 90W")
    return int(match[1])


def _word(value: Scalar, name: str) -> str:
    if not re.fullmatch(r"[\w.+-]{1,40}", str(value)):
        raise ConfigError(f"{name} = {value!r} is not a name that the kernel uses")
    return str(value)


class _Knob(NamedTuple):
    column: str
    """Its name in `runs`, and for the probe."""
    parse: Callable[[Scalar, str], int | str]
    unit: str = ""


KNOB_SETTINGS = {
    "governor": _Knob("governor", _word),
    "power_cap": _Knob("power_cap_w", _watts, "W"),
    "uncore_freq": _Knob("uncore_freq_mhz", frequency_mhz, "MHz"),
    "cstate": _Knob("cstate", _word),
    "gpu_freq": _Knob("gpu_freq_mhz", frequency_mhz, "MHz"),
    "gpu_mem_freq": _Knob("gpu_mem_freq_mhz", frequency_mhz, "MHz"),
    "gpu_power_cap": _Knob("gpu_power_cap_w", _watts, "W"),
}


def knob_sweep(given: Mapping[str, Sequence[Scalar]]) -> Iterator[tuple[KnobValues, str]]:
    """Yield each combination of the given values, with what it adds to a label."""
    knobs = {name: KNOB_SETTINGS[name] for name in given}
    axes = [[knob.parse(value, name) for value in given[name]] for name, knob in knobs.items()]
    for values in itertools.product(*axes):
        chosen = list(zip(knobs.items(), values, strict=True))
        suffix = "".join(f"_{name}-{value}{knob.unit}" for (name, knob), value in chosen)
        yield {knob.column: value for (_, knob), value in chosen}, suffix
