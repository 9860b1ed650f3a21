"""Carrying out a campaign's plan in a lab, and deriving its results."""

import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from harness.api.finish import Finished, finish
from harness.api.labs import powered
from harness.api.reports import first_report
from harness.campaign.attempt import Executor
from harness.campaign.plan import without_secrets
from harness.campaign.resume import unfinished
from harness.campaign.runner import Runner
from harness.campaign.session import Session, open_session, require_meter
from harness.campaign.workloads import WorkloadExecutor
from harness.core.errors import DataError, LabError
from harness.core.journal import Header
from harness.core.lab import Lab
from harness.core.notes import Note
from harness.core.plan import Plan, PlannedRun
from harness.core.progress import OnProgress, announce
from harness.core.recording import JOURNAL, Recording, read_recording
from harness.core.remedies import command, option
from harness.core.summary import Block
from harness.core.writer import new_header
from harness.dataset.options import Options, options_note

if TYPE_CHECKING:
    from harness.campaign.variant_plan import KernelChoice


@dataclass(frozen=True, kw_only=True)
class CampaignResult(Finished):
    """A campaign's `directory`, with its `dataset`, `model`, `report` and `notes`."""

    total_runs: int
    failed_runs: int
    lab_notes: list[Note]
    """That the watts are simulated, if they are."""

    @property
    def ok(self) -> bool:
        """Whether every run succeeded."""
        return not self.failed_runs

    @property
    def notes(self) -> list[Note]:
        return [*self.lab_notes, *super().notes]

    def summary(self) -> Iterator[Block]:
        if self.failed_runs:
            yield f"{self.failed_runs} of {self.total_runs} runs did not succeed."
        yield from super().summary()
        yield from map(str, self.lab_notes)

    def _suggestions(self) -> Iterator[str]:
        yield from super()._suggestions()
        is_single = self.dataset.costs.workloads["runs"].max() == 1
        if self.ok and is_single and self.dataset.metadata.kind == "campaign":
            more = command("resume", self.directory, options=[option("repeat", 3)])
            yield f"{more} makes more runs, which give intervals."


def simulated_notes(lab: Lab) -> list[Note]:
    """Return the notice that a lab's meters are emulated, if they are."""
    which = "demo lab" if lab.name == "demo" else "emulate = true"
    return [Note("simulated_campaign", {"lab": which}, "info")] if lab.emulate else []


@dataclass(frozen=True)
class CampaignRun:
    """One sitting of a campaign: its start, or a resumption."""

    lab: Lab
    path: Path
    options: Options
    progress: OnProgress | None

    def start_workloads(
        self, title: str, plan: Plan, before_run: Callable[[], None] | None
    ) -> CampaignResult:
        """Make all runs of a new plan. `before_run` may raise, to stop the campaign."""
        self.record_workloads(title, plan, before_run)
        return self._result(plan)

    def record_workloads(
        self, title: str, plan: Plan, before_run: Callable[[], None] | None
    ) -> None:
        """Make all runs of a new plan, and derive nothing from them."""
        header = new_header("campaign", title, self.lab, without_secrets(plan))
        with self._session(plan) as session:
            if plan.invocation.shell:
                require_meter(session)
            executor = WorkloadExecutor(session, plan, plan.runs, before_run)
            runs = dict(enumerate(plan.runs))
            self._record(session, executor, plan, runs, header, [executor.programs.note()])

    def draw_variants(
        self, choice: "KernelChoice", plan: Plan, sample: int, repeat: int
    ) -> CampaignResult:
        """Draw variants at the frequencies that the nodes have, and make their runs."""
        from harness.campaign.variant_plan import draw

        name = choice.kernel.name
        with self._session(plan) as session:
            space, notes = choice.space_in(session.probes)
            plan = replace(plan, runs=draw(choice.kernel, space, sample, repeat, plan.seed or 0))
            drawn = len(plan.runs) // repeat
            announce(
                self.progress,
                Note(
                    "variants_drawn",
                    {"workload": name, "variants": drawn, "space": space.size},
                    "info",
                ),
            )
            runs, header = dict(enumerate(plan.runs)), new_header("variants", name, self.lab, plan)
            self._record(session, _variant_executor(session, plan, runs), plan, runs, header, notes)
        return self._result(plan)

    def resume(self, recording: Recording, plan: Plan) -> CampaignResult:
        """Make the runs that a recording still lacks."""
        notes = []
        if plan.repeat and plan.repeat != recording.plan().repeat:
            notes.append(Note("campaign_extended", {"repeat": plan.repeat}, "info"))
        if runs := unfinished(recording, plan):
            with self._session(plan) as session:
                if plan.kernel:
                    self._record(
                        session, _variant_executor(session, plan, runs), plan, runs, None, notes
                    )
                else:
                    executor = WorkloadExecutor(session, plan, runs.values())
                    executor.programs.require_as_recorded(recording)
                    notes.append(executor.programs.note())
                    self._record(session, executor, plan, runs, None, notes)
        return self._result(plan)

    @contextmanager
    def _session(self, plan: Plan) -> Iterator[Session]:
        """Open the lab. If the work stops early, the finished runs still get their dataset."""
        pinning = plan.kernel is not None or any(run.freq_mhz or run.knobs for run in plan.runs)
        lab = self.lab.with_all_events() if plan.all_events else self.lab
        try:
            with (
                powered(lab) as wired,
                open_session(
                    wired, self.progress, variables=plan.variables, pinning=pinning
                ) as session,
            ):
                yield session
        except (KeyboardInterrupt, LabError, OSError) as stop:
            if not (self.path / JOURNAL).exists():
                raise
            self._salvage()
            if isinstance(stop, OSError):
                raise LabError(
                    f"cannot write to {self.path}: {stop.strerror}", "make room"
                ) from None
            raise

    def _record(
        self,
        session: Session,
        executor: Executor,
        plan: Plan,
        runs: Mapping[int, PlannedRun],
        header: Header | None,
        notes: Sequence[Note],
    ) -> None:
        steady = partial(self._steady, session, plan) if plan.width_pct else None
        with session.record(self.path, header, [options_note(self.options), *notes]):
            Runner(session, executor, resumable=True).run_plan(runs, steady)

    def _steady(self, session: Session, plan: Plan) -> list[str]:
        """Return the workloads that need no more runs, once the analysis has left no heat."""
        session.watch.activity = "checking the intervals"
        if plan.invocation.shell:
            from harness.api.measurement import settled_labels

            labels = settled_labels(self.path, plan)
        else:
            labels = steady_labels(self.path, plan.width_pct or 0)
        if not set(labels) >= {run.label for run in plan.runs}:
            session.pause(session.pacing("auto").rest_s(0))
        return labels

    def _salvage(self) -> None:
        notice = Note("campaign_stopped", {"command": command("resume", self.path)}, "info")
        announce(self.progress, notice)
        from harness.dataset.build import build_dataset

        try:
            if any(end for _, end in read_recording(self.path).runs()):
                build_dataset(self.path, self.options)
                for note in first_report(self.path).notes:
                    announce(self.progress, note)
        except (DataError, OSError) as error:  # such as the full disk that stopped it
            announce(self.progress, Note("dataset_not_built_yet", {"error": str(error)}, "info"))

    def _result(self, plan: Plan) -> CampaignResult:
        finished = finish(self.path, train=plan.model, options=self.options, progress=self.progress)
        ends = {start.index: end for start, end in read_recording(self.path).runs()}
        failed = {index for index, end in ends.items() if end is None or end.status != "ok"}
        # The dataset can tell more: that a frequency was not held, or that a meter was unsound.
        rows = finished.dataset.runs
        failed.update(rows.loc[rows["status"] != "ok", "index"])
        return CampaignResult(
            **vars(finished),
            total_runs=len(ends),
            failed_runs=len(failed),
            lab_notes=simulated_notes(self.lab),
        )


def _variant_executor(session: Session, plan: Plan, runs: Mapping[int, PlannedRun]) -> Executor:
    from harness.campaign.variant_plan import kernel_of
    from harness.campaign.variants import VariantExecutor, point_of

    first = point_of(next(iter(runs.values())))
    kernel, tools = kernel_of(plan)
    sizes = kernel.size_names({n: [run.parameters[n] for run in plan.runs] for n in first})
    return VariantExecutor(session, kernel, tools, first, sizes, session.probes, len(plan.runs))


class _Cost(msgspec.Struct):
    workload: str
    energy_j: float | None = None
    energy_ci_j: float | None = None


class _Costs(msgspec.Struct):
    workloads: list[_Cost]
    repetitions: list[_Cost]


def steady_labels(path: Path, width_pct: float) -> list[str]:
    """Return the workloads whose energy's whole 95% interval is within `width_pct` of it."""
    # In a process of its own, so that the analysis cannot make the recorder late.
    argv = [sys.executable, "-m", "harness", "dataset", "--json", str(path)]
    built = subprocess.run(argv, capture_output=True, check=False)
    if built.returncode:
        return []
    costs = msgspec.json.decode(built.stdout, type=_Costs)
    totalled = {row.workload for row in costs.workloads if row.energy_j}
    # A job with an unmetered node has no total, so its metered nodes decide.
    rows = costs.workloads + [row for row in costs.repetitions if row.workload not in totalled]
    is_narrow: dict[str, bool] = {}
    for row in rows:
        if row.energy_j:
            narrow = row.energy_ci_j and 0 < 200 * row.energy_ci_j / row.energy_j <= width_pct
            is_narrow[row.workload] = is_narrow.get(row.workload, True) and bool(narrow)
    return [workload for workload, narrow in is_narrow.items() if narrow]
