"""`harness train` and `harness evaluate`, and how scores are shown."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from harness.cli.output import emit, json_option, say, show, table, tell
from harness.cli.progress import shown_progress
from harness.cli.report import refresh
from harness.core.errors import ConfigError

if TYPE_CHECKING:
    from harness.models.scoring.scores import GroupScore, Score

MAX_PARTS = 30
SIMULATED = "The watts are SIMULATED, so these figures say nothing about real hardware."

data_argument = click.argument("data", nargs=-1, required=True, type=click.Path(path_type=Path))
model_argument = click.argument("model_path", metavar="MODEL.json", type=click.Path(path_type=Path))


def comma_separated(ctx: click.Context, _: object, values: Sequence[str]) -> list[str]:
    return [item.strip() for value in values for item in value.split(",") if item.strip()]


def _settings(ctx: click.Context, _: object, values: Sequence[str]) -> dict[str, str]:
    if bad := [value for value in values if "=" not in value]:
        raise ConfigError(f"--set {bad[0]}: write KEY=VALUE")
    return dict(value.split("=", 1) for value in values)


def fitting_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that `train` and `compare` share."""
    options = [
        click.option("--target", default="power_w", metavar="COLUMN", help="Default: power_w."),
        click.option(
            "--features",
            multiple=True,
            callback=lambda *given: comma_separated(*given) or None,
            metavar="A,B",
            help="Use these columns only. Default: all that cannot give the target away.",
        ),
        click.option(
            "--without",
            multiple=True,
            callback=comma_separated,
            metavar="A,B",
            help="Leave these columns out. A name may be a pattern, such as '*_temp_c'.",
        ),
        click.option(
            "--set",
            "options",
            multiple=True,
            callback=_settings,
            metavar="KEY=VALUE",
            help="An option of the model, such as load=COLUMN.",
        ),
        click.option(
            "--split",
            "splits",
            multiple=True,
            callback=comma_separated,
            metavar="NAME",
            help="What to hold out: workload, run, node, time, blocks, points, published, or "
            "shuffled (optimistic).",
        ),
        click.option("--folds", type=click.IntRange(2, 100), default=5, help="Default: 5."),
        click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=0, help="Default: 0."),
        click.option("--scheduler", metavar="ADDRESS", help="Fit on this Dask cluster."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def refuse_input_as_output(out: Path, inputs: Sequence[Path]) -> None:
    if out.is_file() and any(path.exists() and out.samefile(path) for path in inputs):
        raise ConfigError(f"--out {out} is also an input, and would be lost; name another file")


@click.command()
@data_argument
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="MODEL.json",
    help="Where to save the model. Without it, only the scores are printed.",
)
@click.option("--model", metavar="NAME", help="Default: auto. `harness list` names the others.")
@click.option("--evaluate/--no-evaluate", default=True, help="Score on held-out data, or only fit.")
@click.option(
    "--case",
    type=click.IntRange(1, 3),
    help="Learn only from generic (1), also a run of each kind (2), or a run of everything (3).",
)
@click.option("--curve", is_flag=True, help="For variants: also score growing training sets.")
@fitting_options
@json_option
def train_command(data: tuple[Path, ...], out: Path | None, **settings: Any) -> None:
    """Fit a model on DATA and print its held-out error.

    DATA is a result directory, a published dataset, or a CSV or Parquet table.
    """
    from harness.models.training import train

    if out is not None:
        refuse_input_as_output(out, data)
    elif not settings["evaluate"]:
        raise ConfigError("with --no-evaluate, give --out MODEL.json to keep the model")
    with shown_progress() as progress:
        show(train(data, out, progress=progress, **settings))
    if out is not None and out.name == "model.json":
        refresh(out.parent)


@click.command()
@model_argument
@data_argument
@json_option
def evaluate_command(model_path: Path, data: tuple[Path, ...]) -> None:
    """Score a trained model on DATA, which should be other data than it learnt from."""
    from harness.core.channel import weakest
    from harness.models.model import load_model
    from harness.models.training import evaluate

    model = load_model(model_path)
    card = model.card
    evaluation, problem = evaluate(model, data)
    own = evaluation.scores[0]
    outside = int(model.out_of_range(problem.frame)[problem.usable].sum())
    origin = weakest([card.origin, problem.origin])
    say(f"Model {card.model} of {card.target}, on {own.rows} rows ({problem.origin})")
    show_left_out({}, problem.rows_left_out, [n.text for n in problem.notes])
    show_scores(evaluation.scores, card.unit, card.headline, "Error")
    show_parts(own, card.unit)
    if own.by_workload and all(part.name in card.workloads for part in own.by_workload):
        say("\nThe model learnt from these workloads; expect more error on a new one.")
    if outside:
        say(f"\n{outside} rows lie outside the range that the model was trained on.")
    if origin == "simulated":
        say(f"\n{SIMULATED}")
    about = {"model": card.model, "target": card.target, "unit": card.unit, "origin": origin}
    headline = {key: getattr(own, key) for key in ("rows", "mae", "mape_pct", "energy_error_pct")}
    emit({**about, **headline, "rows_out_of_range": outside, "scores": evaluation.scores})


def show_left_out(
    columns: Mapping[str, str], rows: Mapping[str, int], notes: Sequence[str]
) -> None:
    for note in notes:
        tell(note)
    for reason in dict.fromkeys(columns.values()):
        say(f"Left out as {reason}: " + ", ".join(c for c in columns if columns[c] == reason))
    if rows:
        say("Rows left out: " + ", ".join(f"{count} {reason}" for reason, count in rows.items()))


def split_title(split: str) -> str:
    from harness.models.scoring.splits import SPLITS

    return {**SPLITS, "all": "all rows", "known": "workloads seen in training"}.get(split, split)


def show_scores(
    scores: Sequence[Score], unit: str, headline: str, title: str, *, paired: bool = False
) -> None:
    def between(bounds: tuple[float, float] | None) -> str | None:
        return f"{bounds[0]:.3g} to {bounds[1]:.3g}" if bounds else None

    def tenths(value: float | None) -> float | None:
        return None if value is None else round(value, 1) + 0.0

    mae = {f"MAE {unit}".strip(): [score.mae for score in scores]}
    mape = {"MAPE %": [score.mape_pct for score in scores]}
    by_mae = headline == "mae"
    columns: dict[str, Sequence[object]] = {
        "scored on": [split_title(score.split) for score in scores],
        "model": [score.model for score in scores],
        **(mae if by_mae else mape),
        "95% interval": [between(s.mae_interval if by_mae else s.mape_interval) for s in scores],
        **(mape if by_mae else mae),
        "steady MAE": [score.steady_mae for score in scores],
        "% of range": [tenths(score.dynamic_error_pct) for score in scores],
        "energy error %": [tenths(score.energy_error_pct) for score in scores],
        "% in 90% band": [tenths(score.coverage_pct) for score in scores],
    }
    if paired:
        columns[f"MAE less {scores[0].model}'s, 95%"] = [
            between(s.difference_interval) for s in scores
        ]
    columns = {name: cells for name, cells in columns.items() if set(cells) != {None}}
    table(list(columns), zip(*columns.values(), strict=True), title)


def with_deviation(mean: float | None, deviation: float | None, form: str) -> str | None:
    if mean is None:
        return None
    return f"{mean:{form}}" + ("" if deviation is None else f" ± {deviation:{form.lstrip('+')}}")


def show_parts(score: Score, unit: str) -> None:
    def row(part: GroupScore) -> list[object]:
        mae = with_deviation(part.mae, part.mae_sd, ".3g")
        energy = with_deviation(part.energy_error_pct, part.energy_error_sd, "+.1f")
        return [part.name, part.runs, part.measured, mae, part.mape_pct, energy]

    for label, parts in (("workload", score.by_workload), ("node", score.by_node)):
        if len(parts) < 2:
            continue
        title = f"By {label} ({split_title(score.split)}; mean ± deviation over runs)"
        if len(parts) > MAX_PARTS:
            title += f": the worst 10 of {len(parts)}, all of which --json lists"
            parts = sorted(parts, key=lambda part: -part.mae)[:10]
        headers = [label, "runs", f"measured {unit}", f"MAE {unit}", "MAPE %", "energy error %"]
        table(headers, map(row, parts), title)
