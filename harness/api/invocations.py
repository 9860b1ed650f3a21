"""The keywords that say how the user's own program is started."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict

from harness.api.arguments import as_list, one_name
from harness.api.paths import PathName, as_paths
from harness.core.config import Scalar, seconds
from harness.core.errors import ConfigError
from harness.core.plan import Invocation
from harness.core.redaction import conceal, is_secret
from harness.core.remedies import option
from harness.core.workload import spell

MAX_TIMEOUT_S = 1e9


class InvocationOptions(TypedDict, total=False):
    """None is the same as leaving one out."""

    name: str | Sequence[str] | None
    """A label for each program, in order."""
    prepare: str | None
    env: Mapping[str, Scalar] | Sequence[str] | None
    loop: bool | None
    timeout: str | float | None
    copy: PathName | Sequence[PathName] | None
    fetch: PathName | Sequence[PathName] | None


def parse_invocation(given: InvocationOptions, programs: int, *, shell: bool) -> Invocation:
    """Check a caller's keywords. Shell lines are looped, unless each start needs preparing."""
    names = [one_name(name, "name") for name in as_list(given.get("name") or [])]
    if len(names) > programs or not all(name.strip() for name in names):
        raise ConfigError(f"{option('name')} does not fit", "give each program at most one name")
    prepare, env = one_name(given.get("prepare") or "", "prepare"), _environment(given.get("env"))
    if conceal([prepare])[1] or any(is_secret(name, value) for name, value in env.items()):
        raise ConfigError(
            f"{option('prepare')} and {option('env')} are stored, so they may hold no secret",
            "put it in the node's `env` in the lab file, or export it for a local node",
        )
    timeout, loop = given.get("timeout"), given.get("loop")
    timeout_s = None if timeout is None else seconds(timeout)
    if timeout_s is not None and not 0 < timeout_s <= MAX_TIMEOUT_S:
        raise ConfigError(f"{option('timeout', timeout)} cannot be used", "give one such as 90s")
    copy = _relative(given.get("copy"), "copy")
    for name in copy:
        if not os.path.exists(name):
            raise ConfigError(f"{option('copy')}: {name} does not exist", "check the path")
    return Invocation(
        shell=shell,
        names=names,
        prepare=prepare,
        env=env,
        loop=shell and not prepare if loop is None else bool(loop),
        timeout_s=timeout_s,
        copy=copy,
        fetch=_relative(given.get("fetch"), "fetch"),
    )


def _environment(given: Mapping[str, Scalar] | Sequence[str] | None) -> dict[str, str]:
    if isinstance(given, Mapping):
        given = [f"{name}={spell(value)}" for name, value in given.items()]
    env = {}
    for text in as_list(given or []):
        if not (match := re.fullmatch(r"([A-Za-z_]\w*)=([^\0]*)", one_name(text, "env"))):
            raise ConfigError(f"{option('env')} takes the form NAME=VALUE")
        env[match[1]] = match[2]
    return env


def _relative(given: object, name: str) -> list[str]:
    """Return paths that have the same place in the run's folder as in the working directory."""
    paths: list[Path] = as_paths(given or [], name)
    for path in paths:
        if path.is_absolute() or ".." in path.parts:
            raise ConfigError(
                f"{option(name)}: {path} is outside the program's folder", "give a path below it"
            )
    return list(map(str, paths))
