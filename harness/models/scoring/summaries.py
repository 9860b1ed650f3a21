"""Scores as the lines and tables that people read."""

from collections.abc import Iterator, Mapping, Sequence

from harness.core.formatting import number
from harness.core.summary import Brief, Table
from harness.models.scoring.scores import GroupScore, Score
from harness.models.scoring.splits import split_title

ENERGY_LIMIT_PCT = 5
BASELINES = {
    "mean": "always guesses the average",
    "load": "is a line in processor load",
    "linear": "is a least-squares fit",
}
SIMULATED = "\nThe watts are SIMULATED, so these figures say nothing about real hardware."


def left_out_lines(columns: Mapping[str, str], rows: Mapping[str, int]) -> Iterator[str]:
    """Yield the columns that were left out, by reason, and then the count of such rows."""
    for reason in dict.fromkeys(columns.values()):
        yield f"Left out as {reason}: " + ", ".join(c for c in columns if columns[c] == reason)
    if rows:
        yield "Rows left out: " + ", ".join(f"{count} {reason}" for reason, count in rows.items())


def score_table(
    scores: Sequence[Score], unit: str, headline: str, title: str, *, paired: bool = False
) -> Table:
    """Return a row for each score. `paired` adds each one's difference from the first model."""

    def tenths(value: float | None) -> float | None:
        return None if value is None else round(value, 1)

    mae = {f"MAE {unit}".strip(): [score.mae for score in scores]}
    mape = {"MAPE %": [score.mape_pct for score in scores]}
    by_mae = headline == "mae"
    columns: dict[str, Sequence[object]] = {
        "scored on": [split_title(score.split) for score in scores],
        "model": [score.model for score in scores],
        **(mae if by_mae else mape),
        "95% interval": [_interval(score, headline) for score in scores],
        **(mape if by_mae else mae),
        "steady MAE": [score.steady_mae for score in scores],
        "% of range": [tenths(score.dynamic_error_pct) for score in scores],
        "energy error %": [tenths(score.energy_error_pct) for score in scores],
        "% in 90% band": [tenths(score.coverage_pct) for score in scores],
    }
    if paired:
        differences = [_between(score.difference_interval) for score in scores]
        columns[f"MAE minus {scores[0].model}'s, 95%"] = differences
    columns = {name: cells for name, cells in columns.items() if set(cells) != {None}}
    optional = ["steady MAE", "% of range", "% in 90% band", "energy error %"]
    optional += list(mape if by_mae else mae)
    rows = list(zip(*columns.values(), strict=True))
    return Table(title, list(columns), rows, optional=optional)


def beside_baselines(
    scores: Sequence[Score], model: str, unit: str, headline: str, title: str
) -> Iterator[Brief]:
    """Yield one model's error in each split, with a column for each baseline, and their key."""
    errors = {(s.split, s.model): s.mae if headline == "mae" else s.mape_pct for s in scores}
    baselines = list(dict.fromkeys(score.model for score in scores if score.model != model))
    name, other = f"error {unit}".strip(), "error %"
    if headline != "mae":
        name, other = other, name
    rows = [
        [
            split_title(score.split),
            errors[score.split, model],
            _interval(score, headline),
            score.mape_pct if headline == "mae" else score.mae,
            *(errors.get((score.split, baseline)) for baseline in baselines),
        ]
        for score in scores
        if score.model == model
    ]
    headers = ["scored on", name, "95% interval", other, *(f"`{each}`" for each in baselines)]
    yield Brief(Table(title, headers, rows, optional=[other, "95% interval"]))
    if rows and baselines:
        meanings = (f"`{each}` {BASELINES.get(each, 'is another model')}" for each in baselines)
        yield Brief(f"{'; '.join(meanings)}.")


def in_a_sentence(scores: Sequence[Score], model: str, target: str, unit: str) -> str:
    """Say how far off a campaign's own model is, in its hardest split."""
    subject = "A power model" if target == "power_w" else f"A model of {target}"
    own = next((score for score in scores if score.model == model), None)
    if own is None:
        return f"\n{subject} was trained, with too little data to score it."
    error = f"{number(own.mae, 3)} {unit}".strip()
    error += "" if own.mape_pct is None else f" ({own.mape_pct:.1f}%)"
    text = f"\n{subject} was trained. On {split_title(own.split)} it is off by {error}"
    for score in scores:
        if (score.split, score.model) == (own.split, "mean"):
            text += f";\nalways guessing the average is off by {number(score.mae, 3)} {unit}"
    return text.rstrip() + "."


def _between(bounds: tuple[float, float] | None) -> str | None:
    return f"{number(bounds[0], 3)} to {number(bounds[1], 3)}" if bounds else None


def _interval(score: Score, headline: str) -> str | None:
    return _between(score.mae_interval if headline == "mae" else score.mape_interval)


def group_tables(score: Score, unit: str) -> Iterator[Table]:
    """Yield one model's errors by workload and by node, where there are several."""
    for label, groups in (("workload", score.by_workload), ("node", score.by_node)):
        if len(groups) < 2:
            continue
        title = f"By {label} ({split_title(score.split)}; mean ± deviation over runs)"
        headers = [label, "runs", f"measured {unit}", f"MAE {unit}", "MAPE %", "energy error %"]
        rows = [[g.name, g.runs, g.measured, _mae(g), g.mape_pct, _energy_error(g)] for g in groups]
        yield Table(title, headers, rows)


def models_by_workload(scores: Sequence[Score], unit: str) -> Iterator[Table]:
    """Yield the MAE and the energy error of one split, with a column for each model."""
    lines = list(zip(*(score.by_workload for score in scores), strict=True))
    if len(lines) < 2:
        return
    headers = ["workload", *(score.model for score in scores)]
    where = f"({split_title(scores[0].split)}; mean ± deviation over runs)"
    errors = [[line[0].name, *map(_mae, line)] for line in lines]
    yield Table(f"MAE {unit} by workload {where}", headers, errors)
    energies = [[line[0].name, *map(_energy_error, line)] for line in lines]
    misses = (
        str(sum(abs(group.energy_error_pct or 0) > ENERGY_LIMIT_PCT for group in score.by_workload))
        for score in scores
    )
    energies.append([f"(how many over {ENERGY_LIMIT_PCT}%)", *misses])
    yield Table(f"Energy error % by workload {where}", headers, energies)


def models_by_node(scores: Sequence[Score], unit: str) -> Iterator[Table]:
    """Yield the MAPE of one split by node, with a column for each model."""
    lines = list(zip(*(score.by_node for score in scores), strict=True))
    if len(lines) < 2:
        return
    title = f"MAPE % by node ({split_title(scores[0].split)})"
    rows = [[line[0].name, line[0].measured, *(group.mape_pct for group in line)] for line in lines]
    yield Table(title, ["node", f"measured {unit}", *(score.model for score in scores)], rows)


def _mae(group: GroupScore) -> str:
    deviation = "" if group.mae_sd is None else f" ± {number(group.mae_sd, 3)}"
    return number(group.mae, 3) + deviation


def _energy_error(group: GroupScore) -> str | None:
    if group.energy_error_pct is None:
        return None
    deviation = "" if group.energy_error_sd is None else f" ± {group.energy_error_sd:.1f}"
    return f"{group.energy_error_pct:+.1f}{deviation}"
