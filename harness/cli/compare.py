"""`harness compare`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from harness.cli.output import emit, json_option, say, table
from harness.cli.progress import shown_progress
from harness.cli.report import keep
from harness.cli.train import (
    MAX_PARTS,
    SIMULATED,
    comma_separated,
    data_argument,
    fitting_options,
    show_left_out,
    show_scores,
    split_title,
    with_deviation,
)

if TYPE_CHECKING:
    from harness.models.scoring.scores import Score

ENERGY_LIMIT_PCT = 5


@click.command()
@data_argument
@click.option(
    "--models",
    "--model",
    multiple=True,
    callback=comma_separated,
    metavar="A,B",
    help="Default: the default model, the paper's models for such data, and the baselines.",
)
@click.option(
    "--quick/--full",
    default=None,
    help="Cut the papers' searches short, or run them whole. Default: whole only for --models.",
)
@click.option(
    "--case",
    "cases",
    multiple=True,
    callback=comma_separated,
    metavar="1,2,3",
    help="Learn from generic (1), also a run of each kind (2), or a run of everything (3).",
)
@fitting_options
@json_option
def compare_command(
    data: tuple[Path, ...],
    target: str,
    features: list[str] | None,
    without: list[str],
    seed: int,
    splits: list[str],
    cases: list[str],
    **settings: Any,
) -> None:
    """Score many models on the same held-out folds of DATA."""
    from harness.models.estimator import kind
    from harness.models.inputs.problem import build_problem
    from harness.models.scoring.comparison import compare

    if settings["quick"] is None:
        settings["quick"] = not settings["models"]
    problem = build_problem(data, target, features, seed, without)
    splits = [*splits, *(f"case{case}" for case in cases)]
    with shown_progress() as progress:
        evaluation = compare(problem, splits=splits, progress=progress, **settings)
    unit, headline = problem.task.unit, kind(evaluation.scores[0].model).score
    rows = int(problem.usable.sum())
    say(
        f"Models of {target}: {rows} rows ({problem.origin}), {len(problem.task.features)} features"
    )
    show_left_out(problem.left_out, problem.rows_left_out, [n.text for n in problem.notes])
    if settings["quick"]:
        say("The papers' searches were cut short, which may cost them accuracy; --full runs them.")
    for name, reason in evaluation.skipped.items():
        say(f"Not scored, {name}: {reason}")
    show_scores(evaluation.scores, unit, headline, "Held-out error", paired=True)
    for split in dict.fromkeys(score.split for score in evaluation.scores):
        scores = [score for score in evaluation.scores if score.split == split]
        (_by_workload if headline == "mae" else _by_node)(scores, unit)
    if problem.origin == "simulated":
        say(f"\n{SIMULATED}")
    about = {"target": target, "unit": unit, "origin": problem.origin, "rows": rows}
    about["quick"] = settings["quick"]
    dropped = {"left_out": problem.left_out, "rows_left_out": problem.rows_left_out}
    document = {**about, **dropped, "skipped": evaluation.skipped, "scores": evaluation.scores}
    keep(data, "comparison", document)
    emit(document)


def _by_workload(scores: Sequence[Score], unit: str) -> None:
    lines = list(zip(*(score.by_workload for score in scores), strict=True))
    if not 1 < len(lines) <= 2 * MAX_PARTS:
        return
    headers = ["workload", *(score.model for score in scores)]
    where = f"({split_title(scores[0].split)}; mean ± deviation over runs)"
    errors = [
        [line[0].name, *(with_deviation(p.mae, p.mae_sd, ".3g") for p in line)] for line in lines
    ]
    table(headers, errors, f"MAE {unit} by workload {where}")
    energies = [
        [
            line[0].name,
            *(with_deviation(p.energy_error_pct, p.energy_error_sd, "+.1f") for p in line),
        ]
        for line in lines
    ]
    misses = (
        str(sum(abs(part.energy_error_pct or 0) > ENERGY_LIMIT_PCT for part in score.by_workload))
        for score in scores
    )
    energies.append([f"(how many over {ENERGY_LIMIT_PCT}%)", *misses])
    table(headers, energies, f"Energy error % by workload {where}")


def _by_node(scores: Sequence[Score], unit: str) -> None:
    lines = list(zip(*(score.by_node for score in scores), strict=True))
    if len(lines) < 2:
        return
    title = f"MAPE % by node ({split_title(scores[0].split)})"
    if len(lines) > MAX_PARTS:
        title += f": the worst 10 of {len(lines)}, all of which --json lists"
        lines = sorted(lines, key=lambda line: -(line[0].mape_pct or 0))[:10]
    rows = [[line[0].name, line[0].measured, *(part.mape_pct for part in line)] for line in lines]
    table(["node", f"measured {unit}", *(score.model for score in scores)], rows, title)
