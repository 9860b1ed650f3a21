"""What the commands that fit or use a model share."""

from pathlib import Path
from typing import TypedDict

import click

from harness.cli.options import F, Number, comma_separated, settings_option

data_argument = click.argument("data", nargs=-1, required=True, type=click.Path(path_type=Path))
model_argument = click.argument("model_path", metavar="MODEL.json", type=click.Path(path_type=Path))


class FittingOptions(TypedDict):
    """The values of `fitting_options`, under the API's keywords."""

    target: str
    features: list[str] | None
    without: list[str]
    workload: str | None
    settings: dict[str, list[str]]
    split: list[str]
    folds: int
    seed: int
    scheduler: str | None


_FITTING = [
    click.option(
        "--target", default="power_w", metavar="COLUMN", help="What to estimate (default power_w)."
    ),
    click.option(
        "--features",
        multiple=True,
        callback=lambda *given: comma_separated(*given) or None,
        metavar="A,B",
        help="Use these columns only. Default: all that cannot give the target away.",
    ),
    click.option(
        "--without",
        multiple=True,
        callback=comma_separated,
        metavar="A,B",
        help="Leave these columns out. A name may be a pattern, such as '*_temp_c'.",
    ),
    click.option(
        "--workload",
        metavar="COLUMN",
        help="The column that names the workloads. Default: one such as application or benchmark.",
    ),
    settings_option("An option of the model, such as load=COLUMN.", "KEY=VALUE"),
    click.option(
        "--split",
        multiple=True,
        callback=comma_separated,
        metavar="NAME",
        help="What to hold out: workload, clusters, run, node, time, blocks, points, published, "
        "shuffled (optimistic), or the values of any column.",
    ),
    click.option(
        "--folds",
        type=Number(int, ge=2, le=100),
        default=5,
        help="Parts to hold out in turn (default 5).",
    ),
    click.option(
        "--seed", type=Number(int, ge=0, le=2**31 - 1), default=0, help="Seeds the fit (default 0)."
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Fit on this Dask cluster."),
]


def fitting_options(command: F) -> F:
    """Add the options that `train` and `compare` share."""
    for option in reversed(_FITTING):
        command = option(command)
    return command
