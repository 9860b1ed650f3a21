"""The options that several commands share."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import click
import msgspec

from harness.core.errors import ConfigError
from harness.core.mismatches import wanted

F = TypeVar("F", bound=Callable[..., object])

lab_option = click.option(
    "--lab",
    metavar="FILE",
    help="The lab file (default ./lab.toml); or `demo` or `rack`, which are simulated; "
    "or `slurm`, `oar` or `pbs` for the nodes of this job.",
)
listen_option = click.option(
    "--listen",
    metavar="[HOST:]PORT",
    help="Serve Prometheus metrics there; on loopback unless a host is given.",
)
out_option = click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="The result directory (default: a new one under ./results).",
)


class Number(click.ParamType):  # type: ignore[type-arg]  # not generic in click 8.2
    """A number within the bounds of `msgspec.Meta`, which a refusal gives in words."""

    name = "n"

    def __init__(self, kind: type[int | float], **bounds: Any) -> None:
        self._parse, self._kind = kind, Annotated[kind, msgspec.Meta(**bounds)]

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return msgspec.convert(self._parse(value), self._kind)
        except (ValueError, msgspec.ValidationError):
            self.fail(f"give {wanted(self._kind)}, and not {value!r}", param, ctx)


def settings_option(help: str, metavar: str = "KEY=V1,V2") -> Callable[[F], F]:
    """Add `--set`. The command gets `settings`: for each key, the list of its values."""
    return click.option(
        "--set",
        "settings",
        multiple=True,
        metavar=metavar,
        help=help,
        callback=lambda _context, _parameter, texts: parse_settings(texts),
    )


def parse_settings(texts: Sequence[str]) -> dict[str, list[str]]:
    """Split each `KEY=V1,V2`. A comma inside a value is written `\\,`."""
    found: dict[str, list[str]] = {}
    for text in texts:
        key, equals, values = text.partition("=")
        if not equals or not key.strip():
            raise ConfigError(f"--set {text!r} is not of the form KEY=VALUE or KEY=V1,V2")
        parts = [part.replace("\\,", ",") for part in re.split(r"(?<!\\),", values)]
        found.setdefault(key.strip(), []).extend(parts)
    return found


def comma_separated(_context: object, _parameter: object, values: Sequence[str]) -> list[str]:
    """Join the items of an option that is repeated, or written `A,B`."""
    return [item.strip() for value in values for item in value.split(",") if item.strip()]
