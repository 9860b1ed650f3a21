"""The live side of `harness tune`: a kernel's space, and its variants measured in a lab."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from harness.api.labs import LabName, choose_lab, powered, reference_to
from harness.campaign.attempt import Attempt
from harness.campaign.runner import Runner
from harness.campaign.session import Session, open_session, require_hosts
from harness.campaign.variant_plan import KernelChoice, choose
from harness.campaign.variants import VariantExecutor
from harness.core import sync
from harness.core.channel import Origin, weakest
from harness.core.config import Scalar
from harness.core.errors import ConfigError, DataError, LabError
from harness.core.files import result_directory
from harness.core.notes import Note
from harness.core.plan import PlannedRun, variant_run
from harness.core.progress import OnProgress, announce
from harness.core.remedies import command, option, setting
from harness.core.suite import find, kind_of
from harness.core.writer import new_header
from harness.dataset.build import build_dataset
from harness.dataset.store import Dataset
from harness.kernels.kernel import FREQUENCY, describe, load_kernel
from harness.kernels.space import Point
from harness.lab.remote import Probe

MeasuredRow = dict[str, str | float]


class _DatasetRun(msgspec.Struct):
    index: int
    status: str
    message: str
    suspect: bool
    energy_j: float
    mean_power_w: float
    cpu_power_w: float = math.nan
    dimm_power_w: float = math.nan


class LiveTuning:
    """A kernel's space and its measurement in an open lab, as a search needs them."""

    def __init__(
        self,
        session: Session,
        choice: KernelChoice,
        path: Path,
        notes: list[Note],
        needs_power: bool,
    ) -> None:
        self.path, self._session, self._choice = path, session, choice
        self._needs_power = needs_power
        self.probes = _alike(session, needs_power)
        self.batch = len(self.probes)
        self._space, more = choice.space_in(self.probes)
        self.notes, self.axes = [*notes, *more], self._space.axes
        if others := [probe.name for probe in session.probes if probe not in self.probes]:
            self.notes.append(
                Note("unlike_nodes_left_out", {"nodes": [*others], "node": self.probes[0].name})
            )
        targets = [channel for probe in self.probes for channel in session.targets[probe.name]]
        self.covers = "+".join(dict.fromkeys(c.site or c.name for c in targets))
        self.origin: Origin = (
            "simulated" if session.lab.simulated else weakest(c.origin for c in targets)
        )
        sizes = choice.kernel.size_names(choice.axes)
        self.problem = {name: self.axes[name][0] for name in sizes}
        given = {name: values[0] for name, values in self.axes.items()}
        if FREQUENCY in self.axes:
            given[FREQUENCY] = max(self.axes[FREQUENCY])
        starts = (given | start for start in choice.kernel.starts)
        self.starts = [start for start in starts if self.valid(start)]
        self.executor = VariantExecutor(
            session, choice.kernel, choice.tools, self.problem, sizes, self.probes
        )
        self._runner = Runner(session, self.executor)
        self._indices = itertools.count()
        self._times: Counter[str] = Counter()

    def sample(self, count: int, seed: int) -> list[Point]:
        """Draw distinct variants."""
        return self._space.sample(count, seed)

    def valid(self, point: Mapping[str, Scalar]) -> bool:
        """Return whether a variant meets the kernel's constraints."""
        return self._space.valid(point)

    def source(self, point: Mapping[str, Scalar]) -> str:
        """Return a variant's C source."""
        return self._choice.kernel.variant(self._own(point), self._choice.tools.generator)

    def recheck(self, point: Mapping[str, Scalar]) -> str | None:
        """Return why a variant must not win, if a second and stricter check finds a fault."""
        fault = self.executor.recheck(self._session.probes[0], self._own(point))
        return fault.text if fault else None

    def _own(self, point: Mapping[str, Scalar]) -> Point:
        """Return the space's own numbers, whatever types the search carried them in."""
        return {name: values[values.index(point[name])] for name, values in self.axes.items()}

    def measure(self, points: Sequence[Mapping[str, Scalar]]) -> list[MeasuredRow]:
        """Measure variants, and return a row for each."""
        runs = []
        for point in map(self._own, points):
            self._times[describe(point)] += 1
            runs.append(variant_run(self._choice.kernel.name, point, self._times[describe(point)]))
        # Even like nodes differ by a few percent, so finalists all meet on the baseline's.
        finalists = all(run.repetition > 1 for run in runs)
        return self._rows(runs, self.probes[:1] if finalists else self.probes)

    def baseline(self) -> MeasuredRow:
        """Measure the untransformed source."""
        return self._rows(
            [variant_run(self._choice.kernel.name, self.problem, 0)], self.probes[:1]
        )[0]

    def _rows(self, runs: Sequence[PlannedRun], probes: Sequence[Probe]) -> list[MeasuredRow]:
        planned = {next(self._indices): run for run in runs}
        self.executor.nodes = [probe.name for probe in probes]
        attempts = self._runner.run(planned)
        powers = self._powers() if self.covers or FREQUENCY in self.axes else {}
        return [self._row(attempts[index], powers.get(index)) for index in planned]

    def _powers(self) -> dict[int, _DatasetRun]:
        """Return each run as the dataset has it. Nothing is being measured meanwhile."""
        session = self._session

        def built() -> Dataset:
            session.pause(sync.settle_s(session.period_s))
            session.writer.sync()
            return build_dataset(self.path)

        dataset = built()
        if any(found.target and found.method == "refused" for found in dataset.metadata.alignment):
            # The patterns so far do not place the meter in time.
            self.executor.play(sync.full_pattern(session.period_s))
            dataset = built()
        runs = msgspec.convert(dataset.runs.to_dict("records"), list[_DatasetRun])
        return {run.index: run for run in runs}

    def _row(self, attempt: Attempt, run: _DatasetRun | None) -> MeasuredRow:
        [node] = attempt.nodes
        row: MeasuredRow = {"status": attempt.status, "node": node}
        if attempt.fault:
            return row | {"message": attempt.fault.text}
        if run and run.status == "failed":  # as at another frequency
            return row | {"status": "failed", "message": run.message}
        row["runtime_s"] = attempt.steps[node][0].solution_s or math.nan
        if run and run.status == "ok" and not run.suspect and math.isfinite(run.energy_j):
            rails = {"cpu_power_w": run.cpu_power_w, "dimm_power_w": run.dimm_power_w}
            row |= {"power_w": run.mean_power_w, "energy_j": run.energy_j}
            row |= {name: watts for name, watts in rails.items() if math.isfinite(watts)}
        elif self._needs_power:
            row |= {"status": "low_coverage", "message": (run and run.message) or "no power"}
        return row


def _alike(session: Session, needs_power: bool) -> list[Probe]:
    def kind(probe: Probe) -> object:
        return probe.facts.cpu, [channel.site for channel in session.targets[probe.name]]

    if not (probes := [p for p in session.probes if session.targets[p.name] or not needs_power]):
        raise ConfigError(
            "no node has a meter, so there is no power or energy to tune for",
            f"add a [[meter]] to the lab, or use {option('objective', 'runtime_s')}",
        )
    return [probe for probe in probes if kind(probe) == kind(probes[0])]


def _one_size(choice: KernelChoice) -> tuple[KernelChoice, list[Note]]:
    axes, notes = dict(choice.axes), []
    for name in choice.kernel.size_names(axes):
        if len(set(axes.get(name, ()))) > 1:
            raise ConfigError(
                "variants compare only within one problem size",
                f"set {name} to a single value, as in {setting(name, axes[name][0])}",
            )
        if name not in axes:
            axes[name] = [max(listed := choice.kernel.parameters[name])]
            if len(listed) > 1:
                notes.append(
                    Note(
                        "tuned_at_size",
                        {"parameter": name, "value": axes[name][0], "option": setting(name, "N")},
                    )
                )
    return replace(choice, axes=axes), notes


@contextmanager
def live_tuning(
    kernel: str,
    *,
    lab: LabName,
    out: Path | None,
    settings: Mapping[str, Sequence[Scalar]],
    seed: int,
    needs_power: bool,
    progress: OnProgress | None = None,
) -> Iterator[LiveTuning]:
    """Open the lab and a recording. The dataset is built at the end, also after Ctrl-C."""
    if kind_of(folder := find(kernel)) != "kernel":
        raise ConfigError(f"{kernel} has no kernel.toml, so no variants", "try mm, stencil or lu")
    chosen = choose_lab(lab)
    require_hosts(chosen)
    choice, notes = _one_size(choose(load_kernel(folder), chosen, settings))
    choice.require_variants()
    title = f"tune-{choice.kernel.name}"
    path = result_directory(out, title, simulated=chosen.simulated)
    header = new_header("tune", title, chosen, choice.plan(seed, reference_to(lab)))
    try:
        with powered(chosen) as wired, open_session(wired, progress) as session:
            tuning = LiveTuning(session, choice, path, notes, needs_power)
            opening = [msgspec.structs.replace(note, level="info") for note in tuning.notes]
            with session.record(path, header, opening):
                yield tuning
                tuning.executor.play()
    except (KeyboardInterrupt, LabError):
        with suppress(DataError, OSError):  # the first fault is the one to tell
            build_dataset(path)
        raise
    try:
        build_dataset(path)
    except DataError as error:  # each variant's watts came from an earlier build, which stands
        announce(
            progress,
            Note(
                "closing_build_failed", {"error": str(error), "command": command("dataset", path)}
            ),
        )
