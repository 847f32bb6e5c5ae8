"""The preconditioner of the joint refinement.

It is what the normal matrix would be if slopes and points were independent, ((WWᵀ)∘(GᵀG)) ⊗ I, but
for the few moves of each neuron within its own line or plane, which get their own small blocks, and
for the moves of like neurons toward each other.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ridgedask._linalg import Array, blocked
from ridgedask._linalg.crew import Crew, Promise
from ridgedask._model.layer import PASS_ENTRIES, Layer

_PAIRED = 500  # moves toward a like neuron that are treated exactly
# The scale of a ReLU or a gate is free. This share of a move's size keeps rounding off it.
_FLOOR, _JITTER = 1e-5, 1e-5


class Tables(NamedTuple):
    """Of some of the points, in float32."""

    linear: Array  # (n, d + 1 + m) X and H side by side
    slopes: Array  # (n, K·m)
    length: int  # d + 1

    @property
    def x(self) -> Array:
        return self.linear[:, : self.length]

    @property
    def hidden(self) -> Array:
        return self.linear[:, self.length :]


class _Moves(NamedTuple):
    own: Array  # (m, K + 1, d + 1) a basis of each neuron's plane and bias
    within: Array  # the inverse normal matrix there
    movers: Array  # the row of the inner weights that each paired move changes
    moves: Array  # (n, d + 1)
    paired: Array  # (n, n) their inverse normal matrix


def _slope_strip(tables: Tables, rows: slice) -> Array:
    return blocked.gram_strip(tables.slopes, rows)


def _slope_squares(tables: Tables) -> Array:
    return np.einsum("nm,nm->m", tables.slopes, tables.slopes)


def _overlaps(outer: Array, rows: slice) -> Array:
    outer = outer[np.arange(rows.stop) % len(outer)]
    return outer[rows] @ outer.T


def _normal_strip(overlaps: Array, slopes: Array) -> Array:
    return np.multiply(overlaps, slopes, dtype=float)


def _likest(
    overlaps: Array, slopes: Array, outer: Array, squares: Array, rows: slice, count: int
) -> tuple[Array, Array]:
    """Of this strip: (3, ≤ count) the likeness, i and j of the likest pairs with j < i, and (m,)
    each neuron's largest likeness."""
    m, largest = len(outer), np.zeros(len(outer))
    top, bottom = min(rows.start, m), min(rows.stop, m)

    def cosines(strip: Array, squares: Array) -> Array:
        lengths = np.sqrt(squares[:bottom]) + 1e-18
        return np.abs(strip[: bottom - top, :bottom]) / lengths[top:, None] / lengths

    likeness = cosines(overlaps, np.vecdot(outer, outer)) * (cosines(slopes, squares) + 0.15)
    likeness[~np.tri(len(likeness), bottom, top - 1, bool)] = -1
    largest[:bottom] = likeness.max(axis=0, initial=0)
    largest[top:bottom] = np.maximum(largest[top:bottom], likeness.max(axis=1, initial=0))
    best = np.arange(likeness.size)
    best = best if count >= len(best) else np.argpartition(-likeness.ravel(), count)[:count]
    i, j = np.divmod(best, bottom)
    return np.array([likeness[i, j], top + i, j]), largest


def _own_gram(tables: Tables, own: Array) -> Array:
    """For each neuron, of what its own moves, their affine parts and its outer weights do."""
    (m, n_own, length), n = own.shape, len(tables.slopes)
    grams, group = [], max(1, PASS_ENTRIES // n)
    for start in range(0, m, group):
        some = slice(start, start + group)
        y = (own[some].reshape(-1, length) @ tables.x.T).reshape(-1, n_own, n)
        slopes = np.ascontiguousarray(tables.slopes.reshape(n, -1, m)[:, :, some].T)
        moves = (slopes[:, :, None] * y[:, None]).reshape(len(y), -1, n)
        columns = np.concatenate([moves, y, tables.hidden[:, some].T[:, None]], axis=1)
        grams.append(columns @ columns.mT)
    return np.concatenate(grams, dtype=float)


def _own_inverses(gram: Array, k: int, outer: Array) -> Array:
    gram = gram + np.eye(gram.shape[1]) * (1e-7 * gram + 1e-30)
    left = gram[:, :k, :k] - gram[:, :k, k:] @ np.linalg.solve(gram[:, k:, k:], gram[:, k:, :k])
    left += _FLOOR * np.einsum("mii->m", gram[:, :k, :k])[:, None, None] * np.eye(k)
    weights = np.vecdot(outer, outer) + 1e-30
    return np.linalg.inv(left * weights[:, None, None]).clip(-1e30, 1e30).astype("f4")


def _effects(tables: Tables, moves: Array, movers: Array) -> Array:
    return (tables.x @ moves.T) * tables.slopes[:, movers]


def _gram(table: Array) -> Array:
    return (table.T @ table).astype(float)


def _paired_inverse(gram: Array, sums: Array, fitted: Array, outer: Array) -> Array:
    left = gram - sums.T.astype(float) @ fitted + np.diag(_FLOOR * np.diag(gram))
    factor = blocked.cholesky(Crew(), [left * (outer @ outer.T)], len(gram), _JITTER, "float64")
    return factor.solve(np.eye(len(gram))).clip(-1e30, 1e30).astype("f4")


def _own_parts(own: Array, table: Array) -> Array:
    """(K·m, d + 1) -> (m, K, K + 1)"""
    return table.reshape(-1, len(own), table.shape[-1]).transpose(1, 0, 2) @ own.mT


def _from_own(own: Array, parts: Array) -> Array:
    return np.einsum("mko,mod->kmd", parts, own).reshape(-1, own.shape[-1])


def _across_own(moves: _Moves, table: Array) -> Array:
    return table - _from_own(moves.own, _own_parts(moves.own, table))


def _completed(moves: _Moves, gradient: Array, across: Array) -> Array:
    parts = _own_parts(moves.own, gradient)
    parts = (moves.within @ parts.reshape(len(parts), -1, 1)).reshape(parts.shape)
    step = across + _from_own(moves.own, parts - _own_parts(moves.own, across))
    amounts = moves.paired @ np.vecdot(gradient[moves.movers], moves.moves)
    np.add.at(step, moves.movers, amounts[:, None] * moves.moves)
    return step


def _paired_moves(own: Array, likest: list[tuple[Array, Array]]) -> tuple[Array, Array, Array]:
    """Neurons with nearly the same outer weights can turn toward each other at little cost, which
    slopes and points that were independent would not allow. The likest pairs get those moves, and
    the likest neurons their own. Returns the rows that move, the moves, and those neurons."""
    (m, n_own, length), size = own.shape, own.shape[1] - 1
    pairs, largest = zip(*likest, strict=True)
    likeness, *ends = np.hstack(pairs)
    best = np.argsort(-likeness)[: min(m * (m - 1), _PAIRED // size) // 2]
    first, second = (end[best].astype(int) for end in ends)
    i, j = np.append(first, second), np.append(second, first)
    alike = np.argsort(-np.max(largest, axis=0))[: _PAIRED // 3 // size]
    toward = own[j, :size] - own[j, :size] @ own[i].mT @ own[i]
    moves = np.vstack([toward.reshape(-1, length), own[alike].reshape(-1, length)])
    neurons = np.tile(np.append(np.repeat(i, size), np.repeat(alike, n_own)), size)
    return neurons + m * np.repeat(np.arange(size), len(moves)), np.tile(moves, (size, 1)), alike


class Preconditioner:
    def __init__(
        self,
        crew: Crew,
        tables: list[Promise],
        layer: Layer,
        outer: Promise,
        regress: Callable[[list[Promise], int], tuple[Promise, Promise]],
    ) -> None:
        (size, m, length), do = layer.inner.shape, crew.do
        self.crew, self.shape = crew, (size * m, length)
        squares, normal, likest = crew.total([do(_slope_squares, part) for part in tables]), [], []
        grams = blocked.gram(crew, tables, size * m, _slope_strip)
        for rows, slopes in zip(blocked.strips(crew, size * m), grams, strict=True):
            overlaps = do(_overlaps, outer, rows)
            normal.append(do(_normal_strip, overlaps, slopes))
            likest.append(do(_likest, overlaps, slopes, outer, squares, rows, _PAIRED // 2))
        factor = blocked.cholesky(crew, normal, size * m, _JITTER, "float32")
        self.across, *likest = crew.hold(factor, *likest)

        own = np.zeros((m, size + 1, length), "f4")
        own[:, :size, :-1] = np.linalg.qr(layer.inner[:, :, :-1].transpose(1, 2, 0))[0].mT
        own[:, size, -1] = 1
        sent = crew.send(own)
        gram, *likest = crew.get(crew.total([do(_own_gram, t, sent) for t in tables]), *likest)
        within = _own_inverses(gram, size * (size + 1), layer.outer)
        movers, moves, alike = _paired_moves(own, likest)
        within[alike], moves = 0, crew.send(moves)
        effects = [do(_effects, part, moves, movers) for part in tables]
        gram, outer = crew.total([do(_gram, part) for part in effects]), layer.outer[movers % m]
        paired = do(_paired_inverse, gram, *regress(effects, len(movers)), outer)
        (self.moves,) = crew.hold(do(_Moves, sent, within, movers, moves, paired))

    def __call__(self, gradient: Promise) -> Promise:
        rest = self.crew.do(_across_own, self.moves, gradient)
        across = blocked.solve(self.crew, self.across, rest, self.shape)
        return self.crew.do(_completed, self.moves, gradient, across)
