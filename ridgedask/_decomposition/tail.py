"""PCA of a stack that is not tall and skinny, without a dense SVD of its R factor.

Such a stack has only a few more matrices than its rank. So the gap lies among the smallest singular
values, and the principal space is what their vectors leave. Cholesky QR gives R, and inverse
iteration on a block of vectors gives those values.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, qr

from ridgedask._decomposition.pca import Span
from ridgedask._linalg import Array, blocked
from ridgedask._linalg.blocked import Triangle
from ridgedask._linalg.crew import Crew, Promise
from ridgedask._runtime.run import Run
from ridgedask._store.matrices import Matrices

# Up to this many matrices, the dense SVD takes less than a second.
DENSE_COLUMNS = 700
# The block goes this share of the matrices beyond the expected gap, and must pass it by a quarter
# of that. Each solve then shrinks the error of the values below the gap by the gap's own factor.
_MARGIN, _SOLVES = 0.04, 3


@dataclass(frozen=True)
class Tail:
    # Descending. Those ahead of the block are the lengths of the rows of R: right in magnitude.
    values: Array
    right: Array  # (n, b) the last columns of V

    def reaches(self, rank: int) -> bool:
        n, width = self.right.shape
        return n - rank <= width - _MARGIN * n / 4

    def _beyond(self, rank: int) -> Array:
        return self.right[:, self.right.shape[1] - len(self.right) + rank :]

    def leverages(self, rank: int) -> Array:
        return 1 - np.vecdot(self._beyond(rank), self._beyond(rank))

    def span(self, rank: int, without: Array) -> Span:
        removed = np.hstack([self._beyond(rank), np.arange(len(self.right))[:, None] == without])
        count = removed.shape[1]
        reflectors, blocks, _ = lapack.dgeqrt(min(64, count), removed)

        def combine(band: Array) -> Array:
            return lapack.dgemqrt(reflectors, blocks, band.T, trans="T")[0][count:].T

        return Span(len(removed) - count, combine, False, removed)


def _solved(r: Triangle, block: tuple[Array, Array], columns: slice, transposed: bool) -> Array:
    return r.solve(block[0][:, columns], transposed)


def _factorised(*pieces: Array) -> tuple[Array, Array]:
    return qr(np.hstack(pieces), overwrite_a=True, mode="economic", check_finite=False)


def smallest(crew: Crew, r: Promise, start: Array) -> Tail:
    """Of the `Triangle` R, for as many values as the random ``start`` (n, b) has columns."""
    (n, width), block = start.shape, crew.send((start, start[:0]))
    cuts = crew.split(width, 2.0 * n * n * width, blocked.PANEL)
    for step in range(_SOLVES):  # the last is with R itself
        block = crew.do(_factorised, *(crew.do(_solved, r, block, c, bool(step % 2)) for c in cuts))
    lengths, (x, t) = crew.get(crew.do(Triangle.row_lengths, r), block)
    # R⁻¹U = XT with orthonormal U and X, so RX has the singular values of T⁻¹.
    turn, inverses, _ = np.linalg.svd(t)
    values = np.append(np.sort(lengths)[::-1][: n - width], 1 / inverses[::-1])
    # The block's largest values converge last, and from above.
    return Tail(np.minimum.accumulate(values), x @ turn[:, ::-1])


def trailing_components(run: Run, name: str, y: Matrices, rank: int) -> Tail:
    """From a little ahead of the expected ``rank`` to the end."""
    rows, n = y.shape
    width = min(n, max(0, n - rank) + int(_MARGIN * n) + 1)

    def compute() -> Tail:
        start = run.rng("tail").standard_normal((n, width))
        with run.resumable(f"{name}-tail", flops := 3.0 * rows * n * n, y.tag, width) as crew:
            cuts = crew.split(rows, flops / 4, n // 4)
            r = blocked.triangle(crew, crew.deal(*(crew.do(y.read, some) for some in cuts)), n)
            return smallest(crew, r, start)

    with run.stage("pca"):
        return run.steps.remember(f"{name}-tail", Tail, compute, y.tag, width)
