"""Sketched derivatives: the changes of a vector field F along a few fixed steps, at many points.

If F is f with several outputs, these are J·S = Σ gᵢ′ wᵢ⊗(Sᵀaᵢ). If F is the gradient of one output,
they are H·S = Σ gᵢ″ aᵢ⊗(Sᵀaᵢ). Either way, k steps with q·k a few times m tell the m terms apart.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import dask.array as da
import numpy as np

from ridgedask._linalg import Array, rms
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
            first = first - Matrices(1, self.bases).columns(0, first.shape[1])
        return max(FORMATS[self.storage], _COMPLETED * bool(self.added)) * float(rms(first))

    def _job(self, name: str, points: Array, steps: Array, start: int | None = None) -> Job:
        """Row j·q + o holds entry o of F's difference along step j, for the matrices from ``start``
        on. A forward difference in float64 is left to `array`. With no ``start`` it holds F."""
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
                table = table - base.columns((start or 0) + columns.start, table.shape[2])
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

    def array(self, label: str, k: int, count: int, centred: bool) -> da.Array:
        """(k·q, count) the differences along the first k steps, in chunks of whole steps."""
        q = self.field.size
        bands = [Matrices(1, band).array(label) for band in self.pieces]
        height = q * max(1, min(k, 2**21 // (q * count)))
        y = da.concatenate(bands)[: k * q, :count].rechunk((height, -1), method="tasks")
        base = Matrices(1, self.bases) if self.bases and self.storage == "float64" else None

        added = self.added and (self.added[0][:count].T, self.added[1][:count].T)

        def differences(block: Array, block_id: tuple[int, int]) -> Array:
            stack = block.reshape(-1, q, count)
            if base is not None:
                stack = stack - base.read()[:, :count]
            if added:
                stack = stack + added[0][block_id[0] * height // q :][: len(stack), None] * added[1]
            block = stack.reshape(-1, count)
            return block - block.mean(axis=1, keepdims=True) if centred else block

        return y.map_blocks(differences, meta=y._meta, token=label)


def random_steps(rng: np.random.Generator, basis: Array | None, size: int, most: int) -> Array:
    """(most, d) orthonormal rows in the span of ``basis``. The first ones do not depend on most."""
    q, r = np.linalg.qr(rng.standard_normal((most, size)).T)
    rows = (q * np.sign(np.diag(r))).T
    return rows if basis is None else rows @ basis
