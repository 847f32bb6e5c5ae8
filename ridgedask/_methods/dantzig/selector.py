"""The matrix Dantzig selector, TC (5):  min ‖X‖_*  subject to  ‖Φ*(y − ΦX)‖ ≤ λ.

With A = Φ*Φ and b = Φ*y, it is the saddle point of ‖X‖_* + ⟨Z, b − AX⟩ − λ‖Z‖_*, and its dual is
max ⟨b, Z⟩ − λ‖Z‖_* subject to ‖AZ‖ ≤ 1. Chambolle and Pock's primal-dual iteration needs only
products with Φ and Φ*, and SVDs of matrices of X's shape.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from ridgedask._linalg import Array
from ridgedask._methods.dantzig.bernoulli import Bernoulli

# √(1 + δ₁) of Lemma 1, with δ₁ at √2 − 1, the most that Theorem 1 allows.
ISOMETRY = 2**0.25
# Any relaxation below 2 converges; this one about halves the steps.
_RELAXATION = 1.8
# Lanczos reaches ‖A‖ from below, for a random Φ within 2% in this many steps.
_LANCZOS_STEPS, _NORM_MARGIN = 16, 1.05


@dataclass(frozen=True)
class Selection:
    matrix: Array
    converged: bool
    steps: int
    error: float  # the larger of the constraint's excess and the duality gap, over ‖Φ*y‖


def lemma_1_threshold(
    curvature_bound: float, epsilon: float, dim: int, n_points: int, n_measurements: int
) -> float:
    """λ = C₂ ε d m_X √(1 + δ₁) / (2√m_Φ)"""
    return curvature_bound * epsilon * dim * n_points * ISOMETRY / (2 * n_measurements**0.5)


def _shrink(matrix: Array, by: float) -> tuple[Array, float]:
    """The proximal map of by·‖·‖_*, and the nuclear norm of the result."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    values = np.maximum(values - by, 0)
    return (left * values) @ right, float(values.sum())


def _spectral(matrix: Array) -> float:
    return float(np.linalg.norm(matrix, 2))


def _largest_eigenvalue(normal: Callable[[Array], Array], shape: tuple[int, int]) -> float:
    """Of the semidefinite operator ``normal``, by Lanczos from a fixed, generic start."""
    vector = np.random.default_rng(0).standard_normal(shape)
    vector /= np.linalg.norm(vector)
    previous, diagonal, off_diagonal = np.zeros(shape), [], [0.0]
    for _ in range(min(_LANCZOS_STEPS, vector.size)):
        image = normal(vector)
        diagonal.append(float(np.vdot(vector, image)))
        image -= diagonal[-1] * vector + off_diagonal[-1] * previous
        off_diagonal.append(float(np.linalg.norm(image)))
        if off_diagonal[-1] == 0:
            break
        previous, vector = vector, image / off_diagonal[-1]
    return float(eigvalsh_tridiagonal(diagonal, off_diagonal[1:-1])[-1])


def dantzig_selector(
    phi: Bernoulli,
    y: Array,
    shape: tuple[int, int],
    threshold: float,
    tolerance: float,
    patience: int,
) -> Selection:
    """Solve (5) for X of ``shape``, with λ = ``threshold``.

    Φ acts on X flattened row by row, and is near an isometry on matrices of low rank. The iteration
    ends when the constraint's excess and the duality gap are both below ``tolerance``·‖Φ*y‖, or
    when the larger of them has not halved in ``patience`` steps.
    """

    def normal(matrix: Array) -> Array:
        return phi.adjoint(phi.apply(matrix.ravel())).reshape(shape)

    b = phi.adjoint(y).reshape(shape)
    scale = _spectral(b)
    if scale <= threshold:
        return Selection(np.zeros(shape), True, 0, 0.0)
    # X and Z now both have a norm near 1, so one step size serves both.
    b, threshold = b / scale, threshold / scale
    size = 1 / (_NORM_MARGIN * _largest_eigenvalue(normal, shape))
    state = np.zeros((4, *shape))
    best, least, steps = state[0].copy(), np.inf, 0
    mark, deadline = np.inf, patience
    while least > tolerance and steps < deadline:
        x, z, ax, az = state
        new_x, primal = _shrink(x + size * az, size)
        new_ax = normal(new_x)
        new_z, z_norm = _shrink(z + size * (b - 2 * new_ax + ax), size * threshold)
        new_az = normal(new_z)
        dual = (np.vdot(b, new_z) - threshold * z_norm) / max(1.0, _spectral(new_az))
        error = max(_spectral(b - new_ax) - threshold, abs(primal - dual))
        if error < least:
            best, least = new_x, error
        state += _RELAXATION * (np.array([new_x, new_z, new_ax, new_az]) - state)
        steps += 1
        if error < mark / 2:
            mark, deadline = error, steps + patience
    return Selection(scale * best, bool(least <= tolerance), steps, float(least))
