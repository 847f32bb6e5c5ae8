"""Sketched derivatives: the changes of a vector field F along a few fixed steps, at many points.

If F is f with several outputs, these are J·S = Σ gᵢ′ wᵢ⊗(Sᵀaᵢ). If F is the gradient of one output,
they are H·S = Σ gᵢ″ aᵢ⊗(Sᵀaᵢ). Either way, k steps with q·k a few times m tell the m terms apart.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._linalg.crew import Crew, Promise
from ridgedask._linalg.formats import FORMATS
from ridgedask._runtime.job import Job, tile_shape
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._sampling.frame import Frame
from ridgedask._store.blocks import Blocks
from ridgedask._store.matrices import Matrices
from ridgedask._targets.target import Target, batch_size

# A completion goes by a Gram matrix, and so leaves errors of this share of the entries.
_COMPLETED = 3e-7
# Pairs of a share of the step and a weight.
_PLAIN = ((1.0, 1.0),)
_CENTRAL = ((1.0, 1 / 2), (-1.0, -1 / 2))


@dataclass(frozen=True)
class Field:
    """``at`` maps (n, d) points to (n, channels, q). Each channel gives a matrix of its own."""

    at: Callable[[Array], Array]
    channels: int
    size: int  # q
    values: int  # the cost of one point
    gradients: int
    inputs: tuple[object, ...] = ()

    @classmethod
    def of_outputs(cls, target: Target) -> Self:
        return cls(lambda z: target.values(z)[:, None], 1, target.n_outputs, 1, 0, target.inputs)

    @classmethod
    def of_oracle(cls, target: Target, basis: Array | None) -> Self:
        def at(z: Array) -> Array:
            return (target.gradients(z) if basis is None else target.gradients(z) @ basis.T)[
                :, None
            ]

        return cls(at, 1, target.domain.dim if basis is None else len(basis), 0, 1, (basis,))

    @classmethod
    def of_differences(cls, target: Target, frame: Frame, mixes: Array) -> Self:
        """Central differences along the frame, of each of these (channels, p) mixes of outputs."""

        steps = frame.steps()

        def at(z: Array) -> Array:
            changes = target.values_at_sums(z, steps) - target.values_at_sums(z, -steps)
            return (changes.reshape(len(z), len(steps), -1) @ mixes.T / 2).mT

        inputs = (frame.basis, frame.lengths, mixes, *target.inputs)
        return cls(at, len(mixes), frame.size, 2 * frame.size, 0, inputs)


@dataclass(frozen=True)
class Differences:
    """The first ``count`` matrices of a sketch, side by side, for tasks to read."""

    bands: tuple[Matrices, ...]  # one above the other
    q: int
    count: int
    base: Array | None  # (q, count), still to be subtracted
    added: tuple[Array, Array] | None

    def read(self, rows: slice) -> Array:
        tops = accumulate((band.shape[0] for band in self.bands), initial=0)
        pieces = [
            band.read(slice(max(top, rows.start) - top, rows.stop - top))[:, : self.count]
            for band, top in zip(self.bands, tops, strict=False)
            if rows.start - band.shape[0] < top < rows.stop
        ]
        block, (steps, entries) = np.vstack(pieces), np.divmod(range(rows.stop)[rows], self.q)
        if self.base is not None:
            block -= self.base[entries]
        if self.added is not None:
            block += (self.added[0][: self.count, steps] * self.added[1][: self.count, entries]).T
        return block


def _with_base(y: Differences, base: Matrices) -> Differences:
    return replace(y, base=base.columns(slice(0, y.count)))


@dataclass(frozen=True)
class Sketch:
    """Stored pieces that grow by steps and by points, and keep what is paid for."""

    name: str
    field: Field
    steps: Array  # (most, d): all that may ever be taken
    central: bool
    draw: Callable[[str, int], Array]  # that many points, for the piece of that name
    points: tuple[Array, ...] = ()
    edges: tuple[int, ...] = (0,)  # of the bands of steps
    pieces: tuple[tuple[Blocks, ...], ...] = ()  # for each band, side by side
    bases: tuple[Blocks, ...] = ()  # F at the points, for forward differences
    storage: str = "float64"
    added: tuple[Array, Array] | None = None  # (n, k), (n, q) a term that each matrix lacked

    @property
    def k(self) -> int:
        return self.edges[-1]

    @property
    def count(self) -> int:
        """Of matrices."""
        return self.field.channels * sum(map(len, self.points))

    @property
    def rounding(self) -> float:
        """The error of an entry that a narrow ``storage`` adds, or a completion leaves."""
        if self.storage == "float64" and self.added is None:
            return 0.0
        first = self.pieces[0][0].read(slice(self.field.size))
        if self.bases and self.storage == "float64":
            first = first - Matrices(1, self.bases).columns(slice(0, first.shape[1]))
        return max(FORMATS[self.storage], _COMPLETED * bool(self.added)) * float(rms(first))

    def _job(self, name: str, points: Array, steps: Array, start: int | None = None) -> Job:
        """Row j·q + o holds entry o of F's difference along step j, for the matrices from ``start``
        on. With no ``start`` it holds F. `Differences` takes forward differences in float64."""
        field, (n, dim), central = self.field, points.shape, self.central
        dtype = "float64" if start is None else self.storage
        base = Matrices(1, self.bases) if self.bases and dtype != "float64" else None
        stencil = _CENTRAL if central else _PLAIN

        def kernel(rows: slice, columns: slice) -> Array:
            here = points[columns.start // field.channels : columns.stop // field.channels]
            moves = steps[rows.start // field.size : rows.stop // field.size, None]
            table = sum(
                weight * field.at((here + share * moves).reshape(-1, dim))
                for share, weight in stencil
            )
            table = np.reshape(table, (len(moves), -1, field.size)).mT
            if base is not None:
                left = (start or 0) + columns.start
                table = table - base.columns(slice(left, left + table.shape[2]))
            return table.reshape(-1, table.shape[2])

        batch = len(stencil) * batch_size(max(dim, field.size))  # a call for each of its points
        each = len(stencil) * (field.values + field.gradients)
        down, across = tile_shape(len(steps), n, batch, each)
        tile = (down * field.size, across * field.channels)
        shape, count = (len(steps) * field.size, n * field.channels), len(steps) * n * len(stencil)
        inputs = (points, steps, central, *field.inputs)
        costs = count * field.values, count * field.gradients
        return Job(f"{self.name}-{name}", inputs, shape, tile, kernel, *costs, dtype=dtype)

    def with_points(self, run: Run, points: Array) -> Self:
        number = len(self.points) + 1
        more, pieces = replace(self, points=(*self.points, points)), []
        if not self.central:
            base = run.steps.fill(self._job(f"base-{number}", points, 0 * self.steps[:1]))
            more = replace(more, bases=(*self.bases, base))
        for band, (a, b) in zip(self.pieces, pairwise(self.edges), strict=True):
            job = more._job(f"steps{a}to{b}-{number}", points, self.steps[a:b], self.count)
            pieces.append((*band, run.steps.fill(job)))
        return replace(more, pieces=tuple(pieces))

    def _with_steps(self, run: Run, k: int) -> Self:
        name = f"steps{self.k}to{k}-{len(self.points)}"
        band = run.steps.fill(self._job(name, np.vstack(self.points), self.steps[self.k : k], 0))
        return replace(self, edges=(*self.edges, k), pieces=(*self.pieces, (band,)))

    def extended(self, run: Run, k: int, count: int) -> Self:
        """With at least k steps and ``count`` matrices. Pieces that another attempt or release has
        begun keep their shape and type, so that nothing is paid twice."""
        sketch, field = replace(self, added=None), self.field
        while sketch.count < count or sketch.k < k:
            begun = run.steps.found(f"{self.name}-steps{sketch.k}to*-{len(sketch.points)}")
            if begun is not None or sketch.count >= count:
                more = k - sketch.k if begun is None else begun.shape[0] // field.size
                sketch = sketch._with_steps(run, sketch.k + more)
                continue
            n = -(-(count - sketch.count) // field.channels)
            if begun := run.steps.found(f"{self.name}-steps0to*-{len(sketch.points) + 1}"):
                sketch, n = replace(sketch, storage=begun.dtype), begun.shape[1] // field.channels
            else:
                more = max(k, sketch.k) * count - sketch.k * sketch.count
                each = (1 + self.central) * (field.values + field.gradients) / field.channels
                run.limits.require_queries(int(more * each))
            sketch = sketch.with_points(run, self.draw(f"{self.name}-{len(sketch.points)}", n))
        return sketch

    @property
    def tag(self) -> str:
        added = [digest(*self.added)] if self.added else []
        return " ".join([*(Matrices(1, band).tag for band in self.pieces), *added])

    def at_points(self, run: Run) -> Array:
        """(count, q) F itself."""
        still, pieces = 0 * self.steps[:1], enumerate(self.points, 1)
        jobs = (replace(self, central=False)._job(f"base-{i}", x, still) for i, x in pieces)
        return Matrices(1, self.bases or tuple(map(run.steps.fill, jobs))).read().T

    def differences(self, crew: Crew, count: int) -> Promise:
        """`Differences`, which each worker gets once."""
        bands = tuple(Matrices(1, band) for band in self.pieces)
        y = Differences(bands, self.field.size, count, None, self.added)
        if self.bases and self.storage == "float64":
            return crew.do(_with_base, y, Matrices(1, self.bases))
        return crew.send(y)


def random_steps(rng: np.random.Generator, basis: Array | None, size: int, most: int) -> Array:
    """(most, d) orthonormal rows in the span of ``basis``. The first ones do not depend on most."""
    q, r = np.linalg.qr(rng.standard_normal((most, size)).T)
    rows = (q * np.sign(np.diag(r))).T
    return rows if basis is None else rows @ basis
