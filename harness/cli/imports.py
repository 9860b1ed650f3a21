"""`harness import`."""

from typing import Any

import click

from harness.cli.dataset_options import dataset_options, shown_if_unaligned
from harness.cli.options import out_option
from harness.cli.output import output_options, show
from harness.cli.progress import shown_progress


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@out_option
@click.option(
    "--events",
    multiple=True,
    metavar="FILE",
    help="A table of start_s, end_s, workload, run and phase. May be repeated.",
)
@click.option("--timezone", metavar="ZONE", help="The zone of times that have none (default UTC).")
@click.option(
    "--unit",
    multiple=True,
    metavar="COLUMN=UNIT",
    help="The unit of a column's values, as in 'PSU*_Power=uW'. May be repeated.",
)
@click.option(
    "--energy",
    multiple=True,
    metavar="COLUMN=KIND",
    help="Whether a column of energy is a `counter`, or is for each `interval`. May be repeated.",
)
@click.option(
    "--series",
    multiple=True,
    metavar="COLUMN|COUNT",
    help="A column that splits the rows into series, or how many series take turns.",
)
@click.option(
    "--columns", multiple=True, metavar="NAME,...", help="The names for a log with no header."
)
@click.option("--time", metavar="COLUMN", help="The column that holds the time.")
@click.option("--dates", type=click.Choice(["dmy", "mdy"]), help="How to read 01/02/2027.")
@click.option("--start", metavar="TIME", help="What time 0 stands for in a log with no dates.")
@click.option("--period", metavar="SECONDS", help="The step of a log with no times.")
@dataset_options
@output_options
def import_command(files: tuple[str, ...], **options: Any) -> None:
    """Turn other tools' logs into a recording and a dataset.

    A FILE is any table, workbook or JSON with times, a folder with a log for each run, or the log
    of a meter or a tool such as PTDaemon, ipmitool, turbostat, perf, nvidia-smi, EnergiBridge,
    CodeCarbon, Scaphandre or Prometheus. docs/importing.md lists them all.
    Write NODE=FILE to say which node a log is of. `example:h100` is a bundled recording.
    """
    from harness.api.importing import import_logs

    with shown_if_unaligned(), shown_progress() as progress:
        result = import_logs(files, progress=progress, **options)
    show(result)
