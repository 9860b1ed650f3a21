"""Reading TOML into typed records, with messages that a person can act on."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from harness.core.errors import ConfigError, suggest

MAX_TOML_BYTES = 4 * 2**20
MAX_TOML_DEPTH = 32
MOVE_UP = "move it to the top of the file, above the first [table]"

T = TypeVar("T")
Scalar = bool | int | float | str


class Record(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Base of everything that a user writes: a misspelt key is an error."""


def read_bounded(path: Path, limit_bytes: int) -> bytes:
    """Read a file that a user wrote, without loading one that is past the limit."""
    try:
        with path.open("rb") as file:
            data = file.read(limit_bytes + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limit_bytes:
        limit = f"{limit_bytes >> 20} MiB" if limit_bytes >> 20 else f"{limit_bytes >> 10} KiB"
        raise ConfigError(f"{path} is larger than the limit of {limit}")
    return data


def read_toml(path: Path) -> dict[str, object]:
    """Read a TOML file, within limits of size and depth."""
    data = read_bounded(path, MAX_TOML_BYTES)
    too_deep = ConfigError(f"{path} is nested deeper than the limit of {MAX_TOML_DEPTH} levels")
    # tomllib needs quadratic time and memory for a long dotted key.
    if re.search(rb"(?m)(?:^|[{,])[ \t\[]*+(?:[\w\"' -]++\.){%d}" % MAX_TOML_DEPTH, data):
        raise too_deep
    try:
        document = tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text", "save it as UTF-8") from None
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None
    level: list[dict[str, object] | list[object]] = [document]
    for _ in range(MAX_TOML_DEPTH):
        tables = (item.values() if isinstance(item, dict) else item for item in level)
        level = [child for items in tables for child in items if isinstance(child, dict | list)]
    if level:
        raise too_deep
    return document


def convert(document: object, kind: type[T], where: str) -> T:
    """Check `document` against `kind`. `where` names the file or table in a message."""
    try:
        return msgspec.convert(document, kind)
    except ConfigError as error:  # from a record's own `__post_init__`
        raise error.within(where) from None
    except msgspec.ValidationError as error:
        message = str(error).replace("`$.", "`").replace(" - at ", " at ")
    if unknown := re.match(r"Object contains unknown field `(.*?)`(.*)", message):
        info = msgspec.inspect.type_info(kind)
        remedy = suggest(unknown[1], set(_keys(info)) - {unknown[1]})
        # In TOML, a line added at the end of a file joins its last table.
        top = [field.encode_name for field in getattr(info, "fields", ())]
        if unknown[1] in top and isinstance(document, dict) and unknown[1] not in document:
            remedy = MOVE_UP
        raise ConfigError(f"{where}: unknown key {unknown[1]!r}{unknown[2]}", remedy)
    message = message.replace("Object missing required field", "add the missing key")
    raise ConfigError(f"{where}: {message}")


def _keys(info: msgspec.inspect.Type) -> Iterator[str]:
    for field in getattr(info, "fields", ()):
        yield field.encode_name
        yield from _keys(field.type)
    nested = [getattr(info, name, None) for name in ("item_type", "value_type")]
    for child in (*filter(None, nested), *getattr(info, "types", ())):
        yield from _keys(child)


def seconds(text: str | float) -> float:
    """Parse a duration such as `90`, `45s`, `10m`, `1.5h` or `5d`."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(s|m|min|h|d|)", str(text).strip().lower())
    if not match:
        raise ConfigError(f"{text!r} is not a duration", "write it like 45s, 10m, 1.5h or 5d")
    return float(match[1]) * {"m": 60, "min": 60, "h": 3600, "d": 86400}.get(match[2], 1)
