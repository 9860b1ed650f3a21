"""`harness resume`."""

from pathlib import Path
from typing import Unpack

import click

from harness.api.campaign_run import CampaignResult
from harness.api.campaigns import resume
from harness.api.dataset_options import DatasetOptions
from harness.cli.campaign_options import (
    WithProgram,
    given_program,
    on_end_option,
    shown_if_stopped,
    shown_without_winner,
)
from harness.cli.dataset_options import dataset_options
from harness.cli.options import Number, lab_option, settings_option
from harness.cli.output import output_options, show
from harness.cli.progress import shown_progress


@click.command(cls=WithProgram)
@click.argument("path", type=click.Path(path_type=Path), metavar="DIR [-- PROGRAM ARGS]")
@lab_option
@settings_option("Give a secret parameter again, since none is stored.")
@click.option(
    "--repeat", type=Number(int, ge=1), metavar="N", help="Go on to N repetitions in all."
)
@click.option(
    "--budget", type=Number(int, ge=1), metavar="N", help="Tune on to N measurements in all."
)
@click.option("--model/--no-model", default=None, help="Train a model at the end.")
@on_end_option
@dataset_options
@output_options
def resume_command(
    path: Path,
    lab: str | None,
    settings: dict[str, list[str]],
    repeat: int | None,
    budget: int | None,
    model: bool | None,
    on_end: str | None,
    **options: Unpack[DatasetOptions],
) -> None:
    """Finish an interrupted campaign, tuning or recording. No finished run is repeated.

    The dataset's options hold, unless they are given again. A PROGRAM is needed only if its
    command line held a secret.
    """
    with shown_if_stopped(), shown_without_winner(), shown_progress() as progress:
        result = resume(
            path,
            command=given_program(),
            lab=lab,
            settings=settings,
            repeat=repeat,
            budget=budget,
            model=model,
            on_end=on_end,
            progress=progress,
            **options,
        )
    show(result)
    if isinstance(result, CampaignResult) and not result.ok:
        click.get_current_context().exit(1)
