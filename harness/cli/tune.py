"""`harness tune`: search a kernel's variants in a lab, or in a table of measurements."""

from pathlib import Path
from typing import TypedDict, Unpack

import click

from harness.cli.options import lab_option, out_option, settings_option
from harness.cli.output import json_option, say, show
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
    parameters: str
    lab: str | None
    out: Path | None


@click.command("tune")
@click.argument("kernel", required=False)
@click.option(
    "--replay",
    type=click.Path(path_type=Path),
    metavar="TABLE",
    help="Search a measured table, a variant campaign or a Kernel Tuner cache instead.",
)
@click.option(
    "--objective",
    default="energy_j",
    help="What to minimise: energy_j (the default), runtime_s, power_w, or edp (energy x time).",
)
@click.option(
    "--budget",
    type=click.IntRange(1, MAX_BUDGET),
    default=100,
    show_default=True,
    help="The number of measurements, those of the finalists included.",
)
@click.option("--seed", type=click.IntRange(0, 2**31), default=0)
@click.option(
    "--power-cap",
    type=click.FloatRange(0, min_open=True),
    metavar="WATTS",
    help="The most that the winner may draw.",
)
@click.option(
    "--max-slowdown",
    type=click.FloatRange(0),
    metavar="PERCENT",
    help="How much slower than the fastest variant found the winner may be.",
)
@click.option(
    "--strategy",
    type=click.Choice(STRATEGIES),
    default="guided",
    show_default=True,
    help="paper: sample at random, predict, and measure the extremes (Tiwari et al., 2012).",
)
@click.option("--size", metavar="N", help="The problem size.")
@settings_option("Narrow a parameter.")
@click.option("--parameters", default="", metavar="A,B", help="A replayed table's parameters.")
@lab_option
@out_option
@json_option
def tune_command(kernel: str | None, **options: Unpack[_Options]) -> None:
    """Search a kernel's variants for the least energy, time, power or energy-delay product."""
    from harness.api.tuning import tune
    from harness.tuning.result import NoWinnerError

    try:
        with shown_progress() as progress:
            result = tune(kernel, progress=progress, **options)
    except NoWinnerError as error:
        if error.result:
            say(str(error.result))
        raise
    show(result)
