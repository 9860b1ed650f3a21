"""What every command shares: results on stdout, progress on stderr, and `--json`."""

import os
import signal
from contextlib import suppress
from typing import NoReturn

import click

from harness.cli.options import F
from harness.core.files import to_json
from harness.core.formatting import printable
from harness.core.notes import Note
from harness.core.summary import Summarised, as_text, in_full, on_one_screen

_JSON = "harness.json"
_VERBOSE = "harness.verbose"
_UNREAD = "harness.unread"


def output_options(command: F) -> F:
    """Add `--verbose` and `--json`, which every command takes."""
    for names, key, text in (
        (["--json"], _JSON, "Print one JSON document on stdout."),
        (["--verbose", "-v"], _VERBOSE, "Print everything, and not only one screen."),
    ):
        command = click.option(
            *names,
            is_flag=True,
            expose_value=False,
            is_eager=True,
            callback=lambda context, _, given, key=key: context.meta.update({key: given}),
            help=text,
        )(command)
    return command


def choose_json(context: click.Context) -> None:
    context.meta[_JSON] = True


def wants_json() -> bool:
    return _is_set(_JSON)


def is_verbose() -> bool:
    return _is_set(_VERBOSE)


def _is_set(key: str) -> bool:
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get(key))


def say(text: str = "") -> None:
    """Print a line of the result. Under --json, stdout is kept for the document."""
    _echo(printable(text), err=wants_json())


def tell(text: str) -> None:
    """Print progress or a warning."""
    with suppress(OSError):  # a campaign must outlast its log
        _echo(printable(text), err=True)


def _echo(message: str | bytes, *, err: bool) -> None:
    """Print, and go on if the reader has left: `| head` must not cost the files still to come."""
    try:
        click.echo(message, err=err)
    except BrokenPipeError:
        _discard(2 if err else 1)
        if context := click.get_current_context(silent=True):
            context.meta[_UNREAD] = True


def _discard(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def reader_has_left() -> bool:
    """Return whether a pipe that the command printed to was closed."""
    return _is_set(_UNREAD)


def show(result: Summarised) -> None:
    """Print a result: its notes on stderr, the rest on stdout, and then any JSON document."""
    show_summary(result)
    if wants_json():
        emit(result.document())


def show_summary(result: Summarised) -> None:
    """Print a result without its JSON document, as before an error."""
    view = in_full if is_verbose() else on_one_screen
    for place, block in enumerate(view(result.summary())):
        text = as_text(block)
        (tell if isinstance(block, Note) else say)(text if place else text.lstrip("\n"))


def emit(document: object) -> None:
    """Print the command's JSON document, if one was asked for. NaN becomes null."""
    if wants_json():
        _echo(to_json(document), err=False)


def fail(context: click.Context, message: str, status: int) -> NoReturn:
    tell(f"harness: {message}")
    emit({"error": message})
    context.exit(status)


def interrupt_on_termination() -> None:
    """Clean up after SIGTERM and a closed terminal as after Ctrl-C; but honour `nohup`."""

    def hang_up(*_: object) -> None:
        for descriptor in (1, 2):  # writing to a closed terminal would fail
            _discard(descriptor)
        raise KeyboardInterrupt

    for number, handler in ((signal.SIGTERM, signal.default_int_handler), (signal.SIGHUP, hang_up)):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, handler)
