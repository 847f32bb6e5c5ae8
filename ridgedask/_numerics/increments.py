"""A profile from its increments g(end) − g(start), by least squares in a spline space."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.interpolate import BSpline

from ridgedask._numerics import Array
from ridgedask._numerics.noise import rms

DEGREE = 7
# Increments for each coefficient of the finest spline; the surplus measures the residual.
OVERSAMPLING = 1.5
# Up to this many coefficients, dense matrices are quicker than sparse ones.
_DENSE = 100


@dataclass(frozen=True)
class ProfileFit:
    profile: BSpline
    residual: float  # as an estimate of one increment's error
    error: float  # the RMS error of g that this residual causes
    score: float  # generalised cross-validation


def crowd_ends(even: Array) -> Array:
    """Evenly spaced points of [−1, 1], moved a little toward the ends, where splines need more."""
    return 0.7 * even + 0.3 * np.sin(np.pi / 2 * even)


def _fit(start: Array, end: Array, increments: Array, reach: float, size: int) -> ProfileFit:
    degree = min(DEGREE, size - 1)
    # Not-a-knot ends: a knot for each coefficient's worth of data keeps the fit stable there.
    inner = crowd_ends(np.linspace(-1, 1, size))[(DEGREE + 1) // 2 : -(DEGREE + 1) // 2]
    knots = reach * np.pad(inner, degree + 1, constant_values=(-1, 1))
    n, points = len(start), np.clip(np.concatenate([end, start]), -reach, reach)
    values = BSpline.design_matrix(points, knots, degree)
    if size <= _DENSE:
        values = values.toarray()
    design = values[:n] - values[n:]
    normal = design.T @ design
    normal = normal.toarray() if scipy.sparse.issparse(normal) else normal
    # Increments leave a constant free; and next to a corner of a box they can all be very short.
    normal += np.trace(normal) / size * (1 / size + 1e-15 * size * np.eye(size))
    factor = scipy.linalg.cho_factor(normal, check_finite=False)

    # The other right-hand sides are pure noise, and show what a residual does to g.
    right = np.column_stack([increments, np.random.default_rng(0).standard_normal((n, 4))])
    solution = np.zeros((size, 5))
    for _ in range(2):  # the second pass wins back the digits that the normal equations lose
        gradient = design.T @ (right - design @ solution)
        solution += scipy.linalg.cho_solve(factor, gradient, check_finite=False)
    spare = n - size + 1
    residual = float(np.linalg.norm(increments - design @ solution[:, 0])) / np.sqrt(spare)
    response = float(rms(np.std(values @ solution[:, 1:], axis=0)))
    coefficients = solution[:, 0] - BSpline(knots, solution[:, 0], degree)(0.0)
    profile = BSpline(knots, coefficients, degree)
    return ProfileFit(profile, residual, residual * response, residual / np.sqrt(spare))


def fit_increments(table: Array, reach: float, good_enough: float) -> ProfileFit:
    """From rows (start, end, increment), g on [−reach, reach] with g(0) = 0.

    Unless the finest spline is ``good_enough``, coarser ones are tried for as long as
    cross-validation prefers them. That is all the smoothing there is.
    """
    start, end, increments = table.T
    size = int(len(start) / OVERSAMPLING)
    best = _fit(start, end, increments, reach, size)
    while best.residual > good_enough and (size := int(size / 1.4)) >= 3:
        coarser = _fit(start, end, increments, reach, size)
        if coarser.score > 1.5 * best.score:
            break
        best = min(best, coarser, key=lambda fit: fit.score)
    return best
