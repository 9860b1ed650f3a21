"""A variant's time, power or energy from few measurements, with uncertainty.

A Gaussian process, boosted trees and networks each learn the log of the target, and
cross-validation sets their shares and the width of the interval.
"""

import itertools
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd

from harness.core.arrays import Array, Floats, Mask
from harness.core.errors import DataError
from harness.models.estimator import COVERAGE, Estimator, State, Task
from harness.models.inputs.columns import all_features
from harness.models.learners.forest import Forest
from harness.models.learners.perceptron import Perceptron
from harness.models.parallel import spread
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


def _rows(columns: ColumnArrays, rows: Any) -> dict[str, Array]:
    return {name: values[rows] for name, values in columns.items()}


@dataclass(frozen=True)
class ProcessDraw:
    """One draw of the Gaussian process, ready to predict in single precision."""

    encoding: Encoding
    projection: Array
    anchors: Array
    weights: Array
    slopes: Array
    """The trend in each coordinate, then the constant."""
    noise: float
    """As a share of the Matérn term's variance."""

    @classmethod
    def of(cls, encoding: Encoding, kernel: Covariance, x: Array, y: Floats) -> Self:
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
        blocks = distances(x @ self.projection, self.anchors, BLOCK)
        curved = np.concatenate([matern(block) @ self.weights for block in blocks])
        return np.asarray(curved + x @ self.slopes[:-1] + self.slopes[-1])

    def doubt(self, x: Array) -> Array:
        """Return the deviation, to scale, given only the nearest measured point."""
        blocks = distances(x @ self.projection, self.anchors, BLOCK, squared=True)
        nearest = np.sqrt(np.concatenate([block.min(axis=1) for block in blocks]).clip(0))
        return np.asarray(np.sqrt((1 - matern(nearest) ** 2).clip(0) + 2 * self.noise + 1e-4))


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


def _output(member: ProcessDraw | Forest | Perceptron, x: Array) -> Array:
    if isinstance(member, Perceptron):
        return member.predict(2 * x, np.zeros(len(x), np.intp))
    return member.predict(x)


def _draws(chain: Chain, x: Array, y: Floats, count: int, moves: int) -> list[ProcessDraw]:
    draws = []
    for _ in range(count):
        chain.walk(x[:KERNEL_ROWS], y[:KERNEL_ROWS], moves)
        draws.append(
            ProcessDraw.of(chain.encoding, chain.kernel(), x[:PROCESS_ROWS], y[:PROCESS_ROWS])
        )
    return draws


def _fold(
    encoding: Encoding, columns: ColumnArrays, y: Floats, test: Mask, draws: int, seed: int
) -> tuple[Array, list[ProcessDraw]]:
    """Return each member's estimates for a fold and the doubt in them, then draws for all rows.

    The fold's chain goes on with all rows, so the final draws come from independent chains.
    """
    train = np.flatnonzero(~test)
    few = train[:KERNEL_ROWS]
    chain = start_chain(encoding, _rows(columns, few), y[few], np.random.default_rng(seed))
    x = chain.encoding.encode(columns)
    at = x[test].astype(np.float32)
    trials = _draws(chain, x[train], y[train], 3 if len(y) <= KERNEL_ROWS else 1, 2)
    estimates = [np.mean([draw.predict(at) for draw in trials], axis=0)]
    estimates += [_output(_learner(kind, x[train], y[train], seed), at) for kind in KINDS[1:]]
    if draws and len(y) <= KERNEL_ROWS:
        chain = start_chain(encoding, columns, y, np.random.default_rng(seed))
        x = chain.encoding.encode(columns)
    if draws:
        chain.walk(x[:KERNEL_ROWS], y[:KERNEL_ROWS], 4)
    return np.array([*estimates, trials[0].doubt(at)]), _draws(chain, x, y, draws, 3)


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
                f"{MAX_FEATURES}; name some with --features"
            )
        rng = np.random.default_rng(task.seed)
        order = rng.permutation(len(target))
        columns = _rows(columns_of(frame, self.inputs), order)
        encoding = Encoding.of(columns)
        if not encoding.width:
            raise DataError("no parameter varies in the training rows; measure more variants")
        self.logged = bool((target > 0).all())
        y = (np.log(target) if self.logged else target)[order]
        self.centre, self.spread = float(y.mean()), float(y.std()) or 1.0
        y = (y - self.centre) / self.spread
        # Repeats of a point share a fold.
        points = np.unique(encoding.encode(columns, curves=False), axis=0, return_inverse=True)[1]
        folds = rng.permutation(points.max() + 1)[points] % FOLDS
        count = int(np.clip(PROCESS_TERMS // len(y), 1, MAX_DRAWS))
        tested = range(min(folds.max() + 1, FOLDS if len(y) < 1000 else 2))
        jobs = [
            (encoding, columns, y, folds == k, len(range(k, count, len(tested))), task.seed + k)
            for k in tested
        ]
        results = spread(_fold, jobs, threads=True, progress=task.progress)
        *estimates, doubt = np.hstack([held_out for held_out, _ in results])
        measured = np.concatenate([y[folds == k] for k in tested])
        self.errors = np.abs(np.array(estimates) - measured).mean(axis=1) * self.spread
        self.shares = _shares(np.array(estimates), measured)
        misses = np.abs(self.shares @ estimates - measured) / (doubt / doubt.mean()) ** 0.5
        level = min(1.0, COVERAGE * (1 + 1 / len(misses)))
        self.processes = [draw for _, draws in results for draw in draws]
        self.width = float(np.quantile(misses, level) / doubt.mean() ** 0.5)
        x = self.processes[0].encoding.encode(columns)
        kinds = ["trees"] * bool(self.shares[1]) + ["networks"] * NETWORK_COUNT * bool(
            self.shares[2]
        )
        members = spread(
            _learner, [(k, x, y, task.seed + i) for i, k in enumerate(kinds)], threads=True
        )
        self.forests = [member for member in members if isinstance(member, Forest)]
        self.networks = [member for member in members if isinstance(member, Perceptron)]

    def _by_chunks(self, work: Any, frame: pd.DataFrame) -> Floats:
        columns = columns_of(frame, self.inputs)
        jobs = [(_rows(columns, slice(at, at + CHUNK)),) for at in range(0, len(frame), CHUNK)]
        return np.concatenate([np.empty(0), *spread(work, jobs, threads=True)])

    def _estimate(self, columns: ColumnArrays) -> Array:
        encoded: dict[str, Array] = {}

        def output(member: Any) -> Array:
            encoding = (member if isinstance(member, ProcessDraw) else self.processes[0]).encoding
            if (key := repr(encoding.products)) not in encoded:
                encoded[key] = encoding.encode(columns, np.float32)
            return _output(member, encoded[key])

        members: list[list[Any]] = [self.processes, self.forests, self.networks]
        groups = zip(self.shares, members, strict=True)
        parts = [share * np.mean([*map(output, group)], axis=0) for share, group in groups if share]
        return np.asarray(np.sum(parts, axis=0))

    def _doubt(self, columns: ColumnArrays) -> Array:
        return self.processes[0].doubt(self.processes[0].encoding.encode(columns, np.float32))

    def predict(self, frame: pd.DataFrame) -> Floats:
        estimate = self.centre + self.spread * self._by_chunks(self._estimate, frame)
        return np.exp(estimate) if self.logged else estimate

    def interval(self, frame: pd.DataFrame, estimate: Floats) -> tuple[Floats, Floats]:
        half = self.spread * self.width * self._by_chunks(self._doubt, frame) ** 0.5
        if self.logged:
            return estimate * np.exp(-half), estimate * np.exp(half)
        return estimate - half, estimate + half

    def reads_labels(self) -> bool:
        return False

    def state(self) -> State:
        return {
            "scale": [self.logged, self.centre, self.spread, self.width],
            "shares": self.shares,
            "processes": self.processes,
            "forests": [forest.state() for forest in self.forests],
            "networks": [network.state() for network in self.networks],
        }

    def restore(self, state: State) -> None:
        self.logged, self.centre, self.spread, self.width = state["scale"]
        self.shares = np.array(state["shares"], dtype=float)
        arrays = ("projection", "anchors", "weights", "slopes")
        self.processes = [
            ProcessDraw(
                encoding=msgspec.convert(saved["encoding"], Encoding),
                noise=saved["noise"],
                **{name: np.array(saved[name], dtype=np.float32) for name in arrays},
            )
            for saved in state["processes"]
        ]
        self.forests = [Forest.restore(saved) for saved in state["forests"]]
        self.networks = [Perceptron.restore(saved) for saved in state["networks"]]

    def notes(self) -> list[str]:
        members = zip(KINDS, self.shares, self.errors, strict=True)
        listed = ", ".join(
            f"{kind} {share:.0%} ({f'{error:.1%}' if self.logged else f'{error:.3g}'})"
            for kind, share, error in members
        )
        notes = [f"Shares, with each member's cross-validated error: {listed}."]
        encodings = [process.encoding for process in self.processes]
        if found := sorted({e.spelt(product) for e in encodings for product in e.products}):
            notes.append(f"The target changes sharply with {'; '.join(found)}.")
        return notes
