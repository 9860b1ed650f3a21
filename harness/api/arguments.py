"""Checks of the numbers, names and settings that a caller gives."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence

from harness.core.config import Scalar
from harness.core.errors import ConfigError
from harness.core.remedies import option

Names = str | Sequence[str]
"""A list of names, or one text with commas between them."""
SettingValues = Mapping[str, Scalar | Sequence[Scalar]]
"""What `--set` gives: a value, or a list of values, for each key."""


def whole_number(given: object, name: str, low: int, high: int) -> int:
    """Return the argument called `name`, or raise unless it is an integer in this range."""
    if isinstance(given, numbers.Integral) and low <= int(given) <= high:
        return int(given)
    raise ConfigError(
        f"{option(name)} cannot be {given!r}", f"give a whole number from {low} to {high}"
    )


def optional_amount(given: object, name: str, *, may_be_zero: bool = False) -> float | None:
    """Return the argument called `name`, or raise unless it is None or a positive number."""
    if given is None:
        return None
    value = float(given) if isinstance(given, numbers.Real) else math.nan
    if 0 < value < math.inf or (may_be_zero and value == 0):
        return value
    least = "of zero or more" if may_be_zero else "above zero"
    raise ConfigError(f"{option(name)} cannot be {given!r}", f"give a finite number {least}")


def one_name(given: object, name: str) -> str:
    """Return the argument called `name`, or raise unless it is text."""
    if not isinstance(given, str):
        raise ConfigError(f"{option(name)} is of the type {type(given).__name__}", "give a name")
    return given


def name_list(given: object, name: str) -> list[str]:
    """Return the `Names` of the argument called `name`; none for None."""
    if isinstance(given, str):
        return [item.strip() for item in given.split(",") if item.strip()]
    return [] if given is None else [one_name(item, name) for item in as_list(given)]


def setting_lists(given: object) -> dict[str, list[Scalar]]:
    """Return the list of values for each key of `settings`."""
    if given is not None and not isinstance(given, Mapping):
        raise ConfigError(
            f"{option('set')} is of the type {type(given).__name__}",
            "give a dict, with a value or a list of values for each key",
        )
    found = {}
    for key, values in (given or {}).items():
        found[one_name(key, "set")] = [_scalar(value, key) for value in as_list(values)]
        if not found[key]:
            raise ConfigError(f"{option('set')} has no value for {key!r}", "give one or more")
    return found


def as_list(given: object) -> list[object]:
    """Return the items of a collection, or a list of the one thing that was given."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _scalar(value: object, key: str) -> Scalar:
    if isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Real):  # NumPy's too
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    raise ConfigError(f"{option('set')} has {value!r} for {key!r}", "give numbers or text")
