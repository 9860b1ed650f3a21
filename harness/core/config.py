"""Reading TOML into typed records, with messages that a person can act on."""

import re
import tomllib
from pathlib import Path
from typing import TypeVar

import msgspec

from harness.core.errors import ConfigError
from harness.core.mismatches import explain

MAX_TOML_BYTES = 4 * 2**20
MAX_TOML_DEPTH = 32
# How tomllib's messages begin, and the usual cause of each.
TOML_REMEDIES = (
    (
        "Invalid value",
        'put text in quotes, as in size = "A", and write true and false in small letters',
    ),
    ("Expected newline", 'put text in quotes, as in timeout = "5s", and one key on a line'),
    ("Expected '='", "write each line as key = value"),
    ("Cannot overwrite", "give each key once in its table"),
    ("Cannot declare", "give each [table] once; one that repeats has [[double brackets]]"),
    ("Unescaped '\\'", "put text that has a backslash in 'single quotes'"),
    ("Illegal character '\\n'", "close the quotes on that line"),
    ("Unclosed array", "put commas between the items, and close the list with ]"),
)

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
        raise _syntax_error(path, str(error)) from None
    level: list[dict[str, object] | list[object]] = [document]
    for _ in range(MAX_TOML_DEPTH):
        tables = (item.values() if isinstance(item, dict) else item for item in level)
        level = [child for items in tables for child in items if isinstance(child, dict | list)]
    if level:
        raise too_deep
    return document


def _syntax_error(path: Path, message: str) -> ConfigError:
    remedy = next((remedy for start, remedy in TOML_REMEDIES if message.startswith(start)), "")
    return ConfigError(f"{path} is not valid TOML: {message[:1].lower()}{message[1:]}", remedy)


def convert(document: object, kind: type[T], where: str) -> T:
    """Check `document` against `kind`. `where` names the file or table in a message."""
    try:
        return msgspec.convert(document, kind)
    except ConfigError as error:  # from a record's own `__post_init__`
        raise error.within(where) from None
    except msgspec.ValidationError as error:
        raise ConfigError(*explain(error, document, kind)).within(where) from None


def seconds(text: str | float) -> float:
    """Parse a duration such as `90`, `45s`, `10m`, `1.5h` or `5d`."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(s|m|min|h|d|)", str(text).strip().lower())
    if not match:
        raise ConfigError(f"{text!r} is not a duration", "write it like 45s, 10m, 1.5h or 5d")
    return float(match[1]) * {"m": 60, "min": 60, "h": 3600, "d": 86400}.get(match[2], 1)
