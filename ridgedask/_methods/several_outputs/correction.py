"""Correct the neurons of an exact smooth block term by term, from queries that are paid for.

With C the slopes at the sketch's points and T the terms sᵢ⊗wᵢ, the model leaves R ≈ δC·T + C·δT of
the sketch. Row i of C⁺R is δTᵢ plus something in the span of T, so each term finds its own δs and
δw outside that span. What is left of R gives δC. With the new slopes the lift gives the aᵢ, and
each neuron's slopes give its length, bias and gain. That is one step of Gauss–Newton, but no part
of it waits for all the workers more than once.

R holds no truncation error, since the model's differences have the same. It alone is formed in
float64: the steps are solved for in float32, with the first round's C and T.
"""

import math
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from ridgedask._decomposition.terms import gram_factor
from ridgedask._linalg import Array, blocked, rms
from ridgedask._linalg.crew import Crew, Promise
from ridgedask._linalg.directions import unit_rows
from ridgedask._methods.several_outputs.lift import Lift
from ridgedask._methods.sketching import Sketched
from ridgedask._model.layer import Layer, with_ones
from ridgedask._refinement.data import column_sums
from ridgedask._refinement.joint import whitening
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._store.matrices import Matrices

# Each term's conjugate gradients shrink its residual by this factor, in at most so many steps.
_GAIN, _STEPS = 3e-3, 30
_ROUNDS = 6
# A neuron has started too far off if it turns by this, or if its arc would change by the next.
LOST, _FURTHEST = 0.1, 0.5


@dataclass(frozen=True)
class _Round:
    inner: Array
    outer: Array
    moves: Array  # (m,) by how much each direction has turned
    errors: Array


class _Terms(NamedTuple):
    """Of unit length, and with whitened outputs."""

    s: Array  # (m, k)
    w: Array  # (m, p)
    readers: Array  # (m, p) their products with plain outputs are those of w with whitened ones
    mean: Array  # (m,) of the slopes
    steps: Array  # (k, d) of the sketch
    unit: float  # of R, which keeps it in the range of float32


def _slopes(x: Array, layer: Layer, points: Array | slice = slice(None)) -> Array:
    return layer.with_slopes(x[points])[1]


def _rows(layer: Layer) -> Array:
    """(K·m, d) of the terms: a gated neuron has two, which share their outer weights."""
    return layer.inner[..., :-1].reshape(-1, layer.dim)


def _outer(layer: Layer) -> Array:
    return np.tile(layer.outer, (len(layer.inner), 1))


def _dual(factor: blocked.Factor, slopes: Array) -> Array:
    """(m, n) those columns of C⁺."""
    return factor.solve(slopes.T).astype("f4")


def _inverse(factor: blocked.Factor, rows: slice) -> Array:
    axes = np.eye(len(factor.scale), rows.stop - rows.start, -rows.start)
    return factor.solve(axes).astype("f4")


def _pair(*arrays: Array) -> tuple[Array, ...]:
    return arrays


def _read(
    x: Array, points: slice, dual: Array, y: Matrices, layer: Layer, terms: _Terms
) -> tuple[Array, Array]:
    """For some points: (n, m) the products of R with the terms, and (m, k + p) their share of
    those of each row of C⁺R with its own term's w and s."""
    (slopes, bends), k = layer.slopes_and_bends(layer.arguments(x[points])), y.k
    slopes -= terms.mean.reshape(slopes.shape[1:])
    moves, dual = np.moveaxis(layer.inner[..., :-1] @ terms.steps.T, 2, 0), dual.T.copy()
    products, by_s, by_w = np.zeros_like(dual), np.empty_like(terms.s), np.zeros_like(terms.w)
    for j, (slab, move) in enumerate(zip(np.vsplit(y.columns(points), k), moves, strict=True)):
        changes = np.einsum("nabm,abm->nm", bends, move[:, None] * move / 2)
        changes += np.einsum("nam,am->nm", slopes, move)
        rest = _narrowed((slab.T - changes @ layer.outer) / terms.unit)
        table = rest @ terms.readers.T
        by_s[:, j] = np.einsum("nm,nm->m", dual, table)
        products += np.multiply(table, terms.s[:, j], out=table)
        blas.sgemm(1, rest.T, np.multiply(dual, terms.s[:, j], out=table).T, 1, by_w.T, 0, 1, 1)
    return products, np.hstack([by_s, by_w])


def _part(pair: tuple[Array, Array], index: int) -> Array:
    return pair[index]


def _overlaps(dual: Array, products: Array, rows: slice) -> Array:
    return dual[rows] @ products


def _turn(
    overlaps: Array, terms: _Terms, inverse: Array, pull: Array, metric: Array, rows: slice
) -> tuple[Array, Array]:
    """(r, k + p) δs and δw of these terms, and (r, m) the products of their δT with all terms."""
    (s, w), k = (terms.s[rows], terms.w[rows]), terms.s.shape[1]
    same_s, same_w = s @ terms.s.T, w @ terms.w.T

    def across(ds: Array, dw: Array, live: Array | slice) -> Array:
        pairs = ((ds, s[live]), (dw, w[live]))
        return np.hstack([d - np.vecdot(d, v)[:, None] * v for d, v in pairs])

    def products(turn: Array, live: Array | slice) -> Array:
        return turn[:, :k] @ terms.s.T * same_w[live] + turn[:, k:] @ terms.w.T * same_s[live]

    def within_span(table: Array, live: Array | slice) -> Array:
        shares = table @ inverse
        return across((shares * same_w[live]) @ terms.s, (shares * same_s[live]) @ terms.w, live)

    every, live = slice(None), np.arange(len(s))
    left = across(pull[rows, :k], pull[rows, k:] @ metric, every)
    left -= within_span(overlaps, every)
    sizes = np.linalg.norm(left.astype(float), axis=1, keepdims=True).astype("f4") + 1e-30
    left /= sizes
    turn, direction, energy = np.zeros_like(left), left.copy(), np.vecdot(left, left)[:, None]
    for _ in range(_STEPS):
        image = direction - within_span(products(direction, live), live)
        length = energy / (np.abs(np.vecdot(direction, image))[:, None] + 1e-30)
        turn[live] += length * direction
        left -= length * image
        before, energy = energy, np.vecdot(left, left)[:, None]
        direction = left + energy / (before + 1e-30) * direction
        if not (going := energy[:, 0] > _GAIN**2).any():
            break
        live, left, direction, energy = (a[going] for a in (live, left, direction, energy))
    return sizes * turn, products(sizes * turn, every)


def _narrowed(table: Array) -> Array:
    return table.astype("f4")


def _stacked(*tables: Array) -> Array:
    return np.vstack(tables)


def _slope_changes(products: Array, slopes: Array, turned: Array, inverse: Array) -> Array:
    return (products - slopes @ turned) @ inverse


def _arc_changes(
    x: Array, layer: Layer, changes: Array, neurons: slice, inner: Array, scale: Array
) -> Array:
    """(K² + K + 1, r) what gives these neurons, with the rows ``inner``, the ``layer``'s slopes
    plus ``scale``·``changes``, but for a constant. A gated neuron has no gain, which is last."""
    (size, m, _), few = inner.shape, layer[neurons]
    slopes = _slopes(x, few).reshape(-1, size, m)
    slopes += scale * changes.reshape(len(x), size, -1)[..., neurons]
    present, bends = few.slopes_and_bends(t := replace(few, inner=inner).arguments(x))
    t, unit = t - inner[..., -1], np.eye(size)[..., None]
    # By row a's share of row b, by each bias, and by the gain, which is a gate's own length.
    columns = [
        bends[:, a] * t[:, b, None] + present[:, a, None] * unit[b]
        for a, b in np.ndindex(size, size)
    ]
    columns += [*bends.swapaxes(0, 1), *[present] * (not few.gated), slopes - present]
    columns = [column - column.mean(axis=0) for column in columns]
    sums = np.empty((m, len(columns), len(columns)))
    for i, j in combinations_with_replacement(range(len(columns)), 2):
        sums[:, i, j] = sums[:, j, i] = np.einsum("nam,nam->m", columns[i], columns[j])
    gram, pull = sums[:, :-1, :-1], sums[:, :-1, -1:]
    gram += np.eye(gram.shape[1]) * (1e-14 * gram + 1e-300)
    return np.linalg.solve(gram, pull)[..., 0].T.clip(-_FURTHEST, _FURTHEST)


def _with_arcs(inner: Array, outer: Array, changes: Array) -> tuple[Array, Array]:
    size, m, _ = inner.shape
    shares, shifts, gain = np.vsplit(changes, [size**2, size**2 + size])
    moves = np.einsum("abm,bmd->amd", shares.reshape(size, size, m), inner[..., :-1])
    moves = np.concatenate([moves, shifts[..., None]], axis=2)
    return inner + moves, (1 + gain.sum(axis=0))[:, None] * outer


class _Linearisation:
    """The workers hold C and C⁺ by points, and read Y from the store in each round."""

    def __init__(self, crew: Crew, found: Sketched, layer: Layer) -> None:
        (rows, n), m, do = found.y.shape, len(layer) * len(layer.inner), crew.do
        self.steps, self.cuts = found.sketch.steps[: found.y.k], blocked.panels(crew, rows, n)
        self.y, self.points = found.y, with_ones(np.vstack(found.sketch.points)[:n])
        unit, self.metric = float(found.spectrum.floor), whitening(layer.outer)
        self.moves, outer = _rows(layer) @ self.steps.T, _outer(layer) @ self.metric
        self.lengths = [np.linalg.norm(rows, axis=1)[:, None] for rows in (self.moves, outer)]
        self.scale = unit / (self.lengths[0] * self.lengths[1])  # of the terms' changes
        self.x, sent = (
            crew.send(self.points),
            crew.send(Layer.of(layer.inner, outer[:, :0], layer.curves)),
        )
        slopes = crew.deal(*(do(_slopes, self.x, sent, points) for points in self.cuts))
        mean = crew.get(crew.total([do(column_sums, part) for part in slopes]))[0] / n
        slopes = crew.hold(*(do(np.subtract, part, mean) for part in slopes))
        factor = blocked.cholesky(crew, blocked.gram(crew, slopes, m), m, 1e-13, "float64")
        self.duals = crew.deal(*(crew.keep(do(_dual, factor, part)) for part in slopes))
        self.slopes = crew.hold(*(do(_narrowed, part) for part in slopes))
        del slopes, factor
        s, w = unit_rows(self.moves), unit_rows(outer)
        factor = gram_factor(crew, crew.send(w), s, m, 1e-13)
        columns = (crew.keep(do(_inverse, factor, rows)) for rows in blocked.strips(crew, m))
        (self.inverse,) = crew.hold(do(blocked.side_by_side, *columns))
        s, w, readers = map(_narrowed, (s, w, w @ self.metric.T))
        self.terms = crew.send(_Terms(s, w, readers, mean, self.steps, unit))

    def step(self, crew: Crew, layer: Promise) -> tuple[Array, Array, Promise]:
        """The changes of the Sᵀaᵢ (m, k) and of the wᵢ (m, p); and (n, m) those of the slopes, over
        `scale`."""
        do, (m, k) = crew.do, self.moves.shape
        parts = zip(self.cuts, self.duals, strict=True)
        read = [do(_read, self.x, *part, self.y, layer, self.terms) for part in parts]
        read = [crew.keep(part, _pair) for part in read]
        products, pulls = ([do(_part, pair, index) for pair in read] for index in (0, 1))
        pull, *products = crew.hold(crew.total(pulls), *products)
        shared, turns = (self.terms, self.inverse, pull, crew.send(_narrowed(self.metric))), []
        for rows in crew.split(m, 20.0 * m**3, blocked.PANEL):
            pairs = zip(self.duals, products, strict=True)
            overlaps = crew.total([do(_overlaps, *pair, rows) for pair in pairs])
            turns.append(crew.keep(do(_turn, overlaps, *shared, rows), _pair))
        turn, turned = (do(_stacked, *(do(_part, pair, i) for pair in turns)) for i in (0, 1))
        pairs = zip(products, self.slopes, strict=True)
        changes = (crew.keep(do(_slope_changes, *pair, turned, self.inverse)) for pair in pairs)
        turn, table = crew.hold(turn, do(_stacked, *changes))
        del products, pairs, changes
        ds, dw = np.hsplit(self.scale * crew.get(turn)[0], [k])
        return self.lengths[0] * ds, self.lengths[1] * dw @ np.linalg.inv(self.metric), table


@dataclass
class Correction:
    run: Run
    found: Sketched
    lift: Lift
    start: Layer
    _open: ExitStack = field(default_factory=ExitStack)

    def _crew(self, name: str, layer: Layer) -> AbstractContextManager[Crew]:
        flops = 8.0 * math.prod(self.found.y.shape) * len(_rows(layer))
        return self.run.resumable(name, flops, self.found.y.tag, layer.inner)

    @cached_property
    def _here(self) -> _Linearisation:
        crew = self._open.enter_context(self._crew("linearised", self.start))
        return _Linearisation(crew, self.found, self.start)

    def _round(self, layer: Layer) -> _Round:
        here, rows, shape = self._here, _rows(layer), layer.inner.shape[:2]
        with self._crew("corrected", layer) as crew:
            ds, dw, changes = here.step(crew, sent := crew.send(layer))
            (chosen,) = crew.get(crew.do(np.take, changes, self.lift.chosen, 0))
            slopes = _slopes(here.points, layer, self.lift.chosen) + here.scale.T * chosen
            layer = replace(layer, outer=layer.outer + dw.reshape(*shape, -1).mean(axis=0))
            axes = self.lift.solve(_outer(layer), slopes, layer)
            inner = np.concatenate([axes.reshape(*shape, -1), layer.inner[..., -1:]], axis=2)
            cuts = crew.split(len(layer), 2e4 * len(here.points) * len(rows), blocked.PANEL // 2)
            known, scale = (here.x, sent, changes), here.scale.reshape(shape)
            fits = (crew.do(_arc_changes, *known, c, inner[:, c], scale[:, c]) for c in cuts)
            new = Layer.of(
                *_with_arcs(inner, layer.outer, np.hstack(crew.get(*fits))), layer.curves
            )
        # The sketch and the lift each give Sᵀaᵢ, from different queries.
        errors = rms((axes - rows) @ here.steps.T - ds, axis=1) / rms(here.moves, axis=1)
        moves = np.linalg.norm(unit_rows(_rows(new)) - unit_rows(rows), axis=1)
        moves, errors = (a.reshape(shape).max(axis=0) for a in (moves, errors))
        gains = rms(new.outer, axis=1) / rms(layer.outer, axis=1)
        arcs = np.abs([*(new.inner - layer.inner)[..., -1], gains - 1]).max(axis=0)
        return _Round(new.inner, new.outer, np.where(arcs < 0.99 * _FURTHEST, moves, 1), errors)

    def result(self) -> tuple[Layer, Array]:
        layer, before = self.start, 0.0
        with self.run.stage("refine"), self._open:
            for _ in range(_ROUNDS):
                name, compute = f"corrected-{digest(layer.inner)}", partial(self._round, layer)
                last = self.run.steps.remember(name, _Round, compute, self.found.y.tag)
                layer, move = Layer.of(last.inner, last.outer, layer.curves), float(rms(last.moves))
                left = last.moves * min(1, move / before if before else 1)  # the next round's moves
                stalls = left.max() > LOST or (before and move > before / 2)
                if stalls or rms(left) < rms(last.errors):
                    break
                before = move
        return layer, np.hypot(last.errors, left)


def corrected(run: Run, found: Sketched, lift: Lift, rough: Layer) -> tuple[Layer, Array] | None:
    """Without an affine term, and with the errors (m,) of the directions; None for a ReLU or its
    square. It ends early if a neuron is so faint in the sketch that it has started too far off."""
    return None if rough.curves.degree else Correction(run, found, lift, rough).result()
