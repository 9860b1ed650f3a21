"""A variant's time, power or energy from few measurements, with uncertainty.

A Gaussian process, boosted trees and networks each learn the log of the target, and
cross-validation sets their shares and the width of the interval.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import msgspec
import numpy as np
import pandas as pd

from harness.core.arrays import Array, Floats, Indices, Mask
from harness.core.errors import DataError
from harness.core.remedies import option
from harness.models.estimator import COVERAGE, Estimator, Task
from harness.models.inputs.columns import all_features
from harness.models.learners.forest import Forest
from harness.models.learners.perceptron import Perceptron
from harness.models.learners.storage import Singles
from harness.models.parallel import parallel_map
from harness.models.variants.encoding import ColumnArrays, Encoding, columns_of
from harness.models.variants.gaussian import Chain, Covariance, distances, matern, start_chain

FOLDS = 5
MAX_FEATURES = 100
# A process costs the cube of its rows: this many choose its kernel, and this many condition it.
KERNEL_ROWS, PROCESS_ROWS = 400, 2500
# Draws times rows, which sets the cost of a prediction.
PROCESS_TERMS = 2400
MAX_DRAWS = 30
# So does the number of the metric's axes that are kept, longest last.
MAX_AXES = 30
NETWORK_COUNT = 3
KINDS = ("process", "trees", "networks")
# A blend must beat the process alone by this much, and a member hold this share, to be worth it.
MARGIN, SHARE_STEPS = 0.03, 5
# Kernel values computed at a time: few enough to stay in the processor's cache.
BLOCK = 2**16
CHUNK = 2**13


def _rows(columns: ColumnArrays, rows: Indices | slice) -> dict[str, Array]:
    return {name: values[rows] for name, values in columns.items()}


class ProcessDraw(msgspec.Struct, frozen=True):
    """One draw of the Gaussian process, ready to predict in single precision."""

    encoding: Encoding
    projection: Singles
    anchors: Singles
    weights: Singles
    slopes: Singles
    """The trend in each coordinate, then the constant."""
    noise: float
    """As a share of the Matérn term's variance."""

    @classmethod
    def of(cls, encoding: Encoding, kernel: Covariance, x: Array, y: Floats) -> Self:
        """Condition a process with this kernel on the measurements."""
        kernel = replace(kernel, projection=kernel.projection[:, -MAX_AXES:])
        whitener = kernel.whitener(x)
        weights = whitener.T @ (whitener @ y)
        parts = (
            kernel.projection,
            x @ kernel.projection,
            kernel.matern * weights,
            np.r_[kernel.trend * (weights @ x), weights.sum()],
        )
        projection, anchors, scaled, slopes = (part.astype(np.float32) for part in parts)
        return cls(encoding, projection, anchors, scaled, slopes, kernel.noise / kernel.matern)

    def predict(self, x: Array) -> Array:
        """Return the posterior mean."""
        blocks = distances(x @ self.projection, self.anchors, BLOCK)
        curved = np.concatenate([matern(block) @ self.weights for block in blocks])
        return np.asarray(curved + x @ self.slopes[:-1] + self.slopes[-1])

    def uncertainty(self, x: Array) -> Array:
        """Return the deviation, to scale, given only the nearest measured point."""
        blocks = distances(x @ self.projection, self.anchors, BLOCK, squared=True)
        nearest = np.sqrt(np.concatenate([block.min(axis=1) for block in blocks]).clip(0))
        return np.asarray(np.sqrt((1 - matern(nearest) ** 2).clip(0) + 2 * self.noise + 1e-4))


Member = ProcessDraw | Forest | Perceptron


class TargetScale(msgspec.Struct, frozen=True, array_like=True):
    """How the target was standardised, and the size of the interval on that scale."""

    logged: bool
    mean: float
    deviation: float
    interval_factor: float


def _learner(kind: str, x: Array, y: Floats, seed: int) -> Forest | Perceptron:
    if kind == "networks":
        steps = int(np.clip(2 * len(y), 300, 6000))
        return Perceptron.fit(2 * x, y, np.ones(len(y)), np.zeros(len(y), np.intp), 48, steps, seed)
    settings = {
        "eta": 0.1,
        "max_depth": 5,
        "subsample": 0.8,
        "colsample_bynode": 0.5,
        "lambda": 0.3,
        "seed": seed,
    }
    return Forest.grow(x, y, 120, settings)


def _output(member: Member, x: Array) -> Array:
    if isinstance(member, Perceptron):
        return member.predict(2 * x, np.zeros(len(x), np.intp))
    return member.predict(x)


def _draws(chain: Chain, x: Array, y: Floats, count: int, moves: int) -> list[ProcessDraw]:
    draws = []
    for _ in range(count):
        chain.sample(x[:KERNEL_ROWS], y[:KERNEL_ROWS], moves)
        draws.append(
            ProcessDraw.of(chain.encoding, chain.kernel(), x[:PROCESS_ROWS], y[:PROCESS_ROWS])
        )
    return draws


def _fold(
    encoding: Encoding, columns: ColumnArrays, y: Floats, test: Mask, draws: int, seed: int
) -> tuple[Array, list[ProcessDraw]]:
    """Return each member's estimates for a fold and their uncertainty, then draws for all rows.

    The fold's chain goes on with all rows, so the final draws come from independent chains.
    """
    train = np.flatnonzero(~test)
    few = train[:KERNEL_ROWS]
    chain = start_chain(encoding, _rows(columns, few), y[few], np.random.default_rng(seed))
    x = chain.encoding.encode(columns)
    at = x[test].astype(np.float32)
    fold_draws = _draws(chain, x[train], y[train], 3 if len(y) <= KERNEL_ROWS else 1, 2)
    estimates = [np.mean([draw.predict(at) for draw in fold_draws], axis=0)]
    estimates += [_output(_learner(kind, x[train], y[train], seed), at) for kind in KINDS[1:]]
    if draws and len(y) <= KERNEL_ROWS:
        chain = start_chain(encoding, columns, y, np.random.default_rng(seed))
        x = chain.encoding.encode(columns)
    if draws:
        chain.sample(x[:KERNEL_ROWS], y[:KERNEL_ROWS], 4)
    return np.array([*estimates, fold_draws[0].uncertainty(at)]), _draws(chain, x, y, draws, 3)


def _shares(estimates: Array, y: Floats) -> Floats:
    steps = itertools.product(range(SHARE_STEPS, -1, -1), repeat=len(KINDS))
    blends = np.array([step for step in steps if sum(step) == SHARE_STEPS]) / SHARE_STEPS
    errors = np.abs(blends @ estimates - y).mean(axis=1)
    # Few rows cannot tell a small gain from luck.
    margin = max(MARGIN, 1 / np.sqrt(len(y)))
    return np.asarray(blends[0 if errors[0] <= errors.min() * (1 + margin) else errors.argmin()])


@dataclass
class Surrogate(Estimator):
    """For kernel variants and configurations: a Gaussian process, trees and networks on logs."""

    scale: TargetScale = field(init=False, repr=False)
    shares: Floats = field(init=False, repr=False)
    """The weight of each of `KINDS`."""
    processes: list[ProcessDraw] = field(init=False, repr=False)
    forests: list[Forest] = field(init=False, repr=False)
    networks: list[Perceptron] = field(init=False, repr=False)

    score = "mape_pct"
    baselines = ("mean", "linear")

    @classmethod
    def suits(cls, task: Task) -> str | None:
        few = 0 < len(task.features) <= MAX_FEATURES
        return "each row is one variant's run" if task.variants and few else None

    def fit(self, frame: pd.DataFrame, target: Floats, task: Task) -> None:
        self.inputs = all_features(task)
        if len(self.inputs) > MAX_FEATURES:
            raise DataError(
                f"there are {len(self.inputs)} features, and surrogate is limited to "
                f"{MAX_FEATURES}",
                f"name some with {option('features')}",
            )
        rng = np.random.default_rng(task.seed)
        order = rng.permutation(len(target))
        columns = _rows(columns_of(frame, self.inputs), order)
        encoding = Encoding.of(columns)
        if not encoding.width:
            raise DataError("no parameter varies in the training rows", "measure more variants")
        logged = bool((target > 0).all())
        y = (np.log(target) if logged else target)[order]
        mean, deviation = float(y.mean()), float(y.std()) or 1.0
        y = (y - mean) / deviation
        # Repeats of a point share a fold.
        points = np.unique(encoding.encode(columns, curves=False), axis=0, return_inverse=True)[1]
        folds = rng.permutation(points.max() + 1)[points] % FOLDS
        count = int(np.clip(PROCESS_TERMS // len(y), 1, MAX_DRAWS))
        tested = range(min(folds.max() + 1, FOLDS if len(y) < 1000 else 2))
        jobs = [
            (encoding, columns, y, folds == k, len(range(k, count, len(tested))), task.seed + k)
            for k in tested
        ]
        results = parallel_map(_fold, jobs, threads=True, progress=task.progress)
        *estimates, uncertainty = np.hstack([held_out for held_out, _ in results])
        measured = np.concatenate([y[folds == k] for k in tested])
        self.errors = np.abs(np.array(estimates) - measured).mean(axis=1) * deviation
        self.shares = _shares(np.array(estimates), measured)
        residuals = (
            np.abs(self.shares @ estimates - measured) / (uncertainty / uncertainty.mean()) ** 0.5
        )
        level = min(1.0, COVERAGE * (1 + 1 / len(residuals)))
        self.processes = [draw for _, draws in results for draw in draws]
        factor = float(np.quantile(residuals, level) / uncertainty.mean() ** 0.5)
        self.scale = TargetScale(logged, mean, deviation, factor)
        x = self.processes[0].encoding.encode(columns)
        kinds = ["trees"] if self.shares[1] else []
        if self.shares[2]:
            kinds += ["networks"] * NETWORK_COUNT
        members = parallel_map(
            _learner, [(k, x, y, task.seed + i) for i, k in enumerate(kinds)], threads=True
        )
        self.forests = [member for member in members if isinstance(member, Forest)]
        self.networks = [member for member in members if isinstance(member, Perceptron)]

    def _by_chunks(self, work: Callable[[ColumnArrays], Array], frame: pd.DataFrame) -> Floats:
        columns = columns_of(frame, self.inputs)
        jobs = [(_rows(columns, slice(at, at + CHUNK)),) for at in range(0, len(frame), CHUNK)]
        return np.concatenate([np.empty(0), *parallel_map(work, jobs, threads=True)])

    def _estimate(self, columns: ColumnArrays) -> Array:
        encoded: dict[str, Array] = {}

        def output(member: Member) -> Array:
            encoding = (member if isinstance(member, ProcessDraw) else self.processes[0]).encoding
            if (key := repr(encoding.products)) not in encoded:
                encoded[key] = encoding.encode(columns, np.float32)
            return _output(member, encoded[key])

        members: list[Sequence[Member]] = [self.processes, self.forests, self.networks]
        groups = zip(self.shares, members, strict=True)
        parts = [share * np.mean([*map(output, group)], axis=0) for share, group in groups if share]
        return np.asarray(np.sum(parts, axis=0))

    def _uncertainty(self, columns: ColumnArrays) -> Array:
        return self.processes[0].uncertainty(self.processes[0].encoding.encode(columns, np.float32))

    def predict(self, frame: pd.DataFrame) -> Floats:
        estimate = self.scale.mean + self.scale.deviation * self._by_chunks(self._estimate, frame)
        return np.exp(estimate) if self.scale.logged else estimate

    def interval(self, frame: pd.DataFrame, estimate: Floats) -> tuple[Floats, Floats]:
        half = (
            self.scale.deviation
            * self.scale.interval_factor
            * self._by_chunks(self._uncertainty, frame) ** 0.5
        )
        if self.scale.logged:
            return estimate * np.exp(-half), estimate * np.exp(half)
        return estimate - half, estimate + half

    def reads_labels(self) -> bool:
        return False

    def workings(self) -> list[str]:
        members = zip(KINDS, self.shares, self.errors, strict=True)
        listed = ", ".join(
            f"{kind} {share:.0%} ({f'{error:.1%}' if self.scale.logged else f'{error:.3g}'})"
            for kind, share, error in members
        )
        notes = [f"Shares, with each member's cross-validated error: {listed}."]
        encodings = [process.encoding for process in self.processes]
        if found := sorted({e.spelt(product) for e in encodings for product in e.products}):
            notes.append(f"The target changes sharply with {'; '.join(found)}.")
        return notes
