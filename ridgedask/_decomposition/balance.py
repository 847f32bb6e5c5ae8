"""Spread the sᵢ and the wᵢ of a space evenly, or most searches would end at the same few terms.

Each side is scaled by the inverse root of its Gram matrix over the basis (k·q, m), and cut down to
its range; then the basis is made orthonormal again. The basis is a table (a, b, m), in parts along
its first axis. They can scale the second side by themselves, and for the other the axes swap.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ridgedask._linalg import Array, blocked
from ridgedask._linalg.crew import Crew, Promise, cut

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


def _side_gram(part: Array, size: int, weights: Array | None = None) -> Array:
    """(b, b), where the slabs along the first axis have these weights."""
    stack = part.reshape(-1, size, part.shape[1])
    weights = np.ones(len(stack)) if weights is None else weights
    return np.asarray(sum(w * (slab @ slab.T) for w, slab in zip(weights, stack, strict=True)))


def _scaled(part: Array, forth: Array) -> Array:
    return (forth @ part.reshape(-1, forth.shape[1], part.shape[1])).reshape(-1, part.shape[1])


def _scaled_piece(part: Array, forth: Array, rows: slice) -> Array:
    return (forth[rows] @ part.reshape(-1, forth.shape[1], part.shape[1])).swapaxes(0, 1)


def _joined(*pieces: Array) -> Array:
    return np.concatenate(pieces, axis=1).reshape(-1, pieces[0].shape[2])


def even_cuts(crew: Crew, a: int, b: int, m: int) -> list[slice]:
    """Of the first axis. All but the last are equally long, as a store's chunks are."""
    height = math.ceil(a / len(crew.split(a, 0.5 * a * b * m * m)))
    return [slice(top, min(top + height, a)) for top in range(0, a, height)]


def balance(
    crew: Crew, parts: list[Promise], k: int, size: int, m: int, orthonormal: bool, error: float
) -> tuple[Sides, list[slice]]:
    """Replaces the ``parts`` of a table (k, size, m), so that the old ones are freed. Returns the
    new ones' cuts too."""

    def whitening(grams: Sequence[Promise]) -> _Whitening:
        found = crew.do(_Whitening.of, crew.total(grams), error, m)
        return crew.get(crew.keep(found, _Whitening))[0]

    if not orthonormal:
        parts[:] = blocked.orthonormalised(crew, parts, m)[0]
    backs, other = [], k
    for _ in range(2):  # making the basis orthonormal undoes part of the first pass
        first = whitening([crew.do(_side_gram, part, size) for part in parts])
        cuts, sent = even_cuts(crew, len(first.forth), other, m), crew.send(first.forth)
        pieces = crew.hold(*(crew.do(_scaled_piece, p, sent, c) for c in cuts for p in parts))
        rows = [pieces[some] for some in cut(len(pieces), len(cuts))]
        parts[:] = crew.deal(*(crew.do(_joined, *row) for row in rows))
        del pieces, rows
        # These weights undo the first side's scaling, which has raised the errors too.
        weights = [np.vecdot(first.back[c], first.back[c]) for c in cuts]
        second = whitening(
            [crew.do(_side_gram, p, other, w) for p, w in zip(parts, weights, strict=True)]
        )
        parts[:] = crew.hold(*(crew.do(_scaled, part, second.forth) for part in parts))
        parts[:] = blocked.orthonormalised(crew, parts, m)[0]
        backs += [first.back, second.back]
        size, other, error = len(second.forth), len(first.forth), 0.0
    return Sides(backs[2] @ backs[1], backs[3] @ backs[0]), cuts
