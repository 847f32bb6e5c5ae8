"""From the sketched directions Sᵀaᵢ to the aᵢ, by whole Jacobians at a few of the same points.

There J = Σ cᵢ wᵢ⊗aᵢ with known slopes cᵢ, which is linear in the aᵢ. A linear term of f adds the
same at every point, and a lost term adds a multiple of its own known slope. Both are projected out
across the points, so that neither disturbs the others. A norm adds a term at each point, of which
one factor is known.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg
from scipy.spatial.distance import cdist

from ridgedask._decomposition.terms import Terms, gram_factor
from ridgedask._errors import DamagedChunkError
from ridgedask._linalg import Array, blocked, rms
from ridgedask._linalg.crew import Promise
from ridgedask._linalg.directions import unit_rows
from ridgedask._methods.several_outputs.faint_terms import FAINTER, least_size
from ridgedask._model.layer import Layer, with_ones
from ridgedask._probe.ladder import CORRECTED, Ladder
from ridgedask._runtime.run import Run, blas_threads_for
from ridgedask._sampling.sketch import Differences, Sketch
from ridgedask._targets.domain import Sphere
from ridgedask._targets.target import Target

# Each term's slope must vary among the chosen points by this share of its variance, summed.
_COVERED = 0.5
# Or else by this share of what all the points would give. They stop at a multiple of the fewest.
_ATTAINED, _MOST_POINTS = 0.1, 8
_ON = 0.2  # of a faint term's largest slope
_CROSSING = 0.002  # the chance that any difference of an exact f meets a kink
_RADIAL_STEPS = 200
_NEEDIEST = 200  # terms that have a say in the next point


def n_points(m: int, q: int, n_lost: int = 0) -> int:
    """Three equations for each unknown."""
    return math.ceil(3 * m / q) + 2 + n_lost


def choose_points(
    slopes: Array, fewest: int, paid: Sequence[int] = (), spare: bool = False, least: float = 0
) -> Array:
    """One after another, the point that most raises the product of the slopes' variations. On a
    sphere each hides its own direction, so no term may rest on one: it needs a ``spare``. A term
    whose slopes vary by less than ``least`` needs one of the few points where it is on."""
    sizes = np.maximum(rms(slopes, axis=0), np.minimum(least, _ON * np.abs(slopes).max(axis=0)))
    slopes = (slopes / np.maximum(sizes, 1e-300)).astype("f4")
    chosen = list(paid) or [int(np.argmin(np.vecdot(slopes, slopes)))]
    every = slopes**2
    wanted = np.minimum(_COVERED, _ATTAINED * (every.sum(axis=0) - spare * every.max(axis=0)))
    while len(chosen) < min(len(slopes), _MOST_POINTS * fewest):
        n, mean = len(chosen), slopes[chosen].mean(axis=0)
        squares = (slopes[chosen] - mean) ** 2
        seen = (squares.sum(axis=0) - spare * squares.max(axis=0) * n / max(1, n - 1)).clip(0)
        needy = np.flatnonzero(seen < (wanted if n >= fewest else np.inf))
        if not needy.size:
            break
        needy = needy[np.argsort(seen[needy])[:_NEEDIEST]]
        gains = np.log1p((slopes[:, needy] - mean[needy]) ** 2 / (seen[needy] + 0.05)).sum(axis=1)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
    return np.sort(chosen)


def _paid_points(run: Run, sketch: Sketch) -> list[int]:
    """Those of a lift that was begun, by f's values there. Other searches may choose others."""
    with suppress(DamagedChunkError):
        if sketch.bases and (begun := run.steps.found("lift-base-1")):
            return sorted({*cdist(begun.read().T, sketch.at_points(run)).argmin(axis=1).tolist()})
    return []


def _table(jacobians: Differences, axes: slice) -> Array:
    """(points, axes·p)"""
    return jacobians.read(slice(axes.start * jacobians.q, axes.stop * jacobians.q)).T.copy()


def _columns(factor: blocked.Factor, down: Array, slopes: Array, tables: Array) -> Array:
    """Some entries of all the aᵢ, from those rows of each point's Jacobian."""
    pairs = zip(slopes, np.ascontiguousarray(tables), strict=True)
    terms = (row[:, None] * (down @ table.reshape(-1, down.shape[1]).T) for row, table in pairs)
    return factor.solve(np.asarray(sum(terms)))


def _truncation(bends: Array, move: Array) -> Array:
    """(n, m) of the neurons' forward differences, if their arguments change by ``move``, which is
    (K, m) or (n, K, m)."""
    return np.einsum("...abm,...am,...bm->...m", bends, move, move / 2)


def _straightened(
    tables: Array, outer: Array, bends: Array, t: Array, moves: Array, shrinks: Array
) -> Array:
    """Less their truncation errors, for ``moves`` (K, m, axes) from the arguments ``t``."""
    pairs = zip(np.moveaxis(moves, 2, 0), shrinks.T[..., None, None], strict=True)
    errors = np.stack([_truncation(bends, move + by * (t + move)) for move, by in pairs], axis=1)
    rest = tables.reshape(*shrinks.shape, -1) - errors @ outer[: bends.shape[3]]
    return (rest / (1 + shrinks[..., None])).reshape(tables.shape)


def _along(tables: Array, radial: Array) -> Array:
    """(points, r, p) each point's Jacobian times each of the r rows of ``radial``."""
    return radial @ tables.reshape(len(tables), radial.shape[1], -1)


def _own_inverses(factor: blocked.Factor, down: Array, slopes: Array, shares: Array) -> Array:
    """(r, p, p) for some points, those blocks of `_radial_part`'s normal matrix, inverted."""
    halves = (blocked.divided(down.T * row, factor) for row in slopes)
    blocks = [share * np.eye(len(h)) - h @ h.T for share, h in zip(shares, halves, strict=True)]
    values, vectors = np.linalg.eigh(blocks)
    return vectors / values.clip(1e-9)[:, None] @ vectors.mT


def _radial_part(
    factor: blocked.Factor,
    down: Array,
    slopes: Array,
    free: Array,
    u: Array,
    along: Array,
    *own: Array,
) -> Array:
    """(m, d) what the terms vₙ⊗uₙ in the Jacobians have added to the aᵢ. The vₙ are those that
    leave the least misfit, by conjugate gradients; the uₙ are nearly orthogonal. ``free`` (r, r)
    projects out what is a nuisance across the points."""
    (r, _, p), overlaps, inverses = along.shape, u @ u.T, np.vstack(own)

    def fitted(v: Array) -> Array:
        return factor.solve(down @ v.reshape(r, p).T * slopes.T)

    def left(v: Array) -> Array:
        return free * overlaps @ v.reshape(r, p) - overlaps @ fitted(v).T * slopes @ down

    normal, apart = (
        LinearOperator((r * p,) * 2, product, dtype=float)
        for product in (left, lambda v: inverses @ v.reshape(r, p, 1))
    )
    pull = (
        np.einsum("nj,jnp->np", free, along)
        - _columns(factor, down, slopes, along).T * slopes @ down
    )
    return fitted(cg(normal, pull.ravel(), rtol=1e-11, maxiter=_RADIAL_STEPS, M=apart)[0]) @ u


def _shrinks(points: Array, length: float) -> Array:
    """(n, d) by what share a sphere shortens each point, after a step along each axis."""
    return np.expm1(-np.log1p(length * (2 * points + length)) / 2)


@dataclass(frozen=True)
class _Axes:
    rows: Array


class Lift:
    """``q`` is the dimension of the wᵢ's span."""

    def __init__(
        self,
        run: Run,
        target: Target,
        sketch: Sketch,
        terms: Terms,
        points: Array,
        ladder: Ladder,
        q: int,
    ) -> None:
        (m, p), dim = terms.down.shape, points.shape[1]
        paid = [i for i in _paid_points(run, sketch) if i < len(terms.weights)]
        fewest, on_sphere = n_points(m, q, terms.lost.shape[1]), isinstance(target.domain, Sphere)
        noise = ladder.noise * (terms.across.shape[1] * p) ** 0.5
        least = FAINTER * least_size(slopes := terms.slopes, noise)
        self.chosen = chosen = choose_points(slopes, fewest, paid, on_sphere, least)
        self._points = points = target.domain.onto(points[chosen])
        # A step crosses each kink with a chance of about its length.
        switches = p >= CORRECTED and not (ladder.smooth or ladder.central)
        rarely = switches * _CROSSING / (m * len(chosen))
        self.length = length = max(ladder.lift_factor * ladder.length, rarely)
        whole = Sketch(
            "lift", sketch.field, length * np.eye(dim), sketch.central, lambda *_: points
        )
        whole = whole.extended(run, dim, len(chosen))
        self._tag = whole.tag
        self._values = None if target.bias is None else unit_rows(whole.at_points(run))
        constant = [np.ones(len(chosen))] * (target.bias is None)
        self._nuisance = np.linalg.qr(np.column_stack([*constant, terms.lost[chosen]]))[0]
        self._shrinks = _shrinks(points, length) * on_sphere
        if sketch.central and self._shrinks.any():
            self._shrinks = (self._shrinks - _shrinks(points, -length)) / 2
        self._flops = flops = 4.0 * dim * p * len(chosen) * m + m**3
        self._crew = crew = run.crew(flops)
        self._cuts = crew.split(dim, flops, blocked.PANEL // 2)
        jacobians = whole.differences(crew, len(chosen))
        self._tables = crew.deal(*(crew.do(_table, jacobians, axes) for axes in self._cuts))
        self._inverses = list[Promise]()

    def first_axes(self, run: Run, terms: Terms) -> Array:
        def compute() -> _Axes:
            return _Axes(self.solve(terms.down, terms.weights[self.chosen]))

        return run.steps.remember("lift-axes", _Axes, compute, self._tag, terms.across).rows

    def solve(self, outer: Array, slopes: Array, rough: Layer | None = None) -> Array:
        """(m, d) the aᵢ of J = Σ slopes[:, i] outer[i]⊗aᵢ at the chosen points. A ``rough`` model
        takes the truncation error out of forward differences."""
        with blas_threads_for(self._flops):
            return self._solve(outer, slopes, rough)

    def _solve(self, outer: Array, slopes: Array, rough: Layer | None) -> Array:
        crew, tables, m, shrinks = self._crew, self._tables, len(outer), self._shrinks
        if self._values is not None:  # what a norm behind hides is one more term at each point
            outer, slopes = (
                np.vstack([outer, self._values]),
                np.hstack([slopes, np.eye(len(slopes))]),
            )
        down = crew.send(outer)
        if rough is not None:
            t = rough.arguments(with_ones(self._points))
            known = down, rough.slopes_and_bends(t)[1], t - rough.inner[..., -1]
            moves = crew.deal(*(self.length * rough.inner[..., axes] for axes in self._cuts))
            parts = zip(tables, moves, self._cuts, strict=True)
            tables = [
                crew.do(_straightened, j, *known, some, shrinks[:, c]) for j, some, c in parts
            ]
        slopes = slopes - self._nuisance @ (self._nuisance.T @ slopes)
        slopes /= (sizes := np.linalg.norm(slopes, axis=0) + 1e-300)
        factor = gram_factor(crew, down, slopes.T, len(outer), 1e-13)
        columns = [crew.do(_columns, factor, down, slopes, table) for table in tables]
        axes = crew.do(blocked.side_by_side, *columns)
        if shrinks.any():
            u, pairs = unit_rows(shrinks / (1 + shrinks)), zip(tables, self._cuts, strict=True)
            along = crew.total([crew.do(_along, table, u[:, c]) for table, c in pairs])
            free = np.eye(len(u)) - self._nuisance @ self._nuisance.T
            # The first solution's preconditioner serves for the later ones.
            self._inverses = self._inverses or crew.hold(
                *(
                    crew.do(_own_inverses, factor, down, slopes[some], np.diagonal(free)[some])
                    for some in crew.split(len(u), 2.0 * len(u) * m * outer.size)
                )
            )
            radial = crew.do(_radial_part, factor, down, slopes, free, u, along, *self._inverses)
            axes = crew.do(np.subtract, axes, radial)
        return (crew.get(axes)[0] / (self.length * sizes[:, None]))[:m]
