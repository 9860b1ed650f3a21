"""`harness check`."""

from pathlib import Path

import click

from harness.api.checking import check
from harness.cli.options import lab_option, out_option, settings_option
from harness.cli.output import output_options, show
from harness.cli.progress import shown_progress


@click.command("check")
@click.argument("names", nargs=-1, metavar="[WORKLOAD]...")
@lab_option
@out_option
@click.option(
    "--full/--quick",
    default=True,
    help="Also load each node in turn, to test its meters (the default); or load nothing.",
)
@click.option(
    "--slot",
    metavar="TIME",
    help="How long a load lasts (default 7s; never under three readings of the slowest meter).",
)
@settings_option("As for `campaign`: check what these settings need.")
@output_options
def check_command(
    names: tuple[str, ...],
    lab: str | None,
    out: Path | None,
    full: bool,
    slot: str | None,
    settings: dict[str, list[str]],
) -> None:
    """Test the lab's nodes and meters, and give a remedy for each fault.

    A program that a WORKLOAD needs and a node lacks is a fault. Later campaigns in the same lab
    keep the figures of the latest full check with their data.
    """
    with shown_progress() as progress:
        result = check(
            names, lab=lab, out=out, quick=not full, slot=slot, settings=settings, progress=progress
        )
    show(result)
    click.get_current_context().exit(0 if result.ok else 1)
