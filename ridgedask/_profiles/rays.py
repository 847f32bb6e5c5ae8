"""Profiles of a wide network, m > d, from the values of f on lines through the centre.

There is no dual basis to isolate one ridge. But on line l, f(t pₗ) = Σⱼ Gⱼ(Cₗⱼ t) with |Cₗⱼ| ≤ 1,
and Tₙ(c t) = cⁿ Tₙ(t) + terms of lower degree. So the Chebyshev coefficients of the Gⱼ solve a
block triangular system, from the highest degree down, whose diagonal blocks are the entrywise
powers of C. These have full rank from degree 2 on, because the aⱼ⊗aⱼ are independent.
"""

import numpy as np
import scipy.fft
import scipy.linalg

from ridgedask._linalg import Array


def lobatto_nodes(degree: int) -> Array:
    return np.cos(np.pi * np.arange(degree + 1) / degree)


def chebyshev_series(values: Array, axis: int = -1) -> Array:
    """The coefficients of the polynomial through ``values`` at the Lobatto nodes."""
    series = np.moveaxis(scipy.fft.dct(values, type=1, axis=axis), axis, 0)
    series /= len(series) - 1
    series[[0, -1]] /= 2
    return np.moveaxis(series, 0, axis)


def _dilation(n: int) -> Array:
    """S with Tₙ(c t) = Σ S[r, s] Tᵣ(c) Tₛ(t), for the r and s of n's parity."""
    nodes = lobatto_nodes(n)
    table = np.cos(n * np.arccos(np.outer(nodes, nodes)))
    return chebyshev_series(chebyshev_series(table, 0), 1)[n % 2 :: 2, n % 2 :: 2]


def _moments(cosines: Array, weights: Array, n: int) -> Array:
    """Tᵣ(C) @ weights for r = n mod 2, n mod 2 + 2 … n, as columns."""
    moments = np.empty((len(cosines), n // 2 + 1))
    height = max(1, 2**15 // cosines.shape[1])  # rows whose recurrence stays in the cache
    for top in range(0, len(cosines), height):
        c = cosines[top : top + height]
        twice_t2 = 4 * c * c - 2
        before, current = (c.copy(), c.copy()) if n % 2 else (twice_t2 / 2, np.ones_like(c))
        scratch = np.empty_like(c)
        for column in range(moments.shape[1]):
            moments[top : top + height, column] = current @ weights
            np.subtract(np.multiply(twice_t2, current, out=scratch), before, out=before)
            before, current = current, before
    return moments


def separate(cosines: Array, series: Array, parity: int) -> Array:
    """The coefficients (m, degrees) of one parity, from those of the lines (lines, degrees).

    Degrees 0 and 1 are left at zero: only the sum of the profiles' affine parts is determined.
    """
    series, profiles = series.copy(), np.zeros((cosines.shape[1], series.shape[1]))
    for n in range(2 + parity, series.shape[1], 2)[::-1]:
        block = np.abs(cosines) ** n * (np.sign(cosines) if parity else 1)
        block[np.abs(block) < 1e-30] = 0  # denormal numbers are slow
        if block.shape[0] == block.shape[1]:
            profiles[:, n] = np.linalg.solve(block, series[:, n])
        else:
            profiles[:, n] = scipy.linalg.lstsq(block, series[:, n], 1e-9, lapack_driver="gelsy")[0]
        series[:, parity : n + 1 : 2] -= _moments(cosines, profiles[:, n], n) @ _dilation(n)
    return profiles
