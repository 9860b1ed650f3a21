"""The keywords of every function that builds a dataset."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import TypedDict

from harness.core.config import convert
from harness.core.errors import ConfigError, suggest
from harness.core.files import file_errors
from harness.core.remedies import option
from harness.dataset.options import Options, parse_steps

ByChannel = float | Mapping[str, float] | str | Sequence[str]
"""A number for every target, a number for each channel, or texts such as `n1/wall_w=1.5`."""


class DatasetOptions(TypedDict, total=False):
    """Take them as `**options: Unpack[DatasetOptions]`. None is the same as leaving one out."""

    steps: str | None
    literal: str | None
    power: str | Sequence[str] | None
    lag: ByChannel | None
    offset: ByChannel | None
    """Another name for `lag`."""
    window: ByChannel | None
    drift: ByChannel | None
    psu: str | os.PathLike[str] | None


@file_errors()
def parse_options(given: DatasetOptions) -> Options:
    """Check a caller's keywords, and return them as a dataset stores them."""
    known = DatasetOptions.__optional_keys__
    if unknown := sorted(given.keys() - known):
        raise ConfigError(f"there is no option {option(unknown[0])}", suggest(unknown[0], known))
    steps, literal, power, psu = (given.get(name) for name in ("steps", "literal", "power", "psu"))
    if steps is not None:
        steps = parse_steps(convert(steps, str, option("steps"))) or "raw"
    psu = os.fspath(psu) if isinstance(psu, os.PathLike) else psu
    points = []
    if psu not in (None, "rails"):
        from harness.dataset.signals.supply import calibration_points

        points = calibration_points(convert(psu, str, option("psu")))
    return Options(
        steps=steps,
        literal=parse_steps(convert(literal or "raw", str, option("literal"))),
        power=convert(
            [power] if isinstance(power, str) else power or [], list[str], option("power")
        ),
        lag_s=_numbers("offset", given.get("offset"), -4e9, 4e9)
        | _numbers("lag", given.get("lag"), -4e9, 4e9),
        window_s=_numbers("window", given.get("window"), 0, 86400),
        drift_ppm=_numbers("drift", given.get("drift"), -1e5, 1e5),
        psu_points=points,
        psu_rails=psu == "rails",
    )


def _numbers(name: str, given: ByChannel | None, low: float, high: float) -> dict[str, float]:
    if given is None:
        return {}
    if isinstance(given, Mapping):
        texts = [f"{channel}={value}" for channel, value in given.items()]
    elif isinstance(given, list | tuple):
        texts = [str(item) for item in given]
    else:
        texts = [str(given)]
    numbers = {}
    for text in texts:
        channel, _, number = text.rpartition("=")
        try:
            numbers[channel] = float(number)
        except ValueError:
            numbers[channel] = math.nan
        if not low <= numbers[channel] <= high:
            raise ConfigError(
                f"{option(name, text)} cannot be used",
                f"give a number from {low:g} to {high:g}, alone or as CHANNEL=1.5",
            )
    return numbers
