"""`harness show`."""

from pathlib import Path

import click

from harness.api.campaign_state import progress_only
from harness.cli.output import output_options, show
from harness.cli.progress import shown_progress


@click.command()
@click.argument(
    "directories", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="DIR..."
)
@click.option("--baseline", metavar="WORKLOAD", help="What the ratios are to (default: the first).")
@click.option("--csv", type=click.Path(path_type=Path), help="Also write the table to this file.")
@output_options
def show_command(directories: tuple[Path, ...], baseline: str | None, csv: Path | None) -> None:
    """Print each workload's time, energy and ratio to a baseline, with 95% intervals.

    DIR is a campaign, finished or running, or a deposit. Several are shown side by side, and a
    folder of them gets a line for each.
    """
    if brief := progress_only(directories, csv):
        show(brief)
        return

    from harness.api.showing import summarise

    with shown_progress() as progress:
        result = summarise(directories, baseline=baseline, csv=csv, progress=progress)
    show(result)
