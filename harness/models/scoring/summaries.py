"""Scores as the lines and tables that people read."""

from collections.abc import Iterator, Mapping, Sequence

from harness.core.formatting import number
from harness.core.summary import Table
from harness.models.scoring.scores import GroupScore, Score
from harness.models.scoring.splits import split_title

MAX_GROUPS, WORST_GROUPS = 30, 10
ENERGY_LIMIT_PCT = 5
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

    def between(bounds: tuple[float, float] | None) -> str | None:
        return f"{number(bounds[0], 3)} to {number(bounds[1], 3)}" if bounds else None

    def tenths(value: float | None) -> float | None:
        return None if value is None else round(value, 1)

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
        differences = [between(score.difference_interval) for score in scores]
        columns[f"MAE less {scores[0].model}'s, 95%"] = differences
    columns = {name: cells for name, cells in columns.items() if set(cells) != {None}}
    return Table(title, list(columns), list(zip(*columns.values(), strict=True)), None)


def group_tables(score: Score, unit: str) -> Iterator[Table]:
    """Yield one model's errors by workload and by node, where there are several."""
    for label, groups in (("workload", score.by_workload), ("node", score.by_node)):
        if len(groups) < 2:
            continue
        title = f"By {label} ({split_title(score.split)}; mean ± deviation over runs)"
        if len(groups) > MAX_GROUPS:
            title += _only_the_worst(len(groups))
            groups = sorted(groups, key=lambda group: -group.mae)[:WORST_GROUPS]
        headers = [label, "runs", f"measured {unit}", f"MAE {unit}", "MAPE %", "energy error %"]
        rows = [[g.name, g.runs, g.measured, _mae(g), g.mape_pct, _energy_error(g)] for g in groups]
        yield Table(title, headers, rows)


def models_by_workload(scores: Sequence[Score], unit: str) -> Iterator[Table]:
    """Yield the MAE and the energy error of one split, with a column for each model."""
    lines = list(zip(*(score.by_workload for score in scores), strict=True))
    if not 1 < len(lines) <= 2 * MAX_GROUPS:
        return
    headers = ["workload", *(score.model for score in scores)]
    where = f"({split_title(scores[0].split)}; mean ± deviation over runs)"
    errors = [[line[0].name, *map(_mae, line)] for line in lines]
    yield Table(f"MAE {unit} by workload {where}", headers, errors, None)
    energies = [[line[0].name, *map(_energy_error, line)] for line in lines]
    misses = (
        str(sum(abs(group.energy_error_pct or 0) > ENERGY_LIMIT_PCT for group in score.by_workload))
        for score in scores
    )
    energies.append([f"(how many over {ENERGY_LIMIT_PCT}%)", *misses])
    yield Table(f"Energy error % by workload {where}", headers, energies, None)


def models_by_node(scores: Sequence[Score], unit: str) -> Iterator[Table]:
    """Yield the MAPE of one split by node, with a column for each model."""
    lines = list(zip(*(score.by_node for score in scores), strict=True))
    if len(lines) < 2:
        return
    title = f"MAPE % by node ({split_title(scores[0].split)})"
    if len(lines) > MAX_GROUPS:
        title += _only_the_worst(len(lines))
        lines = sorted(lines, key=lambda line: -(line[0].mape_pct or 0))[:WORST_GROUPS]
    rows = [[line[0].name, line[0].measured, *(group.mape_pct for group in line)] for line in lines]
    yield Table(title, ["node", f"measured {unit}", *(score.model for score in scores)], rows)


def _only_the_worst(count: int) -> str:
    return f": the worst {WORST_GROUPS} of {count}, all of which --json lists"


def _mae(group: GroupScore) -> str:
    deviation = "" if group.mae_sd is None else f" ± {number(group.mae_sd, 3)}"
    return number(group.mae, 3) + deviation


def _energy_error(group: GroupScore) -> str | None:
    if group.energy_error_pct is None:
        return None
    deviation = "" if group.energy_error_sd is None else f" ± {group.energy_error_sd:.1f}"
    return f"{group.energy_error_pct:+.1f}{deviation}"
