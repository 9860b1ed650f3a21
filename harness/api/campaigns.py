"""Running a campaign of workloads or of a kernel's variants, and resuming one."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack, cast, overload

import msgspec
from msgspec.structs import replace

from harness.api.arguments import (
    Names,
    SettingValues,
    name_list,
    optional_amount,
    setting_lists,
    whole_number,
)
from harness.api.campaign_run import CampaignResult, CampaignRun, simulated_notes
from harness.api.dataset_options import DatasetOptions, parse_options
from harness.api.dry_run import DryRun, dry_run_of_variants, dry_run_of_workloads
from harness.api.ending import then_run
from harness.api.invocations import InvocationOptions, parse_invocation
from harness.api.labs import LabName, choose_lab, reference_to, require_valid_meters
from harness.api.paths import PathName, as_path
from harness.api.recording import RecordResult, resume_recording
from harness.api.workload_names import as_folders
from harness.campaign import timing
from harness.campaign.plan import digest, distinct_runs, require_size, schedule, source_of
from harness.campaign.resume import (
    require_same_lab,
    require_same_workloads,
    unfinished,
    with_secrets,
)
from harness.campaign.session import require_hosts
from harness.campaign.settings import spelt
from harness.campaign.stdin import redirected_file, refuse_piped_input
from harness.core import remedies
from harness.core.documents import UNREADABLE
from harness.core.errors import ConfigError, DataError
from harness.core.files import file_errors, require_writable, result_directory
from harness.core.notes import Note
from harness.core.plan import Invocation, Plan, extended
from harness.core.progress import OnProgress, announce
from harness.core.recording import Recording, read_recording
from harness.core.remedies import option, program
from harness.core.suite import find, is_bundled, kind_of, load_suite

if TYPE_CHECKING:
    from harness.tuning.result import Tuning

DEFAULT_SAMPLE = 100
MAX_SEED = 2**63 - 1

CommandWords = Sequence[PathName]
"""A program and its arguments."""


class MoreOptions(DatasetOptions, InvocationOptions, total=False):
    """The keywords that `run_campaign` passes on."""


class CampaignOptions(MoreOptions, total=False):
    """The keywords of `run_campaign`, for a type checker."""

    command: CommandWords | None
    stdin: PathName | int | None
    lab: LabName
    out: PathName | None
    repeat: int | str | None
    settings: SettingValues | None
    ci_width: float
    max_repeat: int
    sample: int | None
    variables: Names | PathName | None
    warmup: bool | None
    seed: int
    node: Names | None
    model: bool
    on_end: str | None
    progress: OnProgress | None


@overload
def run_campaign(
    names: PathName | Sequence[PathName],
    *,
    dry_run: Literal[False] = False,
    **options: Unpack[CampaignOptions],
) -> CampaignResult: ...
@overload
def run_campaign(
    names: PathName | Sequence[PathName], *, dry_run: bool, **options: Unpack[CampaignOptions]
) -> CampaignResult | DryRun: ...
@file_errors()
def run_campaign(
    names: PathName | Sequence[PathName],
    *,
    command: CommandWords | None = None,
    stdin: PathName | int | None = None,
    lab: LabName = None,
    out: PathName | None = None,
    repeat: int | str | None = None,
    settings: SettingValues | None = None,
    ci_width: float = 5.0,
    max_repeat: int = 10,
    sample: int | None = None,
    variables: Names | PathName | None = None,
    warmup: bool | None = None,
    seed: int = 0,
    node: Names | None = None,
    model: bool = True,
    on_end: str | None = None,
    dry_run: bool = False,
    progress: OnProgress | None = None,
    **options: Unpack[MoreOptions],
) -> CampaignResult | DryRun:
    """Run workloads, suites or a kernel's variants; then build the dataset, a model and a report.

    `names` are bundled ones, or paths of folders. The workload `command` runs `command`, which
    reads `stdin`: a file, or a descriptor of one. A run that fails is a row, and raises nothing.
    `on_end` is a shell line that runs here afterwards.
    """
    folders, words = as_folders(names), program_words(command)
    if not folders:
        raise ConfigError("no workload is named", f"see {remedies.command('list')}")
    invocation = parse_invocation(options, 1, shell=False)
    if invocation != Invocation() and not words:
        raise ConfigError(
            "a name, a prepare step, a loop and the like are for your own program",
            f"name it, with {program(['./my-program'])}",
        )
    of_dataset = {k: v for k, v in options.items() if k not in InvocationOptions.__optional_keys__}
    chosen = spelt(setting_lists(settings))
    build_options = parse_options(cast(DatasetOptions, of_dataset))
    directory = None if out is None else as_path(out, "out")
    count, seed = repetitions(repeat), whole_number(seed, "seed", -MAX_SEED, MAX_SEED)
    width_pct = optional_amount(ci_width, "ci-width")
    max_repeat = whole_number(max_repeat, "max-repeat", 3, MAX_SEED)
    counters = _counter_names(variables)
    are_ours = all(is_bundled(folder) and folder.name != "command" for folder in folders)
    if words and are_ours:
        raise ConfigError(
            "only the workload `command` takes a program",
            f"name it, with {program(['./my-program'])}",
        )
    nodes = name_list(node, "node")
    the_lab = choose_lab(lab, demo_by_default=are_ours).only(nodes, option("node"))
    require_hosts(the_lab)
    require_valid_meters(the_lab)
    for note in simulated_notes(the_lab):
        announce(progress, note)

    def new_run(title: str) -> CampaignRun:
        path = result_directory(directory, title, simulated=the_lab.simulated)
        return CampaignRun(the_lab, path, build_options, progress)

    if len(folders) == 1 and kind_of(folders[0]) == "kernel":
        from harness.campaign.variant_plan import choose
        from harness.kernels.kernel import load_kernel

        if repeat == "auto":
            raise ConfigError(
                f"{option('repeat', 'auto')} is for workloads", "give a kernel a number"
            )
        sample = DEFAULT_SAMPLE if sample is None else whole_number(sample, "sample", 1, MAX_SEED)
        choice = choose(load_kernel(folders[0]), the_lab, chosen)
        choice.require_variants()
        if dry_run:
            return dry_run_of_variants(the_lab, choice, sample, count or 1, seed)
        plan = replace(choice.plan(seed, reference_to(lab)), variables=counters)
        plan, run = replace(plan, nodes=nodes, model=model), new_run(choice.kernel.name)
        draw = partial(run.draw_variants, choice, plan, sample, count or 1)
        return then_run(on_end, run.path, progress, draw)
    if sample is not None:
        raise ConfigError(
            f"{option('sample')} draws variants of one kernel, such as mm",
            f"see {remedies.command('list')}",
        )
    suites = [load_suite(folder) for folder in folders if kind_of(folder) == "suite"]
    usual = max(filter(None, (suite.repeat for suite in suites)), default=the_lab.campaign.repeat)
    runs = distinct_runs(folders, the_lab, chosen, words, invocation)
    plan = Plan(
        seed=seed,
        lab_name=reference_to(lab),
        nodes=nodes,
        model=model,
        variables=counters,
        all_events=any(load_suite(f).all_events for f in folders if kind_of(f) == "suite"),
        width_pct=width_pct if repeat == "auto" else None,
        sync=next((suite.sync for suite in suites if suite.sync), None),
        digests={source: digest(find(source)) for source in {run.source for run in runs}},
        command=words,
        invocation=invocation,
        cwd=str(Path.cwd()),
        folders=list(map(source_of, folders)),
        settings=chosen,
    )
    estimates_s = timing.estimates_s(the_lab, runs, plan)
    shortest = min(runs, key=lambda run: estimates_s[run.label])
    warm = the_lab.campaign.warmup if warmup is None else warmup
    count = max_repeat if repeat == "auto" else count or usual
    plan = replace(plan, runs=schedule(runs, count, seed, shortest if warm else None))
    if dry_run:
        return dry_run_of_workloads(the_lab, plan, estimates_s)
    plan, before_run = with_input(plan, stdin if words else None)
    run = new_run(title := "+".join(folder.name for folder in folders))
    start = partial(run.start_workloads, title, plan, before_run)
    return then_run(on_end, run.path, progress, start)


@file_errors()
def resume(
    directory: PathName,
    *,
    command: CommandWords | None = None,
    lab: LabName = None,
    settings: SettingValues | None = None,
    repeat: int | None = None,
    budget: int | None = None,
    model: bool | None = None,
    on_end: str | None = None,
    progress: OnProgress | None = None,
    **options: Unpack[DatasetOptions],
) -> "CampaignResult | RecordResult | Tuning":
    """Finish an interrupted campaign, tuning or recording. No finished run is repeated.

    The dataset's options hold, unless they are given again. Secrets are never stored, so
    `settings` and `command` give them again. `repeat` is how many repetitions to have in all,
    and `budget` how many measurements a tuning is to have.
    """
    from harness.dataset.build import stored_options

    path, words = as_path(directory, "directory"), program_words(command)
    secrets, given = spelt(setting_lists(settings)), parse_options(options)
    recording = read_recording(path)
    header = recording.header
    if header.kind in ("import", "check"):
        raise ConfigError(
            f"{path} comes from {remedies.command(header.kind)}, which cannot be resumed"
        )
    if header.kind == "tune" and (repeat is not None or model is not None or any(options.values())):
        raise ConfigError(f"{path} is a tuning", f"extend it with {option('budget')} alone")
    if header.kind != "tune" and budget is not None:
        raise ConfigError(f"{path} is not a tuning", f"drop {option('budget')}")
    if header.lab is None:
        raise ConfigError(f"{path} holds no lab, as in a deposit", "resume the original directory")
    if header.kind not in ("campaign", "tune") and (secrets or words):
        raise ConfigError(f"{path} needs no {option('set')} and no program", "leave them out")
    require_writable(path)
    the_lab = choose_lab(lab or header.plan.lab_name, demo_by_default=header.lab.emulate)
    the_lab = the_lab.only(header.plan.nodes, str(path))
    require_same_lab(recording, the_lab)
    build_options = stored_options(path).updated(given)
    for note in simulated_notes(the_lab):
        announce(progress, note)
    if header.kind == "record":
        if repeat is not None or on_end is not None:
            raise ConfigError(
                f"{path} has no runs", f"drop {option('repeat')} and {option('on-end')}"
            )
        return resume_recording(recording, the_lab, build_options, progress)
    require_same_workloads(recording)
    if header.kind == "tune":
        from harness.api.tuning_run import resume_tuning
        from harness.tuning.tuning import MAX_BUDGET

        plan = with_secrets(recording, header.plan, the_lab, secrets, words)
        count = None if budget is None else whole_number(budget, "budget", 1, MAX_BUDGET)
        tune_on = partial(resume_tuning, path, plan, the_lab, count, progress)
        return then_run(on_end, path, progress, tune_on)
    plan = _with_repetitions(recording, repeat)
    plan = plan if model is None else replace(plan, model=model)
    if left := len(unfinished(recording, plan)):
        plan = with_secrets(recording, plan, the_lab, secrets, words)
    total = sum(run.repetition <= (plan.repeat or run.repetition) for run in plan.runs)
    announce(progress, Note("runs_finished", {"finished": total - left, "total": total}, "info"))
    go_on = partial(CampaignRun(the_lab, path, build_options, progress).resume, recording, plan)
    return then_run(on_end, path, progress, go_on)


def _with_repetitions(recording: Recording, repeat: int | None) -> Plan:
    plan = recording.plan()
    if repeat is None:
        return plan
    made = max((start.run for start, _ in recording.runs()), default=0)
    if (count := whole_number(repeat, "repeat", 1, MAX_SEED)) < made:
        raise ConfigError(
            f"{recording.path} has {made} repetitions already",
            f"{option('repeat')} is how many to have in all",
        )
    if not plan.runs:
        raise ConfigError(f"{recording.path} has no planned runs to repeat")
    require_size(count * sum(run.repetition == 1 for run in plan.runs))
    return extended(plan, count)


def with_input(plan: Plan, stdin: PathName | int | None) -> tuple[Plan, Callable[[], None] | None]:
    """Return the plan with its program's input, and what must be checked before each run."""
    if stdin is None:
        return plan, None
    file, offset = _input_file(stdin)
    # The left side of a pipe may be slow to start.
    before_run = partial(refuse_piped_input, stdin) if isinstance(stdin, int) else None
    return replace(plan, stdin=file, stdin_offset=offset), before_run


def program_words(command: object) -> list[str]:
    """Return the user's program and its arguments as text."""
    if command is None:
        return []
    if not isinstance(command, list | tuple):
        raise ConfigError(
            "`command` is not a list", f"write it like {program(['gzip', '-k', 'f'])}"
        )
    words = [os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in command]
    if any("\0" in word for word in words):
        raise ConfigError("`command` holds a null character", "remove it")
    return words


def repetitions(repeat: int | str | None) -> int | None:
    """Return the count that `repeat` gives; None if it gives none, or is `auto`."""
    if repeat is None or repeat == "auto":
        return None
    if not str(repeat).isdecimal() or not int(repeat):
        raise ConfigError(f"{option('repeat', repeat)} is neither a positive number nor `auto`")
    return int(repeat)


def _input_file(stdin: PathName | int) -> tuple[str | None, int]:
    if isinstance(stdin, int):
        return redirected_file(stdin)
    if not (path := as_path(stdin, "stdin")).is_file():
        raise ConfigError(f"{path} is not a file that every run can read", "give a regular file")
    return str(path.resolve()), 0


class _ModelFeatures(msgspec.Struct):
    features: list[str]


def _counter_names(variables: Names | PathName | None) -> list[str] | None:
    if variables is None:
        return None
    is_file = isinstance(variables, str) and (
        variables.endswith(".json") or os.path.isfile(variables)
    )
    if not is_file and not isinstance(variables, os.PathLike):
        return name_list(variables, "variables")
    file = as_path(variables, "variables")
    try:
        return msgspec.json.decode(file.read_bytes(), type=_ModelFeatures).features
    except UNREADABLE:
        remedy = f"{remedies.command('train')} writes one"
        raise DataError(f"{file} is not a model file", remedy) from None
