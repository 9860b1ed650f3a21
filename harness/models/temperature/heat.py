"""The parts of the `thermal` model: its inputs, its linear fit and the corrections to that."""

from typing import Self

import msgspec
import numpy as np
import pandas as pd

from harness.core.arrays import Array, Floats, Indices, Mask
from harness.models.estimator import BRIEF_ROWS, filled, matrix, medians
from harness.models.inputs.history import RowHistory
from harness.models.learners.forest import Forest
from harness.models.learners.perceptron import Perceptron
from harness.models.temperature import sensors
from harness.models.temperature.sensors import Sensors

# The trailing means' time constants, in usual intervals between readings.
TIME_CONSTANTS = (0.5, 1.5, 4, 16, 64)
# Trees see only the fastest changes: slow ones would let them tell the runs apart.
FAST_BANDS = 2
LEAST_MARGIN_C = 25.0
RIDGE = 3e-4
SAMPLED_ROWS = 30_000
# A network's steps: a third of its rows up to the second number, then a share of them, to the last.
FEWEST_STEPS, AMPLE_STEPS, ROWS_A_STEP, MAX_STEPS = 300, 2000, 10, 10_000
# A brief fit takes this many times fewer steps or trees, and grows trees on `BRIEF_ROWS`.
BRIEF_FACTOR = 3
# For each kind of trees: the share of the line that they replace, their depth and their number.
# Replacing some finds the levels that a machine dwells at; replacing none extrapolates better.
TREES = {"trees": (0.0, 4, 150), "levelling trees": (0.5, 5, 200)}
NETWORKS = "networks"
KINDS = (NETWORKS, *TREES)


class ThermalInputs(msgspec.Struct, frozen=True):
    """How a frame becomes the model's inputs."""

    sensors: Sensors
    reference: str | None
    labels: list[str]
    period_s: float
    time_constants_s: list[float] = msgspec.field(name="memories_s")
    fill: list[float] = []
    valid_ranges: list[tuple[float, float]] = msgspec.field(default=[], name="fences")
    """For each temperature, the readings beyond which the sensor is taken to have failed."""

    def fitted(self, frame: pd.DataFrame) -> Self:
        """Return these inputs with the fill and the valid ranges of the training rows."""
        values = self.readings(frame, RowHistory(frame, self.labels, self.period_s))
        fill = medians(values)
        temperatures = filled(values, fill)[:, : len(fill) - len(self.sensors.fans)]
        low, high = np.quantile(temperatures, [0.005, 0.995], axis=0)
        margin = np.maximum(high - low, LEAST_MARGIN_C)
        valid_ranges = list(zip((low - margin).tolist(), (high + margin).tolist(), strict=True))
        return msgspec.structs.replace(self, fill=fill.tolist(), valid_ranges=valid_ranges)

    def readings(self, frame: pd.DataFrame, timeline: RowHistory) -> Floats:
        """Return heated sensors, then the coolant, then fans, in the timeline's order."""
        found = self.sensors
        columns = [matrix(frame, found.heated + found.coolant)]
        if self.reference:
            chips = sensors.mean_of(frame, found.chips)
            columns.append(sensors.reference_temperature(frame, self.reference, chips)[:, None])
        values = np.hstack([*columns, matrix(frame, found.fans)])[timeline.order]
        for column, (low, high) in zip(values.T, self.valid_ranges, strict=False):
            column[(column < low) | (column > high)] = np.nan
        return timeline.held(values, sensors.STALE_PERIODS * self.period_s)

    def inputs(self, frame: pd.DataFrame) -> tuple[Array, Mask]:
        """Return each row's readings and history, and whether any heated sensor is fresh in it.

        History comes in bands: each is a trailing mean less the next slower one.
        """
        timeline = RowHistory(frame, self.labels, self.period_s)
        values = self.readings(frame, timeline)
        has_reading = ~np.isnan(values[:, : len(self.sensors.heated)]).all(axis=1)
        tracked = filled(values, np.array(self.fill))
        parts = [tracked.astype(np.float32)]
        if fans := len(self.sensors.fans):
            tracked = np.column_stack([tracked[:, :-fans], tracked[:, -fans:].mean(axis=1)])
        faster = tracked
        for time_constant_s in self.time_constants_s:
            slower = timeline.trailing(tracked, time_constant_s)
            parts.append((faster - slower).astype(np.float32))
            faster = slower
        return timeline.restored(np.hstack(parts)), timeline.restored(has_reading)

    def complete(self, frame: pd.DataFrame) -> Mask:
        """Return whether every sensor is fresh in each row."""
        timeline = RowHistory(frame, self.labels, self.period_s)
        return timeline.restored(~np.isnan(self.readings(frame, timeline)).any(axis=1))

    def bands(self) -> Indices:
        """Return each input's band; the readings themselves are band 0."""
        tracked = len(self.fill) - max(0, len(self.sensors.fans) - 1)
        counts = [len(self.fill), *[tracked] * len(self.time_constants_s)]
        return np.repeat(np.arange(len(counts)), counts)


class LinearFit(msgspec.Struct, frozen=True):
    """The linear fit, and the scales on which its corrections work."""

    bands: Floats
    centre: Floats
    gain: Floats
    weights: Floats
    """For each input, then the intercept."""
    scales: Floats
    """The target's mean and deviation, and the usual size of what the line leaves."""

    @classmethod
    def fit(cls, x: Array, y: Floats, bands: Indices) -> Self:
        """Minimise relative errors, by reweighted least squares."""
        centre, deviation = x.mean(0, dtype=float), x.std(0, dtype=float)
        deviation[deviation < 1e-6] = np.inf
        step = -(-len(x) // SAMPLED_ROWS)
        y, ridge = y[::step], np.diag(np.r_[np.full(x.shape[1], RIDGE + 1 / len(x)), 0])
        terms = np.column_stack([(x[::step] - centre) / deviation, np.ones(len(y))])
        residuals = y
        for _ in range(12):
            weight = 1 / y / np.maximum(residuals, 0.02 * y)
            weighted = terms.T * (weight / weight.sum())
            weights = np.linalg.solve(weighted @ terms + ridge, weighted @ y)
            residuals = np.abs(y - terms @ weights)
        scales = np.array([y.mean(), y.std(), 1.25 * residuals.mean()]) + 1e-6 * y.mean()
        return cls(bands.astype(float), centre, 1 / deviation, weights, scales)

    def apply(self, x: Array) -> tuple[Floats, Array]:
        """Return the estimate, and the inputs of its corrections: it and `x`, standardised."""
        z = np.empty((len(x), 1 + x.shape[1]), np.float32)
        z[:, 1:] = (x - self.centre.astype(np.float32)) * self.gain.astype(np.float32)
        estimate = np.einsum("ij,j->i", z[:, 1:], self.weights[:-1]) + self.weights[-1]
        z[:, 0] = (estimate - self.scales[0]) / self.scales[1]
        return estimate, z.clip(-8, 8, out=z)

    def for_trees(self, z: Array) -> Array:
        """Return the estimate and the fast bands."""
        return z[:, np.r_[True, (self.bands > 0) & (self.bands <= FAST_BANDS)]]


class NetworkCorrection(msgspec.Struct, frozen=True, tag_field="kind", tag=NETWORKS):
    """A network that estimates the line's residuals, with a calibration for each server."""

    member: Perceptron
    replaced: float = 0.0
    """The file's format has this for every correction. A network replaces none of the line."""

    def predict(self, line: LinearFit, z: Array, servers: Indices) -> Floats:
        """Return the watts to add to the line's estimate."""
        return np.asarray(self.member.predict(z, servers) * line.scales[2], dtype=np.float64)


class TreeCorrection(msgspec.Struct, frozen=True, tag_field="kind", tag="trees"):
    """Boosted trees that estimate the line's residuals."""

    member: Forest
    replaced: float

    def predict(self, line: LinearFit, z: Array, servers: Indices) -> Floats:
        """Return the watts to add to the line's estimate."""
        change = self.member.predict(line.for_trees(z)) - self.replaced * z[:, 0]
        return np.asarray(change * line.scales[2], dtype=np.float64)


class LevellingCorrection(TreeCorrection, frozen=True, tag="levelling trees"):
    """Boosted trees that also take over a share of the line."""


Correction = NetworkCorrection | TreeCorrection | LevellingCorrection


def fit_correction(
    kind: str, line: LinearFit, x: Array, y: Floats, servers: Indices, seed: int, brief: bool
) -> Correction:
    """Fit one of `KINDS` to the line's residuals."""
    step = 1 if kind == NETWORKS else -(-len(x) // (BRIEF_ROWS if brief else SAMPLED_ROWS))
    factor = BRIEF_FACTOR if brief else 1
    (fitted, z), y = line.apply(x[::step]), y[::step]
    residuals = (y - fitted) / line.scales[2]
    if kind == NETWORKS:
        wanted = max(min(len(z) // 3, AMPLE_STEPS), len(z) // ROWS_A_STEP)
        units, steps = (
            64 if len(z) > 5000 else 32,
            max(min(wanted, MAX_STEPS) // factor, FEWEST_STEPS),
        )
        return NetworkCorrection(Perceptron.fit(z, residuals, 1 / y, servers, units, steps, seed))
    replaced, depth, rounds = TREES[kind]
    correction = LevellingCorrection if replaced else TreeCorrection
    replaced *= line.scales[1] / line.scales[2]
    settings = {"objective": "reg:absoluteerror", "eta": 0.05 * factor, "subsample": 0.6}
    settings |= {"max_depth": depth, "seed": seed}
    goal = residuals + replaced * z[:, 0]
    trees = Forest.grow(line.for_trees(z), goal, rounds // factor, settings, y.mean() / y, bins=64)
    return correction(trees, float(replaced))
