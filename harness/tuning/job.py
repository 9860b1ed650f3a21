"""One search, run to its end and written to its directory, also if it is cut short."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.core.channel import Origin
from harness.core.notes import Note
from harness.core.progress import OnProgress, counter
from harness.tuning import tuning
from harness.tuning.gain import over_baseline
from harness.tuning.result import Tuning
from harness.tuning.search import Search
from harness.tuning.state import BASELINE, ChosenVariant
from harness.tuning.tuning import TuningFile, TuningRow


@dataclass
class TuningJob:
    """A search, and what is known of its measurements."""

    search: Search
    strategy: str
    directory: Path
    title: str
    origin: Origin
    covers: str
    notes: list[Note]
    saves_often: bool = False
    """After each batch, so that the files are current whenever the process ends."""
    baselines: list[TuningRow] = field(default_factory=list)

    def restore(self, measured: Sequence[tuple[ChosenVariant, TuningRow]]) -> None:
        """Take these as all that has been measured."""
        self.baselines = [row for chosen, row in measured if chosen.stage == BASELINE]
        self.search.restore(pair for pair in measured if pair[0].stage != BASELINE)

    def run(
        self,
        progress: OnProgress | None,
        baseline: Callable[[], TuningRow] | None = None,
        recheck: Callable[[TuningRow], str | None] | None = None,
    ) -> Tuning:
        """Search, and write what was measured.

        `baseline` measures before the search and after. `recheck` may find fault with a winner.
        """
        search, count = self.search, counter(progress, "Measuring variants")
        earlier = len(search.history)

        def on_batch(history: Sequence[TuningRow]) -> None:
            count(len(history), search.budget)
            if self.saves_often:
                self.save()

        search.on_batch = on_batch
        self.notes.append(cut_short := Note("search_cut_short"))
        try:
            if baseline and not self.baselines:
                self.baselines.append(baseline())
            getattr(search, self.strategy)()
            if baseline and (len(self.baselines) < 2 or len(search.history) > earlier):
                self.baselines.append(baseline())
            while (best := self._winner()) and recheck and (fault := recheck(best)):
                search.reject(best, fault)
            self.notes.remove(cut_short)
            if search.noisy and best and best["measurements"] == 1:
                self.notes.append(Note("winner_measured_once"))
        finally:
            result = self.save()
        return result

    def save(self) -> Tuning:
        """Write what has been measured, if anything has."""
        stored, notes = self._file(self.baselines), list(self.notes)
        if _gain_is_within_noise(stored):
            notes.append(Note("gain_within_noise"))
        stored.notes = [note.text for note in notes]
        result = Tuning(stored, self.directory, notes)
        if self.search.history:
            result.save()
        return result

    def _winner(self) -> TuningRow | None:
        return tuning.winner(self.search.history, list(self.search.space.axes), self.search.goal)

    def _file(self, measured: list[TuningRow]) -> TuningFile:
        search, goal, parameters = self.search, self.search.goal, list(self.search.space.axes)
        checked = [tuning.checked(row, goal.needs) for row in measured]
        baselines = [row for row in checked if row["status"] == "ok"]
        best, intervals = self._winner(), {}
        for outcome in dict.fromkeys(["runtime_s", "energy_j", goal.objective] if best else []):
            ratio = over_baseline(outcome, best or {}, search.history, parameters, baselines)
            if math.isfinite(ratio.low):
                intervals[outcome] = ratio.low, ratio.high
        return TuningFile(
            title=self.title,
            origin=self.origin,
            covers=self.covers,
            strategy=self.strategy,
            objective=goal.objective,
            power_cap_w=goal.power_cap_w,
            slowdown_pct=goal.slowdown_pct,
            seed=search.seed,
            budget=search.budget,
            parameters=parameters,
            measurements=len(search.history),
            best=best,
            baseline=tuning.median_row(baselines) if baselines else None,
            ratio_intervals=intervals,
            pareto=tuning.pareto_front(tuning.variants_of(search.history, parameters)),
            history=search.history,
        )


def _gain_is_within_noise(stored: TuningFile) -> bool:
    """Say whether the winner measured better than the source, but its interval includes 1."""
    interval = stored.ratio_intervals.get(stored.objective)
    if not (interval and stored.best and stored.baseline):
        return False
    return bool(
        stored.best[stored.objective] < stored.baseline[stored.objective] and interval[1] >= 1
    )
