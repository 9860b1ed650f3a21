"""What the commands that build a dataset share."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from harness.cli.options import F
from harness.cli.output import show_summary

_BY_HAND = "[CHANNEL=]"
_OPTIONS = [
    click.option(
        "--steps",
        metavar="ptus",
        help="Cleaning steps, by letter: p takes out the power supply's loss, t aligns the meter, "
        "u flags repeated readings, s flags changes of load. Or `raw`.",
    ),
    click.option(
        "--literal", metavar="STEPS", help="Steps to run exactly as Da Costa et al. (2020) did."
    ),
    click.option(
        "--power",
        multiple=True,
        metavar="NAME",
        help="The channel that is a node's power. Repeat it to add several up.",
    ),
    click.option(
        "--lag",
        "--offset",
        multiple=True,
        metavar=f"{_BY_HAND}SECONDS",
        help="Set by hand how far a meter's timestamps are ahead of the node's time.",
    ),
    click.option(
        "--window",
        multiple=True,
        metavar=f"{_BY_HAND}SECONDS",
        help="Set by hand the time that a meter averages over.",
    ),
    click.option(
        "--drift",
        multiple=True,
        metavar=f"{_BY_HAND}PPM",
        help="Set by hand how fast a meter's clock gains.",
    ),
    click.option(
        "--psu",
        metavar="CALIBRATION",
        help="The power supply's loss: a table of wall_w and dc_w, efficiencies as in "
        "750W:20=90,50=94,100=91, or `rails`.",
    ),
]


def dataset_options(command: F) -> F:
    """Add the options of a build. The command takes `**options: Unpack[DatasetOptions]`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@contextmanager
def shown_if_unaligned() -> Iterator[None]:
    """Print what was built before the error of a meter that cannot be placed, since it says why."""
    from harness.api.finish import UnalignedError

    try:
        yield
    except UnalignedError as error:
        if error.result:
            show_summary(error.result)
        raise
