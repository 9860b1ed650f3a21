"""How an error names an option or a command: as Python, or as it is typed in a shell."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

# The commands and options whose Python names are not simply their own.
FUNCTIONS = {
    "campaign": "run_campaign",
    "dataset": "build_dataset",
    "import": "import_logs",
    "init": "init_lab",
    "list": "catalogue",
    "report": "write_report",
    "show": "summarise",
}
KEYWORDS = {"set": "settings", "author": "authors", "from": "from_model"}

# For the whole process and not a context variable, since errors also arise in other threads.
_on_command_line = False
_is_stored = ContextVar("is_stored", default=False)


@contextmanager
def on_command_line() -> Iterator[None]:
    """Spell options and commands for a shell while the block runs."""
    global _on_command_line
    before, _on_command_line = _on_command_line, True
    try:
        yield
    finally:
        _on_command_line = before


@contextmanager
def for_storage() -> Iterator[None]:
    """Spell options for a shell in this thread, so that a file is the same whoever writes it."""
    token = _is_stored.set(True)
    try:
        yield
    finally:
        _is_stored.reset(token)


def option(name: str, value: str | float | bool | None = None) -> str:
    """Spell an option: `--lab demo`, or `lab='demo'`. A switch has the value True or False."""
    if not (_on_command_line or _is_stored.get()):
        keyword = KEYWORDS.get(name, name.replace("-", "_"))
        return f"`{keyword}`" if value is None else f"{keyword}={value!r}"
    if value is None or isinstance(value, bool):
        return f"--no-{name}" if value is False else f"--{name}"
    return f"--{name} {value}"


def quoted_option(name: str, value: str) -> str:
    """Spell an option whose value a shell needs in quotes: `--unit 'Power (x)=mW'`."""
    return option(name, f"'{value}'" if _on_command_line else value)


def setting(key: str, value: str | float) -> str:
    """Spell one parameter: `--set size=A`, or `settings={'size': 'A'}`."""
    return f"--set {key}={value}" if _on_command_line else f"settings={ {key: value}!r}"


def program(words: Sequence[str]) -> str:
    """Spell a campaign's program: `-- ./prog -v`, or `command=['./prog', '-v']`."""
    return shlex.join(["--", *words]) if _on_command_line else f"command={list(words)!r}"


def in_full(directory: os.PathLike[str] | None = None) -> str:
    """Spell how to see all of a result. Give the directory of one that is slow to make again."""
    if not _on_command_line:
        return "`print(result.full_text())`"
    return command("show", directory, options=["--verbose"]) if directory else "--verbose"


def command(name: str, *arguments: str | os.PathLike[str], options: Sequence[str] = ()) -> str:
    """Spell a command, in backticks: `harness resume r`, or `harness.resume('r')`.

    `options` are already spelt.
    """
    words = [os.fspath(argument) for argument in arguments]
    if _on_command_line:
        return f"`{' '.join([shlex.join(['harness', name, *words]), *options])}`"
    call = f"({', '.join([*map(repr, words), *options])})" if words else ""
    return f"`harness.{FUNCTIONS.get(name, name)}{call}`"
