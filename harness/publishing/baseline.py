"""A deposit's model: fitting it, and checking it against the scores that the deposit states."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.core.formatting import number
from harness.core.progress import OnProgress
from harness.dataset.manifest import Baseline, BaselineScore, Manifest
from harness.dataset.store import Dataset, load

# A fit is a long iteration, which lets another processor's rounding grow to some per cent.
SCORE_TOLERANCE = 0.1


@dataclass(frozen=True)
class BaselineChoice:
    """What the user chose of the model. None is what `train` chooses."""

    model: str | None = None
    target: str | None = None
    features: Sequence[str] | None = None


def fit_baseline(
    dataset: Dataset, file: Path | None, choice: BaselineChoice, progress: OnProgress | None
) -> Baseline:
    """Fit a model on a deposit's tables, save it as `file`, and return its scores."""
    from harness.models.scoring.splits import split_title
    from harness.models.training import default_target, train_model

    target = choice.target or default_target(dataset)
    features = list(choice.features) if choice.features else None
    card = train_model(
        dataset, file, model=choice.model, target=target, features=features, progress=progress
    ).card
    scores = [
        BaselineScore(
            model=score.model,
            split=score.split,
            held_out=split_title(score.split),
            rows=score.rows,
            mae=score.mae,
            mae_interval=score.mae_interval,
            mape_pct=score.mape_pct,
        )
        for score in card.scores
    ]
    return Baseline(
        model=choice.model,
        target=target,
        features=features,
        unit=card.unit,
        scores=scores,
        notes=[f"WARNING: {note}" for note in card.warnings],
    )


def check_model(folder: Path, manifest: Manifest) -> Iterator[str]:
    """Yield a problem if the stored model is not the one that the manifest describes."""
    from harness.models.model import load_model

    card = load_model(folder).card
    scores = {(score.split, score.model): score.mae for score in card.scores}
    if scores != _errors(manifest.baseline) or card.origin != manifest.origin:
        yield "model.json does not have the scores and origin that deposit.json states"


def check_refit(folder: Path, manifest: Manifest, progress: OnProgress | None) -> Iterator[str]:
    """Fit the model again, and yield each stated score that the new fit does not give."""
    if (stated := manifest.baseline) is None:
        return
    choice = BaselineChoice(stated.model, stated.target, stated.features)
    again = _errors(fit_baseline(load(folder), None, choice, progress))
    for score in stated.scores:
        mae = again.get((score.split, score.model), math.nan)
        if not math.isclose(mae, score.mae, rel_tol=SCORE_TOLERANCE, abs_tol=1e-9):
            yield (
                f"{score.model} on {score.held_out} has an MAE of {number(mae)}, "
                f"and not {number(score.mae)}"
            )


def _errors(baseline: Baseline | None) -> dict[tuple[str, str], float]:
    return {(s.split, s.model): s.mae for s in baseline.scores} if baseline else {}
