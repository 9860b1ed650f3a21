"""`harness list`."""

import click

from harness.api.listing import catalogue
from harness.cli.output import output_options, show
from harness.cli.progress import shown_progress


@click.command()
@click.argument("name", required=False)
@output_options
def list_command(name: str | None) -> None:
    """List workloads, meter drivers, models and examples; or one workload's parameters."""
    with shown_progress() as progress:
        result = catalogue(name, progress=progress)
    show(result)
