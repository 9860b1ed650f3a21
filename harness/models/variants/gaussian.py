"""A Gaussian process for variant spaces, with its kernel drawn by Hamiltonian Monte Carlo.

The kernel adds a trend (a line, and a curve in each parameter) to a Matérn 3/2 term whose metric
is a sparse mix of many candidate directions; see `Encoding.directions`. On a few hundred points
the single most likely kernel overfits, and an average over draws does not.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from harness.core.arrays import Array
from harness.models.variants.encoding import (
    POWERS,
    ColumnArrays,
    Encoding,
    Product,
    knots_of,
    ramps,
)

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# For each family of directions: the typical sum of its weights, and the deviation of their logs.
PRIORS = {
    "plain": (1.0, 2.0),
    "step": (0.1, 2.0),
    "level": (0.02, 2.0),
    "pair": (0.1, 2.5),
    "triple": (0.02, 2.5),
    "quadruple": (0.05, 2.5),
}
# The typical log of each variance, and its deviation.
MATERN, NOISE, LINE, CURVE = (-1.0, 1.5), (-6.0, 2.0), (0.0, 2.0), (-5.0, 2.0)
JITTER = 1e-5
LEAPFROG_STEPS = 8
MAX_PRODUCT_CURVES = 3


@dataclass(frozen=True)
class Covariance:
    """One kernel: a Matérn term on projected points, and a linear trend."""

    projection: Array
    trend: Array
    """The variance of each coordinate's slope."""
    matern: float
    noise: float

    def between(self, a: Array, b: Array) -> Array:
        """Return the covariance of each row of `a` with each row of `b`."""
        shape = matern(next(distances(a @ self.projection, b @ self.projection)))
        return np.asarray(self.matern * shape + a @ (b * self.trend).T + 1)

    def whitener(self, x: Array) -> Array:
        """Return the inverse of the Cholesky factor of the covariance of measurements at `x`."""
        from scipy.linalg.lapack import dtrtri

        factor = np.linalg.cholesky(self.between(x, x) + self.noise * np.eye(len(x)))
        return np.asarray(dtrtri(factor, lower=True)[0])

    def posterior(self, x: Array, whitener: Array, y: Array, at: Array) -> tuple[Array, Array]:
        """Return the mean and the standard deviation, without noise, at each of `at`."""
        half = self.between(at, x) @ whitener.T
        variance = self.matern + at**2 @ self.trend + 1 - np.einsum("ij,ij->i", half, half)
        return half @ (whitener @ y), np.sqrt(variance.clip(1e-12))


def distances(a: Array, b: Array, block: int = 2**40, *, squared: bool = False) -> Iterator[Array]:
    """Yield the distances from the rows of `a` to those of `b`, about `block` at a time."""
    left = np.ones((len(a), a.shape[1] + 2), a.dtype)
    left[:, :-2], left[:, -2] = a, np.einsum("ij,ij->i", a, a)
    right = np.vstack([-2 * b.T, np.ones(len(b), b.dtype), np.einsum("ij,ij->i", b, b)])
    step = max(1, block // len(b))
    for start in range(0, len(a), step):
        squares = left[start : start + step] @ right
        yield squares if squared else np.sqrt(np.abs(squares, out=squares), out=squares)


def matern(r: Array) -> Array:
    """Return (1 + r) exp(-r), in place."""
    decay = np.negative(r)
    r += 1
    r *= np.exp(decay, out=decay)
    return r


class Chain:
    """A Markov chain over kernels. It goes on from where it was when the data grow."""

    def __init__(
        self, encoding: Encoding, rng: np.random.Generator, *, products: bool = True
    ) -> None:
        self.encoding, self._rng = encoding, rng
        families = {
            f: rows for f, rows in encoding.directions().items() if products or f not in POWERS
        }
        directions = np.vstack(list(families.values()))
        self._count, self._coordinates = directions.shape
        self._outer_products = _outer_products(directions)
        self._outer_products_by_cell = self._outer_products.T
        priors = [
            (np.log(PRIORS[family][0] / len(rows)), PRIORS[family][1])
            for family, rows in families.items()
            for _ in rows
        ]
        sizes = [encoding.width, *encoding.ramp_counts]
        self._group = np.repeat(np.arange(len(sizes)), sizes)
        priors += [MATERN, NOISE, LINE, *[CURVE] * len(encoding.ramp_counts)]
        self._prior_mean, self._prior_sd = np.array(priors).T
        self._logs = self._prior_mean.copy()
        self._step = 0.1

    def kernel(self) -> Covariance:
        """Return the kernel at which the chain stands."""
        metric, trend, values = self._unpack(self._logs)
        scales, axes = np.linalg.eigh(metric)
        amplitude, noise = values[self._count : self._count + 2].tolist()
        return Covariance(axes * np.sqrt(scales.clip(0)), trend, amplitude, noise + JITTER)

    def optimise(self, x: Array, y: Array, evaluations: int) -> None:
        """Start afresh from a likely kernel.

        The weights move as square roots under a lasso penalty: on the scale of logs, a direction
        that starts small has no gradient to grow by.
        """
        from scipy.optimize import minimize

        n, centre, deviation = self._count, self._prior_mean, self._prior_sd

        def energy(point: Array) -> tuple[float, Array]:
            roots, rest = point[:n], (point[n:] - centre[n:]) / deviation[n:]
            weights = roots**2 + 1e-10
            loss, gradient = self._negative_log_likelihood(np.r_[np.log(weights), point[n:]], x, y)
            sizes = np.sqrt(weights + 1e-3)
            gradient[:n] = gradient[:n] * 2 * roots / weights + 2 * roots / sizes
            gradient[n:] += rest / deviation[n:]
            return loss + 2 * sizes.sum() + rest @ rest / 2, gradient

        start = np.r_[np.exp(centre[:n] / 2 + 0.3 * self._rng.normal(size=n)), centre[n:]]
        top = minimize(energy, start, method="L-BFGS-B", jac=True, options={"maxfun": evaluations})
        self._logs = np.r_[np.log(top.x[:n] ** 2 + np.exp(centre[:n]) / 4), top.x[n:]]

    def sample(self, x: Array, y: Array, moves: int) -> None:
        """Take so many steps of Hamiltonian Monte Carlo."""

        def energy(logs: Array) -> tuple[float, Array]:
            loss, gradient = self._negative_log_likelihood(logs, x, y)
            z = (logs - self._prior_mean) / self._prior_sd
            return loss + z @ z / 2, gradient + z / self._prior_sd

        potential, gradient = energy(self._logs)
        for _ in range(moves):
            logs, new_gradient = self._logs, gradient
            momentum = self._rng.normal(size=len(logs))
            hamiltonian = potential + momentum @ momentum / 2
            step = self._prior_sd * self._step * self._rng.uniform(0.7, 1.3)
            step[self._count : self._count + 2] /= 2  # the data pin these two much more tightly
            for _ in range(LEAPFROG_STEPS):
                momentum = momentum - step / 2 * new_gradient
                logs = logs + step * momentum
                new_potential, new_gradient = energy(logs)
                momentum = momentum - step / 2 * new_gradient
            accepted = (
                np.log(self._rng.random()) < hamiltonian - new_potential - momentum @ momentum / 2
            )
            if accepted:
                self._logs, potential, gradient = logs, new_potential, new_gradient
            self._step = min(0.5, self._step * (1.1 if accepted else 0.75))

    def _unpack(self, logs: Array) -> tuple[Array, Array, Array]:
        values = np.exp(logs.clip(-25, 6))
        cells = self._outer_products_by_cell @ values[: self._count]
        metric = 3 * cells.reshape(self._coordinates, self._coordinates)
        return metric, values[self._count + 2 :][self._group], values

    def _negative_log_likelihood(self, logs: Array, x: Array, y: Array) -> tuple[float, Array]:
        """Return the negative log marginal likelihood and its gradient."""
        from scipy.linalg.lapack import dpotrf, dpotri

        metric, trend, values = self._unpack(logs)
        amplitude, noise = values[self._count : self._count + 2]
        inner = x @ metric @ x.T
        lengths = inner.diagonal()
        r = np.sqrt(np.abs(lengths[:, None] + lengths - 2 * inner))
        decay = np.exp(-r)
        shape = (1 + r) * decay
        covariance = amplitude * shape + x @ (x * trend).T + 1
        covariance.flat[:: len(x) + 1] += noise + JITTER
        factor, failed = dpotrf(covariance.T, lower=True, overwrite_a=True)
        if failed:
            return 1e12, np.zeros(len(logs))
        log_determinant = np.log(factor.diagonal()).sum()
        triangle, _ = dpotri(factor, lower=True, overwrite_c=True)
        inverse = triangle + triangle.T
        inverse.flat[:: len(x) + 1] /= 2
        weights = inverse @ y
        pull = inverse - np.outer(weights, weights)
        decay *= pull
        scatter = x.T @ (decay @ x) - (x.T * decay.sum(1)) @ x
        gradient = np.r_[
            3 * amplitude * (self._outer_products @ scatter.ravel()),
            np.vdot(pull, shape),
            pull.trace(),
            np.bincount(self._group, (x * (pull @ x)).sum(0)),
        ]
        return float(y @ weights / 2 + log_determinant), gradient * values / 2


def _outer_products(directions: Array) -> "csr_array":
    """Return each direction's outer product with itself as a row. It is sparse, as they are."""
    from scipy.sparse import csr_array

    count, width = directions.shape
    used = [np.flatnonzero(direction) for direction in directions]
    cells = [np.add.outer(at * width, at).ravel() for at in used]
    values = [np.outer(row[at], row[at]).ravel() for row, at in zip(directions, used, strict=True)]
    starts = np.cumsum([0, *map(len, cells)])
    return csr_array((np.concatenate(values), np.concatenate(cells), starts), (count, width**2))


def start_chain(
    encoding: Encoding,
    columns: ColumnArrays,
    y: Array,
    rng: np.random.Generator,
    evaluations: int = 60,
) -> Chain:
    """Return a chain at a likely kernel, after giving a curve to each product that earns one.

    The first attempt is from a metric without products, which cannot have half explained one away.
    """
    for attempt in itertools.count():
        chain, x = Chain(encoding, rng, products=attempt > 0), encoding.encode(columns)
        chain.optimise(x, y, evaluations if attempt else evaluations // 2)
        if len(encoding.products) == MAX_PRODUCT_CURVES:
            break
        if product := _best_product(encoding, columns, y, chain.kernel().whitener(x)):
            encoding = msgspec.structs.replace(encoding, products=[*encoding.products, product])
        elif attempt:
            break
    return chain


def _best_product(
    encoding: Encoding, columns: ColumnArrays, y: Array, whitener: Array
) -> Product | None:
    """Find a cliff, such as a tile outgrowing a cache, that is likelier than chance would make."""
    logs, residual = encoding.logs(columns), whitener @ y
    variances = np.array([[0.003], [0.03], [0.3]])
    best, best_gain = None, 1.0
    for family in encoding.exponents().values():
        for powers in family:
            values = powers @ logs
            levels = knots_of(values.round(6))
            if len(levels) < 3 or any(p.powers == powers.tolist() for p in encoding.products):
                continue
            basis = whitener @ (ramps(values, levels).T - 0.5)
            scales, axes = np.linalg.eigh(basis.T @ basis)
            fits = (residual @ basis @ axes) ** 2 * variances / (1 + variances * scales)
            gain = (fits - np.log1p(variances * scales)).sum(1).max() / 2 - np.log(len(family))
            if gain > best_gain:
                best, best_gain = Product(powers.tolist(), levels.tolist()), gain
    return best
