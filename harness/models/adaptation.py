"""A model for a new machine, from another machine's model and a few workloads of its own."""

from dataclasses import dataclass, field
from functools import cached_property

import msgspec
import numpy as np
import pandas as pd

from harness.core.arrays import Floats, Mask
from harness.core.errors import DataError
from harness.core.remedies import option
from harness.models.estimator import COVERAGE, Estimator, State, Task, create, matrix
from harness.models.inputs import data
from harness.tables.features import variables

MAX_ROWS = 20_000
REWEIGHTINGS = 8
# Each model counts by the inverse of this power of its error.
ERROR_POWER = 4
# The earlier model's share stays between these: a few workloads cannot rule either model out.
LEAST_SHARE, MOST_SHARE = 0.1, 0.8


class EarlierModel(msgspec.Struct, frozen=True, dict=True):
    """The other machine's model, as its file held it."""

    model: str
    options: dict[str, object]
    adapted: bool
    inputs: list[str]
    state: State

    @cached_property
    def estimator(self) -> Estimator:
        """The model, ready to estimate."""
        estimator = create(self.model, self.options)
        estimator = AdaptedModel(estimator) if self.adapted else estimator
        estimator.inputs = self.inputs
        estimator.restore(self.state)
        return estimator


class Calibration(msgspec.Struct, frozen=True):
    """How the earlier model reads this machine's columns, and how its watts become these."""

    columns: list[tuple[list[str], list[str]]]
    """For each variable, the earlier model's columns and this machine's."""
    offset: float = 0.0
    gain: float = 1.0
    share: float = 1.0
    """Its weight beside the model that was trained afresh."""
    half: float = 0.0
    """Half of its 90% interval on the rows that calibrated it."""


@dataclass
class AdaptedModel(Estimator):
    """The earlier model rescaled to this machine's watts, averaged with one trained afresh."""

    own: Estimator
    earlier: EarlierModel = field(default_factory=lambda: EarlierModel("mean", {}, False, [], {}))
    calibration: Calibration = field(init=False, repr=False)

    history = True
    learns_transients = True

    def fit(self, frame: pd.DataFrame, target: Floats, task: Task) -> None:
        known = ~np.isnan(target)
        if self.own.history:
            self.own.fit(frame, target, task)
        else:
            self.own.fit(frame[known].reset_index(drop=True), target[known], task)
        self.calibration = Calibration(_matched(self.earlier.inputs, task))
        read = {name for _, own in self.calibration.columns for name in own}
        self.inputs = [name for name in task.features if name in read or name in self.own.inputs]
        known &= np.cumsum(known) % (1 + known.sum() // MAX_ROWS) == 0
        estimate, measured = self._earlier(frame, known)[:, 0], target[known]
        if not (applies := ~np.isnan(estimate)).any():
            raise DataError("the earlier model applies to no row here", f"drop {option('from')}")
        estimate, measured = estimate[applies], measured[applies]
        offset, gain = _line(estimate, measured)
        errors = np.abs(offset + gain * estimate - measured)
        # Two weights hardly flatter an error, so it compares with the other's held-out one.
        rival = self.own.held_out_error() or errors.mean()
        odds = (errors.mean() / (rival or 1)) ** ERROR_POWER
        share = np.clip(1 / (1 + odds), LEAST_SHARE, MOST_SHARE)
        half = float(np.quantile(errors, COVERAGE))
        self.calibration = Calibration(self.calibration.columns, offset, gain, float(share), half)

    def _earlier(self, frame: pd.DataFrame, rows: Mask | None) -> Floats:
        """Return the earlier model's estimates and bounds, on this machine's scale."""
        names = self.earlier.inputs
        values = np.full((len(frame), len(names)), np.nan)
        for theirs, own in self.calibration.columns:
            found = matrix(frame, own)
            if len(own) != len(theirs):  # the same spread of loads, over another number of cores
                places = (np.arange(len(theirs)) + 0.5) * len(own) / len(theirs)
                found = np.sort(found, axis=1)[:, places.astype(int)]
            values[:, [names.index(name) for name in theirs]] = found
        prepared = data.assembled(values, names, data.labels(frame))
        bounded = self.earlier.estimator.bounded(prepared, rows)
        return self.calibration.offset + self.calibration.gain * bounded

    def bounded(self, frame: pd.DataFrame, rows: Mask | None = None) -> Floats:
        own, earlier = self.own.bounded(frame, rows), self._earlier(frame, rows)
        share = np.where(np.isnan(earlier[:, 0]), 0, self.calibration.share)
        change = np.nan_to_num(earlier[:, 0] - own[:, 0])
        estimate = own[:, 0] + share * change
        earlier_half = np.fmax(earlier[:, 2] - earlier[:, 0], self.calibration.half)
        half = share * earlier_half + (1 - share) * (own[:, 2] - own[:, 0])
        half = np.hypot(half, change / 2)
        return np.column_stack(
            [estimate, (estimate - half).clip(np.minimum(estimate, 0)), estimate + half]
        )

    def predict(self, frame: pd.DataFrame) -> Floats:
        return self.bounded(frame)[:, 0]

    def reads_labels(self) -> bool:
        return self.own.reads_labels() or self.earlier.estimator.reads_labels()

    def memory_s(self) -> float:
        return max(self.own.memory_s(), self.earlier.estimator.memory_s())

    def reads_other_nodes(self) -> bool:
        return self.own.reads_other_nodes() or self.earlier.estimator.reads_other_nodes()

    def importances(self) -> dict[str, float]:
        return self.own.importances()

    def state(self) -> State:
        parts = {"earlier": self.earlier, "calibration": self.calibration}
        return {"own": self.own.state(), "own_inputs": self.own.inputs, **parts}

    def restore(self, state: State) -> None:
        self.own.inputs = state["own_inputs"]
        self.own.restore(state["own"])
        self.earlier = msgspec.convert(state["earlier"], EarlierModel)
        self.calibration = msgspec.convert(state["calibration"], Calibration)
        _ = self.earlier.estimator  # so that damage shows as the file is opened

    def notes(self) -> list[str]:
        found = self.calibration
        read = {name for theirs, _ in found.columns for name in theirs}
        notes = [
            f"Adapted: {found.share:.0%} of an estimate is {found.offset:.4g} + {found.gain:.3g} * "
            f"that of the earlier {self.earlier.model}; the rest is from these rows alone."
        ]
        if absent := [name for name in self.earlier.inputs if name not in read]:
            notes.append(f"Absent or constant here, of the earlier features: {', '.join(absent)}")
        return notes


def _matched(earlier: list[str], task: Task) -> list[tuple[list[str], list[str]]]:
    """Pair the columns of each variable, such as the loads of all cores, however many they are."""
    variable_of = variables(list(dict.fromkeys([*earlier, *task.features])))
    sides: dict[str, tuple[list[str], list[str]]] = {}
    for side, names in enumerate((earlier, task.features)):
        for name in names:
            sides.setdefault(variable_of[name], ([], []))[side].append(name)
    pairs = [
        (theirs, theirs if set(theirs) == set(own) else own)
        for theirs, own in sides.values()
        if theirs and own
    ]
    if not pairs:
        raise DataError(
            f"the data has none of the earlier model's features ({', '.join(earlier[:6])})",
            f"record the same counters, or drop {option('from')}",
        )
    return pairs


def _line(estimate: Floats, measured: Floats) -> tuple[float, float]:
    """Return the offset and the gain, never negative, of least absolute error."""
    weights = np.ones(len(measured))
    for _ in range(REWEIGHTINGS):
        weights /= weights.sum()
        centred = estimate - weights @ estimate
        gain = max(float((weights * centred) @ measured / (weights @ centred**2 + 1e-12)), 0.0)
        offset = float(weights @ (measured - gain * estimate))
        errors = np.abs(offset + gain * estimate - measured)
        weights = 1 / np.maximum(errors, np.median(errors) + 1e-12)
    return offset, gain
