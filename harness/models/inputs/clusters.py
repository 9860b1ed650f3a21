"""Clusters of like rows, which stand in for workloads where the data names too few."""

import numpy as np

from harness.core.arrays import Floats, Indices

CLUSTERS = 10
ROUNDS = 10


def squared_distances(points: Floats, others: Floats) -> Floats:
    """Return the squared distance from each of `points` to each of `others`."""
    squared: Floats = points @ (-2 * others.T)
    squared += np.einsum("ij,ij->i", others, others)
    squared += np.einsum("ij,ij->i", points, points)[:, None]
    return squared


def clusters(points: Floats) -> Indices:
    """Number each row's cluster, by k-means from a k-means++ start."""
    random = np.random.default_rng(0)
    centres = points[random.integers(len(points), size=1)]
    for _ in range(CLUSTERS - 1):
        gaps = np.maximum(squared_distances(points, centres).min(axis=1), 1e-12)
        centres = np.vstack([centres, points[random.choice(len(points), p=gaps / gaps.sum())]])
    for _ in range(ROUNDS):
        nearest = squared_distances(points, centres).argmin(axis=1)
        centres = np.array([points[nearest == k].mean(axis=0) for k in np.unique(nearest)])
    return np.unique(nearest, return_inverse=True)[1]
