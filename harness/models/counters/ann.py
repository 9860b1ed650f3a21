"""The networks of Da Costa et al. (2020): on all variables, or on those chosen one by one."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal

import msgspec
import numpy as np
import pandas as pd

from harness.core.arrays import Array, Floats
from harness.core.errors import DataError
from harness.core.remedies import option, setting
from harness.models.counters.topology import SHAPES, Ensemble, TopologySearch
from harness.models.estimator import Estimator, Task, filled, matrix, medians
from harness.models.inputs.columns import all_features
from harness.models.learners.levenberg import weight_count
from harness.models.scoring.splits import independent_groups

MAX_FAILURES = 2
MAX_WEIGHTS = 6000
# So many whole runs or stretches can be divided 70/15/15.
MIN_GROUPS = 20
# Outside the paper's procedure, a variable must take this share off the squared error to stay.
MIN_GAIN = 0.02


@dataclass
class AnnAll(Estimator):
    """A network on all variables, in the best of eleven shapes."""

    splits = ("workload", "run")

    procedure: Literal["held-out", "paper"] = "held-out"
    """`paper` stops and chooses on random rows, by the mean of the repeats, and keeps the best."""
    shape: Annotated[
        str,
        msgspec.Meta(
            pattern=r"^([1-9]\d{0,2}(,[1-9]\d{0,2})?)?$",
            description="the units of one or two layers, such as 10 or 10,5",
        ),
    ] = ""
    """The units of one or two hidden layers, such as `15,5`, in place of the search."""
    repeats: Annotated[int, msgspec.Meta(ge=1, le=100)] = 10
    rows: Annotated[int, msgspec.Meta(ge=50)] = 5000
    """At most so many rows, drawn at random, are used."""

    fill: Floats = field(init=False, repr=False)
    centre: Floats = field(init=False, repr=False)
    half_range: Floats = field(init=False, repr=False, metadata={"key": "half"})
    """Of each input and then the target, like `centre`. They scale it to [-1, 1]."""
    ensemble: Ensemble = field(init=False, repr=False, metadata={"key": "found"})

    def fit(self, frame: pd.DataFrame, target: Floats, task: Task) -> None:
        columns = all_features(task)
        as_paper, self.available_rows = self.procedure == "paper", len(frame)
        rows = np.sort(np.random.default_rng(task.seed).permutation(len(frame))[: self.rows])
        frame, target = frame.iloc[rows], target[rows]
        values = matrix(frame, columns)
        fill = medians(values)
        values = np.column_stack([filled(values, fill), target])
        low, high = values.min(axis=0), values.max(axis=0)
        centre, half = (low + high) / 2, np.where(high > low, (high - low) / 2, 1)
        *inputs, goal = np.ascontiguousarray(((values - centre) / half).T, np.float32)
        by_row = as_paper or task.variants
        groups = np.arange(len(rows)) if by_row else independent_groups(frame, MIN_GROUPS)
        shapes = [tuple(map(int, self.shape.split(",")))] if self.shape else SHAPES
        search = TopologySearch(goal, groups, shapes, self.repeats, as_paper, task.seed)
        variables: dict[str, list[int]] = {}
        for j in np.flatnonzero(high[:-1] > low[:-1]).tolist():
            variables.setdefault(task.groups.get(columns[j], columns[j]), []).append(j)
        if not variables:
            raise DataError(
                "no feature varies in the rows to learn from", "measure under more loads"
            )
        self.steps: list[dict[str, object]] = []
        self.half_range = half[-1:]
        chosen, self.ensemble = self.select(np.array(inputs), variables, search, task)
        self.inputs, self.fill = [columns[j] for j in chosen], fill[chosen]
        self.centre, self.half_range = centre[[*chosen, -1]], half[[*chosen, -1]]

    def select(
        self, inputs: Array, variables: dict[str, list[int]], search: TopologySearch, task: Task
    ) -> tuple[list[int], Ensemble]:
        """Return the inputs to use, and the best networks on them."""
        chosen = [j for members in variables.values() for j in members]
        if (count := max(weight_count((len(chosen), *s)) for s in search.shapes)) > MAX_WEIGHTS:
            raise DataError(
                f"a network on {len(chosen)} features has {count} weights, and the limit is "
                f"{MAX_WEIGHTS}",
                f"use {option('model', 'ann-red-res')}, {option('features')}, "
                f"or {setting('shape', 5)}",
            )
        return chosen, search(inputs[chosen], task.progress)

    def predict(self, frame: pd.DataFrame) -> Floats:
        inputs = (
            filled(matrix(frame, self.inputs), self.fill) - self.centre[:-1]
        ) / self.half_range[:-1]
        estimates: Floats = self.ensemble.output(inputs.T) * self.half_range[-1] + self.centre[-1]
        return estimates

    def reads_labels(self) -> bool:
        return False

    def notes(self) -> list[str]:
        how = (
            f"the paper's, on random rows (optimistic), keeping the best of {self.repeats} networks"
            if self.procedure == "paper"
            else f"chosen on whole runs or stretches; the median of {self.repeats} networks"
        )
        shape, weights = self.ensemble.shape, len(self.ensemble.networks[0].weights)
        notes = [f"Procedure: {how}", f"Shape ({', '.join(map(str, shape))}), {weights} weights"]
        if self.available_rows > self.rows:
            notes.append(f"It learnt from {self.rows} of the rows; --set rows=N changes that.")
        return notes

    def details(self) -> dict[str, object]:
        return {"shape": list(self.ensemble.shape)}


@dataclass
class AnnRedRes(AnnAll):
    """A network on variables that are added in turn by their correlation with its residuals."""

    by_residual: ClassVar[bool] = True

    def select(
        self, inputs: Array, variables: dict[str, list[int]], search: TopologySearch, task: Task
    ) -> tuple[list[int], Ensemble]:
        fits = len(search.shapes) * search.repeats
        chosen: list[int] = []
        best, residual, failures = None, search.target, 0
        untried = dict(variables)

        def report(done: int, _: int) -> None:
            # The end is not known: count on as many more steps as it would take to stop.
            steps, ahead = len(self.steps), min(MAX_FAILURES - failures, len(untried) + 1)
            if task.progress:
                task.progress(steps * fits + done, (steps + ahead) * fits)

        while untried and failures < MAX_FAILURES:
            strength = {name: _correlation(inputs[own], residual) for name, own in untried.items()}
            name = max(strength, key=strength.__getitem__)
            trial = chosen + untried.pop(name)
            found = search(inputs[trial], report)
            gain = 0 if search.as_paper else MIN_GAIN
            kept = best is None or found.error <= best.error * (1 - gain)
            rmse = float(np.sqrt(found.error) * self.half_range[-1])
            self.steps.append(
                {"variable": name, "shape": list(found.shape), "rmse": rmse, "kept": kept}
            )
            failures = 0 if kept else failures + 1
            if kept:
                chosen, best = trial, found
                if self.by_residual:
                    residual = search.target - found.output(inputs[chosen])
        assert best is not None
        return chosen, best

    def variables(self) -> list[str]:
        """Return the variables that were kept, in the order of their choice."""
        return [str(step["variable"]) for step in self.steps if step["kept"]]

    def notes(self) -> list[str]:
        by = "the residuals" if self.by_residual else "the target"
        return [
            *super().notes(),
            f"Chosen in turn by correlation with {by}: {', '.join(self.variables())}",
        ]

    def details(self) -> dict[str, object]:
        return super().details() | {"variables": self.variables(), "selection": self.steps}


@dataclass
class AnnRedPow(AnnRedRes):
    """A network on variables that are added in turn by their correlation with power."""

    by_residual = False


def _correlation(columns: Array, residual: Array) -> float:
    """Return the strongest correlation, of either sign, of a variable's columns or their mean."""
    candidates = np.vstack([columns, columns.mean(axis=0)]).astype(np.float64)
    candidates -= candidates.mean(axis=1, keepdims=True)
    centred = residual - residual.mean()
    norms = np.linalg.norm(candidates, axis=1) * np.linalg.norm(centred)
    return float(np.max(np.abs(candidates @ centred) / (norms + 1e-30)))
