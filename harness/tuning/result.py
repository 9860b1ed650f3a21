"""What a search found: its files, and how it is shown."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pandas as pd

from harness.core.errors import LabError
from harness.core.files import INTERNAL_FILE, replacing, to_json
from harness.core.formatting import cell
from harness.core.notes import Note
from harness.core.remedies import command, option
from harness.core.summary import Block, Brief, Detail, Items, Summarised, Table, next_step
from harness.tables.writing import write_csv
from harness.tuning.state import STATE_FILE
from harness.tuning.t4 import T4_FILE, t4_bytes
from harness.tuning.tuning import EDP, TuningFile, TuningRow

OUTCOMES = {"runtime_s": "s", "power_w": "W", "energy_j": "J", EDP: "J s (energy x time)"}
MAX_FRONT_SHOWN = 12


class TuningDocument(TuningFile, kw_only=True):
    """What `--json` prints."""

    directory: Path
    report: Path | None


@dataclass(frozen=True, repr=False)
class Tuning(Summarised):
    """A search's measurements and its winner."""

    stored: TuningFile
    directory: Path
    notes: list[Note]
    report: Path | None = None

    def __repr__(self) -> str:
        return f"<Tuning of {self.stored.title} in {self.directory}>"

    @property
    def ok(self) -> bool:
        """Whether there is a winner."""
        return self.stored.best is not None

    @property
    def best(self) -> TuningRow | None:
        """The winner's parameters and outcomes."""
        return self.stored.best

    @property
    def baseline(self) -> TuningRow | None:
        """The outcomes of the untransformed source, in a live tuning."""
        return self.stored.baseline

    @property
    def history(self) -> pd.DataFrame:
        """Every measurement in order, as in `history.csv`."""
        return pd.DataFrame(self.stored.history).assign(origin=self.stored.origin)

    @property
    def pareto(self) -> pd.DataFrame:
        """The variants that no other beats in both time and energy, as in `pareto.csv`."""
        return pd.DataFrame(self.stored.pareto).assign(origin=self.stored.origin)

    def save(self) -> None:
        """Write `tuning.json`, `t4.json`, `history.csv` and `pareto.csv`."""
        documents = {
            "tuning.json": to_json(self.stored),
            T4_FILE: t4_bytes(self.stored),
        }
        for name, content in documents.items():
            with replacing(self.directory / name, INTERNAL_FILE) as scratch:
                scratch.write_bytes(content + b"\n")
        for name, table in (("history", self.history), ("pareto", self.pareto)):
            if len(table):
                write_csv(table, self.directory / f"{name}.csv", INTERNAL_FILE)

    def summary(self) -> Iterator[Block]:
        stored = self.stored
        failed = sum(row["status"] != "ok" for row in stored.history)
        yield (
            f"{stored.title}: {len(stored.history)} measurements ({failed} failed) by the "
            f"{stored.strategy} search, for the least {stored.objective}."
        )
        if stored.covers:
            yield f"Power and energy cover: {stored.covers}."
        yield from stored.notes
        yield from (note for note in self.notes if note.text not in stored.notes)
        reasons = Counter(row.get("message") for row in stored.history if row["status"] != "ok")
        lines = [f"{n} failed: {why}" for why, n in reasons.most_common() if why]
        yield Items("reason", lines)
        if lines and (outputs := self.directory / "raw/output").is_dir():
            yield f"  Their output: {outputs}"
        if stored.best:
            yield from _winner(stored, stored.best)
        if stored.strategy == "paper" and stored.best:
            yield from _error_on_extremes(stored)
        yield f"\nResults: {self.directory}\nReport:  {self.report or 'not written'}"
        if (source := self.directory / "best.c").exists():
            yield f"Source:  {source}"
        if (self.directory / STATE_FILE).exists():  # a live search, which can go on
            more = command(
                "resume", self.directory, options=[option("budget", 2 * len(stored.history))]
            )
            yield Brief(next_step(f"{more} searches further."))
        if stored.origin == "simulated":
            yield "The watts and joules are SIMULATED: they say nothing about any hardware."

    def document(self) -> TuningDocument:
        fields = msgspec.structs.asdict(self.stored)
        return TuningDocument(**fields, directory=self.directory, report=self.report)


class NoWinnerError(LabError):
    """No variant succeeded within the limits. `result` has what was measured."""

    result: Tuning | None = None


def require_winner(result: Tuning) -> None:
    """Raise `NoWinnerError`, with the reason, if the search has no winner."""
    if result.best:
        return
    history, cap_w = result.stored.history, result.stored.power_cap_w
    good = [row for row in history if row["status"] == "ok"]
    if good and cap_w:
        least_w = min(row["power_w"] for row in good)
        error = NoWinnerError(
            f"no variant kept to {cap_w:g} W; the least measured was {least_w:.4g} W",
            f"raise {option('power-cap')} or {option('budget')}",
        )
    else:
        last = next(row for row in reversed(history) if row["status"] != "ok")
        reason = last.get("message", last["status"])
        error = NoWinnerError(f"no variant was measured with success; the last: {reason}")
    error.result = result
    raise error


def _winner(stored: TuningFile, best: TuningRow) -> Iterator[Block]:
    outcomes = [name for name in OUTCOMES if name in best]
    if len(front := stored.pareto) > 1:
        title = "Time-energy Pareto front: the variants that no other beats in both"
        rows = [
            [*(_exact(row.get(name)) for name in stored.parameters), *map(row.get, outcomes)]
            for row in front
        ]
        headers = [*stored.parameters, *outcomes]
        yield Detail(Table(title, headers, rows))
        if stored.strategy == "pareto":
            shown = rows[:: math.ceil(len(rows) / MAX_FRONT_SHOWN)]
            title = f"Time-energy Pareto front ({len(shown)} of {len(front)} variants)"
            yield Brief(Table(title, headers, shown, optional=[EDP, "power_w", *stored.parameters]))
    yield "\nWinner: " + " ".join(f"{name}={_exact(best[name])}" for name in stored.parameters)
    figures = ", ".join(f"{cell(best[name])} {OUTCOMES[name]}" for name in outcomes)
    count = best["measurements"]
    yield f"  {figures}" + (f" (median of {count} measurements)" if count > 1 else "")
    if baseline := stored.baseline:
        gains = [f"{baseline['runtime_s'] / best['runtime_s']:.2f} times as fast"]
        if time := stored.ratio_intervals.get("runtime_s"):
            gains[-1] += f" (95% interval {1 / time[1]:.2f} to {1 / time[0]:.2f})"
        if baseline.get("energy_j") and best.get("energy_j"):
            gains.append(f"on {best['energy_j'] / baseline['energy_j']:.0%} of the energy")
            if energy := stored.ratio_intervals.get("energy_j"):
                gains[-1] += f" ({energy[0]:.0%} to {energy[1]:.0%})"
        yield f"Beside the untransformed source: {', '.join(gains)}."
        if baseline[stored.objective] <= best[stored.objective]:
            budget = option("budget")
            yield f"No variant beat the untransformed source; a larger {budget} may find one."


def _exact(value: object) -> object:
    """Keep every digit of a parameter, since it will be typed again."""
    return f"{value:.15g}" if isinstance(value, float) else value


def _error_on_extremes(stored: TuningFile) -> Iterator[str]:
    errors = [
        abs(row[f"predicted_{stored.objective}"] / row[stored.objective] - 1)
        for row in stored.history
        if row["status"] == "ok" and row["stage"] in ("lowest", "highest")
    ]
    if errors:
        mean = statistics.mean(errors)
        yield f"\nOn the {len(errors)} extremes, the network was off by {mean:.1%}."
