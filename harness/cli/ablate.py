"""`harness ablate`: the table of Da Costa et al. (2020) that weighs the four cleaning steps."""

import itertools
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from harness.cli.dataset import dataset_options
from harness.cli.output import emit, json_option, progress, say, table
from harness.core.errors import DataError
from harness.core.recording import JOURNAL
from harness.dataset.options import Options, parse_steps

if TYPE_CHECKING:
    from harness.models.inputs.problem import Problem

FOLDS = 3
SCORES = ("rows", "training_mae_w", "held_out_mae_w", "all_rows_mae_w")


@click.command()
@click.argument("data", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--model", default="auto", show_default=True, metavar="NAME", help="What to fit.")
@dataset_options
@json_option
def ablate_command(data: tuple[Path, ...], model: str, options: Options) -> None:
    """Rebuild DATA with each combination of the cleaning steps, and score a model on each.

    --steps limits which are combined. DATA's dataset is not changed.
    """
    from harness.cli.report import keep
    from harness.dataset.build import build_dataset, stored_options
    from harness.models.estimator import create
    from harness.models.inputs.problem import build_problem

    create(model)  # a misspelling is refused before any work
    for path in data:
        if not (path / JOURNAL).is_file():
            raise DataError(
                f"{path} has no raw streams to clean; give a result directory, "
                "which `harness import` makes of a table"
            )
    chosen = [stored_options(path).updated(options) for path in data]
    calibrated = all(choice.psu_points or choice.psu_rails for choice in chosen)
    letters = [step for step in parse_steps(options.steps or "ptus") if step != "p" or calibrated]
    combinations = [
        "".join(steps) or "raw"
        for size in range(len(letters) + 1)
        for steps in itertools.combinations(letters, size)
    ]
    rows: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as scratch, progress("Scoring combinations") as update:
        for steps in combinations:
            try:
                datasets = [
                    build_dataset(
                        path,
                        msgspec.structs.replace(choice, steps=steps),
                        out=Path(scratch, str(number)),
                    )
                    for number, (path, choice) in enumerate(zip(data, chosen, strict=True))
                ]
                problem = build_problem(datasets)
                rows.append({"steps": steps, "origin": problem.origin, **_score(problem, model)})
            except DataError as error:  # as when, without timesync, no counter meets a reading
                reason = str(error).replace(scratch, "the rebuilt dataset")
                rows.append({"steps": steps, "error": reason, **dict.fromkeys(SCORES)})
            update(len(rows), len(combinations))
    if not (scored := [row for row in rows if "error" not in row]):
        raise DataError(rows[-1]["error"])
    mark = " (SIMULATED watts)" if scored[0]["origin"] == "simulated" else ""
    headers = ["steps", "rows", "training MAE W", "held-out MAE W", "with transients W"]
    title = f"Cleaning steps with the model {model}, held out by {scored[-1]['split']}{mark}"
    table(headers, ([row["steps"], *(row[name] for name in SCORES)] for row in rows), title)
    say("\np: psu, t: timesync, u: unique, s: steady. Steady leaves out the hardest rows, so")
    say("only the last column scores the same stretches of time in every line.")
    if "p" in letters:
        say("Lines with p estimate DC watts, and cannot be compared with the others.")
    elif not calibrated:
        say("The psu step needs a calibration: give --psu.")
    for row in rows:
        if "error" in row:
            say(f"{row['steps']} has no score: {row['error']}")
    document = {"model": model, "origin": scored[0]["origin"], "ablation": rows}
    keep(data, "ablation", document)
    emit(document)


def _score(problem: "Problem", model: str) -> dict[str, Any]:
    import numpy as np

    from harness.models.estimator import create
    from harness.models.parallel import one_thread
    from harness.models.scoring import splits

    split, folds = next(iter(splits.choose(problem, create(model).splits, count=FOLDS).items()))
    kept = problem.usable & ~problem.transient
    held_out = np.full(len(kept), np.nan)
    training = []
    with one_thread():
        for fold in folds:
            if (learnt := fold.train & kept).sum() < 2:
                continue
            estimator = create(model)
            problem.fit(estimator, learnt)
            errors = np.abs(problem.estimate(estimator, np.ones_like(kept))[:, 0] - problem.target)
            held_out[fold.test] = errors[fold.test]
            training.append(errors[learnt])
    if not np.isfinite(held_out[kept]).any():
        raise DataError("too few rows remain to learn from and to score")
    means = (float(np.nanmean(e)) for e in (np.concatenate(training), held_out[kept], held_out))
    return {"split": split, **dict(zip(SCORES, (int(kept.sum()), *means), strict=True))}
