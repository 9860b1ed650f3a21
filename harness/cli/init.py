"""`harness init`."""

import os
from pathlib import Path

import click

from harness.cli.labs import DEFAULT_LAB
from harness.cli.output import emit, json_option, say, table, tell
from harness.core.errors import ConfigError
from harness.core.lab import Ssh
from harness.lab.cluster import PARALLEL_LOGINS, in_parallel
from harness.lab.draft import coverage, draft
from harness.lab.node_survey import nodes_of, serial_ports, survey


@click.command("init")
@click.argument("hosts", nargs=-1, metavar="[HOST]...")
@click.option(
    "--out",
    "--lab",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    default=DEFAULT_LAB,
    help="The file to write (default ./lab.toml).",
)
@click.option(
    "--ssh-config",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True),
    help="An OpenSSH configuration to use in place of ~/.ssh/config.",
)
@json_option
def init_command(hosts: tuple[str, ...], path: Path, ssh_config: str | None) -> None:
    """Write a commented lab file, with the sensors that the nodes have.

    A HOST is an SSH alias, host, user@host or user@host:port; the first is the main node. Without
    any, the node is this machine. Nothing else is contacted, and nothing on the nodes is changed.
    """
    nodes, ssh = nodes_of(hosts), Ssh(config=ssh_config)
    if os.path.lexists(path):
        raise ConfigError(f"{path} already exists and is never overwritten; edit it, or use --out")
    if not (ssh_config or "").isprintable():
        raise ConfigError(f"{ssh_config!r} cannot be written in a lab file; rename it")
    surveys = in_parallel(lambda node: survey(node, ssh), nodes, PARALLEL_LOGINS)
    ports = serial_ports()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(draft(surveys, ssh, ports))
    rows = [
        {
            "name": found.node.name,
            "host": found.node.host,
            "error": found.error or None,
            "cores": found.facts and found.facts.cores,
            "counters": len(found.channels),
            "sensors": [channel.name for channel in found.powers],
            "target": [channel.name for channel in found.target],
            "covers": coverage(found) or None,
            "problems": list(map(str, found.problems)),
        }
        for found in surveys
    ]
    if reached := [found for found in surveys if not found.error]:
        table(
            ["node", "host", "cores", "counters", "its own sensors cover"],
            [
                [
                    f.node.name,
                    f.node.host,
                    f.facts and f.facts.cores,
                    len(f.channels),
                    coverage(f) or None,
                ]
                for f in reached
            ],
        )
    for found in surveys:
        for problem in found.problems:
            tell(f"warning: {found.node.name}: {problem}")
        if found.error:
            tell(f"{found.node.name} {'is commented out' if reached else 'failed'}: {found.error}")
    if ports:
        say(f"\nSerial ports: {', '.join(ports)}")
    option = "" if path == DEFAULT_LAB else f" --lab {path}"
    say(f"\nWrote {path}. Add your meters to it, and then run `harness check{option}`.")
    emit({"file": path, "nodes": rows, "serial_ports": ports})
    click.get_current_context().exit(0 if len(reached) == len(surveys) else 1)
