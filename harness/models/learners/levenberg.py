"""A small perceptron, started by Nguyen and Widrow's rule and trained by Levenberg-Marquardt.

Hidden units are tanh and the output is linear. Inputs have one column a row of data, so that each
weight's row of the Jacobian is contiguous.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from harness.core.arrays import Array

FIRST_DAMPING = 1e-3
MAX_DAMPING = 1e10
PATIENCE = 6
MAX_EPOCHS = 1000
# The Jacobian is built for this many of its values at a time, which bounds memory.
JACOBIAN_VALUES = 2**20


def weight_count(sizes: Sequence[int]) -> int:
    return sum((inputs + 1) * units for inputs, units in pairwise([*sizes, 1]))


@dataclass(frozen=True)
class Network:
    sizes: tuple[int, ...]
    """The number of inputs, then the units in each hidden layer."""
    weights: NDArray[np.float64]
    """Layer by layer and unit by unit: the weights, then the bias."""

    @classmethod
    def start(cls, sizes: Sequence[int], random: np.random.Generator) -> Self:
        """Spread the units' active regions over the inputs' cube (Nguyen and Widrow, 1990)."""
        layers = []
        for inputs, units in pairwise(sizes):
            length = 0.7 * units ** (1 / inputs)
            weights = random.uniform(-1, 1, (units, inputs))
            weights *= length / np.linalg.norm(weights, axis=1, keepdims=True)
            layers.append(np.column_stack([weights, random.uniform(-length, length, units)]))
        layers.append(random.uniform(-0.5, 0.5, sizes[-1] + 1))
        return cls(tuple(sizes), np.concatenate([layer.ravel() for layer in layers]))

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        return cls(tuple(state["sizes"]), np.array(state["weights"], float))

    def layers(self, dtype: np.dtype[Any]) -> list[Array]:
        weights, layers, start = self.weights.astype(dtype), [], 0
        for inputs, units in pairwise([*self.sizes, 1]):
            layers.append(
                weights[start : (start := start + units * (inputs + 1))].reshape(units, -1)
            )
        return layers

    def signals(self, inputs: Array) -> list[Array]:
        """Return the inputs, then each layer's outputs."""
        signals = [inputs]
        for depth, layer in enumerate(self.layers(inputs.dtype), 1):
            summed = np.dot(layer[:, :-1], signals[-1])
            summed += layer[:, -1:]
            signals.append(np.tanh(summed, out=summed) if depth < len(self.sizes) else summed)
        return signals

    def output(self, inputs: Array) -> Array:
        output: Array = self.signals(inputs)[-1][0]
        return output

    def jacobian(self, signals: Sequence[Array]) -> Array:
        """Return the output's derivatives: one row a weight, one column a row of data."""
        rows, dtype = signals[0].shape[1], signals[0].dtype
        jacobian = np.empty((len(self.weights), rows), dtype)
        slope, end = np.ones((1, rows), dtype), len(self.weights)
        for layer, below in zip(self.layers(dtype)[::-1], signals[-2::-1], strict=True):
            block = jacobian[end - layer.size : end].reshape(*layer.shape, rows)
            np.multiply(slope[:, None], below, out=block[:, :-1])
            block[:, -1] = slope
            if end := end - layer.size:
                slope = np.dot(layer[:, :-1].T, slope) * (1 - below * below)
        return jacobian


def fit(
    network: Network,
    inputs: Array,
    target: Array,
    validation: tuple[Array, Array] | None = None,
    *,
    decay: float = 0.0,
    epochs: int = MAX_EPOCHS,
    goal: float = 0.0,
    progress: float = 0.0,
) -> tuple[Network, int]:
    """Minimise the squared errors plus `decay` times the squared weights, or until `goal`.

    With validation rows, stop after six epochs that fail to beat the best error on them by the
    share `progress`, and return the best network. Also return the number of epochs run.
    """

    def assess(trial: Network) -> tuple[list[Array], Array, float]:
        signals = trial.signals(inputs)
        errors = target - signals[-1][0]
        return (
            signals,
            errors,
            float(errors @ errors) + decay * float(trial.weights @ trial.weights),
        )

    signals, errors, loss = assess(network)
    damping, best, least, failures, epoch = FIRST_DAMPING, network, np.inf, 0, 0
    while epoch < epochs and failures < PATIENCE and loss > goal:
        curvature, gradient = _normal_equations(network, signals, errors)
        gradient -= decay * network.weights
        diagonal = curvature.diagonal() + decay
        while damping <= MAX_DAMPING:
            np.fill_diagonal(curvature, diagonal + damping)
            if (step := _solve(curvature, gradient)) is not None:
                trial = Network(network.sizes, network.weights + step)
                if (outcome := assess(trial))[2] < loss:
                    break
            damping *= 10
        else:
            break
        network, (signals, errors, loss) = trial, outcome
        damping, epoch = max(damping / 10, 1e-12), epoch + 1
        if validation is not None:
            misses = validation[1] - network.output(validation[0])
            error = float(misses @ misses)
            failures = 0 if error < least * (1 - progress) else failures + 1
            if error < least:
                best, least = network, error
    return network if validation is None else best, epoch


def _normal_equations(
    network: Network, signals: Sequence[Array], errors: Array
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    count = len(network.weights)
    curvature, gradient = np.zeros((count, count)), np.zeros(count)
    step = max(512, JACOBIAN_VALUES // count)
    for start in range(0, len(errors), step):
        jacobian = network.jacobian([signal[:, start : start + step] for signal in signals])
        curvature += jacobian @ jacobian.T
        gradient += jacobian @ errors[start : start + step]
    return curvature, gradient


def _solve(curvature: Array, gradient: Array) -> Array | None:
    """Solve by Cholesky. With little damping, rounding can make that fail."""
    from scipy.linalg.lapack import dposv

    _, step, failed = dposv(curvature.T, gradient, lower=True)
    return None if failed else np.asarray(step)
