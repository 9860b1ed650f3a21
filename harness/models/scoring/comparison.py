"""Many models on the same folds."""

from collections.abc import Mapping, Sequence
from typing import Any

from harness.core.errors import ConfigError, DataError, suggest
from harness.core.progress import OnProgress, counter
from harness.models.estimator import create, kind, option_names
from harness.models.inputs.problem import Problem
from harness.models.parallel import cluster, one_thread
from harness.models.scoring import splits as holding
from harness.models.scoring.evaluation import Evaluation, cross_validate
from harness.models.training import default_model

# For each default model: the paper's models for such data, and the baselines.
FIELDS = {
    "auto": (
        *("avg", "load", "cap", "capleak", "aggr", "lr-all"),
        *("ann-all", "ann-red-pow", "ann-red-res", "xgboost"),
    ),
    "thermal": ("abs-temp", "rel-temp", "linear", "mean"),
    "surrogate": ("tiwari", "xgboost", "linear", "mean"),
}
BY_NODE, MAX_SEARCHED_NODES = ("abs-temp", "rel-temp"), 25
QUICK = {"repeats": 2, "rows": 1500, "trials": 15}


def compare(
    problem: Problem,
    models: Sequence[str] = (),
    *,
    options: Mapping[str, Any] | None = None,
    splits: Sequence[str] = (),
    folds: int = holding.FOLDS,
    quick: bool = False,
    scheduler: str | None = None,
    progress: OnProgress | None = None,
) -> Evaluation:
    """Score models in the splits named, or in the most telling one. Each takes its own options."""
    default = default_model(problem.task)[0]
    models = [default if name == "auto" else name for name in models]
    names, passed_over = list(dict.fromkeys(models or [default, *FIELDS[default]])), {}
    if not models and (nodes := problem.frame["node"].nunique()) > MAX_SEARCHED_NODES:
        reason = (
            f"its search runs for each of {nodes} servers; name it in --models to wait for that"
        )
        passed_over = {name: reason for name in names if name in BY_NODE}
        names = [name for name in names if name not in BY_NODE]
    known = {option for name in names for option in option_names(name)}
    for key in options or {}:
        if key not in known:
            raise ConfigError(f"none of these models has an option {key!r}; {suggest(key, known)}")
    settings = {**(QUICK if quick else {}), **(options or {})}
    estimators = {
        name: create(name, {key: settings[key] for key in option_names(name) if key in settings})
        for name in names
    }
    held_out = holding.choose(problem, kind(names[0]).splits, splits, folds)
    held_out = held_out if splits else dict([next(iter(held_out.items()))])
    with cluster(scheduler), one_thread():
        evaluation = cross_validate(problem, estimators, held_out, counter(progress, "Comparing"))
    if not evaluation.scores:
        reasons = "; ".join(f"{name}: {why}" for name, why in evaluation.skipped.items())
        raise DataError(f"no model could be scored. {reasons}")
    evaluation.skipped |= passed_over
    return evaluation
