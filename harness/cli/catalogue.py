"""`harness list`."""

import click

from harness.api.listing import catalogue
from harness.cli.output import output_options, show


@click.command()
@click.argument("name", required=False)
@output_options
def list_command(name: str | None) -> None:
    """List workloads, meter drivers, models and examples; or one workload's parameters."""
    show(catalogue(name))
