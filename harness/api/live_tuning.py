"""The live side of `harness tune`: variants measured in a lab, and read back from its recording."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from harness.api.labs import powered
from harness.api.tunables import Tunable
from harness.campaign import jobs
from harness.campaign.resume import FINAL
from harness.campaign.runner import Runner
from harness.campaign.session import Session, open_session
from harness.campaign.variants import MIN_CORE_SHARE
from harness.core import sync
from harness.core.channel import Origin, weakest
from harness.core.errors import ConfigError, DataError
from harness.core.journal import Header
from harness.core.lab import Lab
from harness.core.notes import Note
from harness.core.plan import PlannedRun
from harness.core.progress import OnProgress, announce
from harness.core.recording import read_recording
from harness.core.remedies import command, option
from harness.dataset.build import build_dataset
from harness.dataset.store import Dataset
from harness.dataset.summary import whole_runs
from harness.lab.remote import NodeLostError, Probe
from harness.tuning.state import BASELINE, ChosenVariant, TuningState
from harness.tuning.tuning import TuningRow

MakeTunable = Callable[[Session, list[Probe]], Tunable]
"""Takes an open lab, and those of its nodes that can measure what is asked for."""


class _DatasetRun(msgspec.Struct):
    index: int
    node: str
    status: str
    message: str
    suspect: bool
    runtime_s: float = math.nan
    core_pct: float = math.nan
    energy_j: float = math.nan
    mean_power_w: float = math.nan
    cpu_power_w: float = math.nan
    dimm_power_w: float = math.nan


class LiveTuning:
    """Measures a search's choices. Each is written down first, so that none is lost."""

    def __init__(self, session: Session, tunable: Tunable, state: TuningState, path: Path) -> None:
        self.tunable, self._session, self._state, self._path = tunable, session, state, path
        targets = [channel for p in tunable.probes for channel in session.targets[p.name]]
        self.covers = "+".join(dict.fromkeys(c.site or c.name for c in targets))
        self.origin: Origin = (
            "simulated" if session.lab.simulated else weakest(c.origin for c in targets)
        )
        self._runner = Runner(session, tunable.executor)
        self._times = Counter(str(each.point) for each in state.chosen)

    def measure(self, chosen: Sequence[ChosenVariant]) -> list[TuningRow]:
        """Measure variants, and return the outcomes of each."""
        state, first = self._state, len(self._state.chosen)
        planned: dict[int, PlannedRun] = {}
        for index, each in enumerate(chosen, first):
            self._times[str(each.point)] += 1
            repetition = 0 if each.stage == BASELINE else self._times[str(each.point)]
            try:
                planned[index] = self.tunable.run_of(each.point, repetition)
            except ConfigError as error:
                each.fault = str(error)
        state.chosen += chosen
        state.save(self._path)
        is_final = chosen[0].stage in (BASELINE, "finalist")
        self.tunable.prepare(is_final=is_final, total=max(state.budget, len(state.chosen)))
        self._runner.run(planned)
        runs = _runs(self._dataset()) if planned else {}
        self._note_busy_nodes(runs.values())
        state.settled = len(state.chosen)
        state.save(self._path)
        return [_outcomes(each, runs.get(i), state) for i, each in enumerate(chosen, first)]

    def _note_busy_nodes(self, runs: Collection[_DatasetRun]) -> None:
        """Keep one note, beside the winner, that counts a kernel's runs which shared their core."""
        busy = sum(run.core_pct < 100 * MIN_CORE_SHARE for run in runs)
        if busy and self.tunable.baseline is not None:
            note = Note("tuned_on_busy_node", {"busy": busy, "total": len(runs)})
            notes = self.tunable.notes
            notes[:] = [*(other for other in notes if other.code != note.code), note]

    def _dataset(self) -> Dataset:
        """Build the dataset. Nothing is being measured meanwhile."""
        session = self._session

        def built() -> Dataset:
            session.pause(sync.settle_s(session.period_s) if self.covers else 0)
            session.writer.sync()
            return build_dataset(self._path)

        dataset = built()
        if any(found.target and found.method == "refused" for found in dataset.metadata.alignment):
            # The patterns so far do not place the meter in time.
            session.watch.activity = "sync pattern"
            with suppress(NodeLostError):
                jobs.play_sync(session, sync.full_pattern(session.period_s))
            dataset = built()
        return dataset


def recorded(path: Path, state: TuningState) -> list[tuple[ChosenVariant, TuningRow]]:
    """Return the finished measurements of a tuning that has stopped, in their order."""
    has_runs = any(end for _, end in read_recording(path).runs())
    runs = _runs(build_dataset(path)) if has_runs else {}
    rows = [(each, _outcomes(each, runs.get(i), state)) for i, each in enumerate(state.chosen)]
    return [
        (each, row)
        for i, (each, row) in enumerate(rows)
        if row["status"] in FINAL or (i < state.settled and row["status"] != "interrupted")
    ]


def _runs(dataset: Dataset) -> dict[int, _DatasetRun]:
    rows = whole_runs(dataset.runs, dataset.metadata.columns["runs"]).to_dict("records")
    return {run.index: run for run in msgspec.convert(rows, list[_DatasetRun])}


def _outcomes(chosen: ChosenVariant, run: _DatasetRun | None, state: TuningState) -> TuningRow:
    if chosen.fault:
        return {"status": "failed", "message": chosen.fault}
    if not run:
        return {"status": "interrupted"}
    row: TuningRow = {"status": "ok", "node": run.node}
    if run.status in ("failed", "timeout", "node_lost", "interrupted"):
        return row | {"status": run.status, "message": run.message}
    row["runtime_s"] = run.runtime_s
    if run.status == "ok" and not run.suspect and math.isfinite(run.energy_j):
        rails: Mapping[str, float] = {
            "cpu_power_w": run.cpu_power_w,
            "dimm_power_w": run.dimm_power_w,
        }
        row |= {"power_w": run.mean_power_w, "energy_j": run.energy_j}
        row |= {name: watts for name, watts in rails.items() if math.isfinite(watts)}
    elif state.goal.needs_power:
        row |= {"status": "low_coverage", "message": run.message or "no power"}
    return row


@contextmanager
def live_tuning(
    make: MakeTunable,
    lab: Lab,
    path: Path,
    header: Header | None,
    state: TuningState,
    notes: Sequence[Note] = (),
    progress: OnProgress | None = None,
) -> Iterator[LiveTuning]:
    """Open the lab and a recording, which without a `header` goes on. Then build its dataset."""
    with powered(lab) as wired, open_session(wired, progress) as session:
        probes = [
            p for p in session.probes if session.targets[p.name] or not state.goal.needs_power
        ]
        if not probes:
            raise ConfigError(
                "no node has a meter, so there is no power or energy to tune for",
                f"add a [[meter]] to the lab, or use {option('objective', 'runtime_s')}",
            )
        tunable = make(session, probes)
        tunable.notes[:0] = notes
        opening = [msgspec.structs.replace(note, level="info") for note in tunable.notes if header]
        opening += tunable.fingerprints(None if header else read_recording(path))
        with session.record(path, header, opening):
            state.save(path)
            with tunable.executor.framed(is_long=False):
                yield LiveTuning(session, tunable, state, path)
    try:
        build_dataset(path)
    except DataError as error:  # each variant's watts came from an earlier build, which stands
        fields = {"error": str(error), "command": command("dataset", path)}
        announce(progress, Note("closing_build_failed", {**fields}))
