"""`harness list`."""

import click

from harness.api.listing import catalogue
from harness.cli.output import json_option, show


@click.command()
@click.argument("name", required=False)
@json_option
def list_command(name: str | None) -> None:
    """List workloads, meter drivers, models and examples; or one workload's parameters."""
    show(catalogue(name))
