"""The paths that a caller gives."""

import os
from pathlib import Path

from harness.api.arguments import as_list
from harness.core.errors import ConfigError
from harness.core.remedies import option

PathName = str | os.PathLike[str]


def as_path(given: object, name: str) -> Path:
    """Return the argument called `name` as a path, or raise if it is not one."""
    if not isinstance(given, str | os.PathLike):
        raise ConfigError(f"{option(name)} is of the type {type(given).__name__}", "give a path")
    if "\0" in str(path := Path(os.fsdecode(given))):
        raise ConfigError(f"{option(name)} holds a null character", "give a path")
    return path


def as_paths(given: object, name: str) -> list[Path]:
    """Return an argument that is one path, or a list of them, as a list."""
    return [as_path(item, name) for item in as_list(given)]
