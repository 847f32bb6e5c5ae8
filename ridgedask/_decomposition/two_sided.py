"""The strategy for matrices that are not symmetric."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import scipy.linalg
from dask.delayed import Delayed

from ridgedask._decomposition.balance import Sides, balance, even_cuts
from ridgedask._decomposition.pair_space import PairSpace
from ridgedask._decomposition.pca import Span
from ridgedask._decomposition.space import Space
from ridgedask._decomposition.strategy import (
    ROUGH_STEPS,
    ROUGH_TOLERANCE,
    Ends,
    Strategy,
    complement,
)
from ridgedask._linalg import Array
from ridgedask._linalg.directions import unit_rows
from ridgedask._runtime.resident import Resident
from ridgedask._runtime.run import Run
from ridgedask._store.matrices import Matrices

# Searches run in float32, at twice the speed. That resolves a term to the first figure, and the
# sine of its angle to the space to the second.
TOLERANCE, _RESOLVED = 2e-6, 6e-4
ROUGH = 1e-4  # from which two rounds of a correction reach f's rounding
# A term is new if its coefficients are this far from the span of the others'. One that is far
# less new than another is left to a later round, which may offer a better one in its plane.
_INDEPENDENT, _NEARLY_NEWEST = 0.02, 0.2


@dataclass(frozen=True)
class TwoSided(Strategy):
    sides: Sides = field(kw_only=True)
    kept: Array = field(kw_only=True)  # (n,) which of the stack's matrices span the space
    precision: str = "float32"
    narrowed: Resident | None = None  # the basis of the unexplored space
    starts: Array | None = None  # of the first round, if terms are known from a like space

    @property
    def error(self) -> float:
        return max(self.space.error, _RESOLVED)

    @property
    def length(self) -> int:
        return len(self.sides.across) + len(self.sides.down)

    def open(self) -> PairSpace:
        return PairSpace(self.space.k, self.space.resident.open(), self.precision)

    @property
    def needs(self) -> list[Delayed]:
        return super().needs + (self.narrowed.needs if self.narrowed else [])

    def in_float64(self, run: Run) -> Self:
        resident = Resident.of(run, self.space.y.parts[0], merged=True)
        return replace(self, space=replace(self.space, resident=resident), precision="float64")

    def near(self, s: Array, w: Array) -> Self:
        halves = (s @ np.linalg.pinv(self.sides.across), w @ np.linalg.pinv(self.sides.down))
        return replace(self, starts=np.hstack([unit_rows(half) for half in halves]))

    def first_starts(self, run: Run, name: str) -> Array | None:
        return self.starts

    def for_tasks(self, run: Run) -> Self:
        """Tasks need only how many rows the sides have, and how many columns ``narrowed``."""
        sides = Sides(self.sides.across[:, :0], self.sides.down[:, :0])
        light = replace(self, sides=sides, starts=None)
        if (resident := self.space.resident).place == "store" or self.unexplored is None:
            return light
        narrowed = resident.times(run, self.unexplored)
        return replace(light, unexplored=self.unexplored[:0], narrowed=narrowed)

    def _rest(self, opened: PairSpace) -> PairSpace:
        if self.narrowed is None:
            return replace(opened, subspace=self.unexplored)
        return replace(opened, bands=self.narrowed.open())

    def random_elements(self, streams: Iterable[np.random.Generator]) -> Array:
        size = self.space.rank if self.unexplored is None else self.unexplored.shape[1]
        return np.column_stack([rng.standard_normal(size) for rng in streams])

    def n_starts(self, missing: int) -> int:
        """Fewer than are missing, since the more there are, the more end at the same term."""
        return max(missing * 3 // 5, min(4 * missing, 128))

    def approach(self, opened: PairSpace, vectors: Array) -> tuple[Array, Array]:
        spent = np.zeros(len(vectors))
        if self.unexplored is not None:
            rest = self._rest(opened)
            vectors, spent = rest.approach(vectors, ROUGH_STEPS, 2 * ROUGH_TOLERANCE)
            spent *= self.unexplored.shape[1] / self.space.rank
        vectors, more = opened.approach(vectors, 2 * ROUGH_STEPS, ROUGH_TOLERANCE / 2)
        return vectors, spent + more

    def away_from(self, found: Ends, stuck: bool, last: Strategy) -> Strategy:
        """Within what the last round had left unexplored, which makes late rounds cheap."""
        if last.unexplored is None:
            return replace(self, unexplored=complement(found.coefficients).T)
        new = found.coefficients[self.space.rank - last.unexplored.shape[1] :] @ last.unexplored
        return replace(self, unexplored=last.unexplored @ complement(new).T)

    def vectors_near(self, opened: PairSpace, coefficients: Array) -> Array:
        return self._rest(opened).nearest(coefficients)

    def gather(self, ends: Ends, good: Array, radius: float, known: Array) -> Array:
        """Terms that share their w fill a plane, in which searches end anywhere. So a cluster is
        led by an end that is independent of those that lead the others."""
        novel = ends.coefficients[rest := np.setdiff1d(good, known)]
        novel = novel if self.unexplored is None else novel @ self.unexplored
        if not novel.size:
            return known
        lengths = np.linalg.norm(novel, axis=1)
        least = max(_INDEPENDENT, _NEARLY_NEWEST * float(lengths.max()))
        novel, rest = novel[lengths > least], rest[lengths > least]
        if not len(rest):
            return known
        _, order, rank, _ = scipy.linalg.lapack.spstrf((novel @ novel.T).T, tol=least**2)
        return np.append(known, rest[order[:rank] - 1])

    def labels(self, ends: Ends, good: Array, radius: float, leaders: Array) -> Array:
        labels = np.zeros(len(ends.scores), int)
        labels[leaders] = np.arange(len(leaders))
        if len(rest := np.setdiff1d(good, leaders)) and len(leaders):
            s, w = (unit_rows(half) for half in np.hsplit(ends.vectors, [self.space.k]))
            cosines = (s[rest] @ s[leaders].T) * (w[rest] @ w[leaders].T)
            labels[rest] = np.abs(cosines).argmax(axis=1)
        return labels[good]


def _combined(y: Matrices, rows: slice, span: Span) -> Array:
    return span.combine(y.read(rows))


def two_sided(run: Run, name: str, y: Matrices, span: Span, kept: Array, error: float) -> TwoSided:
    """For that span of the ``kept`` matrices."""
    rows, m, inputs = y.shape[0], span.rank, (y.tag, span.inputs)
    basis = run.steps.whole(f"{name}-balanced", *inputs)

    def compute() -> Sides:
        nonlocal basis
        with run.resumable(f"{name}-sides", 8.0 * rows * m * m, *inputs) as crew:
            q, sent = rows // y.k, crew.send(span)
            bands = (slice(c.start * q, c.stop * q) for c in even_cuts(crew, y.k, q, m))
            parts = crew.deal(*(crew.do(_combined, y, band, sent) for band in bands))
            sides, cuts = balance(crew, parts, y.k, q, m, span.orthonormal, error)
            k, q = len(sides.across), len(sides.down)
            basis = run.steps.create(f"{name}-balanced", (k * q, m), (cuts[0].stop * q, m), inputs)
            crew.get(*(crew.do(basis.write, (i, 0), part) for i, part in enumerate(parts)))
        return sides

    with run.stage("whitening"):
        if basis is None:
            run.steps.forget(f"{name}-sides")
        sides = run.steps.remember(f"{name}-sides", Sides, compute, *inputs)
    assert basis is not None
    with run.stage("search"):
        resident = Resident.of(run, basis, "float32", merged=True)
    space = Space(name, Matrices(len(sides.across), (basis,)), resident, None, None, error)
    return TwoSided(space, sides=sides, kept=kept)
