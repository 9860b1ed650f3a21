"""One sitting of a tuning in a lab: its start, or a resumption."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from harness.api.labs import (
    DEFAULT_LAB,
    THIS_MACHINE,
    THIS_MACHINE_UNMETERED,
    LabName,
    choose_lab,
    reference_to,
)
from harness.api.live_tuning import LiveTuning, MakeTunable, live_tuning, recorded
from harness.api.tunables import TunableKernel, TunableWorkload, at_one_size, workload_variants
from harness.api.tuning_report import reported
from harness.campaign.plan import digest, distinct_runs, source_of, without_secrets
from harness.campaign.session import require_hosts
from harness.campaign.settings import spelt
from harness.campaign.variant_plan import KernelChoice, choose, is_simulated_in, kernel_of
from harness.core.config import Scalar
from harness.core.errors import ConfigError, DataError, LabError
from harness.core.files import INTERNAL_FILE, replacing, result_directory
from harness.core.journal import Header
from harness.core.lab import Lab
from harness.core.notes import Note
from harness.core.plan import Plan
from harness.core.progress import OnProgress, announce
from harness.core.remedies import command, option
from harness.core.suite import find, kind_of
from harness.core.writer import new_header
from harness.kernels.kernel import load_kernel
from harness.tuning.job import TuningJob
from harness.tuning.result import Tuning
from harness.tuning.search import Search
from harness.tuning.state import BASELINE, ChosenVariant, TuningState, read_state
from harness.tuning.tuning import TuningRow


def start_tuning(
    state: TuningState,
    settings: dict[str, list[Scalar]],
    program: Plan,
    lab: LabName,
    out: Path | None,
    progress: OnProgress | None,
) -> Tuning:
    """Tune the kernel or workload that `state.title` names. `program` has a command's words."""
    if lab is None and not DEFAULT_LAB.exists():
        lab = THIS_MACHINE if state.goal.needs_power else THIS_MACHINE_UNMETERED
    folder, the_lab = find(state.title), choose_lab(lab)
    require_hosts(the_lab)
    notes: list[Note] = []
    if kind_of(folder) == "suite":
        raise ConfigError(f"{state.title} is a suite", "tune one of its workloads")
    if kind_of(folder) == "kernel":
        if program.command:
            raise ConfigError("a kernel takes no program", "tune the workload `command`")
        kernel = load_kernel(folder).constrained(state.constraints)
        choice, notes = at_one_size(choose(kernel, the_lab, settings))
        if not choice.kernel.space(choice.axes).axes:
            raise ConfigError(f"{state.title} has no [parameters], so there is nothing to search")
        choice.require_variants()
        state.axes, plan = choice.axes, choice.plan(state.seed, reference_to(lab))
        make: MakeTunable = partial(TunableKernel, choice)
    else:
        chosen, source = spelt(settings), source_of(folder)
        plan = msgspec.structs.replace(
            program,
            runs=distinct_runs([folder], the_lab, chosen, program.command),
            seed=state.seed,
            lab_name=reference_to(lab),
            digests={source: digest(folder)},
            cwd=str(Path.cwd()),
            folders=[source],
            settings=chosen,
        )
        workload_variants(plan.runs, state.constraints)
        make = partial(TunableWorkload, plan, state)
    title = f"tune-{folder.resolve().name}"
    path = result_directory(out, title, simulated=the_lab.simulated)
    header = new_header("tune", title, the_lab, without_secrets(plan))
    return _Sitting(state, path, progress).run(make, the_lab, header, notes)


def resume_tuning(
    path: Path, plan: Plan, lab: Lab, budget: int | None, progress: OnProgress | None
) -> Tuning:
    """Finish a tuning, or with a larger `budget` extend it."""
    state = read_state(path)
    sitting = _Sitting(state, path, progress)
    sitting.earlier = recorded(path, state)
    made = sum(each.stage != BASELINE for each, _ in sitting.earlier)
    if budget is not None and budget != state.budget:
        if budget < made:
            raise ConfigError(
                f"{path} has {made} measurements already",
                f"{option('budget')} is how many to have in all",
            )
        state.budget, state.begun = budget, made
    announce(progress, Note("runs_finished", {"finished": made, "total": state.budget}, "info"))
    make: MakeTunable = partial(TunableWorkload, plan, state)
    if plan.kernel:
        choice = KernelChoice(*kernel_of(plan), state.axes, is_simulated_in(lab))
        make = partial(TunableKernel, choice)
    return sitting.run(make, lab, None, [])


@dataclass
class _Sitting:
    state: TuningState
    path: Path
    progress: OnProgress | None
    earlier: Sequence[tuple[ChosenVariant, TuningRow]] = ()

    def run(self, make: MakeTunable, lab: Lab, header: Header | None, notes: list[Note]) -> Tuning:
        job = None
        try:
            with live_tuning(
                make, lab, self.path, header, self.state, notes, self.progress
            ) as live:
                job = self._job(live)
                result = job.run(self.progress, self._baseline(live), live.tunable.recheck)
                if result.best and (code := live.tunable.source(result.best)):
                    with replacing(self.path / "best.c", INTERNAL_FILE) as scratch:
                        scratch.write_text(code)
        except (KeyboardInterrupt, LabError):
            if job:
                resume = command("resume", self.path)
                announce(self.progress, Note("campaign_stopped", {"command": resume}, "info"))
                with suppress(DataError, OSError):  # the first fault is the one to tell
                    job.restore(recorded(self.path, self.state))
                    job.save()
            raise
        return reported(result)

    def _job(self, live: LiveTuning) -> TuningJob:
        state, tunable = self.state, live.tunable
        search = Search(
            tunable,
            live.measure,
            state.goal,
            state.budget,
            state.seed,
            tunable.batch,
            starts=tunable.starts,
            begun=state.begun,
        )
        job = TuningJob(
            search, state.strategy, self.path, state.title, live.origin, live.covers, tunable.notes
        )
        job.saves_often = True
        job.restore(self.earlier)
        # Until it has been checked again, an earlier sitting's winner may not be this one's.
        (self.path / "best.c").unlink(missing_ok=True)
        return job

    def _baseline(self, live: LiveTuning) -> Callable[[], TuningRow] | None:
        if (point := live.tunable.baseline) is None:
            return None
        return lambda: live.measure([ChosenVariant(point, BASELINE)])[0]
