"""The `harness` command. Each subcommand is imported only when it runs."""

from importlib import import_module
from itertools import takewhile
from typing import Any

import click

from harness.core.version import __version__

# Name: the module under harness.cli that defines `<name>_command`, and its line in --help.
COMMANDS = {
    "init": ("init", "Write lab.toml from the hosts given, or from this machine."),
    "check": ("check", "Test the lab's nodes and meters."),
    "list": ("catalogue", "List workloads, meter drivers, models and examples."),
    "measure": ("measure", "Compare the energy of programs."),
    "campaign": ("campaign", "Run workloads; build a dataset, a model and a report."),
    "resume": ("resume", "Finish or extend a campaign, tuning or recording."),
    "show": ("show", "Print a campaign's results or progress; compare or list several."),
    "record": ("record", "Record meters and BMCs only, with no login."),
    "tune": ("tune", "Search a kernel or a workload for the least energy or time."),
    "variant": ("variant", "Write the C of one of a kernel's variants."),
    "import": ("imports", "Turn other tools' logs into a dataset."),
    "dataset": ("dataset", "Rebuild a dataset from its raw readings."),
    "train": ("train", "Fit a power model, and print its error on held-out data."),
    "evaluate": ("train", "Score a model on other data."),
    "compare": ("compare", "Score many models on the same held-out data."),
    "ablate": ("ablate", "Score each combination of the cleaning steps."),
    "predict": ("predict", "Add a model's estimates to a table."),
    "estimate": ("estimate", "Print a node's live watts, with no meter."),
    "report": ("report", "Write report.html."),
    "publish": ("publish", "Pack datasets as a deposit that others can cite."),
    "verify": ("publish", "Check that a deposit is as it was published."),
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"harness.cli.{COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in COMMANDS.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        early = list(takewhile(lambda word: word in ("--json", "--verbose", "-v"), args))
        if rest := args[len(early) :]:
            args = [rest[0], *early, *rest[1:]]
        return super().parse_args(ctx, ["--help"] if args == ["help"] else args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        from harness.core.errors import suggest

        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            ctx.fail(f"there is no command {args[0]!r}; {suggest(args[0], COMMANDS)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        from harness.cli.output import choose_json, emit, fail, interrupt_on_termination
        from harness.core.calls import system_fault
        from harness.core.errors import HarnessError, LabError
        from harness.core.remedies import on_command_line

        interrupt_on_termination()
        # Bad usage stops click before it reads --json.
        asked_for_json = "--json" in takewhile(lambda word: word != "--", ctx.args)
        arguments = list(ctx.args)
        try:
            with on_command_line():
                return super().invoke(ctx)
        except click.UsageError as error:
            if asked_for_json:
                choose_json(ctx)
                emit({"error": error.format_message()})
            raise
        except HarnessError as error:
            fail(ctx, str(error), 1 if isinstance(error, LabError) else 2)
        except Exception as error:  # outside an API function, as in loading a library
            if (fault := system_fault(error, arguments)) is None:
                raise
            fail(ctx, str(fault), 2)
        except KeyboardInterrupt as interruption:
            fail(ctx, str(interruption) or "interrupted", 130)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="harness")
def main() -> None:
    """Measure the power of computers, and model it.

    Try `harness campaign npb`: with no lab.toml it runs on a demo lab with simulated watts.
    """
