"""Errors by model, workload and server, the cleaning ablation, and learning curves."""

import math
from collections.abc import Sequence

from harness.core.formatting import plural
from harness.models.model import Card
from harness.models.scoring import ablation as cleaning
from harness.models.scoring.ablation import AblationDocument
from harness.models.scoring.scores import CurvePoint, GroupScore, Score
from harness.models.scoring.splits import FOLDS, split_title
from harness.report import parts
from harness.report.estimates import estimate_figures
from harness.report.figures import MAX_CATEGORIES, Axis, Dot, Figure, Series, View, dot_plot, marker
from harness.report.parts import ReportTable, Section, first_of
from harness.report.results import Results
from harness.report.time_axis import TimeAxis

MAX_FEATURES = 15
# Beyond this many models, the dots of a row hide each other; the legend brings the others back.
MODELS_AT_ONCE = 4

ErrorMeasure = tuple[str, str, str | None]
"""A field of `GroupScore`, what to call it, and its deviation's field."""

MAE: ErrorMeasure = ("mae", "Mean absolute error", "mae_sd")
MAPE: ErrorMeasure = ("mape_pct", "MAPE", None)
ENERGY: ErrorMeasure = ("energy_error_pct", "Energy error", "energy_error_sd")
BASELINES = {
    "mean": "always guesses the mean of the rows that it learnt from",
    "load": "is a straight line in processor load",
    "linear": "is a least-squares fit to all features",
    "xgboost": "is boosted trees with their default settings",
}


def model_section(results: Results, clock: TimeAxis | None) -> Section:
    """Draw the directory's model, comparison and ablation, whichever it has."""
    card, compared = results.card, results.comparison
    figures: list[Figure] = []
    tables: list[ReportTable] = []
    lead = ""
    if card:
        features = plural(len(card.features), "feature")
        lead = f"The model {card.model} estimates {card.target} from {features}. "
        lead += (
            "Errors are on data that it did not learn from."
            if card.scores
            else "It was not scored."
        )
        if card.held_out and card.held_out.measured:
            figures += estimate_figures(card, card.held_out, clock)
        tables += _table("Held-out scores", card.scores, card.unit)
    if scored := compared or card:
        relative = bool(card and card.headline != "mae")
        figures += _errors(scored.scores, scored.unit, scored.origin, relative=relative)
        others = {s.model for one in (card, compared) if one for s in one.scores} - {
            card.model if card else ""
        }
        if said := [f"“{name}” {what}" for name, what in BASELINES.items() if name in others]:
            lead += f" A model is of use only if it beats the baselines: {'; '.join(said)}."
    if compared:
        short = ", with the papers' searches cut short" if compared.quick else ""
        title = f"Models of {compared.target} compared{short}"
        tables += _table(title, compared.scores, compared.unit)
    if card:
        figures += _importances(card) + _learning_curves(card)
    if results.ablation:
        figures.append(_ablation(results.ablation, card))
    return Section("Model", figures, tables, lead.strip())


def _errors(scores: Sequence[Score], unit: str, origin: str, *, relative: bool) -> list[Figure]:
    if not scores:
        return []
    splits: dict[str, list[Score]] = {}
    for score in scores:
        splits.setdefault(split_title(score.split), []).append(score)
    figures = []
    for what, field, measures in (
        ("workload", "by_workload", (MAPE, MAE) if relative else (MAE, ENERGY, MAPE)),
        ("server", "by_node", (MAPE, MAE)),
    ):
        count = len(getattr(scores[0], field))
        # Each variant is a workload of its own, with one row.
        if count > 1 and not (what == "workload" and scores[0].split == "points"):
            views = [
                _by_part(split, own, what, field, measure, unit)
                for split, own in splits.items()
                for measure in measures
                if getattr(own[0], field)
            ]
            caption = "Means over runs."
            caption += first_of(MAX_CATEGORIES, count, f"{what}s", "worst")
            figures.append(Figure(f"Error by {what} and model", views, origin, caption))
    views = [_by_model(split, own, unit, relative=relative) for split, own in splits.items()]
    return [*figures, Figure("Error by model", views, origin)]


def _by_part(
    split: str, scores: list[Score], what: str, field: str, measure: ErrorMeasure, unit: str
) -> View:
    column, name, deviation = measure
    first = getattr(scores[0], field)
    worst = sorted(first, key=lambda part: -abs(getattr(part, column) or 0))[:MAX_CATEGORIES]
    shown = {part.name for part in worst}

    def dot(part: GroupScore) -> Dot:
        value, spread = getattr(part, column), getattr(part, deviation) if deviation else None
        return parts.mean_dot(part.name, *(math.nan if v is None else v for v in (value, spread)))

    series = {s.model: [dot(p) for p in getattr(s, field) if p.name in shown] for s in scores}
    rest = sorted(scores[1:], key=lambda score: score.mae)[MODELS_AT_ONCE - 1 :]
    return dot_plot(
        f"{name}, {split}",
        series,
        what.capitalize(),
        name,
        unit if measure == MAE else "%",
        bars="standard deviation over runs",
        hidden=[score.model for score in rest],
    )


def _by_model(split: str, scores: list[Score], unit: str, *, relative: bool) -> View:
    errors = sorted(
        (s.mape_pct or 0, s.model, s.mape_interval)
        if relative
        else (s.mae, s.model, s.mae_interval)
        for s in scores
    )
    dots = []
    for error, model, bounds in errors:
        interval = f" ({' to '.join(map(parts.rounded, bounds))})" if bounds else ""
        low, high = bounds or (None, None)
        dots.append(Dot(model, error, low, high, parts.rounded(error) + interval))
    return dot_plot(split, {"": dots}, "Model", *((MAPE[1], "%") if relative else (MAE[1], unit)))


def _table(title: str, scores: Sequence[Score], unit: str) -> list[ReportTable]:
    headers = ["Scored on", "Model", "Rows", parts.with_unit("MAE", unit), "95% from", "to"]
    headers += ["MAPE (%)", "Energy error (%)", "R²"]
    rows = [
        [
            *(split_title(score.split), score.model, score.rows, score.mae),
            *(score.mae_interval or (None, None)),
            *(score.mape_pct, score.energy_error_pct, score.r2),
        ]
        for score in scores
    ]
    return parts.table(title, headers, rows)


def _importances(card: Card) -> list[Figure]:
    weights = {
        name: weight for name, weight in (card.effects or card.importances).items() if weight > 0
    }
    if len(weights) < 2:
        return []
    names = sorted(weights, key=lambda name: -weights[name])[:MAX_FEATURES]
    scale, unit = (1.0, card.unit) if card.effects else (100 / sum(weights.values()), "%")
    dots = [Dot(name, scale * weights[name]) for name in names]
    view = dot_plot("", {"": dots}, "Feature", "Importance", unit)
    caption = first_of(MAX_FEATURES, len(weights), "features")
    return [Figure("What the model leans on", [view], card.origin, caption)]


def _learning_curves(card: Card) -> list[Figure]:
    curves: dict[str, list[CurvePoint]] = {}
    for point in card.learning_curve:
        curves.setdefault(point.target, []).append(point)
    series = [
        Series(
            target, [p.rows for p in own], [p.mape_pct for p in own], line="straight", **marker(i)
        )
        for i, (target, own) in enumerate(curves.items())
    ]
    across = Axis("Variants learnt from", from_zero=True)
    view = View("", across, Axis("MAPE on unseen variants", "%", from_zero=True), series)
    return [Figure("Learning curves", [view], card.origin)] if series else []


def _ablation(ablation: AblationDocument, card: Card | None) -> Figure:
    rows = ablation.ablation
    steps = [f"{row.steps} (no score)" if row.held_out_mae_w is None else row.steps for row in rows]
    columns = {
        "held out": "held_out_mae_w",
        "with transients": "all_rows_mae_w",
        "training": "training_mae_w",
    }
    series = {
        name: [Dot(step, getattr(row, column)) for step, row in zip(steps, rows, strict=True)]
        for name, column in columns.items()
    }
    caption = (
        f"With the model {ablation.model}. t: timesync, u: unique, s: steady. Steady leaves out "
        "the hardest rows, so only the errors with transients cover the same time in every row."
    )
    if any("p" in row.steps for row in rows):
        caption += " Rows with p (psu) are in DC watts, and cannot be compared with the others."
    if card:
        caption += _why_two_errors(ablation, card)
    view = dot_plot("", series, "Steps", MAE[1], "W")
    return Figure("Cleaning ablation", [view], ablation.origin, caption)


def _why_two_errors(ablation: AblationDocument, card: Card) -> str:
    splits = {row.split for row in ablation.ablation}
    own = next((s for s in card.scores if s.model == card.model and s.split in splits), None)
    error = f", {parts.rounded(own.mae)} {card.unit} on {split_title(own.split)}" if own else ""
    other = f"It is another model, {card.model}. " if card.model != ablation.model else ""
    return (
        f" These errors rank the steps; the one to quote is the saved model's{error}. {other}"
        f"The fits here learn from less: they hold out 1 part in {cleaning.FOLDS}, where training "
        f"holds out 1 in {FOLDS} by default, and with s they never see a change of load."
    )
