"""`harness tune`: search a kernel's variants in a lab, or in a table of measurements."""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from harness.cli.labs import lab_option, out_option
from harness.cli.output import emit, json_option, progress, say, table
from harness.core.errors import ConfigError, LabError
from harness.core.files import replacing, result_directory
from harness.tuning import tuning
from harness.tuning.tuning import Goal, TuningRow

if TYPE_CHECKING:
    from harness.tuning.search import Search

OUTCOMES = ("runtime_s", "power_w", "energy_j", tuning.EDP)
SIMULATED = "The watts and joules are SIMULATED: they say nothing about any hardware."
MAX_FRONT_SHOWN = 12


@dataclass
class TuningJob:
    """One search, and what is known of its place."""

    search: "Search"
    strategy: str
    path: Path
    title: str
    origin: str
    covers: str
    notes: list[str]
    baselines: list[TuningRow] = field(default_factory=list)

    def run(self) -> None:
        with progress("Measuring variants") as update:
            self.search.on_batch = lambda history: update(len(history), self.search.budget)
            getattr(self.search, self.strategy)()
        if self.search.noisy and (best := self.best) and best["measurements"] == 1:
            self.notes.append("The winner was measured only once, and may owe its place to noise.")

    @property
    def best(self) -> TuningRow | None:
        return tuning.winner(self.search.history, list(self.search.space.axes), self.search.goal)

    def document(self) -> dict[str, Any]:
        search, parameters = self.search, list(self.search.space.axes)
        measured = [tuning.checked(row, search.goal.needs) for row in self.baselines]
        plain = [row for row in measured if row["status"] == "ok"]
        return {
            "format": tuning.FORMAT,
            "title": self.title,
            "origin": self.origin,
            "covers": self.covers,
            "strategy": self.strategy,
            **asdict(search.goal),
            "seed": search.seed,
            "budget": search.budget,
            "parameters": parameters,
            "measurements": len(search.history),
            "best": self.best,
            "baseline": tuning.typical(plain) if plain else None,
            "pareto": tuning.pareto_front(tuning.variants_of(search.history, parameters)),
            "history": search.history,
            "notes": self.notes,
        }

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Write what was measured when the block ends, also if it is cut short."""
        try:
            yield
        except BaseException:
            self.notes.append("The search was cut short, and no finalist was measured again.")
            raise
        finally:
            if self.search.history:
                self._write()

    def _write(self) -> None:
        import msgspec
        import pandas as pd

        from harness.tables.reading import write_csv

        document = self.document()
        with replacing(self.path / "tuning.json") as scratch:
            scratch.write_bytes(msgspec.json.encode(document) + b"\n")
        for name in ("history", "pareto"):
            if rows := document[name]:
                write_csv(pd.DataFrame(rows).assign(origin=self.origin), self.path / f"{name}.csv")


@click.command("tune")
@click.argument("kernel", required=False)
@click.option(
    "--replay",
    type=click.Path(path_type=Path),
    metavar="TABLE",
    help="Search a measured table, a variant campaign or a Kernel Tuner cache instead.",
)
@click.option(
    "--objective",
    default="energy_j",
    help="What to minimise: energy_j (the default), runtime_s, power_w, or edp (energy x time).",
)
@click.option(
    "--budget",
    type=click.IntRange(1, 100_000),
    default=100,
    show_default=True,
    help="The number of measurements, those of the finalists included.",
)
@click.option("--seed", type=click.IntRange(0, 2**31), default=0)
@click.option(
    "--power-cap",
    type=click.FloatRange(0, min_open=True),
    metavar="WATTS",
    help="The most that the winner may draw.",
)
@click.option(
    "--max-slowdown",
    type=click.FloatRange(0),
    metavar="PERCENT",
    help="How much slower than the fastest variant found the winner may be.",
)
@click.option(
    "--strategy",
    type=click.Choice(["guided", "paper", "random"]),
    default="guided",
    show_default=True,
    help="paper: sample at random, predict, and measure the extremes (Tiwari et al., 2012).",
)
@click.option("--size", metavar="N", help="The problem size.")
@click.option(
    "--set", "assignments", multiple=True, metavar="KEY=V1,V2", help="Narrow a parameter."
)
@click.option("--parameters", default="", metavar="A,B", help="A replayed table's parameters.")
@lab_option
@out_option
@json_option
def tune_command(
    kernel: str | None,
    replay: Path | None,
    objective: str,
    budget: int,
    seed: int,
    power_cap: float | None,
    max_slowdown: float | None,
    strategy: str,
    size: str | None,
    assignments: Sequence[str],
    parameters: str,
    lab_name: str | None,
    out: Path | None,
) -> None:
    """Search a kernel's variants for the least energy, time, power or energy-delay product."""
    if (kernel is None) == (replay is None):
        raise ConfigError("give either a kernel, as in `harness tune mm`, or --replay TABLE")
    if (lab_name and replay) or (parameters and kernel):
        raise ConfigError("--lab goes with a kernel, and --parameters with --replay; drop one")
    goal = Goal(tuning.objective_named(objective), power_cap, max_slowdown)
    assignments = [*assignments, *([f"size={size}"] if size else [])]
    settings = {"goal": goal, "budget": budget, "seed": seed}
    if replay is not None:
        done = _replayed(replay, assignments, parameters, out, strategy, settings)
    else:
        done = _live(str(kernel), assignments, lab_name, out, strategy, settings)
    from harness.cli.finish import write_report

    document = done.document()
    _show(document)
    report = write_report(done.path)
    say(f"\nResults: {done.path}\nReport:  {report}")
    if done.origin == "simulated":
        say(SIMULATED)
    if document["best"] is None:
        raise LabError(_why_no_winner(done.search.history, goal))
    emit(document | {"directory": done.path, "report": report})


def _replayed(
    path: Path,
    assignments: Sequence[str],
    parameters: str,
    out: Path | None,
    strategy: str,
    settings: dict[str, Any],
) -> TuningJob:
    from harness.tuning.replay import open_replay
    from harness.tuning.search import Search

    chosen: dict[str, Sequence[str]] = {}
    for assignment in assignments:
        key, _, values = assignment.partition("=")
        if not values:
            raise ConfigError(f"--set {assignment}: write it as KEY=V1,V2")
        chosen[key.strip()] = [value.strip() for value in values.split(",")]
    names = [name.strip() for name in parameters.split(",") if name.strip()]
    table = open_replay(path, settings["goal"], chosen, names)
    directory = result_directory(out, f"tune-{path.stem}", simulated=table.origin == "simulated")
    search = Search(table, table.measure, noisy=table.noisy, pool_size=20_000, **settings)
    done = TuningJob(
        search,
        strategy,
        directory,
        path.name,
        table.origin,
        table.covers,
        [n.text for n in table.notes],
    )
    with done.kept():
        done.run()
    return done


def _live(
    kernel: str,
    assignments: Sequence[str],
    lab_name: str | None,
    out: Path | None,
    strategy: str,
    settings: dict[str, Any],
) -> TuningJob:
    from harness.api.live_tuning import live_tuning
    from harness.cli.options import parse_settings
    from harness.cli.progress import shown_progress
    from harness.tuning.search import Search

    with (
        shown_progress() as shown,
        live_tuning(
            kernel,
            lab=lab_name,
            out=out,
            settings=parse_settings(assignments),
            progress=shown,
            seed=settings["seed"],
            needs_power=settings["goal"].needs != ["runtime_s"],
        ) as lab,
    ):
        search = Search(lab, lab.measure, batch=lab.batch, starts=lab.starts, **settings)
        done = TuningJob(
            search,
            strategy,
            lab.path,
            kernel,
            lab.origin,
            lab.covers,
            [note.text for note in lab.notes],
        )
        with done.kept():
            done.baselines.append(lab.baseline())
            done.run()
            done.baselines.append(lab.baseline())
        if best := done.best:
            with replacing(lab.path / "best.c") as scratch:
                scratch.write_text(lab.source({name: best[name] for name in lab.axes}))
    return done


def _show(document: dict[str, Any]) -> None:
    best, baseline, history = document["best"], document["baseline"], document["history"]
    failed = sum(row["status"] != "ok" for row in history)
    say(
        f"{document['title']}: {len(history)} measurements ({failed} failed) by the "
        f"{document['strategy']} search, for the least {document['objective']}."
    )
    if document["covers"]:
        say(f"Power and energy cover: {document['covers']}.")
    for note in document["notes"]:
        say(note)
    if best is None:
        return
    columns = [*document["parameters"], *(name for name in OUTCOMES if name in best)]
    front = document["pareto"]
    if len(front) > 1:
        shown = front[:: -(-len(front) // MAX_FRONT_SHOWN)]
        title = f"Time-energy Pareto front ({len(shown)} of {len(front)} variants)"
        table(columns, [[row.get(name) for name in columns] for row in shown], title)
    times = f" (median of {best['measurements']} measurements)" * (best["measurements"] > 1)
    table(columns, [[best[name] for name in columns]], f"Winner{times}")
    if baseline:
        gains = [f"{baseline['runtime_s'] / best['runtime_s']:.2f} times as fast"]
        if baseline.get("energy_j") and best.get("energy_j"):
            gains.append(f"on {best['energy_j'] / baseline['energy_j']:.0%} of the energy")
        say(f"\nBeside the untransformed source: {', '.join(gains)}.")
        if baseline[document["objective"]] <= best[document["objective"]]:
            say("No variant beat the untransformed source; a larger --budget may find one.")
    if document["strategy"] == "paper":
        _show_extremes(history, document["objective"])


def _show_extremes(history: Sequence[TuningRow], objective: str) -> None:
    good = [row for row in history if row["status"] == "ok"]
    misses = [
        abs(row[f"predicted_{objective}"] / row[objective] - 1)
        for row in good
        if row["stage"] in ("lowest", "highest")
    ]
    if misses:
        error = statistics.mean(misses)
        say(f"\nOn the {len(misses)} extremes, the network was off by {error:.1%}.")


def _why_no_winner(history: Sequence[TuningRow], goal: Goal) -> str:
    good = [row for row in history if row["status"] == "ok"]
    if good and goal.power_cap_w:
        least_w = min(row["power_w"] for row in good)
        return (
            f"no variant kept to {goal.power_cap_w:g} W; the least measured was {least_w:.4g} W. "
            "Raise --power-cap or --budget"
        )
    last = next(row for row in reversed(history) if row["status"] != "ok")
    return f"no variant was measured with success; the last: {last.get('message', last['status'])}"
