"""Searches for the rank-1 matrices a⊗a of a space (FVD §6), a batch of them at a time."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from ridgedask._decomposition.matrix_space import MatrixSpace
from ridgedask._decomposition.pair_space import PairSpace
from ridgedask._linalg import Array, packing
from ridgedask._linalg.directions import unit_rows

# Secant pairs that each ascent keeps.
_HISTORY = 6
# Longest move on the sphere, so that an extrapolated step stays in its basin.
_LONGEST_MOVE = 0.7


@dataclass(frozen=True)
class Ascent:
    vectors: Array  # (n, k)
    coefficients: Array  # (n, m) of P(u⊗u); their norm is the score, 1 at a true direction
    projections: Array  # (n,)
    converged: Array  # (n,)


def _dominant(matrix: Array) -> tuple[float, Array]:
    """The eigenpair of largest absolute value."""
    values, vectors = scipy.linalg.eigh(matrix, driver="evd", check_finite=False)
    end = 0 if -values[0] > values[-1] else -1
    return values[end], vectors[:, end]


def leading_vectors(packed: Array, k: int, whitening: Array | None = None) -> Array:
    """Algorithm 6.1 for each packed matrix X: (packed_length, n) -> (n, k).

    With a whitening W (r, k) it is applied to W X Wᵀ, and gives (n, r). The directions are
    orthogonal there, so the leading eigenvector of any matrix of the space is one of them.
    """
    matrices = (packing.unpack(column[:, None], k)[0] for column in packed.T)
    if whitening is not None:
        matrices = (whitening @ matrix @ whitening.T for matrix in matrices)
    return np.array([_dominant(matrix)[1] for matrix in matrices])


def amplify_leading(
    space: MatrixSpace, coefficients: Array, gamma: float, max_steps: int, tolerance: float
) -> tuple[Array, Array]:
    """Algorithm 6.2, X ← P Π_γ(X), from the columns of ``coefficients`` (m, n).

    Π_γ(X) is X + (γ − 1) λ₁ u₁⊗u₁, normalised. Returns the last coefficients and the number of
    steps of each search, which ends when X moves by less than ``tolerance``.
    """
    current = coefficients / np.linalg.norm(coefficients, axis=0)
    steps, active = np.zeros(current.shape[1]), np.arange(current.shape[1])
    while active.size and steps.max() < max_steps:
        packed = space.elements(current[:, active])
        for column in packed.T:
            value, u = _dominant(packing.unpack(column[:, None], space.k)[0])
            column += (gamma - 1) * value * packing.pack(np.outer(u, u)[None])[:, 0]
        new = space.coefficients(packed)
        new /= np.linalg.norm(new, axis=0)
        moves = np.linalg.norm(new - current[:, active], axis=0)
        current[:, active] = new
        steps[active] += 1
        active = active[moves > tolerance]
    return current, steps


def _dot(u: Array, v: Array) -> Array:
    return np.sum(u * v, axis=-1, keepdims=True)


def _quasi_newton(slope: Array, moves: Array, changes: Array) -> Array:
    """L-BFGS's two loops. Pairs (history, n, k) stand newest first, and unused ones are zero."""
    curvature = _dot(moves, changes)
    weight = np.divide(1, curvature, out=np.zeros_like(curvature), where=curvature > 0)
    step, shares = slope.copy(), []
    for s, y, w in zip(moves, changes, weight, strict=True):
        shares.append(w * _dot(s, step))
        step -= shares[-1] * y
    for s, y, w, share in zip(moves[::-1], changes[::-1], weight[::-1], shares[::-1], strict=True):
        step += (share - w * _dot(y, step)) * s
    return step


def ascend(
    space: MatrixSpace | PairSpace, starts: Array, max_steps: int, tolerance: float
) -> Ascent:
    """Maximise ‖P(u⊗u)‖ on the sphere from each row of ``starts``.

    The plain step, u ← P(u⊗u) u, is Algorithm 6.2 with γ → ∞ and a power step for the
    eigenvector. It crawls between nearly parallel directions, so L-BFGS extrapolates it. A step
    that lowers the score is halved. A search ends when its step is shorter than ``tolerance``.
    """
    n, k = starts.shape
    u, step, slope = unit_rows(starts), np.zeros((n, k)), np.zeros((n, k))
    moves, changes = np.zeros((2, _HISTORY, n, k))
    score, projections, active = np.full(n, -1.0), np.zeros(n), np.arange(n)
    coefficients = np.empty((n, 0))
    for count in range(max_steps):
        trial = unit_rows(u[active] + step[active])
        found = space.rank_one_coefficients(trial)
        if count == 0:
            coefficients = np.empty_like(found)
        projections[active] += 1
        squares = np.maximum(_dot(found, found), 1e-300)
        rose = squares[:, 0] >= score[active] * (1 - space.rounding)
        step[active[~rose]] /= 2

        up, trial = active[rose], trial[rose]
        new_slope = np.zeros_like(trial)
        # 1 − score² is the squared distance of u⊗u from the space. A start that is already close
        # enough needs no slope, which is half of the work.
        far = np.abs(1 - squares[rose, 0]) + space.rounding > tolerance**2
        if far.any():
            products = space.products(found[rose][far], trial[far])
            new_slope[far] = products / squares[rose][far] - trial[far]
        new_slope -= _dot(new_slope, trial) * trial
        if count > 0:
            moves[1:, up], changes[1:, up] = moves[:-1, up], changes[:-1, up]
            moves[0, up], changes[0, up] = trial - u[up], slope[up] - new_slope
            # Where the score is not concave, the history says nothing about the maximum.
            convex = up[_dot(moves[0, up], changes[0, up])[:, 0] <= 0]
            moves[:, convex] = changes[:, convex] = 0
        u[up], slope[up] = trial, new_slope
        score[up], coefficients[up] = squares[rose, 0], found[rose]
        proposal = _quasi_newton(new_slope, moves[:, up], changes[:, up])
        proposal -= _dot(proposal, trial) * trial
        step[up] = proposal / np.maximum(1, np.sqrt(_dot(proposal, proposal)) / _LONGEST_MOVE)

        active = active[np.linalg.norm(step[active], axis=1) > tolerance]
        if not active.size:
            break
    converged = np.isin(np.arange(n), active, invert=True)
    return Ascent(unit_rows(u + step * converged[:, None]), coefficients, projections, converged)
