"""How far directions move under resampling, and two ways to be stable yet not identified."""

import numpy as np
from numpy.polynomial.polynomial import polyfit, polyval

from ridgedask._linalg import Array
from ridgedask._linalg.directions import direction_errors, unit_rows
from ridgedask._methods.fit.penalised_splines import SplineModel

# Resampled directions that stay this close have stayed in one minimum, and there the error falls
# as the root of the number of rows.
_ONE_MINIMUM = 0.2
# The cosine of two ridges, and the correlation of their nonlinear parts. Pairs that imitated
# products in trials were all beyond 0.93 and −0.7.
_CLOSE, _OPPOSED = 0.9, -0.5
FARTHEST = np.sqrt(2)


def standard_errors(
    directions: Array, folds: Array, covariances: Array, change: Array, share: float
) -> Array:
    """(m,) estimates of min ‖â ± a‖ for the unit vectors along ``directions @ change``.

    The larger of two estimates. The jackknife over ``folds`` (K, m, k), each fitted without a
    K-th of the rows, sees rival minima and uneven noise. The least-squares ``covariances``
    (m, k, k) see flat valleys, along which no fold would move. Both come from this ``share`` of
    the rows that the final directions use.
    """
    weights = directions @ change
    moves = np.array([direction_errors(fold @ change, weights) for fold in folds])
    jackknife = (len(folds) - 1) * np.mean(moves**2, axis=0)
    spread, unit = change.T @ covariances @ change, unit_rows(weights)
    across = np.trace(spread, axis1=1, axis2=2) - np.einsum("mi,mij,mj->m", unit, spread, unit)
    errors = np.sqrt(np.maximum(jackknife, across / np.sum(weights**2, axis=1)))
    return np.minimum(errors * np.where(errors < _ONE_MINIMUM, np.sqrt(share), 1), FARTHEST)


def cancelling(model: SplineModel, z: Array) -> Array:
    """(m,) which ridges have a close neighbour whose profile works against their own.

    A product h(a·x)·(b·x) is no sum of ridges, but is the limit of two whose directions merge
    while their profiles grow and cancel. Every resample stops at about the same point on that
    way, where the penalty begins to bite, so such a pair looks stable.
    """
    curves = np.empty((len(model.bases), model.coefficients[..., 0].size * len(z)))
    for i, t in enumerate(model.directions @ z.T):
        values = model.bases[i](t) @ model.coefficients[..., model.columns(i)].T
        curves[i] = (values.T - polyval(t, polyfit(t, values, 1))).ravel()
    products = curves @ curves.T
    sizes = np.sqrt(np.diag(products))
    close = np.abs(model.directions @ model.directions.T) > _CLOSE
    return (close & (products < _OPPOSED * np.outer(sizes, sizes))).any(axis=1)


def dependent(directions: Array, errors: Array) -> bool:
    """Whether the unit ``directions`` may be linearly dependent, given their ``errors``."""
    m, d = directions.shape
    return m > d or bool(np.linalg.svd(directions, compute_uv=False)[-1] < 2 * errors.max())
