"""Profiles from their increments g(end) − g(start), by least squares in a spline space."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import BSpline

from ridgedask._linalg import Array, rms

DEGREE = 7
# Increments for each coefficient of the finest spline; the surplus measures the residual.
OVERSAMPLING = 1.5
# Entries of the design matrices that are solved in one batch.
_BATCH_ENTRIES = 2**19
_NOISE_TRIALS = 4


@dataclass(frozen=True)
class ProfileFit:
    profile: BSpline
    residual: float  # as an estimate of one increment's error
    error: float  # the RMS error of g that this residual causes
    score: float  # generalised cross-validation


def crowd_ends(even: Array) -> Array:
    """Evenly spaced points of [−1, 1], moved a little toward the ends, where splines need more."""
    return 0.7 * even + 0.3 * np.sin(np.pi / 2 * even)


def _fit(tables: Array, reaches: Array, size: int) -> list[ProfileFit]:
    (m, n, _), degree = tables.shape, min(DEGREE, size - 1)
    # Not-a-knot ends: a knot for each coefficient's worth of data keeps the fit stable there.
    inner = crowd_ends(np.linspace(-1, 1, size))[(DEGREE + 1) // 2 : -(DEGREE + 1) // 2]
    knots = np.pad(inner, degree + 1, constant_values=(-1, 1))
    points = np.clip(tables[:, :, :2] / reaches[:, None, None], -1, 1)
    values = BSpline.design_matrix(points.ravel(), knots, degree, extrapolate=True).toarray()
    design = np.diff(values.reshape(m, n, 2, size), axis=2)[:, :, 0]
    normal = design.mT @ design
    # Increments leave a constant free; and next to a corner of a box they can all be very short.
    normal += np.einsum("mii->m", normal)[:, None, None] * (1 / size**2 + 1e-15 * np.eye(size))

    # The other right-hand sides are pure noise, and show what a residual does to g.
    noise = np.random.default_rng(0).standard_normal((n, _NOISE_TRIALS))
    right = np.concatenate([tables[:, :, 2:], np.tile(noise, (m, 1, 1))], axis=2)
    solution = np.linalg.solve(normal, design.mT @ right)
    # A second pass wins back the digits that the normal equations lose.
    solution += np.linalg.solve(normal, design.mT @ (right - design @ solution))
    spare = n - size + 1
    residuals = np.linalg.norm((right - design @ solution)[:, :, 0], axis=1) / np.sqrt(spare)
    responses = rms(np.std(values.reshape(m, 2 * n, size) @ solution[:, :, 1:], axis=1), axis=1)
    series = solution[:, :, 0]
    series = series - BSpline(knots, series.T, degree)(0.0)[:, None]
    return [
        ProfileFit(BSpline.construct_fast(reach * knots, c, degree), r, r * gain, r / spare**0.5)
        for reach, c, r, gain in zip(reaches, series, residuals, responses, strict=True)
    ]


def _fit_batch(tables: Array, reaches: Array, good_enough: float) -> list[ProfileFit]:
    size = int(tables.shape[1] / OVERSAMPLING)
    best = _fit(tables, reaches, size)
    rough = [i for i, fit in enumerate(best) if fit.residual > good_enough]
    while rough and (size := int(size / 1.4)) >= 3:
        coarser = dict(zip(rough, _fit(tables[rough], reaches[rough], size), strict=True))
        rough = [i for i in rough if coarser[i].score <= 1.5 * best[i].score]
        for i in rough:
            best[i] = min(best[i], coarser[i], key=lambda fit: fit.score)
    return best


def fit_increments(tables: Array, reaches: Array, good_enough: float) -> list[ProfileFit]:
    """From ``tables`` (m, n, 3) of (start, end, increment), each g on ±reach with g(0) = 0.

    Unless the finest spline's residual is ``good_enough``, coarser ones are tried for as long as
    cross-validation prefers them. That is all the smoothing there is.
    """
    batch = max(1, _BATCH_ENTRIES // tables.shape[1] ** 2)
    batches = (slice(i, i + batch) for i in range(0, len(tables), batch))
    return [fit for i in batches for fit in _fit_batch(tables[i], reaches[i], good_enough)]
