"""A layer of neurons, and the values that it is fitted to, in parts that stay with a crew."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ridgedask._linalg import Array
from ridgedask._linalg.crew import Crew, Promise

# Maps arguments (n, m) to the profiles' values, or with nu = 1 to their slopes.
Curves = Callable[[Array, int], Array]

PASS_ENTRIES = 2**20  # of the tables that are held in float64
# Each part returns sums as large as the weights, which cost as much as a few dozen of its rows.
_FEWEST_ROWS = 512


@dataclass(frozen=True)
class Layer:
    """Neuron i is curveᵢ(inner[0, i]·x), times inner[1, i]·x if gated. The last entry of x is 1."""

    inner: Array  # (K, m, d + 1)
    outer: Array  # (m, p)
    curves: Curves

    def passes(self, x: Array) -> Iterator[slice]:
        height = max(256, PASS_ENTRIES // len(self.outer))
        return (slice(top, top + height) for top in range(0, len(x), height))

    def hidden(self, x: Array) -> Array:
        values = self.curves(x @ self.inner[0].T, 0)
        return values if len(self.inner) == 1 else values * (x @ self.inner[1].T)

    def with_slopes(self, x: Array) -> tuple[Array, Array]:
        """`hidden`, and (n, K·m) its derivatives by each of a neuron's arguments."""
        t = x @ self.inner[0].T
        values, slopes = self.curves(t, 0), self.curves(t, 1)
        if len(self.inner) == 1:
            return values, slopes
        gates = x @ self.inner[1].T
        return values * gates, np.hstack([slopes * gates, values])

    def predict(self, x: Array) -> Array:
        values = np.empty((len(x), self.outer.shape[1]))
        for rows in self.passes(x):
            values[rows] = self.hidden(x[rows]) @ self.outer
        return values


def step_flops(n: int, m: int, size: int, dim: int, p: int) -> float:
    """Of one step of conjugate gradients on n values, for m neurons with ``size`` vectors each."""
    return 4.0 * n * m * (size * dim + 2 * p)


def parts(crew: Crew, n: int, flops: float) -> list[slice]:
    return crew.split(n, flops / 2, _FEWEST_ROWS)  # in float32


def _moments(x: Array, table: Array) -> Array:
    return x.T @ table


def _missed(x: Array, y: Array, layer: Layer) -> Array:
    return y - layer.predict(x)


def _without(table: Array, x: Array, affine: Array) -> Array:
    return table - x @ affine


def _squares(table: Array) -> Array:
    return np.vecdot(table, table) / table.shape[1]


def _column_sums(table: Array) -> Array:
    return table.sum(axis=0)


def _pick(table: Array, rows: Array) -> Array:
    return table[rows]


@dataclass(frozen=True)
class Residual:
    """A table (n, p) less its affine part."""

    parts: list[Promise]
    affine: Array  # (d + 1, p)
    squares: Array  # (n,) the mean square of each row

    @property
    def misfit(self) -> float:
        return float(np.sqrt(self.squares.mean()))


@dataclass(frozen=True)
class Data:
    crew: Crew
    x: list[Promise]  # of (n, d + 1), with entries of about unit variance
    y: list[Promise]  # of (n, p)
    heights: list[int]  # of the parts
    solver: Promise  # (d + 1, d + 1) the inverse of xᵀx

    @classmethod
    def of(cls, crew: Crew, x: list[Promise], y: list[Promise], heights: list[int]) -> Self:
        gram = crew.total([crew.do(_moments, part, part) for part in x])
        return cls(crew, x, y, heights, *crew.hold(crew.do(np.linalg.inv, gram)))

    @classmethod
    def from_tables(cls, crew: Crew, x: Array, y: Array, flops: float) -> Self:
        cuts = parts(crew, len(x), flops)
        xs, ys = (crew.deal(*(table[rows] for rows in cuts)) for table in (x, y))
        return cls.of(crew, xs, ys, [rows.stop - rows.start for rows in cuts])

    def joined(self, more: Self) -> Self:
        return self.of(self.crew, self.x + more.x, self.y + more.y, self.heights + more.heights)

    def __len__(self) -> int:
        return sum(self.heights)

    def rows(self, table: Sequence[Promise], indices: Array) -> Array:
        """Those rows of a table in these parts."""
        tops, order = np.cumsum([0, *self.heights]), np.argsort(indices)
        shares = np.split(indices[order], np.searchsorted(indices[order], tops[1:-1]))
        picks = zip(table, shares, tops, strict=False)
        found = [self.crew.do(_pick, part, some - top) for part, some, top in picks if len(some)]
        return np.vstack(self.crew.get(*found))[np.argsort(order)]

    def without_affine(self, table: Sequence[Promise]) -> Residual:
        crew = self.crew
        moments = crew.total([crew.do(_moments, *pair) for pair in zip(self.x, table, strict=True)])
        affine = crew.do(np.matmul, self.solver, moments)
        rest = [crew.do(_without, *pair, affine) for pair in zip(table, self.x, strict=True)]
        affine, *rest = crew.hold(affine, *rest)
        affine, *squares = crew.get(affine, *(crew.do(_squares, part) for part in rest))
        return Residual(rest, affine, np.concatenate(squares))

    def residual(self, layer: Layer) -> Residual:
        sent, pairs = self.crew.send(layer), zip(self.x, self.y, strict=True)
        return self.without_affine([self.crew.do(_missed, x, y, sent) for x, y in pairs])

    def deviation(self) -> float:
        """The RMS of y about its mean."""
        crew = self.crew
        mean = crew.do(np.divide, crew.total([crew.do(_column_sums, y) for y in self.y]), len(self))
        squares = crew.get(*(crew.do(_squares, crew.do(np.subtract, y, mean)) for y in self.y))
        return float(np.sqrt(np.concatenate(squares).mean()))
