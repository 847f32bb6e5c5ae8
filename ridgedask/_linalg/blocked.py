"""Cholesky's factorisation in blocks, for a crew, and the QR factorisation that it gives.

A tall matrix is in parts of whole rows, which never move. Only sums of their Gram matrices do.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from ridgedask._linalg import Array
from ridgedask._linalg.crew import Crew, Promise, cut

# Narrower blocks make matrix products wait for memory.
PANEL, TILE = 128, 384
# One task factorises up to so many strips sooner than several would. Beyond, a tile has three.
_ALONE, _JOINED = 8, 3
# Of the diagonal of a Gram matrix: about its rounding, and a pivot that owes nothing to it.
_SHIFT, _CLEAR = 1e-13, 1e-3


class Factor(NamedTuple):
    """Of a Gram matrix G: diag(1/scale) G diag(1/scale) ≈ upperᵀ upper."""

    upper: Array  # in Fortran's order
    scale: Array

    def solve(self, right: Array) -> Array:
        """G⁻¹ right, for (n, r)"""
        potrs = lapack.get_lapack_funcs("potrs", [self.upper])
        scaled = np.asarray(right / self.scale[:, None], self.upper.dtype, order="F")
        return potrs(self.upper, scaled, overwrite_b=True)[0] / self.scale[:, None]


def _diagonal(strip: Array) -> Array:
    return np.diagonal(strip, strip.shape[1] - len(strip)).astype(float)


def _scale(*diagonals: Array) -> Array:
    squares = np.concatenate(diagonals)
    return np.sqrt(np.maximum(squares, 1e-30 * squares.max() + 1e-300))


def _scaled(scale: Array, jitter: float, *strips: Array) -> Array:
    """Neighbouring strips as one, with nothing above the diagonal blocks."""
    height, width = sum(map(len, strips)), strips[-1].shape[1]
    joined = np.zeros((height, width))
    for strip in strips:
        rows, columns = strip.shape
        place = joined[columns - rows - (width - height) :][:rows, :columns]
        np.multiply(strip, 1 / scale[:columns], out=place)
        place /= scale[columns - rows : columns, None]
    np.fill_diagonal(joined[:, -height:], 1 + jitter)
    return joined


def _tile(strip: Array, columns: slice) -> Array:
    return np.ascontiguousarray(strip[:, columns])


def _root(tile: Array, jitter: float) -> Array:
    """Where rounding has left the tile indefinite, its diagonal is raised until it is not."""
    factor, failed = lapack.dpotrf(tile.T)
    while failed and jitter < 1e30:
        jitter *= 100
        factor, failed = lapack.dpotrf(tile.T + jitter * np.eye(len(tile)))
    return factor.T


def _below(root: Array, tile: Array) -> Array:
    return blas.dtrsm(1, root.T, tile.T, trans_a=True).T


def _updated(tile: Array, left: Array, right: Array) -> Array:
    return tile - left @ right.T


def _factor(scale: Array, dtype: str, cuts: Sequence[slice], *tiles: Array) -> Factor:
    lower = np.zeros((len(scale),) * 2, dtype)
    places = ((rows, columns) for i, rows in enumerate(cuts) for columns in cuts[: i + 1])
    for place, tile in zip(places, tiles, strict=True):
        lower[place] = tile
    return Factor(lower.T, scale)


def strips(crew: Crew, n: int) -> list[slice]:
    """The rows of each strip of an (n, n) Gram matrix. A strip ends with its diagonal block."""
    return crew.split(n, 8.0 * n**3, TILE)


def gram_strip(table: Array, rows: slice) -> Array:
    return table[:, rows].T @ table[:, : rows.stop]


def gram(
    crew: Crew, parts: Sequence[Promise], n: int, strip: Callable[..., Array] = gram_strip
) -> list[Promise]:
    """The `strips` of the Gram matrix of n columns, whose rows are in these parts."""
    sums = (crew.total([crew.do(strip, part, rows) for part in parts]) for rows in strips(crew, n))
    return list(map(crew.keep, sums))


def cholesky(crew: Crew, gram: Sequence[Promise], n: int, jitter: float, dtype: str) -> Promise:
    """The `Factor` of a Gram matrix that may be singular, from its `strips`."""
    narrow = strips(crew, n)
    groups = cut(len(narrow), 1 if len(narrow) <= _ALONE else len(narrow) // _JOINED)
    cuts = [slice(narrow[some][0].start, narrow[some][-1].stop) for some in groups]
    scale = crew.do(_scale, *(crew.do(_diagonal, strip) for strip in gram))
    scaled = [crew.do(_scaled, scale, jitter, *gram[some]) for some in groups]
    tiles = [[crew.do(_tile, strip, c) for c in cuts[: i + 1]] for i, strip in enumerate(scaled)]
    for j, row in enumerate(tiles):
        row[j] = crew.do(_root, row[j], jitter)
        for i in range(j + 1, len(tiles)):
            tiles[i][j] = crew.do(_below, row[j], tiles[i][j])
            for k in range(j + 1, i + 1):
                tiles[i][k] = crew.do(_updated, tiles[i][k], tiles[i][j], tiles[k][j])
    return crew.do(_factor, scale, dtype, cuts, *(tile for row in tiles for tile in row))


def side_by_side(*blocks: Array) -> Array:
    return blocks[0] if len(blocks) == 1 else np.hstack(blocks)


def _solve_columns(factor: Factor, right: Array, columns: slice) -> Array:
    return factor.solve(right[:, columns]).astype(right.dtype)


def solve(crew: Crew, factor: Promise, right: Promise, shape: tuple[int, int]) -> Promise:
    """`Factor.solve`, with the columns shared out. It keeps the precision of ``right``."""
    cuts = crew.split(shape[1], 4.0 * shape[0] ** 2 * shape[1], PANEL // 2)
    return crew.do(side_by_side, *(crew.do(_solve_columns, factor, right, c) for c in cuts))


def panel_width(n: int) -> int:
    """About `PANEL`, so that n columns make an even number of equal panels."""
    return math.ceil(n / max(1, 2 * round(n / (2 * PANEL))))


def panels(crew: Crew, rows: int, n: int) -> list[slice]:
    """The columns of each task's share of a (rows, n) matrix, in whole panels."""
    cuts = crew.split(math.ceil(n / (width := panel_width(n))), 2.0 * rows * n * n)
    return [slice(some.start * width, min(n, some.stop * width)) for some in cuts]


def divided(part: Array, factor: Factor) -> Array:
    """part R⁻¹, where RᵀR is the Gram matrix."""
    return blas.dtrsm(1, factor.upper, (part / factor.scale).T, trans_a=True, overwrite_b=True).T


def _shifted_factor(crew: Crew, parts: Sequence[Promise], n: int) -> Promise:
    return crew.hold(cholesky(crew, gram(crew, parts, n), n, _SHIFT, "float64"))[0]


def orthonormalised(crew: Crew, parts: Sequence[Promise], n: int) -> tuple[list[Promise], Promise]:
    """The parts of Q = Y R⁻¹, and R as a `Factor`. Q spans what Y does, to within rounding. It is
    orthonormal if Y is well conditioned, and else better conditioned by six digits."""
    factor = _shifted_factor(crew, parts, n)
    return crew.hold(*(crew.keep(crew.do(divided, part, factor)) for part in parts)), factor


class Triangle(NamedTuple):
    """R = second·first of a QR factorisation, with singular values that are right over twelve
    decades (Fukaya and others, shifted Cholesky QR). It is never singular."""

    first: Factor
    second: Factor

    def row_lengths(self) -> Array:
        """Roughly."""
        (upper, scale), (second, more) = self
        return np.sqrt(np.einsum("ij,ij,j->i", upper, upper, scale**2)) * np.diagonal(second) * more

    def solve(self, right: Array, transposed: bool) -> Array:
        """R⁻¹ right, or R⁻ᵀ right."""
        for upper, scale in self if transposed else self[::-1]:
            right = right / scale[:, None] if transposed else right
            right = blas.dtrsm(1, upper, right, trans_a=transposed)
            right = right if transposed else right / scale[:, None]
        return right


def triangle(crew: Crew, parts: Sequence[Promise], n: int) -> Promise:
    """The `Triangle` of n columns, whose rows are in these parts."""
    parts, first = orthonormalised(crew, parts, n)
    return crew.do(Triangle, first, _shifted_factor(crew, parts, n))


def _pivots(factor: Factor) -> tuple[Array, Array]:
    return np.diagonal(factor.upper).copy(), factor.scale


def distances(crew: Crew, parts: Sequence[Promise], n: int) -> Array:
    """(n,) of each column from the span of those before it: the diagonal of R."""
    found = np.ones(n)
    for last in (False, True):
        pivots, scale = crew.get(crew.do(_pivots, factor := _shifted_factor(crew, parts, n)))[0]
        found *= pivots * scale
        if last or pivots.min() > _CLEAR:
            break
        parts = crew.hold(*(crew.do(divided, part, factor) for part in parts))
    return found
