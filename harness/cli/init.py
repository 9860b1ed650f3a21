"""`harness init`."""

from pathlib import Path

import click

from harness.api.labs import DEFAULT_LAB, init_lab
from harness.cli.output import output_options, show
from harness.cli.progress import shown_progress


@click.command("init")
@click.argument("hosts", nargs=-1, metavar="[HOST]...")
@click.option(
    "--out",
    "--lab",
    type=click.Path(dir_okay=False, path_type=Path),
    default=DEFAULT_LAB,
    help="The file to write (default ./lab.toml).",
)
@click.option(
    "--ssh-config",
    type=click.Path(dir_okay=False),
    help="An OpenSSH configuration to use in place of ~/.ssh/config.",
)
@output_options
def init_command(hosts: tuple[str, ...], out: Path, ssh_config: str | None) -> None:
    """Write a commented lab file, with the sensors that the nodes have.

    A HOST is an SSH alias, host, user@host or user@host:port; the first is the main node. Without
    any, the node is this machine. Nothing else is contacted, and nothing on the nodes is changed.
    """
    with shown_progress() as progress:
        result = init_lab(hosts, out=out, ssh_config=ssh_config, progress=progress)
    show(result)
    click.get_current_context().exit(0 if result.ok else 1)
