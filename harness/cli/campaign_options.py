"""What `campaign`, `resume` and `record` share."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from harness.api.recording import StoppedEarly
from harness.cli.output import show_summary

_PROGRAM = "harness.program"


class WithProgram(click.Command):
    """Keeps what follows `--` apart from the command's own arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        own, ctx.meta[_PROGRAM] = args[:cut], args[cut + 1 :]
        takes_program = "command" in own  # parsing empties the list
        try:
            return super().parse_args(ctx, own)
        except click.NoSuchOption as error:
            if ctx.info_name != "campaign":
                raise
            hint = (
                f"A workload's parameter is given as --set {error.option_name.lstrip('-')}=VALUE."
            )
            if takes_program:
                hint = "A program follows `--`: harness campaign command -- ./my-program"
            raise click.UsageError(f"{error.format_message()}\n{hint}", ctx) from None


def given_program() -> list[str]:
    """Return the words that followed `--`."""
    return list(click.get_current_context().meta[_PROGRAM])


@contextmanager
def shown_if_stopped() -> Iterator[None]:
    """Print what a recording holds, also if Ctrl-C has cut it short."""
    try:
        yield
    except StoppedEarly as stop:
        show_summary(stop.result)
        raise
