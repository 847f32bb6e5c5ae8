"""Spread the sᵢ and the wᵢ of a space evenly, or most searches would end at the same few terms.

Each side is scaled by the inverse root of its Gram matrix over the basis (k·q, m), and cut down to
its range; then the basis is made orthonormal again. The basis is in blocks of columns, which the
scaling does not mix.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ridgedask._linalg import Array, blocked
from ridgedask._linalg.crew import Crew, Promise

# An eigenvalue of a side's Gram matrix below this share of the largest is rounding.
_EMPTY = 1e-13
# And above this share it is no error, however inexact the space.
_FULL = 1e-3


@dataclass(frozen=True)
class Sides:
    """Rows that span the sᵢ and the wᵢ, and take them back from the balanced space."""

    across: Array  # (k′, k)
    down: Array  # (q′, q)


class _Whitening(NamedTuple):
    forth: Array  # W (r, n), with W G Wᵀ = I on the range of G
    back: Array  # the rows that take its vectors back

    @classmethod
    def of(cls, gram: Array, error: float, most: int) -> Self:
        values, vectors = np.linalg.eigh(gram)
        kept = values > np.clip(error**2, _EMPTY, _FULL) * values[-1]
        kept[: max(0, len(values) - most)] = False
        roots = np.sqrt(values[kept, None])
        return cls(vectors.T[kept] / roots, vectors.T[kept] * roots)


def _side_gram(block: Array, k: int, axis: int) -> Array:
    stack = np.moveaxis(block.reshape(k, -1, block.shape[1]), axis, 0)
    flat = stack.reshape(len(stack), -1)
    return flat @ flat.T


def _scaled(block: Array, across: Array, down: Array) -> Array:
    stack = across @ block.reshape(across.shape[1], -1)
    return (down @ stack.reshape(len(across), -1, block.shape[1])).reshape(-1, block.shape[1])


def _orthonormalise(crew: Crew, columns: list[Promise]) -> None:
    panels = blocked.orthogonalise(crew, columns)
    columns[:] = crew.hold(*(crew.do(blocked.q_of, panel) for panel in panels))


def balance(
    crew: Crew, columns: list[Promise], k: int, m: int, orthonormal: bool, error: float
) -> Sides:
    """Replaces the blocks of ``columns``, so that the old ones are freed."""
    if not orthonormal:
        _orthonormalise(crew, columns)
    back: list[Array] = []
    for _ in range(2):  # making the basis orthonormal undoes part of the first pass
        grams = [crew.total([crew.do(_side_gram, c, k, axis) for c in columns]) for axis in (0, 1)]
        both = (crew.keep(crew.do(_Whitening.of, gram, error, m), _Whitening) for gram in grams)
        (across, first), (down, second) = crew.get(*both)
        back = [first @ back[0], second @ back[1]] if back else [first, second]
        k, error, sent = len(across), 0.0, crew.send(down)
        columns[:] = [crew.do(_scaled, block, across, sent) for block in columns]
        _orthonormalise(crew, columns)
    return Sides(*back)


def _rows(block: Array, rows: slice) -> Array:
    return block[rows].copy()


def bands_of(crew: Crew, columns: Sequence[Promise], bands: Sequence[slice]) -> list[Promise]:
    """The same matrix, in these bands of rows."""
    pieces = ([crew.do(_rows, block, rows) for block in columns] for rows in bands)
    return [crew.do(blocked.side_by_side, *row) for row in pieces]
