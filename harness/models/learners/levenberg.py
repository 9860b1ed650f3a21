"""A small perceptron, started by Nguyen and Widrow's rule and trained by Levenberg-Marquardt.

Hidden units are tanh and the output is linear. Inputs have one column a row of data, so that each
weight's row of the Jacobian is contiguous.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from harness.core.arrays import Array, Floats

FIRST_DAMPING = 1e-3
MAX_DAMPING = 1e10
PATIENCE = 6
MAX_EPOCHS = 1000
# The Jacobian is built for this many of its values at a time, which bounds memory.
JACOBIAN_VALUES = 2**20


def weight_count(sizes: Sequence[int]) -> int:
    """Return the number of weights and biases of a network with these `sizes`."""
    return sum((inputs + 1) * units for inputs, units in pairwise([*sizes, 1]))


class Network(msgspec.Struct, frozen=True):
    """A perceptron with one output."""

    sizes: tuple[int, ...]
    """The number of inputs, then the units in each hidden layer."""
    weights: Floats
    """Layer by layer and unit by unit: the weights, then the bias."""

    @classmethod
    def initial(cls, sizes: Sequence[int], random: np.random.Generator) -> Self:
        """Spread the units' active regions over the inputs' cube (Nguyen and Widrow, 1990)."""
        layers = []
        for inputs, units in pairwise(sizes):
            length = 0.7 * units ** (1 / inputs)
            weights = random.uniform(-1, 1, (units, inputs))
            weights *= length / np.linalg.norm(weights, axis=1, keepdims=True)
            layers.append(np.column_stack([weights, random.uniform(-length, length, units)]))
        layers.append(random.uniform(-0.5, 0.5, sizes[-1] + 1))
        return cls(tuple(sizes), np.concatenate([layer.ravel() for layer in layers]))

    def layers(self, dtype: DTypeLike) -> list[Array]:
        """Return each layer's weights: a row for each unit, with its bias last."""
        weights, layers, start = self.weights.astype(dtype), [], 0
        for inputs, units in pairwise([*self.sizes, 1]):
            end = start + units * (inputs + 1)
            layers.append(weights[start:end].reshape(units, -1))
            start = end
        return layers

    def activations(self, inputs: Array) -> list[Array]:
        """Return the inputs, then each layer's outputs."""
        activations = [inputs]
        for depth, layer in enumerate(self.layers(inputs.dtype), 1):
            summed = np.dot(layer[:, :-1], activations[-1])
            summed += layer[:, -1:]
            activations.append(np.tanh(summed, out=summed) if depth < len(self.sizes) else summed)
        return activations

    def output(self, inputs: Array) -> Array:
        """Return the estimate for each column of `inputs`."""
        output: Array = self.activations(inputs)[-1][0]
        return output

    def jacobian(self, activations: Sequence[Array]) -> Array:
        """Return the output's derivatives: one row a weight, one column a row of data."""
        rows, dtype = activations[0].shape[1], activations[0].dtype
        jacobian = np.empty((len(self.weights), rows), dtype)
        slope, end = np.ones((1, rows), dtype), len(self.weights)
        for layer, below in zip(self.layers(dtype)[::-1], activations[-2::-1], strict=True):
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
    tolerance: float = 0.0,
) -> tuple[Network, int]:
    """Minimise the squared errors plus `decay` times the squared weights, or until `goal`.

    With validation rows, stop after six epochs that fail to beat the best error on them by the
    share `tolerance`, and return the best network. Also return the number of epochs run.
    """

    def evaluate(candidate: Network) -> tuple[list[Array], Array, float]:
        activations = candidate.activations(inputs)
        errors = target - activations[-1][0]
        return (
            activations,
            errors,
            float(errors @ errors) + decay * float(candidate.weights @ candidate.weights),
        )

    activations, errors, loss = evaluate(network)
    damping, best, least, failures, epoch = FIRST_DAMPING, network, np.inf, 0, 0
    while epoch < epochs and failures < PATIENCE and loss > goal:
        hessian, gradient = _normal_equations(network, activations, errors)
        gradient -= decay * network.weights
        diagonal = hessian.diagonal() + decay
        while damping <= MAX_DAMPING:
            np.fill_diagonal(hessian, diagonal + damping)
            if (step := _solve(hessian, gradient)) is not None:
                candidate = Network(network.sizes, network.weights + step)
                if (outcome := evaluate(candidate))[2] < loss:
                    break
            damping *= 10
        else:
            break
        network, (activations, errors, loss) = candidate, outcome
        damping, epoch = max(damping / 10, 1e-12), epoch + 1
        if validation is not None:
            residuals = validation[1] - network.output(validation[0])
            error = float(residuals @ residuals)
            failures = 0 if error < least * (1 - tolerance) else failures + 1
            if error < least:
                best, least = network, error
    return network if validation is None else best, epoch


def _normal_equations(
    network: Network, activations: Sequence[Array], errors: Array
) -> tuple[Floats, Floats]:
    count = len(network.weights)
    hessian, gradient = np.zeros((count, count)), np.zeros(count)
    step = max(512, JACOBIAN_VALUES // count)
    for start in range(0, len(errors), step):
        jacobian = network.jacobian(
            [activation[:, start : start + step] for activation in activations]
        )
        hessian += jacobian @ jacobian.T
        gradient += jacobian @ errors[start : start + step]
    return hessian, gradient


def _solve(hessian: Array, gradient: Array) -> Array | None:
    """Solve by Cholesky. With little damping, rounding can make that fail."""
    from scipy.linalg.lapack import dposv

    _, step, failed = dposv(hessian.T, gradient, lower=True)
    return None if failed else np.asarray(step)
