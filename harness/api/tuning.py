"""Searching the variants of a kernel or a workload: in a lab, or in a table of measurements."""

from collections.abc import Sequence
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
from harness.api.tuning_report import reported
from harness.core import remedies
from harness.core.config import Scalar
from harness.core.errors import ConfigError, suggest
from harness.core.files import file_errors, result_directory
from harness.core.plan import Plan
from harness.core.progress import OnProgress
from harness.core.remedies import option
from harness.tuning.job import TuningJob
from harness.tuning.replay import open_replay
from harness.tuning.result import Tuning
from harness.tuning.search import Search
from harness.tuning.state import TuningState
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
    constraints: str | Sequence[str] = (),
    command: Sequence[PathName] | None = None,
    stdin: PathName | int | None = None,
    parameters: Names = (),
    lab: LabName = None,
    out: PathName | None = None,
    progress: OnProgress | None = None,
) -> Tuning:
    """Search a kernel, a workload or a table to `replay`, for the variant of least `objective`.

    The workload `command` runs `command`, with each `{name}` in it filled from `settings`.
    `power_cap` is in watts and `max_slowdown` in percent. If no variant succeeds within them, the
    `NoWinnerError` has what was measured as its `result`.
    """
    names = name_list(parameters, "parameters")
    if (kernel is None) == (replay is None):
        raise ConfigError(
            f"give either a kernel or workload, as in {remedies.command('tune', 'mm')}, or "
            f"{option('replay', 'TABLE')}"
        )
    if (lab and replay) or (names and kernel):
        raise ConfigError(
            f"{option('lab')} goes with a kernel, and {option('parameters')} with "
            f"{option('replay')}",
            "drop one",
        )
    rules = [constraints] if isinstance(constraints, str) else constraints
    if not isinstance(rules, list | tuple) or not all(isinstance(rule, str) for rule in rules):
        raise ConfigError("`constraints` is not a list of texts", "write it like ['a < b']")
    if replay and (rules or command):
        raise ConfigError("a replay takes no constraint and no program", f"use {option('set')}")
    if one_name(strategy, "strategy") not in STRATEGIES:
        raise ConfigError(f"there is no strategy {strategy!r}", suggest(strategy, STRATEGIES))
    chosen = setting_lists(settings)
    if size is not None:
        chosen.setdefault("size", []).extend(name_list(str(size), "size"))
    state = TuningState(
        goal=Goal(
            objective_named(one_name(objective, "objective")),
            optional_amount(power_cap, "power-cap"),
            optional_amount(max_slowdown, "max-slowdown", may_be_zero=True),
            front=strategy == "pareto",
        ),
        budget=whole_number(budget, "budget", 1, MAX_BUDGET),
        seed=whole_number(seed, "seed", 0, 2**31),
        strategy=strategy,
        constraints=list(rules),
    )
    directory = None if out is None else as_path(out, "out")
    if replay is not None:
        return _replay(as_path(replay, "replay"), state, chosen, names, directory, progress)
    from harness.api.campaigns import program_words, with_input
    from harness.api.tuning_run import start_tuning

    state.title = kernel if isinstance(kernel, str) else str(as_path(kernel, "kernel"))
    words = program_words(command)
    program, before_run = with_input(Plan(command=words), stdin if words else None)
    if before_run:
        before_run()
    return start_tuning(state, chosen, program, lab, directory, progress)


def _replay(
    path: Path,
    state: TuningState,
    settings: dict[str, list[Scalar]],
    parameters: list[str],
    out: Path | None,
    progress: OnProgress | None,
) -> Tuning:
    chosen = {key: [str(v).strip() for v in values] for key, values in settings.items()}
    given = out and result_directory(out, "")
    table = open_replay(path, state.goal, chosen, parameters)
    is_simulated = table.origin == "simulated"
    directory = given or result_directory(None, f"tune-{path.stem}", simulated=is_simulated)
    search = Search(
        table,
        table.measure,
        state.goal,
        state.budget,
        state.seed,
        noisy=table.noisy,
        pool_size=REPLAY_POOL,
    )
    notes = list(table.notes)
    job = TuningJob(search, state.strategy, directory, path.name, table.origin, table.covers, notes)
    return reported(job.run(progress))
