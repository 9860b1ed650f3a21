"""Errors by model, workload and server, the cleaning ablation, and learning curves."""

from collections.abc import Sequence

from harness.core.formatting import plural
from harness.models.model import Card
from harness.models.scoring.ablation import AblationDocument
from harness.models.scoring.scores import CurvePoint, Score
from harness.models.scoring.splits import split_title
from harness.report import parts
from harness.report.estimates import estimate_figures
from harness.report.parts import (
    DotSeries,
    Figure,
    ReportTable,
    Section,
    View,
    axis,
    dot_plot,
    first_of,
)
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
    if compared:
        short = ", with the papers' searches cut short" if compared.quick else ""
        title = f"Models of {compared.target} compared{short}"
        tables += _table(title, compared.scores, compared.unit)
    if card:
        figures += _importances(card) + _learning_curves(card)
    if results.ablation:
        figures.append(_ablation(results.ablation))
    return Section("Model", figures, tables, lead)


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
                _by_part(split, own, field, measure, unit)
                for split, own in splits.items()
                for measure in measures
                if getattr(own[0], field)
            ]
            caption = "Means over runs; a bar is their standard deviation."
            caption += first_of(parts.MAX_CATEGORIES, count, f"{what}s", "worst")
            figures.append(Figure(f"Error by {what} and model", views, origin, caption))
    views = [_by_model(split, own, unit, relative=relative) for split, own in splits.items()]
    return [*figures, Figure("Error by model", views, origin, "Bars are 95% intervals.")]


def _by_part(split: str, scores: list[Score], field: str, measure: ErrorMeasure, unit: str) -> View:
    column, name, deviation = measure
    first = getattr(scores[0], field)
    worst = sorted(first, key=lambda part: -abs(getattr(part, column) or 0))[: parts.MAX_CATEGORIES]
    shown, series = {part.name for part in worst}, []
    for score in scores:
        own = [part for part in getattr(score, field) if part.name in shown]
        spread = [getattr(part, deviation) for part in own] if deviation else None
        values = [getattr(part, column) for part in own]
        series.append(DotSeries(score.model, [part.name for part in own], values, spread))
    view = dot_plot(f"{name}, {split}", series, name, unit if measure == MAE else "%")
    best = sorted(scores[1:], key=lambda score: score.mae)[: MODELS_AT_ONCE - 1]
    for trace, score in zip(view.data[1:], scores[1:], strict=True):
        trace["visible"] = score in best or "legendonly"
    return view


def _by_model(split: str, scores: list[Score], unit: str, *, relative: bool) -> View:
    errors = sorted(
        (s.mape_pct or 0, s.model, s.mape_interval)
        if relative
        else (s.mae, s.model, s.mae_interval)
        for s in scores
    )
    series = DotSeries(
        split,
        [model for _, model, _ in errors],
        [error for error, _, _ in errors],
        [bounds[1] - error if bounds else None for error, _, bounds in errors],
        [error - bounds[0] if bounds else None for error, _, bounds in errors],
    )
    return dot_plot(split, [series], *((MAPE[1], "%") if relative else (MAE[1], unit)))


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
    sizes = [scale * weights[name] for name in names]
    view = dot_plot("", [DotSeries(card.model, names, sizes)], "Importance", unit)
    caption = first_of(MAX_FEATURES, len(weights), "features")
    return [Figure("What the model leans on", [view], card.origin, caption)]


def _learning_curves(card: Card) -> list[Figure]:
    curves: dict[str, list[CurvePoint]] = {}
    for point in card.learning_curve:
        curves.setdefault(point.target, []).append(point)
    data = [
        parts.dots(target, [p.rows for p in own], [p.mape_pct for p in own], parts.marker(index))
        | {"mode": "lines+markers"}
        for index, (target, own) in enumerate(curves.items())
    ]
    layout = {
        "xaxis": axis("Variants learnt from", rangemode="tozero"),
        "yaxis": axis("MAPE on unseen variants", "%", rangemode="tozero"),
        "showlegend": True,
    }
    return [Figure("Learning curves", [View("", data, layout)], card.origin)] if data else []


def _ablation(ablation: AblationDocument) -> Figure:
    rows = ablation.ablation
    steps = [f"{row.steps} (no score)" if row.held_out_mae_w is None else row.steps for row in rows]
    series = [
        DotSeries("held out", steps, [row.held_out_mae_w for row in rows]),
        DotSeries("with transients", steps, [row.all_rows_mae_w for row in rows]),
        DotSeries("training", steps, [row.training_mae_w for row in rows]),
    ]
    caption = (
        f"With the model {ablation.model}. t: timesync, u: unique, s: steady. Steady leaves out "
        "the hardest rows, so only the errors with transients cover the same time in every row."
    )
    if any("p" in row.steps for row in rows):
        caption += " Rows with p (psu) are in DC watts, and cannot be compared with the others."
    return Figure(
        "Cleaning ablation", [dot_plot("", series, MAE[1], "W")], ablation.origin, caption
    )
