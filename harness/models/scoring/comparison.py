"""Many models on the same folds."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from harness.core.channel import Origin
from harness.core.errors import ConfigError, DataError, suggest
from harness.core.formatting import plural
from harness.core.notes import Note
from harness.core.progress import OnProgress, counter
from harness.core.remedies import option
from harness.core.summary import Block, Detail, Items, Summarised, details
from harness.models.estimator import create, kind, option_names
from harness.models.inputs.problem import Problem
from harness.models.parallel import cluster, one_thread
from harness.models.scoring import splits as holding
from harness.models.scoring import summaries
from harness.models.scoring.cross_validation import cross_validate
from harness.models.scoring.scores import Score
from harness.models.training import default_model

# For each default model: the paper's models for such data, and the baselines.
DEFAULT_MODELS = {
    "auto": (
        *("avg", "load", "cap", "capleak", "aggr", "lr-all"),
        *("ann-all", "ann-red-pow", "ann-red-res", "xgboost"),
    ),
    "thermal": ("abs-temp", "rel-temp", "linear", "mean"),
    "surrogate": ("tiwari", "xgboost", "linear", "mean"),
}
PER_NODE_MODELS, MAX_SEARCHED_NODES = ("abs-temp", "rel-temp"), 25
QUICK = {"repeats": 2, "rows": 1500, "trials": 15}


class ComparisonDocument(msgspec.Struct, kw_only=True):
    """What `--json` prints, and `comparison.json` keeps."""

    target: str
    unit: str
    origin: Origin
    rows: int
    quick: bool
    """Whether the papers' searches were cut short."""
    left_out: dict[str, str]
    rows_left_out: dict[str, int]
    skipped: dict[str, str]
    """Why a model has no score in some split."""
    scores: list[Score]


class Comparison(ComparisonDocument, Summarised, kw_only=True):
    """The held-out errors of several models on the same folds."""

    features: list[str]
    notes: list[Note]
    report: Path | None = None

    def summary(self) -> Iterator[Block]:
        size = f"{self.rows} rows ({self.origin}), {plural(len(self.features), 'feature')}"
        yield f"Models of {self.target}: {size}"
        yield from self.notes
        yield from map(Detail, summaries.left_out_lines(self.left_out, self.rows_left_out))
        if self.quick:
            yield (
                "The papers' searches were cut short, which may cost them accuracy; "
                f"{option('full', True)} runs them."
            )
        yield Items("model", [f"Not scored, {name}: {why}" for name, why in self.skipped.items()])
        headline = kind(self.scores[0].model).score
        title = "Held-out error; MAE is the mean absolute error, and MAPE the same in percent"
        yield summaries.score_table(self.scores, self.unit, headline, title, paired=True)
        tables = summaries.models_by_workload if headline == "mae" else summaries.models_by_node
        for split in dict.fromkeys(score.split for score in self.scores):
            alike = [score for score in self.scores if score.split == split]
            yield from details(tables(alike, self.unit))
        if self.origin == "simulated":
            yield summaries.SIMULATED
        if self.report:
            yield f"\nReport: {self.report}"

    def document(self) -> ComparisonDocument:
        return msgspec.convert(self, ComparisonDocument, from_attributes=True)


def compare_models(
    problem: Problem,
    models: Sequence[str] = (),
    *,
    options: Mapping[str, object] | None = None,
    splits: Sequence[str] = (),
    folds: int = holding.FOLDS,
    quick: bool = False,
    scheduler: str | None = None,
    progress: OnProgress | None = None,
) -> Comparison:
    """Score models in the splits named, or in the most telling one. Each takes its own options."""
    default = default_model(problem.task)[0]
    models = [default if name == "auto" else name for name in models]
    names, passed_over = list(dict.fromkeys(models or [default, *DEFAULT_MODELS[default]])), {}
    if not models and (nodes := problem.frame["node"].nunique()) > MAX_SEARCHED_NODES:
        reason = (
            f"its search runs for each of {nodes} servers; "
            f"name it in {option('models')} to wait for that"
        )
        passed_over = {name: reason for name in names if name in PER_NODE_MODELS}
        names = [name for name in names if name not in PER_NODE_MODELS]
    known = {key for name in names for key in option_names(name)}
    for key in options or {}:
        if key not in known:
            raise ConfigError(f"none of these models has an option {key!r}", suggest(key, known))
    settings = {**(QUICK if quick else {}), **(options or {})}
    estimators = {
        name: create(name, {key: settings[key] for key in option_names(name) if key in settings})
        for name in names
    }
    suitable = kind(names[0]).splits
    if set(names) & set(PER_NODE_MODELS):  # they have no estimate for an unseen node
        suitable = tuple(split for split in suitable if split != "node")
    held_out = holding.choose(problem, suitable, splits, folds)
    held_out = held_out if splits else dict(list(held_out.items())[:1])
    with cluster(scheduler), one_thread():
        scored = cross_validate(problem, estimators, held_out, counter(progress, "Comparing"))
    if not scored.scores:
        reasons = "; ".join(f"{name}: {why}" for name, why in scored.skipped.items())
        raise DataError(f"no model could be scored. {reasons}")
    return Comparison(
        target=problem.task.target,
        unit=problem.task.unit,
        origin=problem.origin,
        rows=int(problem.usable.sum()),
        quick=quick,
        left_out=problem.left_out,
        rows_left_out=problem.rows_left_out,
        skipped=scored.skipped | passed_over,
        scores=scored.scores,
        features=list(problem.task.features),
        notes=[*problem.notes, *filter(None, [problem.sample])],
    )
