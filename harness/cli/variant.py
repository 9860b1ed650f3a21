"""`harness variant`: the C of one of a kernel's variants."""

from pathlib import Path

import click

from harness.api.variants import write_variant
from harness.cli.options import settings_option
from harness.cli.output import output_options, show


@click.command("variant")
@click.argument("kernel")
@settings_option("Give a parameter its value.")
@click.option(
    "--out", type=click.Path(path_type=Path), required=True, metavar="FILE", help="The C file."
)
@output_options
def variant_command(kernel: str, settings: dict[str, list[str]], out: Path) -> None:
    """Write the C of one of a kernel's variants. It needs no lab, and runs nothing."""
    show(write_variant(kernel, settings=settings, out=out))
