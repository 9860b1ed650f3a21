"""Searching a kernel's variants: in a lab, or in a table of measurements."""

from dataclasses import dataclass, replace
from pathlib import Path

from harness.api.arguments import (
    Names,
    SettingValues,
    name_list,
    one_name,
    optional_amount,
    setting_lists,
    whole_number,
)
from harness.api.labs import LabName
from harness.api.paths import PathName, as_path
from harness.api.reports import first_report
from harness.core.config import Scalar
from harness.core.errors import ConfigError, suggest
from harness.core.files import file_errors, replacing, result_directory
from harness.core.progress import OnProgress
from harness.core.remedies import command, option
from harness.tuning.job import TuningJob
from harness.tuning.replay import open_replay
from harness.tuning.result import Tuning, require_winner
from harness.tuning.search import Search
from harness.tuning.tuning import MAX_BUDGET, STRATEGIES, Goal, objective_named

REPLAY_POOL = 20_000


@file_errors()
def tune(
    kernel: PathName | None = None,
    *,
    replay: PathName | None = None,
    objective: str = "energy_j",
    budget: int = 100,
    seed: int = 0,
    power_cap: float | None = None,
    max_slowdown: float | None = None,
    strategy: str = "guided",
    size: int | str | None = None,
    settings: SettingValues | None = None,
    parameters: Names = (),
    lab: LabName = None,
    out: PathName | None = None,
    progress: OnProgress | None = None,
) -> Tuning:
    """Search a kernel's variants, or those of a table to `replay`, for the least `objective`.

    `power_cap` is in watts and `max_slowdown` in percent. If no variant succeeds within them, the
    `NoWinnerError` has what was measured as its `result`.
    """
    names = name_list(parameters, "parameters")
    if (kernel is None) == (replay is None):
        raise ConfigError(
            f"give either a kernel, as in {command('tune', 'mm')}, or {option('replay', 'TABLE')}"
        )
    if (lab and replay) or (names and kernel):
        raise ConfigError(
            f"{option('lab')} goes with a kernel, and {option('parameters')} with "
            f"{option('replay')}",
            "drop one",
        )
    if one_name(strategy, "strategy") not in STRATEGIES:
        raise ConfigError(f"there is no strategy {strategy!r}", suggest(strategy, STRATEGIES))
    chosen = setting_lists(settings)
    if size is not None:
        chosen.setdefault("size", []).extend(name_list(str(size), "size"))
    request = _Request(
        goal=Goal(
            objective_named(one_name(objective, "objective")),
            optional_amount(power_cap, "power-cap"),
            optional_amount(max_slowdown, "max-slowdown", may_be_zero=True),
        ),
        budget=whole_number(budget, "budget", 1, MAX_BUDGET),
        seed=whole_number(seed, "seed", 0, 2**31),
        strategy=strategy,
        settings=chosen,
        out=None if out is None else as_path(out, "out"),
        progress=progress,
    )
    if replay is None:
        name = kernel if isinstance(kernel, str) else str(as_path(kernel, "kernel"))
        result = request.in_lab(name, lab)
    else:
        result = request.in_table(as_path(replay, "replay"), names)
    report = first_report(result.directory)
    result = replace(result, notes=[*result.notes, *report.notes], report=report.path)
    require_winner(result)
    return result


@dataclass(frozen=True)
class _Request:
    goal: Goal
    budget: int
    seed: int
    strategy: str
    settings: dict[str, list[Scalar]]
    out: Path | None
    progress: OnProgress | None

    def in_table(self, path: Path, parameters: list[str]) -> Tuning:
        chosen = {key: [str(v).strip() for v in values] for key, values in self.settings.items()}
        table = open_replay(path, self.goal, chosen, parameters)
        simulated = table.origin == "simulated"
        directory = result_directory(self.out, f"tune-{path.stem}", simulated=simulated)
        search = Search(
            table,
            table.measure,
            self.goal,
            self.budget,
            self.seed,
            noisy=table.noisy,
            pool_size=REPLAY_POOL,
        )
        notes = list(table.notes)
        job = TuningJob(
            search, self.strategy, directory, path.name, table.origin, table.covers, notes
        )
        return job.run(self.progress)

    def in_lab(self, kernel: str, lab: LabName) -> Tuning:
        from harness.api.live_tuning import live_tuning

        with live_tuning(
            kernel,
            lab=lab,
            out=self.out,
            settings=self.settings,
            seed=self.seed,
            needs_power=self.goal.needs != ["runtime_s"],
            progress=self.progress,
        ) as live:
            search = Search(
                live,
                live.measure,
                self.goal,
                self.budget,
                self.seed,
                live.batch,
                starts=live.starts,
            )
            job = TuningJob(
                search, self.strategy, live.path, kernel, live.origin, live.covers, [*live.notes]
            )
            result = job.run(self.progress, live.baseline, live.recheck)
            if best := result.best:
                with replacing(live.path / "best.c") as scratch:
                    scratch.write_text(live.source({name: best[name] for name in live.axes}))
        return result
