"""A basis of ℝᵈ that completes m given rows, in memory of order m·d.

The other d − m rows are those of Qᵀ in the rows' QR factorisation. They are never held, but come
from its reflections in the compact form Q = I − V T Vᵀ (Schreiber and Van Loan).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.linalg

from ridgedask._linalg import Array

# Of the rows that `Basis.map` forms at a time: few enough to stay in the cache.
_BATCH_ENTRIES = 2**18


@dataclass(frozen=True)
class Basis:
    """The given rows, then orthonormal ones that are orthogonal to those."""

    given: Array  # (m, d)
    left: Array  # (d − m, m); row m + j is the axis m + j, plus left[j] @ right
    right: Array  # (m, d), or (0, d) if m = d

    @classmethod
    def completing(cls, given: Array, span: Array | None = None) -> Self:
        """The reflections are those of ``span``, other rows of the same span, if it is given."""
        m, dim = given.shape
        if m in (0, dim):
            return cls(given, np.empty((dim - m, 0)), np.empty((0, dim)))
        (packed, tau), _ = scipy.linalg.qr((given if span is None else span).T, mode="raw")
        v = np.tril(packed, -1) + np.eye(dim, m)
        t = scipy.linalg.solve_triangular(
            tau[:, None] * (v.T @ v), np.diag(tau), unit_diagonal=True
        )
        return cls(given, v[m:], -t.T @ v.T)

    def rows(self, indices: Array) -> Array:
        """(n, d) as a new array."""
        m, dim = self.given.shape
        if (held := indices < m).all():
            return self.given[indices]
        if held.any():
            rows = np.empty((len(indices), dim))
            rows[held], rows[~held] = self.given[indices[held]], self.rows(indices[~held])
            return rows
        distinct, places = np.unique(indices, return_inverse=True)
        rows = self.left[distinct - m] @ self.right
        rows[np.arange(len(distinct)), distinct] += 1
        return rows if np.array_equal(distinct, indices) else rows[places]

    def map(self, function: Callable[[Array, Array], Array], start: int, stop: int) -> Array:
        """function(indices, rows) for a few rows at a time, joined along its last axis."""
        indices = np.arange(start, stop)
        n_batches = -(-len(indices) * self.given.shape[1] // _BATCH_ENTRIES)
        batches = np.array_split(indices, max(1, min(n_batches, len(indices))))
        return np.concatenate([function(batch, self.rows(batch)) for batch in batches], axis=-1)

    def outside(self, vectors: Array) -> Array:
        """(..., d) -> (..., d − m) the products with the rows that were not given."""
        return vectors[..., len(self.given) :] + vectors @ self.right.T @ self.left.T

    def from_outside(self, weights: Array) -> Array:
        """(..., d − m) -> (..., d) those rows, combined."""
        vectors = weights @ self.left @ self.right
        vectors[..., len(self.given) :] += weights
        return vectors
