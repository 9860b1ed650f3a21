"""What a live tuning searches: a kernel's variants, or the settings of a workload."""

import random
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec

from harness.campaign.attempt import Executor
from harness.campaign.session import Session
from harness.campaign.variant_plan import KernelChoice
from harness.campaign.variants import VariantExecutor
from harness.campaign.workloads import WorkloadExecutor
from harness.core.config import Scalar
from harness.core.errors import ConfigError, LabError
from harness.core.formatting import plural
from harness.core.notes import Note
from harness.core.plan import Plan, PlannedRun, variant_run
from harness.core.recording import Recording
from harness.core.remedies import option, setting
from harness.kernels.expressions import evaluate, expression
from harness.kernels.kernel import FREQUENCY
from harness.kernels.space import Point
from harness.lab.remote import NodeLostError, Probe
from harness.tuning.state import TuningState


class Tunable(ABC):
    """A space of variants, and the executor that runs them in an open lab."""

    axes: dict[str, list[Scalar]]
    executor: Executor
    probes: list[Probe]
    notes: list[Note]
    batch = 1
    """How many variants are measured at once."""
    starts: Sequence[Point] = ()
    baseline: Point | None = None
    """The point at which the untransformed source is measured, if there is one."""

    @abstractmethod
    def sample(self, count: int, seed: int) -> list[Point]:
        """Draw distinct variants."""

    @abstractmethod
    def valid(self, point: Mapping[str, Scalar]) -> bool:
        """Return whether a variant meets the constraints."""

    @abstractmethod
    def run_of(self, point: Point, repetition: int) -> PlannedRun:
        """Return a variant's run, or raise `ConfigError` if it cannot be run."""

    @abstractmethod
    def prepare(self, *, is_final: bool, total: int) -> None:
        """Get ready for a batch: of finalists or not, among so many runs in all."""

    def fingerprints(self, earlier: Recording | None) -> list[Note]:
        """Return what identifies the programs outside the plan. Raise if `earlier` had others."""
        return []

    def recheck(self, point: Mapping[str, Scalar]) -> str | None:
        """Return why a variant must not win, if a second and stricter check finds a fault."""
        return None

    def source(self, point: Mapping[str, Scalar]) -> str | None:
        """Return a variant's C, if it has any."""
        return None


class TunableKernel(Tunable):
    """A kernel at one size, on the nodes that are like the first."""

    executor: VariantExecutor

    def __init__(self, choice: KernelChoice, session: Session, probes: list[Probe]) -> None:
        def kind(probe: Probe) -> object:
            return probe.facts.cpu, [channel.site for channel in session.targets[probe.name]]

        self._choice, self._session, kernel = choice, session, choice.kernel
        self.probes = [probe for probe in probes if kind(probe) == kind(probes[0])]
        self.batch = len(self.probes)
        self._space, self.notes = choice.space_in(self.probes)
        self.axes = self._space.axes
        if others := [probe.name for probe in session.probes if probe not in self.probes]:
            first = self.probes[0].name
            self.notes.append(Note("unlike_nodes_left_out", {"nodes": [*others], "node": first}))
        sizes = kernel.size_names(choice.axes)
        self.baseline = {name: self.axes[name][0] for name in sizes}
        given = {name: values[0] for name, values in self.axes.items()}
        if FREQUENCY in self.axes:
            given[FREQUENCY] = max(self.axes[FREQUENCY], key=float)
        self.starts = [given | start for start in kernel.starts if self.valid(given | start)]
        self.executor = VariantExecutor(
            session, kernel, choice.tools, self.baseline, sizes, self.probes
        )

    def sample(self, count: int, seed: int) -> list[Point]:
        return self._space.sample(count, seed)

    def valid(self, point: Mapping[str, Scalar]) -> bool:
        return self._space.valid(point)

    def run_of(self, point: Point, repetition: int) -> PlannedRun:
        return variant_run(self._choice.kernel.name, point, repetition)

    def prepare(self, *, is_final: bool, total: int) -> None:
        # Even like nodes differ by a few percent, so finalists all meet on the baseline's.
        self.executor.nodes = [probe.name for probe in self.probes[: 1 if is_final else None]]

    def recheck(self, point: Mapping[str, Scalar]) -> str | None:
        present = (p for p in self._session.probes if p.name in self.executor.nodes)
        if not (probe := next(present, None)):
            raise LabError("no node is left on which to check the winner")
        fault = self.executor.recheck(probe, {name: point[name] for name in self.axes})
        return fault.text if fault else None

    def source(self, point: Mapping[str, Scalar]) -> str:
        own = {name: point[name] for name in self.axes}
        return self._choice.kernel.variant(own, self._choice.tools.generator)


def at_one_size(choice: KernelChoice) -> tuple[KernelChoice, list[Note]]:
    """Hold each problem size at the value that was set, or else at its largest."""
    axes, notes = dict(choice.axes), []
    for name in choice.kernel.size_names(axes):
        if len(set(axes.get(name, ()))) > 1:
            raise ConfigError(
                "variants compare only within one problem size",
                f"set {name} to a single value, as in {setting(name, axes[name][0])}",
            )
        if name not in axes:
            listed = choice.kernel.parameters[name]
            axes[name] = [max(listed, key=lambda value: 0 if isinstance(value, str) else value)]
            if len(listed) > 1:
                fields = {"parameter": name, "value": axes[name][0], "option": setting(name, "N")}
                notes.append(Note("tuned_at_size", {**fields}))
    return replace(choice, axes=axes), notes


def workload_variants(
    runs: Sequence[PlannedRun], constraints: Sequence[str]
) -> tuple[list[str], dict[tuple[Scalar, ...], PlannedRun]]:
    """Return the settings that vary among the runs that meet `constraints`, and each by them."""
    rules = [expression(text, "the constraint") for text in constraints]
    kept = []
    for run in runs:
        given = {"freq_mhz": run.freq_mhz, "boost": run.boost, **run.knobs, **run.parameters}
        point = {name: value for name, value in given.items() if value is not None}
        if all(evaluate(rule, point) for rule in rules):
            kept.append((point, run))
    if len(kept) < 2:
        raise ConfigError(
            f"there is nothing to search: the settings give {plural(len(kept), 'variant')}",
            f"give a parameter several values, as in {option('set', 'NAME=A,B')}",
        )
    names = [name for name in kept[0][0] if len({point[name] for point, _ in kept}) > 1]
    return names, {tuple(point[name] for name in names): run for point, run in kept}


class TunableWorkload(Tunable):
    """A workload or a command, with each variant on the nodes that a campaign would give it."""

    executor: WorkloadExecutor

    def __init__(
        self, plan: Plan, state: TuningState, session: Session, probes: list[Probe]
    ) -> None:
        self._names, self._runs = workload_variants(plan.runs, state.constraints)
        columns = zip(self._names, zip(*self._runs, strict=True), strict=True)
        self.axes = {name: list(dict.fromkeys(values)) for name, values in columns}
        # One variant stands for those to come, whose number sets the length of the patterns.
        runs = [next(iter(self._runs.values()))] * state.budget
        self.executor = WorkloadExecutor(session, plan, runs)
        self._session, self.probes, self.notes = session, probes, []

    def sample(self, count: int, seed: int) -> list[Point]:
        keys = random.Random(seed).sample(list(self._runs), min(count, len(self._runs)))
        return [dict(zip(self._names, key, strict=True)) for key in keys]

    def valid(self, point: Mapping[str, Scalar]) -> bool:
        return tuple(point[name] for name in self._names) in self._runs

    def run_of(self, point: Point, repetition: int) -> PlannedRun:
        run = self._runs[tuple(point[name] for name in self._names)]
        try:
            self._session.recover()
            self.executor.admit(run, self._session.probes)
        except NodeLostError:
            raise
        except LabError as error:  # it does not build
            raise ConfigError(error.problem) from None
        return msgspec.structs.replace(run, repetition=repetition)

    def prepare(self, *, is_final: bool, total: int) -> None:
        self.executor.total = total

    def fingerprints(self, earlier: Recording | None) -> list[Note]:
        if earlier:
            self.executor.programs.require_as_recorded(earlier)
        return [self.executor.programs.note()]
