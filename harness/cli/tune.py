"""`harness tune`: search variants in a lab, or in a table of measurements."""

import sys
from pathlib import Path
from typing import TypedDict, Unpack

import click

from harness.cli.campaign_options import WithProgram, given_program, shown_without_winner
from harness.cli.options import Number, lab_option, out_option, settings_option
from harness.cli.output import output_options, show
from harness.cli.progress import shown_progress
from harness.tuning.tuning import MAX_BUDGET, STRATEGIES


class _Options(TypedDict):
    replay: Path | None
    objective: str
    budget: int
    seed: int
    power_cap: float | None
    max_slowdown: float | None
    strategy: str
    size: str | None
    settings: dict[str, list[str]]
    constraints: tuple[str, ...]
    parameters: str
    lab: str | None
    out: Path | None


@click.command("tune", cls=WithProgram)
@click.argument("kernel", required=False, metavar="[WORKLOAD] [-- PROGRAM ARGS]")
@click.option(
    "--replay",
    type=click.Path(path_type=Path),
    metavar="TABLE",
    help="Search a measured table, a campaign, a Kernel Tuner cache or T4 results instead.",
)
@click.option(
    "--objective",
    default="energy_j",
    metavar="NAME",
    help="What to minimise: energy_j (the default), runtime_s, power_w, or edp (energy x time).",
)
@click.option(
    "--budget",
    type=Number(int, ge=1, le=MAX_BUDGET),
    default=100,
    show_default=True,
    help="How many measurements to make, with the repeats of the best few.",
)
@click.option("--seed", type=Number(int, ge=0, le=2**31), default=0, help="Seeds the search.")
@click.option(
    "--power-cap",
    type=Number(float, gt=0),
    metavar="WATTS",
    help="The most that the winner may draw.",
)
@click.option(
    "--max-slowdown",
    type=Number(float, ge=0),
    metavar="PERCENT",
    help="How much slower than the fastest variant found the winner may be.",
)
@click.option(
    "--strategy",
    type=click.Choice(STRATEGIES),
    default="guided",
    show_default=True,
    help="pareto: the whole front of time and energy. "
    "paper: sample at random, predict, and measure the extremes (Tiwari et al., 2012).",
)
@click.option("--size", metavar="N", help="The problem size.")
@settings_option("Give the values of a parameter or a knob.")
@click.option(
    "--constraint",
    "constraints",
    multiple=True,
    metavar="CONDITION",
    help="Try only variants that meet this, as in 'block * threads <= 64'.",
)
@click.option("--parameters", default="", metavar="A,B", help="A replayed table's parameters.")
@lab_option
@out_option
@output_options
def tune_command(kernel: str | None, **options: Unpack[_Options]) -> None:
    """Search a kernel or a workload for the least energy, time, power or energy-delay product."""
    from harness.api.tuning import tune

    program, stdin = given_program(), 0 if sys.__stdin__ else None
    with shown_without_winner(), shown_progress() as progress:
        result = tune(kernel, command=program, stdin=stdin, progress=progress, **options)
    show(result)
