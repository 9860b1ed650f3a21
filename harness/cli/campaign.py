"""`harness campaign`."""

import sys
from typing import Unpack

import click

from harness.api.campaign_run import CampaignResult
from harness.api.campaigns import CampaignOptions, run_campaign
from harness.cli.campaign_options import (
    WithProgram,
    given_program,
    invocation_options,
    node_option,
    on_end_option,
    stopping_options,
)
from harness.cli.dataset_options import dataset_options
from harness.cli.options import Number, lab_option, out_option, settings_option
from harness.cli.output import output_options, show
from harness.cli.progress import shown_progress


@click.command(cls=WithProgram)
@click.argument("names", nargs=-1, required=True, metavar="NAME... [-- PROGRAM ARGS]")
@lab_option
@node_option
@out_option
@click.option(
    "--repeat", metavar="N|auto", help="Repetitions of each run (default: the lab's, or 3)."
)
@settings_option("Run with each value of a parameter, or of a node's setting such as freq.")
@stopping_options("With --repeat auto", "the energy's")
@click.option("--sample", type=Number(int, ge=1), help="For a kernel: how many variants to draw.")
@click.option(
    "--variables", metavar="MODEL.json|A,B", help="Sample only these counters, or a model's."
)
@click.option("--warmup/--no-warmup", default=None, help="Begin with one run that is not counted.")
@click.option("--seed", type=int, default=0, show_default=True, help="Seeds the order of the runs.")
@click.option("--dry-run", is_flag=True, help="Print the plan and its duration; run nothing.")
@click.option("--model/--no-model", default=True, help="Train a model at the end.")
@on_end_option
@invocation_options
@dataset_options
@output_options
def campaign_command(
    names: tuple[str, ...], dry_run: bool, **options: Unpack[CampaignOptions]
) -> None:
    """Run workloads, suites or a kernel's variants; then build the dataset, a model and a report.

    NAME is a bundled one (see `harness list`) or the path of your own folder.
    """
    options["command"] = given_program()
    options["stdin"] = options.get("stdin") or (0 if sys.__stdin__ else None)
    with shown_progress() as progress:
        options["progress"] = progress
        result = run_campaign(names, dry_run=dry_run, **options)
    show(result)
    if isinstance(result, CampaignResult) and not result.ok:
        click.get_current_context().exit(1)
