"""The live side of `harness tune`: a kernel's space, and its variants measured in a lab."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from harness.api.labs import LabName, choose_lab, powered, reference_to
from harness.campaign.session import Session, open_session
from harness.campaign.variant_plan import Choice, VariantPlan, choose
from harness.campaign.variants import VariantResult, VariantRun, VariantRunner
from harness.core import sync
from harness.core.channel import Origin, weakest
from harness.core.config import Scalar
from harness.core.errors import ConfigError, DataError, LabError
from harness.core.files import result_directory
from harness.core.notes import Note, free_text
from harness.core.progress import OnProgress, announce
from harness.core.remedies import command, setting
from harness.core.suite import find, kind_of
from harness.core.writer import new_header
from harness.dataset.build import build_dataset
from harness.dataset.store import Dataset
from harness.kernels.kernel import FREQUENCY, describe, load_kernel
from harness.kernels.space import Point
from harness.lab.remote import Probe
from harness.recorder.watch import Watch

MeasuredRow = dict[str, Any]


class LiveTuning:
    """A kernel's space and its measurement in an open lab, as a search needs them."""

    def __init__(
        self, session: Session, choice: Choice, path: Path, notes: list[Note], needs_power: bool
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
        self.runner = VariantRunner(session, choice.kernel, choice.tools)
        self.problem = {name: self.axes[name][0] for name in choice.kernel.size_names}
        given = {name: values[0] for name, values in self.axes.items()}
        given |= {FREQUENCY: max(self.axes[FREQUENCY])} if FREQUENCY in self.axes else {}
        starts = (given | start for start in choice.kernel.manifest.starts)
        self.starts = [start for start in starts if self.valid(start)]
        self._indices = itertools.count()
        self._times: Counter[str] = Counter()

    def sample(self, count: int, seed: int) -> list[Point]:
        return self._space.sample(count, seed)

    def valid(self, point: Mapping[str, Any]) -> bool:
        return self._space.valid(point)

    def source(self, point: Mapping[str, Any]) -> str:
        return self._choice.kernel.variant(self._own(point), self._choice.tools.generator)

    def _own(self, point: Mapping[str, Any]) -> Point:
        """Return the space's own numbers, whatever types the search carried them in."""
        return {name: values[values.index(point[name])] for name, values in self.axes.items()}

    def measure(self, points: Sequence[Mapping[str, Any]]) -> list[MeasuredRow]:
        trials = []
        for point in map(self._own, points):
            self._times[describe(point)] += 1
            trials.append(VariantRun(next(self._indices), point, self._times[describe(point)]))
        # Even like nodes differ by a few percent, so finalists all meet on the baseline's.
        finalists = all(trial.repetition > 1 for trial in trials)
        return self._rows(trials, self.probes[:1] if finalists else self.probes)

    def baseline(self) -> MeasuredRow:
        return self._rows([VariantRun(next(self._indices), self.problem, 0)], self.probes[:1])[0]

    def _rows(self, trials: Sequence[VariantRun], probes: Sequence[Probe]) -> list[MeasuredRow]:
        results = self.runner.measure(trials, [probe.name for probe in probes])
        powers = self._powers() if self.covers or FREQUENCY in self.axes else {}
        return [self._row(results[trial.index], powers.get(trial.index, {})) for trial in trials]

    def _powers(self) -> dict[int, MeasuredRow]:
        """Return each run as the dataset has it. Nothing is being measured meanwhile."""
        session = self._session

        def built() -> Dataset:
            session.pause(sync.settle_s(session.period_s))
            session.writer.sync()
            return build_dataset(self.path)

        dataset = built()
        if any(found.target and found.method == "refused" for found in dataset.metadata.alignment):
            # The patterns so far do not place the meter in time.
            self.runner.play(sync.full_pattern(session.period_s))
            dataset = built()
        runs = dataset.runs.to_dict("records")
        return {run["index"]: {str(name): value for name, value in run.items()} for run in runs}

    def _row(self, result: VariantResult, run: MeasuredRow) -> MeasuredRow:
        row: MeasuredRow = {"status": result.status, "node": result.node}
        if result.status == "ok" and run.get("status") == "failed":  # as at another frequency
            return row | {"status": "failed", "message": run["message"]}
        if result.status == "ok":
            row["runtime_s"] = float(result.metrics["runtime_s"])
            is_sound = run.get("status") == "ok" and not run["suspect"]
            if is_sound and math.isfinite(run["energy_j"]):
                row |= {"power_w": run["mean_power_w"], "energy_j": run["energy_j"]}
                rails = (f"{rail}_power_w" for rail in ("cpu", "dimm"))
                row |= {n: run[n] for n in rails if math.isfinite(run.get(n, math.nan))}
            elif self._needs_power:
                return row | {"status": "low_coverage", "message": run["message"] or "no power"}
        return row | ({"message": result.message} if result.message else {})


def _alike(session: Session, needs_power: bool) -> list[Probe]:
    def kind(probe: Probe) -> object:
        return probe.facts.cpu, [channel.site for channel in session.targets[probe.name]]

    if not (probes := [p for p in session.probes if session.targets[p.name] or not needs_power]):
        raise ConfigError(
            "no node has a meter, so there is no power or energy to tune for; add a [[meter]] "
            "to the lab, or use --objective runtime_s"
        )
    return [probe for probe in probes if kind(probe) == kind(probes[0])]


def _one_size(choice: Choice) -> tuple[Choice, list[Note]]:
    axes, notes = dict(choice.axes), []
    for name in choice.kernel.size_names:
        if len(set(axes.get(name, ()))) > 1:
            raise ConfigError(
                f"variants compare only within one problem size; set {name} to a single value, "
                f"as in --set {name}={axes[name][0]}"
            )
        if name not in axes:
            axes[name] = [max(listed := choice.kernel.manifest.parameters[name])]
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
        raise ConfigError(f"{kernel} has no kernel.toml, so no variants; try mm, stencil or lu")
    chosen = choose_lab(lab)
    choice, notes = _one_size(choose(load_kernel(folder), chosen, settings))
    choice.require_variants()
    title = f"tune-{choice.kernel.name}"
    path = result_directory(out, title, simulated=chosen.simulated)
    plan = VariantPlan(
        kernel=choice.kernel, tools=choice.tools, seed=seed, lab_name=reference_to(lab)
    )
    try:
        with (
            powered(chosen) as wired,
            open_session(
                wired, Watch(lambda text: announce(progress, free_text(text, level="info")))
            ) as session,
        ):
            tuning = LiveTuning(session, choice, path, notes, needs_power)
            tuning.runner.prepare(tuning.problem, tuning.probes)
            with session.record(
                path, new_header("tune", title, chosen, plan=msgspec.to_builtins(plan))
            ):
                for note in tuning.notes:
                    session.note(msgspec.structs.replace(note, level="info"))
                yield tuning
                tuning.runner.play()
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
