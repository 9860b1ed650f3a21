"""Least squares in which weights may not be negative."""

import numpy as np

from harness.core.arrays import Floats, Mask


def least_squares(squares: Floats, products: Floats, signed: Mask) -> Floats:
    """Solve the normal equations, with no negative weight but the `signed` ones."""
    from scipy.linalg.blas import dtrsv
    from scipy.optimize import nnls

    weights = np.zeros(len(products))
    if not len(weights):
        return weights
    # With the signed weights first, the factor's last block is the problem left without them.
    order, free = np.argsort(~signed, kind="stable"), int(signed.sum())
    factor = np.linalg.cholesky(squares[np.ix_(order, order)]).T
    right = dtrsv(factor, products[order], trans=1)
    if free < len(order):
        weights[order[free:]] = nnls(factor[free:, free:], right[free:], maxiter=50 * len(order))[0]
    if free:
        rest = right[:free] - factor[:free, free:] @ weights[order[free:]]
        weights[order[:free]] = dtrsv(factor[:free, :free], rest)
    return weights
