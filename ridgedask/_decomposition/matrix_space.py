"""A space of symmetric matrices whose basis is only ever passed over.

The orthonormal basis is U = Y T, with Y the packed samples and T = V Σ⁻¹ from their PCA. Every
operation is one pass over the bands of Y, with one GEMM a band for the whole batch.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from ridgedask._linalg import Array, packing
from ridgedask._linalg.bands import Bands


def _matrix_rows(k: int, rows: slice) -> range:
    return range(rows.start // packing.width(k), rows.stop // packing.width(k))


# In the next two, no matrix is formed beyond one band, so a large batch needs little memory.


def _rank_one_products(k: int, u: Array, rows: slice, band: Array) -> Array:
    return band.T @ packing.outer_band(u, k, _matrix_rows(k, rows))


def _matrix_products(k: int, mix: Array, u: Array, rows: slice, band: Array) -> Array:
    products = np.zeros_like(u)
    packing.add_products(band @ mix, u, k, _matrix_rows(k, rows), products)
    return products


@dataclass(frozen=True)
class MatrixSpace:
    k: int
    bands: Bands  # each holds whole rows of the matrices
    transform: Array | None = None  # T, (n, m); None if the bands hold U itself
    # Scores are computed with cancellation; a fall below this share of one is not a fall.
    rounding: ClassVar[float] = 1e-9

    def restricted(self, subspace: Array) -> Self:
        """The span of the orthonormal columns of ``subspace`` (m, r), in coefficients."""
        transform = subspace if self.transform is None else self.transform @ subspace
        return replace(self, transform=transform)

    def _in_basis(self, products: Array) -> Array:
        return products if self.transform is None else self.transform.T @ products

    def _mix(self, coefficients: Array) -> Array:
        return coefficients if self.transform is None else self.transform @ coefficients

    def coefficients(self, packed: Array) -> Array:
        """(packed_length, n) -> (m, n), the coefficients of the projections."""
        return self._in_basis(self.bands.products(packed.T).T)

    def elements(self, coefficients: Array) -> Array:
        """(m, n) -> (packed_length, n)"""
        return self.bands.combinations(self._mix(coefficients).T).T

    def rank_one_coefficients(self, vectors: Array) -> Array:
        """(n, k) -> (n, m), the coefficients of P(u⊗u) for each row u."""
        share = partial(_rank_one_products, self.k, packing.wrapped(vectors))
        return self._in_basis(self.bands.total(share)).T

    def products(self, coefficients: Array, vectors: Array) -> Array:
        """(n, m), (n, k) -> (n, k), each row's element of the space times that row's vector."""
        mix, u = self._mix(coefficients.T), packing.wrapped(vectors)
        share = partial(_matrix_products, self.k, mix, u)
        return packing.unwrapped(self.bands.total(share), self.k)


@dataclass(frozen=True)
class WarpedSpace(MatrixSpace):
    """The matrices W X W for a symmetric W, whose directions are W a. The bands still hold the X,
    so a pass costs no more, and ``transform`` has to make the warped matrices orthonormal."""

    warp: Array = field(kw_only=True)

    def _warped(self, packed: Array) -> Array:
        warped = np.empty_like(packed)
        for old, new in zip(packed.T, warped.T, strict=True):
            matrix = self.warp @ packing.unpack(old[:, None], self.k) @ self.warp
            new[:] = packing.pack(matrix)[:, 0]
        return warped

    def coefficients(self, packed: Array) -> Array:
        return super().coefficients(self._warped(packed))

    def elements(self, coefficients: Array) -> Array:
        return self._warped(super().elements(coefficients))

    def rank_one_coefficients(self, vectors: Array) -> Array:
        return super().rank_one_coefficients(vectors @ self.warp)

    def products(self, coefficients: Array, vectors: Array) -> Array:
        return super().products(coefficients, vectors @ self.warp) @ self.warp
