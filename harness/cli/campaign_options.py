"""What `campaign`, `measure`, `resume` and `record` share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from harness.api.recording import StoppedEarly
from harness.cli.options import F, Number, comma_separated
from harness.cli.output import show_summary
from harness.core.errors import LabError

_PROGRAM = "harness.program"

node_option = click.option(
    "--node", multiple=True, metavar="A,B", callback=comma_separated, help="Use only these nodes."
)
on_end_option = click.option(
    "--on-end",
    metavar="'COMMAND'",
    help="Run this here at the end, with $HARNESS_RESULTS and $HARNESS_STATUS.",
)


def _together(*options: Callable[[F], F]) -> Callable[[F], F]:
    def add(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return add


def stopping_options(when: str, whose: str) -> Callable[[F], F]:
    """Add `--ci-width` and `--max-repeat`."""
    return _together(
        click.option(
            "--ci-width",
            type=Number(float, gt=0),
            default=5.0,
            show_default=True,
            metavar="PCT",
            help=f"{when}: stop when {whose} 95% interval is this narrow.",
        ),
        click.option(
            "--max-repeat",
            type=Number(int, ge=3),
            default=10,
            show_default=True,
            help=f"{when}: the most repetitions.",
        ),
    )


def invocation_options(command: F) -> F:
    """Add the options that say how the user's own program is started."""
    return _together(
        click.option("--name", "-n", multiple=True, help="A label for each program, in order."),
        click.option(
            "--prepare", metavar="'COMMAND'", help="Run this, unmeasured, before each run."
        ),
        click.option(
            "--env", multiple=True, metavar="NAME=VALUE", help="Set an environment variable."
        ),
        click.option("--input", "stdin", metavar="FILE", help="Each start reads this file."),
        click.option("--loop/--no-loop", default=None, help="Repeat a short program within a run."),
        click.option("--timeout", metavar="TIME", help="End a run after this long, such as 90s."),
        click.option("--copy", multiple=True, metavar="PATH", help="Copy this to a remote node."),
        click.option("--fetch", multiple=True, metavar="FILE", help="Keep this file of each run."),
    )(command)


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


@contextmanager
def shown_without_winner() -> Iterator[None]:
    """Print what a tuning measured, also if no variant won."""
    try:
        yield
    except LabError as error:
        from harness.tuning.result import NoWinnerError

        if isinstance(error, NoWinnerError) and error.result:
            show_summary(error.result)
        raise
