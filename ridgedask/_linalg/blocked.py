"""Cholesky and QR factorisations in blocks, for a crew. With one block they are LAPACK's."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from ridgedask._linalg import Array
from ridgedask._linalg.crew import Crew, Promise

# Narrower blocks make matrix products wait for memory.
PANEL, TILE = 128, 384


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


def _scaled(strip: Array, scale: Array, jitter: float) -> Array:
    height, width = strip.shape
    strip = strip / scale[width - height : width, None] / scale[:width]
    np.fill_diagonal(strip[:, -height:], 1 + jitter)
    return strip


def _tile(strip: Array, columns: slice) -> Array:
    return strip[:, columns].copy()


def _root(tile: Array, jitter: float) -> Array:
    """Where rounding has left the tile indefinite, its diagonal is raised until it is not."""
    factor, failed = lapack.dpotrf(tile, lower=True)
    while failed and jitter < 1e30:
        jitter *= 100
        factor, failed = lapack.dpotrf(tile + jitter * np.eye(len(tile)), lower=True)
    return factor


def _below(root: Array, tile: Array) -> Array:
    return blas.dtrsm(1, root, tile.T, lower=True).T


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
    cuts = strips(crew, n)
    scale = crew.do(_scale, *(crew.do(_diagonal, strip) for strip in gram))
    scaled = [crew.do(_scaled, strip, scale, jitter) for strip in gram]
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


class Panel(NamedTuple):
    """Some columns of Q, and those of R down to its diagonal."""

    q: Array
    r: Array


def _begun(columns: Array) -> Panel:
    return Panel(columns, np.empty((0, columns.shape[1])))


def _finished(panel: Panel) -> Panel:
    height, width = panel.q.shape
    tall = np.zeros((max(height, width), width), order="F")
    tall[:height] = panel.q
    reflectors, blocks, _ = lapack.dgeqrt(min(64, width), tall, overwrite_a=True)
    signs = np.where(np.diagonal(reflectors) < 0, -1.0, 1.0)
    q = np.zeros_like(tall)
    np.fill_diagonal(q, signs)
    q = lapack.dgemqrt(reflectors, blocks, q, overwrite_c=True)[0]
    return Panel(q[:height], np.vstack([panel.r, signs[:, None] * np.triu(reflectors[:width])]))


def _eliminated(done: Panel, panel: Panel) -> Panel:
    shares = done.q.T @ panel.q
    rest = done.q @ shares
    return Panel(np.subtract(panel.q, rest, out=rest), np.vstack([panel.r, shares]))


def panels(crew: Crew, rows: int, n: int) -> list[slice]:
    """The columns of each panel of a (rows, n) matrix."""
    return crew.split(n, 2.0 * rows * n * n, PANEL)


def orthogonalise(crew: Crew, columns: Sequence[Promise]) -> list[Promise]:
    """A `Panel` for each block of columns, by modified Gram–Schmidt between the blocks and
    Householder's reflections within them. R is backward stable, and Q is orthonormal to within
    rounding times the condition number. No task sees more than two blocks."""
    work = [crew.do(_begun, block) for block in columns]
    for j in range(len(work)):
        work[j] = crew.keep(crew.do(_finished, work[j]), Panel)
        work[j + 1 :] = [crew.do(_eliminated, work[j], panel) for panel in work[j + 1 :]]
    return work


def q_of(panel: Panel) -> Array:
    return panel.q


def _r_of(panel: Panel) -> Array:
    return panel.r


def _triangle(*columns: Array) -> Array:
    r = np.zeros((len(columns[-1]),) * 2, order="F")
    for block in columns:
        r[: len(block), len(block) - block.shape[1] : len(block)] = block
    return r


def triangle(crew: Crew, factored: Sequence[Promise]) -> Promise:
    """R, from the panels of `orthogonalise`."""
    return crew.do(_triangle, *(crew.do(_r_of, panel) for panel in factored))


def r_diagonal(panel: Panel) -> Array:
    return np.diagonal(panel.r[-panel.r.shape[1] :]).copy()
