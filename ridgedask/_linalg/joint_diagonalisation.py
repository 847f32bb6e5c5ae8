"""Directions from a few matrices Hₙ = Σᵢ dₙᵢ aᵢ⊗aᵢ with k independent aᵢ in ℝᵏ.

The generalised eigenvectors of two of them are the dual basis, but are unstable wherever two
eigenvalues come close. They serve as the start of a Newton iteration on all the matrices.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from ridgedask._linalg import Array
from ridgedask._linalg.directions import unit_rows
from ridgedask._linalg.pairs import PairEquations, trusted

_MAX_STEPS = 150
# Steps without a better misfit before the iteration gives up.
_PATIENCE = 20
# A step this far below the statistical error of its own entries changes nothing that matters.
_NEGLIGIBLE = 0.1
_WEIGHTED_STEPS = 12


@dataclass(frozen=True)
class Diagonalisation:
    directions: Array  # (k, k) unit rows
    variances: Array  # (k, k): directions[i] is off by N(0, variances[i, j]) times directions[j]
    misfit: float  # RMS off-diagonal entry in the unit dual basis, to compare with Hₙ's errors
    converged: bool
    steps: int


def pencil_start(matrices: Array, rng: np.random.Generator, definite: Array | None = None) -> Array:
    """(k, k) rows near the dual basis, from two random combinations of ``matrices`` (n, k, k)."""
    # Hessians at nearby points are nearly parallel; orthonormal ones spread the eigenvalues.
    flat = matrices.reshape(len(matrices), -1)
    sizes, axes = np.linalg.eigh(flat @ flat.T)
    # The smaller half, and whatever lies beyond the space's k dimensions, may be noise.
    kept = min(matrices.shape[1], len(matrices) // 2 + 1)
    sizes = np.maximum(sizes, sizes[-kept] + 1e-14 * sizes[-1])
    mix = rng.standard_normal((2, len(matrices))) @ (axes / np.sqrt(sizes)) @ axes.T
    first, second = np.tensordot(mix, matrices, 1)
    if definite is not None:
        return unit_rows(scipy.linalg.eigh(first, definite)[1].T)
    ridge = 1e-15 * np.linalg.norm(second) * np.eye(len(second))  # singular if m < k
    values, vectors = np.linalg.eig(np.linalg.solve(second + ridge, first))
    # Noise turns two close eigenvalues into a complex pair, whose plane is still the right one.
    return unit_rows(np.where(values.imag < 0, vectors.imag, vectors.real).T)


def _split(matrices: Array, dual: Array) -> tuple[Array, Array]:
    """The diagonals (n, k) of the B Hₙ Bᵀ, and the rest of them."""
    rotated = dual @ matrices @ dual.T
    diagonals = np.einsum("nii->ni", rotated).copy()
    np.einsum("nii->ni", rotated)[:] = 0
    return diagonals, rotated


def _newton_step(diagonals: Array, rest: Array, misfit: float) -> tuple[Array, Array]:
    n, k = diagonals.shape
    equations = PairEquations(k)
    equations.own = np.repeat(np.sum(diagonals**2, axis=0)[:, None], k, axis=1)
    equations.cross = diagonals.T @ diagonals
    equations.right = np.einsum("ni,nij->ij", diagonals, rest)
    return equations.solve(misfit * np.sqrt(n / (n - 2)))


def _corrected(dual: Array, correction: Array) -> Array:
    return unit_rows(np.linalg.solve(np.eye(len(dual)) + trusted(correction).T, dual))


def diagonalise(matrices: Array, dual: Array) -> Diagonalisation:
    """Drive the off-diagonal entries of every B Hₙ Bᵀ to zero, from the rows B of ``dual``."""
    n, k, _ = matrices.shape
    best = (np.inf, dual, np.zeros((k, k)), 0.0, 0)
    converged = False
    for step in range(1, _MAX_STEPS + 1):
        diagonals, rest = _split(matrices, dual)
        misfit = float(np.linalg.norm(rest) / np.sqrt(n * max(1, k * (k - 1))))
        correction, variances = _newton_step(diagonals, rest, misfit)
        moves, errors = np.sum(correction**2, axis=1), variances.sum(axis=1)
        converged = bool(np.all(moves <= _NEGLIGIBLE**2 * errors + 1e-26))
        # Shrinking the matrices by a nearly singular B must not pass for progress.
        relative = misfit / max(float(np.linalg.norm(diagonals)), 1e-300)
        if relative < 0.99 * best[0] or converged:
            best = (relative, dual, variances, misfit, step)
        if converged or step - best[4] >= _PATIENCE:
            break
        dual = _corrected(dual, correction)
    _, dual, variances, misfit, _ = best
    directions = np.linalg.pinv(dual).T if not converged else np.linalg.inv(dual).T
    lengths = np.linalg.norm(directions, axis=1)
    variances = variances * (lengths / lengths[:, None]) ** 2
    return Diagonalisation(directions / lengths[:, None], variances, misfit, converged, step)


def reweighted(matrices: Array, solution: Diagonalisation) -> Array:
    """(k, k) better directions, if the matrices' entries have independent errors of one size.

    Nearly parallel dual vectors share their noise, and `diagonalise` takes it for signal. These
    steps weigh the residuals by (BBᵀ)⁻¹ on both sides, capped at 1 so that they stay stable.
    """
    dual = unit_rows(np.linalg.inv(solution.directions).T)
    for _ in range(_WEIGHTED_STEPS):
        lengths = np.linalg.norm(np.linalg.inv(dual), axis=0)
        scaled = dual * lengths[:, None]
        sizes, axes = np.linalg.eigh(scaled @ scaled.T)
        weight = (axes / np.maximum(sizes, 1)) @ axes.T
        diagonals, rest = _split(matrices, scaled)
        on_diagonal = np.vecdot(weight @ rest, weight)
        shared = np.linalg.lstsq(weight**2, on_diagonal.T, rcond=1e-10)[0].T
        np.einsum("nii->ni", rest)[:] = -shared
        correction, _ = _newton_step(diagonals + shared, weight @ rest @ weight, solution.misfit)
        dual = _corrected(scaled, correction)
    return unit_rows(np.linalg.inv(dual).T)
