"""The scores of a trained model on other data."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd

from harness.core.arrays import Floats
from harness.core.channel import Origin, weakest
from harness.core.errors import DataError
from harness.core.formatting import number
from harness.core.notes import Note
from harness.core.summary import Block, Detail, Summarised, details
from harness.models.estimator import Task
from harness.models.inputs.data import Data, combine, flag
from harness.models.inputs.groups import with_workloads
from harness.models.inputs.pooling import row_hashes
from harness.models.inputs.problem import Problem, sample_note, usable_target
from harness.models.inputs.sampling import Sample
from harness.models.inputs.sources import only, read_all
from harness.models.model import SKETCH_ROWS, Card, Model
from harness.models.parallel import one_thread
from harness.models.scoring import summaries
from harness.models.scoring.cross_validation import ScoreSet, add_scores
from harness.models.scoring.scores import Score
from harness.models.scoring.splits import split_title

# Fewer matches than this can be chance, among coarse readings.
LEARNT_ROWS_PCT = 5


class EvaluationDocument(msgspec.Struct, kw_only=True):
    """What `--json` prints. The errors beside `scores` are the model's own, on all rows."""

    model: str
    target: str
    unit: str
    origin: Origin
    """The weaker of the model's and the data's."""
    rows: int
    mae: float
    mape_pct: float | None
    energy_error_pct: float | None
    rows_out_of_range: int
    learnt_rows_pct: float
    """About how many of the rows the model learnt from. Any make the errors too small."""
    scores: list[Score]
    sampled_from: int | None = None
    """The number of rows in all, if only a random sample was scored."""


class Evaluation(EvaluationDocument, Summarised, kw_only=True):
    """A trained model's errors on some data."""

    card: Card
    data_origin: Origin
    rows_left_out: dict[str, int]
    notes: list[Note]

    def summary(self) -> Iterator[Block]:
        own = self.scores[0]
        yield f"Model {self.model} of {self.target}, on {self.rows} rows ({self.data_origin})"
        yield from self.notes
        yield from map(Detail, summaries.left_out_lines({}, self.rows_left_out))
        headline, title = self.card.headline, "Error: how far off it is, on average"
        yield Detail(summaries.score_table(self.scores, self.unit, headline, "Error"))
        yield from summaries.beside_baselines(self.scores, self.model, self.unit, headline, title)
        yield from details(summaries.group_tables(own, self.unit))
        if own.by_workload and all(group.name in self.card.workloads for group in own.by_workload):
            yield "The model learnt from these workloads; expect more error on a new one."
        if outside := self.rows_out_of_range:
            yield f"{outside} rows are unlike those that the model learnt from."
        if self.origin == "simulated":
            yield summaries.SIMULATED

    def document(self) -> EvaluationDocument:
        return msgspec.convert(self, EvaluationDocument, from_attributes=True)


def evaluate_model(model: Model, data: Data) -> Evaluation:
    """Score a model beside its training mean. Workloads that it learnt from are scored apart."""
    card = model.card
    estimator, choose = model.estimator, only([card.target, *card.features], card.workload_columns)
    with_past, same_times = estimator.memory_s() > 0, estimator.reads_other_nodes()
    sample = Sample(with_past=with_past, same_times=same_times, learning=False)
    parts = read_all(data, card.target, card.features, sample, choose)
    rows = combine(with_workloads(parts, None, [card.target])[0])
    target, left_out = usable_target(rows, card.target, at_least=1)
    frame = model.prepared(rows)
    task = Task(card.target, tuple(model.estimator.inputs), card.unit, reference=rows.reference)
    transient = flag(rows.frame, "transient")
    problem = Problem(frame, target, transient, task, rows.origin, {}, {}, left_out)
    with one_thread(fitting=False):
        bounded, flags = model.bounded(frame)
    estimates = {card.model: bounded}
    if np.isnan(estimates[card.model][problem.usable, 0]).all():
        raise DataError(f"the model applies to no row of {rows.title}; it knows {card.nodes}")
    estimates.setdefault("mean", np.tile([card.mean, np.nan, np.nan], (len(frame), 1)))
    scored = ScoreSet()
    add_scores(scored, problem, "all", estimates)
    known = frame["workload"].isin(card.workloads).to_numpy()
    new = ~known & (frame["workload"] != "").to_numpy()
    if (known & problem.usable).any() and (new & problem.usable).any():
        for split, chosen in (("known", known), ("workload", new)):
            part = replace(problem, target=np.where(chosen, target, np.nan))
            add_scores(scored, part, split, estimates)
    own = scored.scores[0]
    learnt_pct = _learnt_rows_pct(model, frame[problem.usable], target[problem.usable])
    return Evaluation(
        model=card.model,
        target=card.target,
        unit=card.unit,
        origin=weakest([card.origin, rows.origin]),
        rows=own.rows,
        mae=own.mae,
        mape_pct=own.mape_pct,
        energy_error_pct=own.energy_error_pct,
        rows_out_of_range=int(flags[problem.usable].sum()),
        learnt_rows_pct=learnt_pct,
        scores=scored.scores,
        sampled_from=rows.sampled_from or None,
        card=card,
        data_origin=rows.origin,
        rows_left_out=left_out,
        notes=[*rows.notes, *filter(None, [sample_note(rows)]), *_flattery(card, learnt_pct)],
    )


def _learnt_rows_pct(model: Model, frame: pd.DataFrame, target: Floats) -> float:
    card = model.card
    if not card.row_sketch:  # a file of format 1 can tell only all its rows, by their mean
        return 100.0 * (len(target) == card.rows and bool(np.isclose(target.mean(), card.mean)))
    columns = [card.target, *model.estimator.inputs]
    hashes, counts = np.unique(
        row_hashes(frame.assign(**{card.target: target}), columns), return_counts=True
    )
    if (counts == 1).any():  # a row that recurs, as an idle node's does, can recur anywhere
        hashes = hashes[counts == 1]
    if len(card.row_sketch) == SKETCH_ROWS:
        hashes = hashes[hashes <= card.row_sketch[-1]]
    return 100 * float(np.isin(hashes, card.row_sketch).mean()) if len(hashes) else 0.0


def _flattery(card: Card, learnt_pct: float) -> Iterator[Note]:
    if learnt_pct >= LEARNT_ROWS_PCT:
        yield Note("model_scored_on_training_rows", {"share_pct": learnt_pct})
        if own := next((score for score in card.scores if score.model == card.model), None):
            error = f"{number(own.mae, 3)} {card.unit}".strip()
            yield Note("model_held_out_error", {"error": error, "split": split_title(own.split)})
