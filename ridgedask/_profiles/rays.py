"""Profiles of a wide network, m > d, from the values of f on lines through the centre.

There is no dual basis to isolate one ridge. But on line l, f(t pₗ) = Σⱼ Gⱼ(Cₗⱼ t) with |Cₗⱼ| ≤ 1,
and Tₙ(c t) = cⁿ Tₙ(t) + terms of lower degree. So the Chebyshev coefficients of the Gⱼ solve a
block triangular system, from the highest degree down, whose diagonal blocks are the entrywise
powers of C. These have full rank from degree 2 on, because the aⱼ⊗aⱼ are independent.
"""

import math
from contextlib import suppress
from functools import lru_cache

import numpy as np
import scipy.fft
import scipy.linalg
from numpy.polynomial import chebyshev
from scipy.sparse import csr_array
from scipy.sparse.linalg import splu

from ridgedask._linalg import Array

# An entry of a block below this is rounding. With few enough above it in a row, a block is sparse.
_NEGLIGIBLE, _SPARSE = 1e-18, 30
# Degrees that share one pass over C, which takes as long for these as for one.
_GROUP = 12


def lobatto_nodes(degree: int) -> Array:
    return np.cos(np.pi * np.arange(degree + 1) / degree)


def chebyshev_series(values: Array) -> Array:
    """The coefficients of the polynomial through each row of ``values`` at the Lobatto nodes."""
    series = scipy.fft.dct(values, type=1) / (values.shape[-1] - 1)
    series[..., [0, -1]] /= 2
    return series


@lru_cache(maxsize=2 * _GROUP)
def _dilation(n: int) -> Array:
    """S with Tₙ(c t) = Σ S[r, s] Tᵣ(c) Tₛ(t), for the r and s of n's parity. By that parity, a
    quarter of a grid determines them, and its length may be one that suits the FFT."""
    size = scipy.fft.next_fast_len(n // 2 + 1, real=True)
    nodes = np.cos(np.pi * (np.arange(size) + 0.5) / (2 * size))
    table = np.cos(n * np.arccos(np.outer(nodes, nodes)))
    series = scipy.fft.dctn(table, type=4 if n % 2 else 2)[: n // 2 + 1, : n // 2 + 1] / size**2
    if not n % 2:
        series[0] /= 2
        series[:, 0] /= 2
    return series


def _moments(cosines: Array, coupling: Array, weights: Array, n: int) -> Array:
    """(r, lines, columns): (coupling∘Tᵣ(C)) @ weights for r = n mod 2, n mod 2 + 2 … n."""
    moments = np.empty((n // 2 + 1, len(cosines), weights.shape[1]))
    height = max(1, 2**15 // cosines.shape[1])  # rows whose recurrence stays in the cache
    for top in range(0, len(cosines), height):
        c, factor = cosines[top : top + height], coupling[top : top + height]
        twice_t2 = 4 * c * c - 2
        before, current = (c * factor, c * factor) if n % 2 else (twice_t2 / 2 * factor, +factor)
        scratch = np.empty_like(c)
        for moment in moments:
            moment[top : top + height] = current @ weights
            np.subtract(np.multiply(twice_t2, current, out=scratch), before, out=before)
            before, current = current, before
    return moments


def _solve(block: csr_array, right: Array) -> Array:
    if block.shape[0] == block.shape[1]:
        with suppress(np.linalg.LinAlgError, RuntimeError):  # each solver's word for singular
            if block.nnz < _SPARSE * block.shape[0] < block.shape[0] ** 2 / 10:
                return splu(block.tocsc()).solve(right)
            return np.linalg.solve(block.toarray(), right)
    return scipy.linalg.lstsq(block.toarray(), right, 1e-9, lapack_driver="gelsy")[0]


def _solve_group(cosines: Array, coupling: Array, series: Array, degrees: Array) -> Array:
    """(m, len(degrees)) the coefficients of a few neighbouring degrees, from the highest down.

    The part of Tₙ(c t) along Tₛ(t) is below cˢ·(n choose (n − s)/2). For high degrees that leaves
    few entries of C to reckon with, and the rest can wait for one pass for the whole group.
    """
    top, low = degrees[0], degrees[-1]
    lines, ridges = np.nonzero(
        np.abs(cosines) > (_NEGLIGIBLE / math.comb(top, (top - low) // 2)) ** (1 / low)
    )
    c, factor = cosines[lines, ridges], coupling[lines, ridges]
    left, found = series[:, degrees], np.empty((cosines.shape[1], len(degrees)))
    powers = chebyshev.chebvander(c, top)[:, top % 2 :: 2] if len(degrees) > 1 else None
    for i, n in enumerate(degrees):
        block = csr_array((factor * c**n, (lines, ridges)), shape=cosines.shape)
        found[:, i] = _solve(block, left[:, i])
        if powers is not None:
            parts = powers[:, : n // 2 + 1] @ _dilation(n)[:, degrees[i + 1 :] // 2]
            weights = csr_array(
                (factor * found[ridges, i], (lines, np.arange(len(c)))), shape=(len(left), len(c))
            )
            left[:, i + 1 :] -= weights @ parts
    return found


def separate(cosines: Array, series: Array, parity: int, coupling: Array | float = 1.0) -> Array:
    """The coefficients (m, degrees) of one parity, from those of the lines (lines, degrees).

    Line l sees ridge j times ``coupling[l, j]``. Degrees 0 and 1 are left at zero: only the sum of
    the profiles' affine parts is determined. It stops at coefficients so large that the lines are
    lost in their rounding.
    """
    series, profiles = series.copy(), np.zeros((cosines.shape[1], series.shape[1]))
    largest = np.abs(series).max() / np.finfo(float).eps
    factors = np.broadcast_to(coupling, cosines.shape)
    degrees = np.arange(2 + parity, series.shape[1], 2)[::-1]
    while degrees.size:
        top = degrees[0]
        few = np.sum(np.abs(cosines) > _NEGLIGIBLE ** (1 / top) / 2) < _SPARSE * 4 * len(cosines)
        group, degrees = np.split(degrees, [min(_GROUP, 1 + top // 16) if few else 1])
        profiles[:, group] = _solve_group(cosines, factors, series, group)
        if np.abs(profiles[:, group]).max() > largest:
            break
        for n, moments in zip(
            group, _moments(cosines, factors, profiles[:, group], top).T, strict=True
        ):
            series[:, parity : n + 1 : 2] -= moments[:, : n // 2 + 1] @ _dilation(n)
    return profiles
