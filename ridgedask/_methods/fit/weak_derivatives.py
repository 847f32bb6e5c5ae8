"""Weak gradients, FVD (2.11), and weak Hessians, FVD (4.9), as sums over rows.

Test function j is φⱼ = ψ(νⱼ·z)·q·p, with q and p as in `densities`. For ψ = exp and a Gaussian p
these would be the Gaussians shifted by νⱼ; ψ is a logistic function, which follows exp where the
rows are and is bounded, as (2.9) requires.

Each function returns one row for each test function: the sum for ∫φⱼ, and then the sums for the
derivative. It does so for the even and the odd rows apart, whose difference shows the error.
"""

import numpy as np

from ridgedask._linalg import Array
from ridgedask._linalg.directions import unit_rows
from ridgedask._methods.fit.densities import Density
from ridgedask._model.activations import ACTIVATIONS

# |ν|. Longer shifts tell the ridges apart better, but weigh down all but exp(−|ν|²) of the rows.
_SHIFT_LENGTH = 0.7
# ψ levels off where ν·z passes this, which is over four deviations out.
_CEILING = 3.0
_HALVES = (slice(0, None, 2), slice(1, None, 2))


def draw_shifts(rng: np.random.Generator, n_pairs: int, k: int) -> Array:
    """(2·n_pairs, k) the νⱼ, in opposite pairs."""
    shifts = _SHIFT_LENGTH * unit_rows(rng.standard_normal((n_pairs, k)))
    return np.vstack([shifts, -shifts])


def _logistic(shifts: Array, z: Array) -> Array:
    """(J, n) ψ(νⱼ·z)"""
    return ACTIVATIONS["logistic"](shifts @ z.T - _CEILING)


def gradient_sums(density: Density, shifts: Array, z: Array, y: Array) -> Array:
    """(2, J, 1 + k): Σ φⱼ/p, and −Σ y ∇φⱼ/p."""
    sums = []
    for half in _HALVES:
        base = density.weight(z[half], np.eye(z.shape[1]), second=False)
        psi, values = _logistic(shifts, z[half]), base.window * y[half]
        gradient = psi @ (values[:, None] * base.score)
        gradient += ((psi - psi**2) @ values)[:, None] * shifts
        sums.append(np.column_stack([psi @ base.window, -gradient]))
    return np.array(sums)


def hessian_sums(density: Density, basis: Array, shifts: Array, z: Array, y: Array) -> Array:
    """(2, J, 1 + k²): Σ φⱼ/p, and Σ y ∇²φⱼ/p along the rows of ``basis``, as ``shifts`` are."""
    sums = []
    for half in _HALVES:
        base = density.weight(z[half], basis, second=True)
        psi, values = _logistic(shifts @ basis, z[half]), base.window * y[half]
        slope, pull = psi - psi**2, values[:, None] * base.score
        second = pull[:, :, None] * base.score[:, None, :] + values[:, None, None] * base.curvature
        mixed = slope @ pull + ((slope * (0.5 - psi)) @ values)[:, None] * shifts
        cross = mixed[:, :, None] * shifts[:, None, :]
        hessian = np.tensordot(psi, second, axes=1) + cross + cross.transpose(0, 2, 1)
        sums.append(np.column_stack([psi @ base.window, hessian.reshape(len(shifts), -1)]))
    return np.array(sums)


def averages(sums: Array) -> tuple[Array, Array]:
    """The derivative's mean under each test function (J, ·), and a draw of that mean's error."""
    mass = np.maximum(sums[..., :1].sum(axis=0), np.finfo(float).tiny)
    mean = sums[..., 1:].sum(axis=0) / mass
    even, odd = sums[..., 1:] - sums[..., :1] * mean
    return mean, (even - odd) / mass
