"""`harness measure`."""

import sys
from typing import Unpack

import click

from harness.api.measuring import MeasureOptions, measure
from harness.cli.campaign_options import invocation_options, node_option, stopping_options
from harness.cli.options import lab_option, out_option, settings_option
from harness.cli.output import output_options, show
from harness.cli.progress import shown_progress


@click.command()
@click.argument("commands", nargs=-1, required=True, metavar="'COMMAND'...")
@settings_option("Fill {KEY} with each value, or with a range such as 1..8; or sweep a knob.")
@lab_option
@node_option
@out_option
@click.option("--repeat", metavar="N|auto", help="Repetitions (default: until the ratio is known).")
@stopping_options("Without --repeat N", "a ratio's")
@click.option("--warmup/--no-warmup", default=None, help="Begin with an uncounted run of each.")
@invocation_options
@click.option("--seed", type=int, default=0, show_default=True, help="Seeds the order of the runs.")
@output_options
def measure_command(commands: tuple[str, ...], **options: Unpack[MeasureOptions]) -> None:
    """Measure the energy of programs, and compare each with the first.

    Each COMMAND is one line for `sh`. They run in turn, and a short one is looped for the meter.
    With no lab.toml, this machine's RAPL or NVML is the meter.
    """
    options["stdin"] = options.get("stdin") or (0 if sys.__stdin__ else None)
    with shown_progress() as progress:
        options["progress"] = progress
        result = measure(commands, **options)
    show(result)
    if not result.ok:
        click.get_current_context().exit(1)
