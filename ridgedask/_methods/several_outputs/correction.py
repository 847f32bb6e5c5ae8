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
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from ridgedask._decomposition.terms import gram_factor
from ridgedask._linalg import Array, blocked, rms
from ridgedask._linalg.crew import Crew
from ridgedask._linalg.directions import unit_rows
from ridgedask._methods.several_outputs.lift import Lift
from ridgedask._methods.sketching import Sketched
from ridgedask._model.layer import Layer, with_ones
from ridgedask._refinement.data import column_sums
from ridgedask._refinement.joint import whitening
from ridgedask._runtime.crews import LocalCrew
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest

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


def _slopes(x: Array, layer: Layer) -> Array:
    return layer.with_slopes(x)[1]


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
    y: Array, x: Array, dual: Array, layer: Layer, steps: Array, terms: _Terms, unit: float
) -> tuple[Array, Array]:
    """For some points: (n, m) the products of R with the terms, and (m, k + p) their share of
    those of each row of C⁺R with its own term's w and s."""
    k, (size, m, _) = len(steps), layer.inner.shape
    slopes, bends = (_slopes(x, layer) - terms.mean).reshape(-1, size, m), layer.bends(x)
    products, pull = np.zeros(dual.T.shape, "f4"), np.zeros((len(dual), k + layer.n_outputs), "f4")
    for j, (slab, step) in enumerate(zip(np.vsplit(y, k), steps, strict=True)):
        move = layer.inner[..., :-1] @ step
        secants = np.einsum("nabm,bm->nam", bends, move / 2)
        secants += slopes
        rest = np.einsum("nam,am->nm", secants, move) @ layer.outer
        rest = (np.subtract(slab.T, rest, out=rest) / unit).astype("f4")
        products += rest @ (terms.s[:, j, None] * terms.readers).T
        own = dual @ rest
        pull[:, j] = np.vecdot(own, terms.readers)
        pull[:, k:] += terms.s[:, j, None] * own
    return products, pull


def _part(pair: tuple[Array, Array], index: int) -> Array:
    return pair[index]


def _turn(
    terms: _Terms, inverse: Array, overlaps: Array, pull: Array, metric: Array, rows: slice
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
    left -= within_span(overlaps[rows], every)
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


def _stacked(*pairs: tuple[Array, Array]) -> Array:
    return np.vstack([products for _, products in pairs])


def _slope_changes(products: Array, slopes: Array, turned: Array, inverse: Array) -> Array:
    return (products - slopes.astype("f4") @ turned) @ inverse


def _new_slopes(x: Array, layer: Layer, changes: Array, scale: Array) -> Array:
    return _slopes(x, layer) + scale * changes


def _refitted(x: Array, few: Layer, slopes: Array) -> Layer:
    """With the rows in each neuron's line or plane, the biases and the gain that give it these
    (n, K, m) ``slopes``, but for a constant."""
    (size, m, _), axes = few.inner.shape, few.inner[..., :-1]
    present, bends = _slopes(x, few).reshape(slopes.shape), few.bends(x)
    t, unit = (axes @ x[:, :-1].T).transpose(2, 0, 1), np.eye(size)[..., None]
    # By row a's share of row b, by each bias, and by the gain, which is a gate's own length.
    columns = [
        bends[:, a] * t[:, b, None] + present[:, a, None] * unit[b]
        for a, b in np.ndindex(size, size)
    ]
    table = np.array([*columns, *bends.swapaxes(0, 1), *[present] * (not few.gated)])
    table = np.moveaxis(table - table.mean(axis=1, keepdims=True), 3, 0).reshape(m, len(table), -1)
    gram, pull = table @ table.mT, table @ (slopes - present).reshape(-1, m).T[..., None]
    gram += np.eye(gram.shape[1]) * (1e-14 * gram + 1e-300)
    changes = np.linalg.solve(gram, pull)[..., 0].T.clip(-_FURTHEST, _FURTHEST)
    shares, shifts, gain = np.vsplit(changes, [size**2, size**2 + size])
    moves = np.einsum("abm,bmd->amd", shares.reshape(size, size, m), axes)
    inner = few.inner + np.concatenate([moves, shifts[..., None]], axis=2)
    return Layer.of(inner, (1 + gain.sum(axis=0))[:, None] * few.outer, few.curves)


class _Linearisation:
    def __init__(self, crew: LocalCrew, found: Sketched, layer: Layer) -> None:
        (rows, n), m = found.y.shape, len(layer) * len(layer.inner)
        self.steps, cuts = found.sketch.steps[: found.y.k], blocked.panels(crew, rows, n)
        self.x = with_ones(np.vstack(found.sketch.points)[:n])
        self.points, self.y = [self.x[c] for c in cuts], crew.columns(found.y.array("refine"), cuts)
        self.unit, self.metric = float(found.spectrum.floor), whitening(layer.outer)
        self.moves, self.outer = _rows(layer) @ self.steps.T, _outer(layer) @ self.metric
        sent, do = crew.send(layer), crew.do
        raw = crew.hold(*(do(_slopes, x, sent) for x in self.points))
        mean = crew.get(crew.total([do(column_sums, part) for part in raw]))[0] / n
        self.slopes = crew.hold(*(do(np.subtract, part, mean) for part in raw))
        factor = blocked.cholesky(crew, blocked.gram(crew, self.slopes, m), m, 1e-13, "float64")
        self.duals = crew.hold(*(crew.keep(do(_dual, factor, part)) for part in self.slopes))
        s, w = unit_rows(self.moves), unit_rows(self.outer)
        factor = gram_factor(crew, crew.send(w), s, m, 1e-13)
        columns = (crew.keep(do(_inverse, factor, rows)) for rows in blocked.strips(crew, m))
        (self.inverse,) = crew.hold(do(blocked.side_by_side, *columns))
        s, w, readers = (rows.astype("f4") for rows in (s, w, w @ self.metric.T))
        self.terms = crew.send(_Terms(s, w, readers, mean))

    def step(self, crew: Crew, layer: Layer) -> tuple[Array, Array, Array]:
        """The changes of the Sᵀaᵢ (m, k), and of the wᵢ (m, p), and the new slopes (n, m)."""
        do, (m, k), sent = crew.do, self.moves.shape, crew.send(layer)
        parts = zip(self.y, self.points, self.duals, strict=True)
        read = [do(_read, *part, sent, self.steps, self.terms, self.unit) for part in parts]
        read = crew.hold(*(crew.keep(part, _pair) for part in read))
        products, pulls = ([do(_part, pair, index) for pair in read] for index in (0, 1))
        overlaps = [do(np.matmul, *pair) for pair in zip(self.duals, products, strict=True)]
        shared = (
            self.terms,
            self.inverse,
            *crew.hold(crew.keep(crew.total(overlaps)), crew.total(pulls)),
        )
        cuts, metric = (
            crew.split(m, 20.0 * m**3, blocked.PANEL),
            crew.send(self.metric.astype("f4")),
        )
        turns = crew.hold(*(crew.keep(do(_turn, *shared, metric, rows), _pair) for rows in cuts))
        turned, pairs = do(_stacked, *turns), zip(products, self.slopes, strict=True)
        changes = [do(_slope_changes, *pair, turned, self.inverse) for pair in pairs]
        lengths = [np.linalg.norm(rows, axis=1)[:, None] for rows in (self.moves, self.outer)]
        scale, pairs = self.unit / (lengths[0] * lengths[1]), zip(self.points, changes, strict=True)
        slopes = [crew.keep(do(_new_slopes, x, sent, part, scale.T)) for x, part in pairs]
        found = crew.get(*(do(_part, pair, 0) for pair in turns), *slopes)
        ds, dw = np.hsplit(scale * np.vstack(found[: len(cuts)]), [k])
        dw = lengths[1] * dw @ np.linalg.inv(self.metric)
        return lengths[0] * ds, dw, np.vstack(found[len(cuts) :])


@dataclass
class Correction:
    run: Run
    found: Sketched
    lift: Lift
    start: Layer
    _open: ExitStack = field(default_factory=ExitStack)

    def _crew(self, name: str, layer: Layer) -> AbstractContextManager[LocalCrew]:
        flops = 8.0 * math.prod(self.found.y.shape) * len(_rows(layer))
        return self.run.resumable(name, flops, self.found.y.tag, layer.inner)

    @cached_property
    def _here(self) -> _Linearisation:
        crew = self._open.enter_context(self._crew("linearised", self.start))
        return _Linearisation(crew, self.found, self.start)

    def _round(self, layer: Layer) -> _Round:
        here, rows, shape = self._here, _rows(layer), layer.inner.shape[:2]
        with self._crew("corrected", layer) as crew:
            ds, dw, slopes = here.step(crew, layer)
        layer = replace(layer, outer=layer.outer + dw.reshape(*shape, -1).mean(axis=0))
        axes = self.lift.solve(_outer(layer), slopes[self.lift.chosen], layer)
        # The sketch and the lift each give Sᵀaᵢ, from different queries.
        errors = rms((axes - rows) @ here.steps.T - ds, axis=1) / rms(here.moves, axis=1)
        inner = np.concatenate([axes.reshape(*shape, -1), layer.inner[..., -1:]], axis=2)
        turned, slopes = replace(layer, inner=inner), slopes.reshape(-1, *shape)
        crew = self.run.crew(flops := 4e3 * slopes.size)
        x, cuts = crew.send(here.x), crew.split(len(layer), flops, blocked.PANEL // 2)
        parts = [crew.do(_refitted, x, turned[c], crew.send(slopes[..., c])) for c in cuts]
        new = reduce(Layer.joined, crew.get(*parts))
        moves = np.linalg.norm(unit_rows(_rows(new)) - unit_rows(rows), axis=1)
        moves, errors = (a.reshape(shape).max(axis=0) for a in (moves, errors))
        gains = rms(new.outer, axis=1) / rms(layer.outer, axis=1)
        arcs = np.abs([*(new.inner - layer.inner)[..., -1], gains - 1]).max(axis=0)
        return _Round(new.inner, new.outer, np.where(arcs < 0.99 * _FURTHEST, moves, 1), errors)

    def result(self) -> tuple[Layer, Array]:
        """Without an affine term, and with the errors (m,) of the directions. It ends early if a
        neuron is so faint in the sketch that it has started too far off."""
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
