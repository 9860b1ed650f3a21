"""The table of Da Costa et al. (2020) that weighs the four cleaning steps."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from harness.core.channel import Origin
from harness.core.errors import DataError
from harness.core.notes import Note
from harness.core.remedies import option
from harness.core.summary import Block, Items, Summarised, Table
from harness.models.estimator import create
from harness.models.inputs.problem import Problem
from harness.models.parallel import one_thread
from harness.models.scoring import splits

FOLDS = 3


class CleaningScore(msgspec.Struct, omit_defaults=True):
    """A model's errors after one combination of steps, or the `error` that left it unscored."""

    steps: str
    rows: int | None
    training_mae_w: float | None
    held_out_mae_w: float | None
    all_rows_mae_w: float | None
    """Held out too, and with the rows near transients."""
    origin: Origin | None = None
    split: str | None = None
    error: str | None = None


class AblationDocument(msgspec.Struct, kw_only=True):
    """What `--json` prints, and `ablation.json` keeps."""

    model: str
    origin: Origin
    ablation: list[CleaningScore]


class Ablation(AblationDocument, Summarised, kw_only=True):
    """One model's errors after each combination of the cleaning steps."""

    calibrated: bool
    """Whether the data has the calibration that the psu step needs."""
    notes: list[Note] = []
    report: Path | None = None

    def summary(self) -> Iterator[Block]:
        scores = self.ablation
        split = [score.split for score in scores if score.split][-1]
        mark = " (SIMULATED watts)" if self.origin == "simulated" else ""
        yield Table(
            f"Cleaning steps with the model {self.model}, held out by {split}{mark}",
            ["steps", "rows", "training MAE W", "held-out MAE W", "with transients W"],
            [
                [s.steps, s.rows, s.training_mae_w, s.held_out_mae_w, s.all_rows_mae_w]
                for s in scores
            ],
        )
        yield (
            "\np: psu, t: timesync, u: unique, s: steady. Steady leaves out the hardest rows, so\n"
            "only the last column scores the same stretches of time in every line."
        )
        if any("p" in score.steps for score in scores):
            yield "Lines with p estimate DC watts, and cannot be compared with the others."
        elif not self.calibrated:
            yield f"The psu step needs a calibration: give {option('psu')}."
        yield Items("line", [f"{s.steps} has no score: {s.error}" for s in scores if s.error])
        yield from self.notes
        if self.report:
            yield f"\nReport: {self.report}"

    def document(self) -> AblationDocument:
        return AblationDocument(model=self.model, origin=self.origin, ablation=self.ablation)


def score_cleaning(steps: str, problem: Problem, model: str) -> CleaningScore:
    """Cross-validate a model on data that these steps cleaned, in its most telling split."""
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
    return CleaningScore(
        steps=steps,
        rows=int(kept.sum()),
        training_mae_w=float(np.nanmean(np.concatenate(training))),
        held_out_mae_w=float(np.nanmean(held_out[kept])),
        all_rows_mae_w=float(np.nanmean(held_out)),
        origin=problem.origin,
        split=split,
    )
