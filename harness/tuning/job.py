"""One search, run to its end and written to its directory, also if it is cut short."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.core.channel import Origin
from harness.core.notes import Note
from harness.core.progress import OnProgress, counter
from harness.tuning import tuning
from harness.tuning.result import Tuning
from harness.tuning.search import Search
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

    def run(
        self,
        progress: OnProgress | None,
        baseline: Callable[[], TuningRow] | None = None,
        recheck: Callable[[TuningRow], str | None] | None = None,
    ) -> Tuning:
        """Search, and write what was measured. `baseline` measures before the search and after."""
        baselines = []
        search, count = self.search, counter(progress, "Measuring variants")
        search.on_batch = lambda history: count(len(history), search.budget)
        try:
            if baseline:
                baselines.append(baseline())
            getattr(search, self.strategy)()
            while (best := self._winner()) and recheck and (fault := recheck(best)):
                search.reject(best, fault)
            if search.noisy and best and best["measurements"] == 1:
                self.notes.append(Note("winner_measured_once"))
            if baseline:
                baselines.append(baseline())
        except BaseException:
            self.notes.append(Note("search_cut_short"))
            raise
        finally:
            result = Tuning(self._file(baselines), self.directory, self.notes)
            if search.history:
                result.save()
        return result

    def _winner(self) -> TuningRow | None:
        return tuning.winner(self.search.history, list(self.search.space.axes), self.search.goal)

    def _file(self, measured: list[TuningRow]) -> TuningFile:
        search, goal, parameters = self.search, self.search.goal, list(self.search.space.axes)
        checked = [tuning.checked(row, goal.needs) for row in measured]
        baselines = [row for row in checked if row["status"] == "ok"]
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
            best=self._winner(),
            baseline=tuning.median_row(baselines) if baselines else None,
            pareto=tuning.pareto_front(tuning.variants_of(search.history, parameters)),
            history=search.history,
            notes=[note.text for note in self.notes],
        )
