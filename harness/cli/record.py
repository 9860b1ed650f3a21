"""`harness record`: meters and BMCs only, with no login and no workload."""

from pathlib import Path

import click

from harness.api.recording import record
from harness.cli.campaign_options import shown_if_stopped
from harness.cli.options import lab_option, listen_option, out_option
from harness.cli.output import output_options, show
from harness.cli.progress import shown_progress


@click.command("record")
@lab_option
@out_option
@click.option("--duration", metavar="TIME", help="Such as 90s, 10m or 5d (default: until Ctrl-C).")
@click.option("--allow-down", is_flag=True, help="Start even if some meters do not answer yet.")
@listen_option
@output_options
def record_command(
    lab: str | None, out: Path | None, duration: str | None, allow_down: bool, listen: str | None
) -> None:
    """Record the lab's meters and BMCs, with no login and no workload, and build a dataset.

    If --out names an earlier recording of the same lab, it is continued.
    """
    with shown_if_stopped(), shown_progress() as progress:
        result = record(
            lab=lab,
            out=out,
            duration=duration,
            allow_down=allow_down,
            listen=listen,
            progress=progress,
        )
    show(result)
