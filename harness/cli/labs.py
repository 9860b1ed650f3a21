"""Superseded by `api/labs.py` and `cli/options.py`; it goes with its last caller."""

from pathlib import Path

import click

from harness.api.labs import DEFAULT_LAB as DEFAULT_LAB
from harness.api.labs import choose_lab as choose_lab
from harness.api.labs import powered as powered
from harness.api.labs import reference_to as reference_to

lab_option = click.option(
    "--lab",
    "lab_name",
    metavar="FILE",
    help="The lab file (default ./lab.toml), `demo` or `rack` (simulated), or `slurm`.",
)
out_option = click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="The result directory (default: a new one under ./results).",
)
