"""A space of symmetric matrices whose basis is streamed and never held.

The orthonormal basis is U = Y T, with Y the packed samples and T = V Σ⁻¹ from their PCA. Every
operation is one pass over the bands of Y, with one GEMM a band for the whole batch.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from ridgedask._linalg import Array, packing

# Yields the matrix rows of each band and its packed entries, (len(rows)·width, n).
Bands = Callable[[], Iterable[tuple[range, Array]]]


@dataclass(frozen=True)
class MatrixSpace:
    k: int
    bands: Bands
    transform: Array | None = None  # T, (n, m); None if the bands hold U itself
    # Scores are computed with cancellation; a fall below this share of one is not a fall.
    rounding: ClassVar[float] = 1e-9

    @classmethod
    def spanned_by(cls, basis: Array, k: int) -> Self:
        """The space of an orthonormal basis (packed_length, m) that fits in memory."""
        return cls(k, lambda: [(range(k), basis)])

    def restricted(self, subspace: Array) -> Self:
        """The span of the orthonormal columns of ``subspace`` (m, r), in coefficients."""
        transform = subspace if self.transform is None else self.transform @ subspace
        return replace(self, transform=transform)

    def _entries(self, rows: range) -> slice:
        return slice(rows.start * packing.width(self.k), rows.stop * packing.width(self.k))

    def _project(self, band_of: Callable[[range], Array]) -> Array:
        products: Array | float = 0.0
        for rows, band in self.bands():
            products += band.T @ band_of(rows)
        return np.asarray(products) if self.transform is None else self.transform.T @ products

    def _mix(self, coefficients: Array) -> Array:
        return coefficients if self.transform is None else self.transform @ coefficients

    def coefficients(self, packed: Array) -> Array:
        """(packed_length, n) -> (m, n), the coefficients of the projections."""
        return self._project(lambda rows: packed[self._entries(rows)])

    def elements(self, coefficients: Array) -> Array:
        """(m, n) -> (packed_length, n)"""
        mix = self._mix(coefficients)
        return np.concatenate([band @ mix for _, band in self.bands()])

    # In the next two, no matrix is formed beyond one band, so a large batch needs little memory.

    def rank_one_coefficients(self, vectors: Array) -> Array:
        """(n, k) -> (n, m), the coefficients of P(u⊗u) for each row u."""
        u = packing.wrapped(vectors)
        return self._project(lambda rows: packing.outer_band(u, self.k, rows)).T

    def products(self, coefficients: Array, vectors: Array) -> Array:
        """(n, m), (n, k) -> (n, k), each row's element of the space times that row's vector."""
        u = packing.wrapped(vectors)
        mix, products = self._mix(coefficients.T), np.zeros_like(u)
        for rows, band in self.bands():
            packing.add_products(band @ mix, u, self.k, rows, products)
        return packing.unwrapped(products, self.k)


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
