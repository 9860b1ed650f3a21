"""The models that any other has to beat: the mean, two linear fits, and xgboost as it comes."""

from dataclasses import dataclass, field
from typing import Annotated

import msgspec
import numpy as np
import pandas as pd

from harness.core.arrays import Floats
from harness.core.errors import DataError
from harness.core.remedies import setting
from harness.models.estimator import Estimator, State, Task, filled, matrix, medians, shares
from harness.models.inputs.columns import all_features, mapped
from harness.models.learners.forest import Forest
from harness.models.learners.storage import from_stored, to_stored
from harness.tables.features import load_columns


@dataclass
class Mean(Estimator):
    """The mean of the training rows."""

    mean: float = field(init=False, repr=False)

    def wants(self, task: Task) -> list[str]:
        return []

    def fit(self, frame: pd.DataFrame, target: Floats, task: Task) -> None:
        self.mean = float(target.mean())

    def predict(self, frame: pd.DataFrame) -> Floats:
        return np.full(len(frame), self.mean)

    def reads_labels(self) -> bool:
        return False


@dataclass
class Linear(Estimator):
    """Least squares on all features."""

    intercept: float = field(init=False, repr=False)
    weights: Floats = field(init=False, repr=False)
    fill: Floats = field(init=False, repr=False)

    def choose(self, task: Task) -> list[str]:
        """Return the columns to read."""
        return all_features(task)

    def wants(self, task: Task) -> list[str]:
        return self.choose(task)

    def terms(self, frame: pd.DataFrame) -> Floats:
        """Return the columns that get a weight each."""
        return matrix(frame, self.inputs)

    def term_names(self) -> list[str]:
        """Return the name of each of `terms`."""
        return self.inputs

    def fit(self, frame: pd.DataFrame, target: Floats, task: Task) -> None:
        self.inputs = self.choose(task)
        terms = self.terms(frame)
        self.fill = medians(terms)
        terms = filled(terms, self.fill)
        centre, scale = terms.mean(axis=0), terms.std(axis=0)
        scale[np.ptp(terms, axis=0) == 0] = np.inf
        scaled = np.linalg.lstsq((terms - centre) / scale, target - target.mean(), rcond=1e-6)[0]
        self.weights = scaled / scale
        self.intercept = float(target.mean() - centre @ self.weights)
        self.formula = self._formula(task)
        self.shares = shares(dict(zip(self.term_names(), scaled, strict=True)), task.groups)

    def predict(self, frame: pd.DataFrame) -> Floats:
        return np.asarray(filled(self.terms(frame), self.fill) @ self.weights + self.intercept)

    def reads_labels(self) -> bool:
        return False

    def term_units(self, task: Task) -> list[str]:
        """Return the unit of each of `terms`; empty where it is unknown."""
        return [task.units.get(name, "") for name in self.inputs][: len(self.term_names())]

    def _formula(self, task: Task) -> str:
        parts = [f"{task.target} = {self.intercept:.4g} {task.unit}".strip()]
        terms = zip(self.weights, self.term_names(), self.term_units(task), strict=True)
        for weight, name, unit in terms:
            per = f"/{unit}" if unit.isalpha() or unit == "%" else f"/({unit})" if unit else ""
            units = f" {task.unit or 1}{per}" if task.unit or per else ""
            parts.append(f"{'-' if weight < 0 else '+'} {abs(weight):.4g}{units} * {name}")
        return " ".join(parts)

    def notes(self) -> list[str]:
        return [self.formula]

    def importances(self) -> dict[str, float]:
        return self.shares

    def effects(self, frame: pd.DataFrame, task: Task) -> dict[str, float]:
        watts = filled(self.terms(frame), self.fill) * self.weights
        moves: dict[str, Floats] = {}
        for name, move in zip(self.term_names(), (watts - np.roll(watts, 1, 0)).T, strict=True):
            variable = task.groups.get(name, name)
            moves[variable] = moves.get(variable, 0) + move
        found = {variable: float(np.abs(move).mean()) for variable, move in moves.items()}
        return dict(sorted(found.items(), key=lambda item: -item[1]))


@dataclass
class LinearInLoad(Linear):
    """A straight line in processor load, from idle to busy."""

    load: str = ""

    bounds: tuple[float, float] = field(init=False, repr=False)

    def fit(self, frame: pd.DataFrame, target: Floats, task: Task) -> None:
        super().fit(frame, target, task)
        # On rows that are all busy, the slope is noise; a wild baseline would flatter its rivals.
        self.bounds = float(target.min()), float(target.max())

    def predict(self, frame: pd.DataFrame) -> Floats:
        return np.asarray(np.clip(super().predict(frame), *self.bounds))

    def choose(self, task: Task) -> list[str]:
        if found := mapped(self.load, task) or load_columns(task.features):
            return found
        raise DataError(
            "no column holds processor load", f"name one with {setting('load', 'COLUMN')}"
        )

    def terms(self, frame: pd.DataFrame) -> Floats:
        return np.asarray(matrix(frame, self.inputs).mean(axis=1, keepdims=True))

    def term_names(self) -> list[str]:
        return self.inputs if len(self.inputs) == 1 else ["mean load"]


@dataclass
class XGBoost(Estimator):
    """Boosted trees, with xgboost's own defaults."""

    trees: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 100
    depth: Annotated[int, msgspec.Meta(ge=1, le=20)] = 6
    learning_rate: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.3

    def fit(self, frame: pd.DataFrame, target: Floats, task: Task) -> None:
        import xgboost

        self.inputs = all_features(task)
        rows = xgboost.QuantileDMatrix(matrix(frame, self.inputs), target, nthread=1)
        settings = {"max_depth": self.depth, "eta": self.learning_rate, "nthread": 1}
        booster = xgboost.train(settings, rows, self.trees)
        self.forest = Forest.from_xgboost(booster)
        gains = booster.get_score(importance_type="total_gain")
        by_column = {self.inputs[int(key[1:])]: float(np.sum(gain)) for key, gain in gains.items()}
        self.shares = shares(by_column, task.groups)

    def predict(self, frame: pd.DataFrame) -> Floats:
        return self.forest.predict(matrix(frame, self.inputs))

    def reads_labels(self) -> bool:
        return False

    # The forest is the whole state, under no key of its own.
    def state(self) -> State:
        return msgspec.convert(to_stored(self.forest), State)

    def restore(self, state: State) -> None:
        self.forest = from_stored(state, Forest)

    def importances(self) -> dict[str, float]:
        return self.shares
