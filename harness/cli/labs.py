"""The `--lab` and `--out` options."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
from msgspec.structs import replace

from harness.core.errors import ConfigError
from harness.core.files import bundled
from harness.core.lab import Lab, load_lab
from harness.probe.account import job_user

DEFAULT_LAB = Path("lab.toml")
EMULATED_LABS = ("demo", "rack")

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


def choose_lab(name: str | None, *, demo_by_default: bool = False) -> Lab:
    if name in EMULATED_LABS or (name is None and demo_by_default and not DEFAULT_LAB.exists()):
        return load_lab(bundled("inventory") / f"{name or 'demo'}.toml")
    if name is not None and name.partition(":")[0] == "slurm":
        from harness.lab.slurm import allocated

        file = name.partition(":")[2]
        return allocated(
            load_lab(Path(file or DEFAULT_LAB)) if file or DEFAULT_LAB.exists() else Lab()
        )
    if name is None and not DEFAULT_LAB.exists():
        raise ConfigError(
            "there is no lab.toml here. Run `harness init` to describe your lab, "
            "or pass `--lab demo` to try this with simulated watts"
        )
    return load_lab(Path(name or DEFAULT_LAB))


def reference_to(name: str | None) -> str:
    """Spell a `--lab` value so that `resume` finds the same lab from any directory."""
    if name is None:
        return str(DEFAULT_LAB.resolve()) if DEFAULT_LAB.exists() else "demo"
    kind, _, file = name.partition(":")
    if kind == "slurm" and (file or DEFAULT_LAB.exists()):
        return f"slurm:{Path(file or DEFAULT_LAB).resolve()}"
    return name if name in (*EMULATED_LABS, "slurm") else str(Path(name).resolve())


@contextmanager
def powered(lab: Lab) -> Iterator[Lab]:
    """Yield the lab as it is, or, if it says `emulate`, wired to running emulators."""
    if not lab.emulate:
        yield lab
        return
    from harness.sim.lab import emulated

    # The emulators find each node's probe through its folder.
    with tempfile.TemporaryDirectory(prefix="harness-") as scratch:
        if user := job_user(None):  # under `sudo harness`, the probes' folders are that user's
            os.chown(scratch, user.uid, user.gid)
        nodes = [replace(n, workdir=n.workdir or f"{scratch}/{n.name}") for n in lab.nodes]
        with emulated(replace(lab, nodes=nodes)) as wired:
            yield wired
