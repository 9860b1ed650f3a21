"""The `--lab` and `--out` options."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from harness.core.errors import ConfigError
from harness.core.files import bundled
from harness.core.inventory import Lab, load_lab

DEFAULT_LAB = Path("lab.toml")

lab_option = click.option(
    "--lab",
    "lab_name",
    metavar="FILE",
    help="The inventory (default ./lab.toml), `demo` for simulated watts, or `slurm`.",
)
out_option = click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="The result directory (default: a new one under ./results).",
)


def choose_lab(name: str | None, *, demo_by_default: bool = False) -> Lab:
    if name == "demo" or (name is None and demo_by_default and not DEFAULT_LAB.exists()):
        return load_lab(bundled("inventory") / "demo.toml")
    if name is None and not DEFAULT_LAB.exists():
        raise ConfigError(
            "there is no lab.toml here. Run `harness init` to describe your lab, "
            "or pass `--lab demo` to try this with simulated watts"
        )
    return load_lab(Path(name or DEFAULT_LAB))


@contextmanager
def powered(lab: Lab) -> Iterator[Lab]:
    """Yield the lab as it is, or, if it says `emulate`, wired to running emulators."""
    if not lab.emulate:
        yield lab
        return
    from harness.sim.lab import emulated

    with emulated(lab) as wired:
        yield wired
