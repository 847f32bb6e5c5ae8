"""Symmetric k×k matrices as columns of half the length, with the Frobenius inner product kept.

Row j of a matrix contributes its entries (j, j + o mod k) for o = 0 … ⌊k/2⌋. That meets every pair
once, like the upper triangle, but every row has the same width, so equal chunks of Y hold equal
numbers of Hessian rows and cost equal numbers of queries. Entries that stand for two are scaled by
√2. For even k the last offset meets its pairs twice, and is not scaled.
"""

import numpy as np

from ridgedask._linalg import Array


def width(k: int) -> int:
    return k // 2 + 1


def packed_length(k: int) -> int:
    return k * width(k)


def weights(k: int) -> Array:
    """(width,) the scale of each offset."""
    offsets = np.arange(width(k))
    return np.where(2 * offsets % k == 0, 1.0, np.sqrt(2))


def partners(k: int, rows: Array | int) -> Array:
    """(..., width) the columns that each of ``rows`` contributes."""
    return (np.asarray(rows)[..., None] + np.arange(width(k))) % k


def pack(matrices: Array) -> Array:
    """(n, k, k) -> (packed_length, n)"""
    n, k, _ = matrices.shape
    rows = np.arange(k)
    return (matrices[:, rows[:, None], partners(k, rows)] * weights(k)).reshape(n, -1).T


def unpack(packed: Array, k: int) -> Array:
    """(packed_length, n) -> (n, k, k)"""
    rows = np.arange(k)
    half = np.zeros((packed.shape[1], k, k))
    half[:, rows[:, None], partners(k, rows)] = packed.T.reshape(-1, k, width(k)) * (weights(k) / 2)
    return half + half.transpose(0, 2, 1)


def wrapped(vectors: Array) -> Array:
    """(n, k) -> (k + width, n), in which the partners of every row are one slice."""
    k = vectors.shape[1]
    return np.ascontiguousarray(vectors.T[np.arange(k + width(k)) % k])


def outer_band(u: Array, k: int, rows: range) -> Array:
    """The packed entries of matrix rows ``rows`` of u⊗u, for each column of the wrapped ``u``."""
    w, scale = width(k), weights(k)[:, None]
    band = np.empty((len(rows), w, u.shape[1]))
    for entries, j in zip(band, rows, strict=True):
        np.multiply(u[j : j + w], u[j], out=entries)
        entries *= scale
    return band.reshape(-1, u.shape[1])


def add_products(band: Array, u: Array, k: int, rows: range, out: Array) -> None:
    """Add to the wrapped ``out`` this band's share of X u, for each column's own X and u."""
    w, scale = width(k), weights(k)[:, None] / 2
    for entries, j in zip(band.reshape(len(rows), w, -1), rows, strict=True):
        entries *= scale
        out[j] += np.einsum("on,on->n", entries, u[j : j + w])
        entries *= u[j]
        out[j : j + w] += entries


def unwrapped(sums: Array, k: int) -> Array:
    """(k + width, n) -> (n, k), adding up the rows that stand for the same index."""
    vectors = sums[:k].copy()
    vectors[: width(k)] += sums[k:]
    return vectors.T
