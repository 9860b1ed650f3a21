"""`harness resume`."""

from pathlib import Path

import click
import msgspec

from harness.campaign.plan import Plan
from harness.campaign.resume import (
    finished,
    require_same_lab,
    require_same_workloads,
    with_secrets,
)
from harness.campaign.settings import assignments
from harness.cli.campaign import WithCommand, carry_out, simulated_notice
from harness.cli.dataset import dataset_options
from harness.cli.labs import choose_lab, lab_option
from harness.cli.output import json_option, tell
from harness.core.errors import ConfigError
from harness.core.recording import read_recording
from harness.dataset.options import Options


@click.command(cls=WithCommand)
@click.argument("path", type=click.Path(path_type=Path), metavar="DIR [-- PROGRAM ARGS]")
@lab_option
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=V1,V2",
    help="Give a secret parameter again, since none is stored.",
)
@dataset_options
@json_option
def resume_command(
    path: Path, lab_name: str | None, settings: tuple[str, ...], options: Options
) -> None:
    """Finish an interrupted campaign or recording. Finished runs are kept and not repeated.

    The dataset's options hold, unless they are given again. A PROGRAM is needed only if its
    command line held a secret.
    """
    from harness.dataset.build import stored_options

    command: list[str] = click.get_current_context().meta["command"]
    recording = read_recording(path)
    header = recording.header
    if header.kind in ("import", "tune", "check"):
        raise ConfigError(f"{path} comes from `harness {header.kind}`, which cannot be resumed")
    if header.kind != "campaign" and (settings or command):
        raise ConfigError(f"{path} needs no --set and no program; leave them out")
    lab = choose_lab(
        lab_name or header.plan.get("lab_name"), demo_by_default=bool(header.lab.get("emulate"))
    )
    require_same_lab(recording, lab)
    options = stored_options(path).updated(options)
    if lab.emulate:
        tell(simulated_notice(lab))
    if header.kind == "record":
        from harness.cli.record import resume_recording

        resume_recording(recording, lab, options)
    elif header.kind == "variants":
        from harness.cli.variants import resume_variants

        resume_variants(recording, lab, options)
    else:
        plan = msgspec.convert(header.plan, Plan)
        require_same_workloads(recording, plan)
        done = finished(recording)
        if pending := [index for index in range(len(plan.runs)) if index not in done]:
            plan = with_secrets(recording, plan, lab, assignments(settings), command)
        tell(f"{len(done)} of {len(plan.runs)} runs are finished")
        carry_out(lab, plan, pending, path, None, options)
