"""The default model: constrained fits, kernels, trees and networks, blended for new workloads."""

import operator
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pandas as pd

from harness.core.arrays import Floats, Indices, Mask
from harness.core.errors import DataError
from harness.core.gaps import gap_limit_s
from harness.models.counters import blending
from harness.models.counters.blending import Blend, HeldOutFold
from harness.models.counters.features import CounterFeatures
from harness.models.counters.members import (
    FEWEST_NETWORK_ROWS,
    HIGHEST,
    LOWEST,
    PRIORS,
    Inputs,
    Members,
    TrainingSet,
)
from harness.models.counters.physical import Basis
from harness.models.estimator import Estimator, Task, batches, shares
from harness.models.inputs import history
from harness.models.inputs.columns import all_features
from harness.models.inputs.data import codes
from harness.models.parallel import parallel_map
from harness.models.scoring.splits import position
from harness.tables.features import is_slow_state

# More rows than these add time and no accuracy, since neighbouring readings are near copies.
FIT_ROWS, STACKING_ROWS, IMPORTANCE_ROWS = 20_000, 3000, 300
NETWORKS, FOLD_NETWORKS = 10, 2
# Features are chosen and scaled on at most this many values, or that many rows.
CHOOSING_VALUES, FEWEST_CHOOSING_ROWS = 2**22, 1000
# In periods between readings: the windows of a temperature's trend, and the past that is enough.
WINDOWS, ENOUGH_PAST = np.array([1.5, 3.5, 8.5, 24.5, 64.5]), 12
MAX_TRENDS = 8


@dataclass
class Auto(Estimator):
    """Physically constrained fits, kernels, trees and networks, blended for unseen workloads."""

    history = True
    # Features are means over each reading's own window, so a transient is as good a row as any.
    learns_transients = True
    extrapolates = False

    slow_state: bool = False
    """Whether to use levels such as free memory, which tell runs apart but draw no power."""

    low: float = field(init=False, repr=False)
    span: float = field(init=False, repr=False)
    """With `low`, it scales the target to [0, 1]."""
    period_s: float = field(init=False, repr=False)
    """The baseline time between readings; 0 if the model does not use a node's past."""
    trend_count: int = field(init=False, repr=False, metadata={"key": "trends"})
    transformer: CounterFeatures = field(init=False, repr=False, metadata={"key": "signals"})
    members: Members = field(init=False, repr=False)
    blend: Blend = field(init=False, repr=False)
    landmarks: Floats = field(init=False, repr=False)

    @cached_property
    def basis(self) -> Basis:
        """The terms of the linear members."""
        return Basis(self.transformer, self.trend_count)

    def fit(self, frame: pd.DataFrame, target: Floats, task: Task) -> None:
        random = np.random.default_rng(task.seed)
        known = np.flatnonzero(~np.isnan(target))
        workloads = codes(frame[["workload"]].iloc[known], ["workload"])
        drawn, weights = _balanced(workloads, FIT_ROWS, random)
        rows, workloads = known[drawn], workloads[drawn]
        self._choose_features(frame, target, rows, task)
        self.low, high = np.quantile(target[rows], [0.0005, 0.9995], method="nearest").tolist()
        self.span = high - self.low
        scaled = np.clip((target[rows] - self.low) / (self.span or 1), 0, 1)

        features = np.vstack([*map(self.transformer.transform, batches(frame, self.inputs, rows))])
        self.period_s = 0.0
        if len(self.transformer.of_kind("temperature")):
            self.period_s = history.period_s(frame["time_s"].to_numpy(), history.series(frame))
        trends, has_past = self._past(frame)
        self.trend_count = trends.shape[1]
        self.basis = Basis(self.transformer, self.trend_count)
        inputs = Inputs(features, self.basis(features, trends[rows]), has_past[rows])
        monotone = tuple(int(kind != "temperature") for kind in self.transformer.kinds)
        training_set = TrainingSet(inputs, scaled, weights, self.basis.terms, monotone)

        subset, subset_weights = _balanced(workloads, STACKING_ROWS, random, weights)
        stacking_set = TrainingSet(
            inputs[subset], scaled[subset], subset_weights, training_set.terms, monotone
        )
        labels = frame[["time_s", "node"]].iloc[rows[subset]]
        groups = blending.load_groups(workloads[subset], features[subset])
        folds = blending.folds(groups, position(labels), labels["node"].nunique())
        folds = folds or [(np.arange(len(subset)) == 0,) * 2]
        is_long = len(rows) >= FEWEST_NETWORK_ROWS
        final_fit = partial(Members.fit, training_set, NETWORKS * is_long, task.seed)
        fold_fits = [
            partial(HeldOutFold.run, stacking_set, *fold, FOLD_NETWORKS * is_long, task.seed + k)
            for k, fold in enumerate(folds, 1)
        ]
        members, *held_out = parallel_map(operator.call, zip([final_fit, *fold_fits]), threads=True)
        by_workload = len(np.unique(workloads[subset])) >= blending.FOLDS
        self.members = members
        self.blend = Blend.fit(
            HeldOutFold.joined(held_out), members.priors, by_workload=by_workload
        )
        self.landmarks = blending.landmarks(features[subset])
        sample = random.permutation(subset)[:IMPORTANCE_ROWS]
        self._sample = features[sample], trends[rows[sample]], has_past[rows[sample]]
        if not self.blend.uses_past:
            self.period_s = 0.0

    def _choose_features(
        self, frame: pd.DataFrame, target: Floats, rows: Indices, task: Task
    ) -> None:
        columns = all_features(task)
        reasons = {
            "read by a meter, which `harness estimate` lacks": list(task.metered),
            "slow state, which only tells runs apart": (
                [] if self.slow_state else list(filter(is_slow_state, columns))
            ),
        }
        self.left_out = {}
        for reason, names in reasons.items():
            unwanted = set(names)
            if rest := [column for column in columns if column not in unwanted]:
                self.left_out[reason], columns = [c for c in columns if c in unwanted], rest
        rows = rows[:: -(-len(rows) // max(CHOOSING_VALUES // len(columns), FEWEST_CHOOSING_ROWS))]
        values = np.vstack([*batches(frame, columns, rows)])
        self.transformer, self.inputs = CounterFeatures.fit(values, target[rows], columns, task)
        used = set(self.inputs)
        self.left_out["mostly missing or weak"] = [c for c in columns if c not in used]
        if not self.inputs:
            raise DataError(
                "no feature varies in the rows to learn from", "measure under more loads"
            )

    def _past(self, frame: pd.DataFrame) -> tuple[Floats, Mask]:
        """Return how each temperature lies against its recent means, and where that is known."""
        has_past = np.zeros(len(frame), dtype=bool)
        if not self.period_s:
            return np.zeros((len(frame), 0)), has_past
        time_s = frame["time_s"].to_numpy()
        parts = history.unbroken(time_s, history.series(frame), gap_limit_s(self.period_s))
        pieces = batches(frame, self.inputs, np.arange(len(frame)))
        wanted = self.transformer.of_kind("temperature")[:MAX_TRENDS]
        temperatures = np.vstack([self.transformer.transform(batch)[:, wanted] for batch in pieces])
        means = history.trailing_means(time_s, parts, temperatures, WINDOWS * self.period_s)
        for part in parts:
            has_past[part[ENOUGH_PAST:]] = True
        trends = (means - temperatures[:, None]).reshape(len(frame), len(WINDOWS) * len(wanted))
        return np.nan_to_num(trends), has_past

    def _estimate(self, features: Floats, trends: Floats, has_past: Mask) -> tuple[Floats, Floats]:
        if not self.period_s:
            trends = np.zeros((len(features), self.trend_count))
        estimates = self.members.predict(Inputs(features, self.basis(features, trends), has_past))
        return self.blend(estimates, blending.novelty(features, self.landmarks), has_past)

    def bounded(self, frame: pd.DataFrame, rows: Mask | None = None) -> Floats:
        trends, has_past = self._past(frame)
        wanted = np.arange(len(frame)) if rows is None else np.flatnonzero(rows)
        result, start = np.empty((len(wanted), 3)), 0
        for values in batches(frame, self.inputs, wanted) if len(wanted) else ():
            places = slice(start, start := start + len(values))
            middle, half = self._estimate(
                self.transformer.transform(values), trends[wanted[places]], has_past[wanted[places]]
            )
            result[places] = middle[:, None] + half[:, None] * [0, -1, 1]
            result[places][np.isnan(values).all(axis=1), 1:] = LOWEST, HIGHEST
        result = self.low + self.span * result
        return np.asarray(result.clip(0) if self.low >= 0 else result)

    def predict(self, frame: pd.DataFrame) -> Floats:
        return self.bounded(frame)[:, 0]

    def reads_labels(self) -> bool:
        return bool(self.period_s)

    def memory_s(self) -> float:
        return float(WINDOWS[-1] * self.period_s)

    def reads_other_nodes(self) -> bool:
        return False

    def declines(self) -> bool:
        return self.blend.is_mean and bool(self.span)

    def doubtful_margin(self) -> float:
        half = self.blend.doubtful_half
        return np.inf if half is None else half * self.span * (1 + 1e-6)

    def held_out_error(self) -> float | None:
        return None if self.blend.novel_error is None else self.blend.novel_error * self.span

    def workings(self) -> list[str]:
        def listed(weights: Floats) -> str:
            ranked = shares(dict(zip(PRIORS, weights, strict=True)), {}).items()
            return ", ".join(f"{name} {share:.0%}" for name, share in ranked if share >= 0.05)

        familiar, novel = self.blend.weights[1]
        notes = [
            f"Blend for new loads: {listed(novel)}",
            f"Blend for familiar loads: {listed(familiar)}",
        ]
        if self.period_s:
            notes.append(
                f"It uses the last {self.memory_s():.0f} s of temperatures, where a node's rows "
                "have time_s and no gaps."
            )
        dropped = ((reason, ", ".join(names)) for reason, names in self.left_out.items() if names)
        return [*(f"Left out as {reason}: {names}" for reason, names in dropped), *notes]

    def importances(self) -> dict[str, float]:
        return shares(self._effects, {})

    def effects(self, frame: pd.DataFrame, task: Task) -> dict[str, float]:
        return {name: self._effects[name] for name in self.importances()}

    @cached_property
    def _effects(self) -> dict[str, float]:
        features, trends, has_past = self._sample
        baseline = self._estimate(features, trends, has_past)[0]
        names = np.array(self.transformer.names)
        sources = np.tile(names[self.transformer.of_kind("temperature")[:MAX_TRENDS]], len(WINDOWS))
        changes = {}
        for name in dict.fromkeys(self.transformer.names):
            permuted = np.where(names == name, np.roll(features, 1, axis=0), features)
            own = sources[: trends.shape[1]] == name
            estimate = self._estimate(
                permuted, np.where(own, np.roll(trends, 1, axis=0), trends), has_past
            )[0]
            changes[name] = self.span * float(np.abs(estimate - baseline).mean())
        return changes


def _balanced(
    workloads: Indices, limit: int, random: np.random.Generator, weights: Floats | None = None
) -> tuple[Indices, Floats]:
    """Draw at most `limit` rows, and weigh them so that a workload counts by its size's root.

    An hour of one workload says less about the next than ten minutes each of six.
    """
    if weights is None:
        weights = np.asarray(np.bincount(workloads)[workloads] ** -0.5, float)
    rows = np.arange(len(workloads))
    if len(rows) > limit:
        rows = np.sort(random.choice(rows, limit, replace=False, p=weights / weights.sum()))
    drawn = workloads[rows]
    return rows, np.bincount(workloads, weights)[drawn] / np.bincount(drawn)[drawn]
