"""The values that a layer is fitted to, in parts that stay with a crew; and what a fit gives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from ridgedask._linalg import Array
from ridgedask._linalg.crew import Crew, Promise
from ridgedask._model.layer import Layer

# Each part returns sums as large as the weights, which cost as much as a few dozen of its rows.
_FEWEST_ROWS = 512
_SCALE_STEPS = 40
TWIN_ANGLE = 0.17  # up to which two neurons are nearly the same


@dataclass(frozen=True)
class Refined:
    layer: Layer
    misfit: float  # RMS of the residual
    errors: Array  # (m,) standard errors of each neuron's worst vector


def turns(layer: Layer, inner: Array, outer: Array) -> Array:
    """(m,) the largest angle by which these changes turn any of a neuron's vectors."""
    angles = []
    for rows, moves in zip(
        [*layer.inner[:, :, :-1], layer.outer], [*inner[:, :, :-1], outer], strict=True
    ):
        squares = np.vecdot(rows, rows) + 1e-300
        across = moves - (np.vecdot(moves, rows) / squares)[:, None] * rows
        angles.append(np.sqrt(np.vecdot(across, across) / squares))
    return np.max(angles, axis=0)


def twins(layer: Layer, angle: float = TWIN_ANGLE) -> Array:
    """(m, m) above the diagonal: whether two neurons are nearly the same."""
    a, w = (rows.astype("f4") for rows in (layer.directions, layer.outer_directions))
    return np.triu(np.abs((a @ a.T) * (w @ w.T)) > np.cos(angle), 1)


def step_flops(n: int, m: int, size: int, dim: int, p: int) -> float:
    """Of one step of conjugate gradients on n values, for m neurons with ``size`` vectors each."""
    return 4.0 * n * m * (size * dim + 2 * p)


def parts(crew: Crew, n: int, flops: float) -> list[slice]:
    return crew.split(n, flops / 2, _FEWEST_ROWS)  # in float32


def _moments(x: Array, table: Array) -> Array:
    return x.T @ table


def _inverse(gram: Array) -> Array:
    return np.linalg.inv(gram + 1e-13 * np.trace(gram) / len(gram) * np.eye(len(gram)))


def _missed(x: Array, y: Array, layer: Layer) -> Array:
    return y - layer(x[:, :-1])


def _without(table: Array, x: Array, affine: Array) -> Array:
    return table - x @ affine


def _squares(table: Array) -> Array:
    return np.vecdot(table, table) / table.shape[1]


def column_sums(table: Array) -> Array:
    return table.sum(axis=0)


def centred(column: Array) -> Array:
    return column - column.mean()


def _pick(table: Array, rows: Array) -> Array:
    return table[rows]


@dataclass(frozen=True)
class Residual:
    """A table (n, p) less its affine part."""

    parts: list[Promise]
    affine: Array  # (d + 1, p)
    squares: Array  # (n,) the mean square of each row
    scales: Array | None = None  # (n,) by which `loose` values were multiplied

    @property
    def misfit(self) -> float:
        return float(np.sqrt(self.squares.mean()))


@dataclass(frozen=True)
class Data:
    crew: Crew
    x: list[Promise]  # of (n, d + 1), with entries of about unit variance
    y: list[Promise]  # of (n, p)
    heights: list[int]  # of the parts
    # Behind a norm each row of y has an unknown scale. They enter linearly, with a mean of 1.
    loose: bool = False

    @classmethod
    def from_tables(cls, crew: Crew, x: Array, y: Array, flops: float) -> Self:
        cuts = parts(crew, len(x), flops)
        xs, ys = (crew.deal(*(table[rows] for rows in cuts)) for table in (x, y))
        return cls(crew, xs, ys, [rows.stop - rows.start for rows in cuts])

    @cached_property
    def solver(self) -> Promise:
        """(d + 1, d + 1) the inverse of xᵀx, on the span of the points."""
        gram = self.crew.total([self.crew.do(_moments, part, part) for part in self.x])
        return self.crew.hold(self.crew.do(_inverse, gram))[0]

    def joined(self, more: Self) -> Self:
        return replace(
            self, x=self.x + more.x, y=self.y + more.y, heights=self.heights + more.heights
        )

    def __len__(self) -> int:
        return sum(self.heights)

    def rows(self, table: Sequence[Promise], indices: Array) -> Array:
        """Those rows of a table in these parts."""
        tops, order = np.cumsum([0, *self.heights]), np.argsort(indices)
        shares = np.split(indices[order], np.searchsorted(indices[order], tops[1:-1]))
        picks = zip(table, shares, tops, strict=False)
        found = [self.crew.do(_pick, part, some - top) for part, some, top in picks if len(some)]
        return np.vstack(self.crew.get(*found))[np.argsort(order)]

    def cut(self, column: Array) -> list[Array]:
        """An array with a row for each point, in these parts."""
        return np.split(column, np.cumsum(self.heights)[:-1])

    def _less_affine(self, table: Sequence[Promise]) -> tuple[Promise, list[Promise]]:
        crew = self.crew
        moments = crew.total([crew.do(_moments, *pair) for pair in zip(self.x, table, strict=True)])
        affine = crew.do(np.matmul, self.solver, moments)
        return affine, [
            crew.do(_without, *pair, affine) for pair in zip(table, self.x, strict=True)
        ]

    def without_affine(self, table: Sequence[Promise]) -> Residual:
        crew, (affine, rest) = self.crew, self._less_affine(table)
        affine, *rest = crew.hold(affine, *rest)
        affine, *squares = crew.get(affine, *(crew.do(_squares, part) for part in rest))
        return Residual(rest, affine, np.concatenate(squares))

    def _along_values(self, table: Sequence[Promise]) -> Array:
        products = (self.crew.do(np.vecdot, *pair) for pair in zip(table, self.y, strict=True))
        return np.concatenate(self.crew.get(*products))

    def _scaled(self, scales: Array) -> list[Promise]:
        pairs = zip(self.cut(scales[:, None]), self.y, strict=True)
        return [self.crew.do(np.multiply, *pair) for pair in pairs]

    def _rescaled(self, plain: Residual) -> Residual:
        """With the best scales too, by conjugate gradients."""
        n, squares = len(self), self._along_values(self.y)

        def normal(scales: Array) -> Array:
            return centred(self._along_values(self._less_affine(self._scaled(scales))[1]))

        operator, jacobi = (
            LinearOperator((n, n), apply, dtype=float)
            for apply in (normal, lambda pull: centred(pull / squares))
        )
        pull = -centred(self._along_values(plain.parts))
        changes = cg(operator, pull, rtol=1e-12, maxiter=_SCALE_STEPS, M=jacobi)[0]
        pairs = zip(plain.parts, self._scaled(changes), strict=True)
        rest = self.without_affine([self.crew.do(np.add, *pair) for pair in pairs])
        return replace(rest, affine=plain.affine + rest.affine, scales=1 + changes)

    def residual(self, layer: Layer) -> Residual:
        sent, pairs = self.crew.send(layer), zip(self.x, self.y, strict=True)
        plain = self.without_affine([self.crew.do(_missed, x, y, sent) for x, y in pairs])
        return self._rescaled(plain) if self.loose else plain

    def shifted(self, shift: Array) -> Self:
        return replace(self, y=self.crew.hold(*(self.crew.do(np.add, y, shift) for y in self.y)))

    def whole(self) -> tuple[Array, Array]:
        return np.vstack(self.crew.get(*self.x)), np.vstack(self.crew.get(*self.y))

    def deviation(self) -> float:
        """The RMS of y about its mean."""
        crew = self.crew
        mean = crew.do(np.divide, crew.total([crew.do(column_sums, y) for y in self.y]), len(self))
        squares = crew.get(*(crew.do(_squares, crew.do(np.subtract, y, mean)) for y in self.y))
        return float(np.sqrt(np.concatenate(squares).mean()))
