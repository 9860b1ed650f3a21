"""The search over network shapes of Da Costa et al. (2020)."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from harness.core.arrays import Array, Indices
from harness.core.progress import CountDone
from harness.models.learners import levenberg
from harness.models.learners.levenberg import Network, weight_count
from harness.models.parallel import parallel_map

Shape = tuple[int, ...]

SHAPES: tuple[Shape, ...] = (
    *((1,), (5,), (10,), (10, 5)),
    *((15,), (15, 5), (15, 10)),
    *((20,), (20, 5), (20, 10), (20, 15)),
)
TRAINING, VALIDATION = 0.7, 0.85
# Outside the paper's procedure, a validation error must fall by this share to count as better.
TOLERANCE = 1e-3
# With fewer values than this in a Jacobian, starting processes takes longer than the fits.
SMALL_FIT = 30_000


class Ensemble(msgspec.Struct, frozen=True):
    """The networks that were kept of one shape."""

    shape: Shape
    error: float
    """The mean squared error on test rows, in the scaled target: a median over the repeats."""
    networks: list[Network]

    def output(self, inputs: Array) -> Array:
        """Return the median of the networks' outputs."""
        return np.median([net.output(inputs) for net in self.networks], axis=0)


@dataclass(frozen=True)
class TopologySearch:
    """Every shape and set of inputs meets the same divisions of the rows."""

    target: Array
    groups: Indices
    """Rows of one group are all trained on, all stopped by, or all tested on."""
    shapes: Sequence[Shape]
    repeats: int
    as_paper: bool
    seed: int

    def __call__(self, inputs: Array, progress: CountDone | None = None) -> Ensemble:
        """Fit every shape, and return the networks of the best."""

        def size(shape: Shape) -> int:
            return weight_count((len(inputs), *shape))

        shapes = sorted(self.shapes, key=size, reverse=True)  # the longest jobs start first
        jobs = [(self, inputs, shape, repeat) for shape in shapes for repeat in range(self.repeats)]
        small = size(shapes[0]) * len(self.target) * len(jobs) < SMALL_FIT * 110
        fits = iter(parallel_map(_fit, jobs, threads=small, progress=progress))
        ensembles = {}
        for shape in shapes:
            errors, networks = zip(*(next(fits) for _ in range(self.repeats)), strict=True)
            if self.as_paper:
                best = networks[int(np.argmin(errors))]
                ensembles[shape] = Ensemble(shape, float(np.mean(errors)), [best])
            else:
                ensembles[shape] = Ensemble(shape, float(np.median(errors)), list(networks))
        preferred = self.shapes[::-1] if self.as_paper else shapes[::-1]
        return min((ensembles[shape] for shape in preferred), key=lambda result: result.error)

    def divide(self, repeat: int) -> tuple[Indices, Indices, Indices]:
        """Return training, validation and test rows: about 70, 15 and 15 in a hundred."""
        sizes = np.bincount(self.groups)
        order = np.random.default_rng([self.seed, repeat]).permutation(len(sizes))
        middles = (np.cumsum(sizes[order]) - sizes[order] / 2) / len(self.groups)
        parts = np.digitize(middles, [TRAINING, VALIDATION])
        parts[0], parts[-1] = 0, 2
        parts[max(1, (parts < 2).sum() - 1) if len(parts) > 2 else -1] = 1
        part = parts[np.argsort(order)][self.groups]
        train, stop, test = (np.flatnonzero(part == k) for k in range(3))
        return train, stop if len(stop) else train, test if len(test) else stop


def _fit(search: TopologySearch, inputs: Array, shape: Shape, repeat: int) -> tuple[float, Network]:
    train, stop, test = ((inputs.take(r, axis=1), search.target[r]) for r in search.divide(repeat))
    start = Network.initial(
        (len(inputs), *shape), np.random.default_rng([search.seed, repeat, *shape])
    )
    tolerance = 0 if search.as_paper else TOLERANCE
    fitted, _ = levenberg.fit(start, *train, stop, tolerance=tolerance)
    return float(np.mean((fitted.output(test[0]) - test[1]) ** 2)), fitted
