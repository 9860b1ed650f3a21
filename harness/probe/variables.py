"""Paths in a job's environment: `~`, and references such as `$PATH`."""

import re
from typing import Mapping, Match

# Only these are replaced, so that a password or a pattern with a `$` stays as it is.
PATH_NAME = r"\w*(?:PATH|HOME|ROOT|DIR)|USER|SCRATCH"
_REFERENCE = re.compile(r"(^|:)~(?=/|$)|\$(?:({0})\b|\{{({0})\}})".format(PATH_NAME))


def expand(value: str, environment: Mapping[str, str]) -> str:
    """Replace `~` and the path variables that are set. An unset search path leaves no entry."""

    def replacement(match: Match[str]) -> str:
        name = match.group(2) or match.group(3)
        if not name:
            return match.group(1) + environment.get("HOME", "~")
        return environment.get(name, "\0" if name.endswith("PATH") else match.group())

    return re.sub(":\0|\0:?", "", _REFERENCE.sub(replacement, value))
