"""Measuring programs, and comparing them with the first."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from harness.api.arguments import (
    Names,
    SettingValues,
    as_list,
    name_list,
    one_name,
    optional_amount,
    setting_lists,
    whole_number,
)
from harness.api.campaign_run import CampaignRun, simulated_notes
from harness.api.campaigns import MAX_SEED, repetitions, with_input
from harness.api.invocations import InvocationOptions, parse_invocation
from harness.api.labs import LabName, lab_or_this_machine, reference_to_own
from harness.api.paths import PathName, as_path
from harness.campaign.plan import digest, distinct_runs, schedule
from harness.campaign.runner import MIN_REPETITIONS
from harness.campaign.session import require_hosts
from harness.campaign.settings import spelt
from harness.core.errors import ConfigError, suggest
from harness.core.files import file_errors, result_directory
from harness.core.plan import Plan
from harness.core.progress import OnProgress, announce
from harness.core.remedies import option
from harness.core.suite import find
from harness.dataset.options import Options

if TYPE_CHECKING:
    from harness.api.measurement import Measurement

WORKLOAD = "command"


class MeasureOptions(InvocationOptions, total=False):
    """The keywords of `measure`, for a type checker."""

    settings: SettingValues | None
    lab: LabName
    node: Names | None
    out: PathName | None
    repeat: int | str | None
    ci_width: float
    max_repeat: int
    warmup: bool | None
    stdin: PathName | int | None
    seed: int
    progress: OnProgress | None


@file_errors()
def measure(
    commands: str | Sequence[str],
    *,
    settings: SettingValues | None = None,
    lab: LabName = None,
    node: Names | None = None,
    out: PathName | None = None,
    repeat: int | str | None = None,
    ci_width: float = 5.0,
    max_repeat: int = 10,
    warmup: bool | None = None,
    stdin: PathName | int | None = None,
    seed: int = 0,
    progress: OnProgress | None = None,
    **options: Unpack[InvocationOptions],
) -> Measurement:
    """Run shell lines in turn, until each one's energy over that of the first is known.

    `settings` fill in `{name}`. With no lab file, this machine's own sensors are used. A command
    that fails is a row, and raises nothing.
    """
    known = InvocationOptions.__optional_keys__
    if unknown := sorted(options.keys() - known):
        raise ConfigError(f"there is no option {option(unknown[0])}", suggest(unknown[0], known))
    lines = [one_name(line, "commands") for line in as_list(commands)]
    if not lines or not all(line.strip() and "\0" not in line for line in lines):
        raise ConfigError(
            "there is no command, or an empty one", "give each as one line of a shell"
        )
    invocation = parse_invocation(options, len(lines), shell=True)
    chosen, nodes = spelt(setting_lists(settings)), name_list(node, "node")
    count, seed = repetitions(repeat), whole_number(seed, "seed", -MAX_SEED, MAX_SEED)
    width_pct = optional_amount(ci_width, "ci-width")
    max_repeat = whole_number(max_repeat, "max-repeat", MIN_REPETITIONS, MAX_SEED)
    directory = None if out is None else as_path(out, "out")

    the_lab = lab_or_this_machine(lab).only(nodes, option("node"))
    require_hosts(the_lab)
    runs = distinct_runs([find(WORKLOAD)], the_lab, chosen, lines, invocation)
    if all(run.parameters["on"] == "main" for run in runs):
        nodes = [the_lab.workload_nodes[0].name]  # the others would only be heated
        the_lab = the_lab.only(nodes, option("node"))
    # Each program fills its own caches.
    warm = the_lab.campaign.warmup if warmup is None else warmup
    warmups = {run.program: run for run in reversed(runs) if warm}
    plan = Plan(
        runs=schedule(runs, count or max_repeat, seed, *reversed(warmups.values())),
        labels=[run.label for run in runs],
        seed=seed,
        lab_name=reference_to_own(lab),
        nodes=nodes,
        model=False,
        width_pct=None if count else width_pct,
        digests={WORKLOAD: digest(find(WORKLOAD))},
        command=lines,
        invocation=invocation,
        cwd=str(Path.cwd()),
        folders=[WORKLOAD],
        settings=chosen,
    )
    plan, before_run = with_input(plan, stdin)
    for note in simulated_notes(the_lab):
        announce(progress, note)
    path = result_directory(directory, "measure", simulated=the_lab.simulated)
    CampaignRun(the_lab, path, Options(), progress).record_workloads("measure", plan, before_run)

    from harness.api.measurement import measurement_of

    return measurement_of(path, progress)
