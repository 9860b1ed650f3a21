"""`harness estimate`."""

import sys
from pathlib import Path

import click

from harness.api.estimating import estimate
from harness.cli.model_options import model_argument
from harness.cli.options import lab_option, listen_option
from harness.cli.output import output_options, reader_has_left, say, show, tell, wants_json
from harness.core.progress import Progress


@click.command()
@model_argument
@lab_option
@click.option("--node", metavar="NAME", help="Default: the lab's main node.")
@click.option("--duration", metavar="TIME", help="Such as 30s or 10m (default: until Ctrl-C).")
@click.option("--period", metavar="TIME", help="Default: that of the model's training data.")
@listen_option
@output_options
def estimate_command(
    model_path: Path,
    lab: str | None,
    node: str | None,
    duration: str | None,
    period: str | None,
    listen: str | None,
) -> None:
    """Print a node's live watts from its counters, with no meter.

    With no lab.toml, the node is this machine.
    """
    if sys.stderr.isatty():
        tell("Loading the model and reaching the node. Ctrl-C ends the estimates.")
    result = estimate(
        model_path,
        lab=lab,
        node=node,
        duration=duration,
        period=period,
        keep=wants_json(),
        listen=listen,
        progress=_print_line,
    )
    show(result)


def _print_line(event: Progress) -> None:
    if event.note:
        tell(event.note.text)
    else:
        say(event.task)
    if reader_has_left():
        raise KeyboardInterrupt
