"""The Newton step that joint diagonalisation and refinement share.

If the true directions are (I + E)·Â, with E small and zero on the diagonal, then a mixed
derivative or difference along the dual vectors b̂ᵢ and b̂ⱼ is pᵢⱼEᵢⱼ + qᵢⱼEⱼᵢ + O(E²), with known p
and q. A few of them give each pair (Eᵢⱼ, Eⱼᵢ) by a 2×2 least-squares problem of its own.
"""

import numpy as np

from ridgedask._linalg import Array

# The linearisation holds while ‖E‖ stays below this; it is also the prior deviation of an entry.
TRUST = 0.5
# The median of the square of a standard normal variable.
_MEDIAN_SQUARE = 0.455


class PairEquations:
    """The normal equations of all pairs at once."""

    def __init__(self, m: int) -> None:
        self.own = np.zeros((m, m))  # the diagonal entry for Eᵢⱼ
        self.cross = np.zeros((m, m))
        self.right = np.zeros((m, m))
        self._squares, self._count = 0.0, 0

    def add(self, p: Array, q: Array, measured: Array) -> None:
        """One equation p[i,j]·Eᵢⱼ + q[i,j]·Eⱼᵢ = measured[i,j] for each ordered pair (i, j)."""
        self.own += p * p + (q * q).T
        mixed = p * q
        self.cross += mixed + mixed.T
        self.right += p * measured + (q * measured).T
        real = (p != 0) | (q != 0)
        np.fill_diagonal(real, False)
        self._squares += float(np.sum(measured[real] ** 2))
        self._count += int(real.sum())

    def residual(self, correction: Array) -> float | None:
        """The noise of an equation as the fit shows it; None with too few equations to spare."""
        spare = self._count - correction.size + len(correction)
        if spare < max(10, correction.size):
            return None
        return float(np.sqrt(max(self._squares - np.sum(correction * self.right), 0) / spare))

    def solve(self, noise: float) -> tuple[Array, Array]:
        """E and the variance of its entries, if each equation has this noise.

        A pair that the equations do not separate gets no correction and the prior's variance.
        """
        size = max(float(self.own.max()), noise**2, 1e-300)
        own, cross, right = self.own / size, self.cross / size, self.right / size
        variance = noise**2 / size
        own = own * (1 + 1e-14) + (variance / TRUST**2 + 1e-100)
        determinant = own * own.T - cross**2
        correction = (own.T * right - cross * right.T) / determinant
        variances = variance * own.T / determinant
        np.fill_diagonal(correction, 0)
        np.fill_diagonal(variances, 0)
        return correction, variances


def trusted(correction: Array) -> Array:
    """Scale down the rows and columns that are too large, and then the whole, to ‖E‖ ≤ TRUST."""
    rows, columns = (np.linalg.norm(correction, axis=axis) / TRUST for axis in (1, 0))
    correction = correction / np.maximum(1, np.maximum.outer(rows, columns))
    if np.linalg.norm(correction) <= TRUST:
        return correction
    v = columns + 1e-3
    for _ in range(8):  # power steps: the norm is needed only roughly
        v = correction.T @ (correction @ (v / np.linalg.norm(v)))
    return correction / max(1, np.sqrt(np.linalg.norm(v)) / TRUST)


def signal_share(ratios: Array) -> Array:
    """Wiener's factor for corrections whose squares are ``ratios`` times those of their noise.

    It is 0 below 2: the noise is known only roughly, and may be far larger than the error.
    """
    return np.where(ratios > 2, 1 - 1 / np.maximum(ratios, 1), 0.0)


def clear_part(correction: Array, variances: Array, directions: Array) -> Array:
    """(m, d) what stands clear of the noise in E·Â, judged along each singular vector of Â.

    Noise in E moves every row mostly along the leading singular vectors, and can swamp it there.
    Along the trailing ones, which the dual basis magnifies, the same row is measured well.
    """
    left, sizes, axes = np.linalg.svd(directions, full_matrices=False)
    stretch = np.vecdot(correction @ directions, directions)  # changes no direction
    moves = (correction - np.diag(stretch)) @ left
    squares = moves**2 / np.maximum(variances @ left**2, 1e-300)
    # A vector that stands out among later ones which do not has done so by chance.
    ratios = np.minimum.accumulate(np.median(squares, axis=0)[::-1])[::-1] / _MEDIAN_SQUARE
    return moves * (sizes * signal_share(ratios)) @ axes
