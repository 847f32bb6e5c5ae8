"""A tall matrix that is only ever passed over, band by band, wherever its parts are."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from ridgedask._linalg import Array
from ridgedask._linalg.blocked import side_by_side
from ridgedask._linalg.crew import Crew, Promise

# Yields the rows of each band of a part, and its entries. It may be iterated many times.
Part = Iterable[tuple[slice, Array]]


def _total(part: Part, function: Callable[[slice, Array], Array]) -> Array:
    terms = (function(rows, band) for rows, band in part)
    total = next(terms)
    for term in terms:
        total += term
    return total


def _combinations(part: Part, weights: Array) -> Array:
    return side_by_side(*(weights @ band.T for _, band in part))


def _products(part: Part, vectors: Array, top: int) -> Array:
    return _total(part, lambda rows, band: vectors[:, rows.start - top : rows.stop - top] @ band)


@dataclass(frozen=True)
class Bands:
    crew: Crew
    parts: Sequence[Promise]
    rows: Sequence[slice]  # of each part

    @classmethod
    def of(cls, matrix: Array) -> Self:
        rows = slice(0, len(matrix))
        return cls(Crew(), [[(rows, matrix)]], [rows])

    def _sum(self, terms: list[Promise]) -> Array:
        return self.crew.get(self.crew.total(terms))[0]

    def total(self, function: Callable[[slice, Array], Array]) -> Array:
        """The sum of ``function(rows, band)``, which must return a new array."""
        return self._sum([self.crew.do(_total, part, function) for part in self.parts])

    def products(self, vectors: Array) -> Array:
        """(n, rows) -> (n, columns), each vector times the matrix."""
        pairs = zip(self.parts, self.rows, strict=True)
        return self._sum([self.crew.do(_products, p, vectors[:, r], r.start) for p, r in pairs])

    def combinations(self, weights: Array) -> Array:
        """(n, columns) -> (n, rows), the matrix times each row of weights."""
        pieces = (self.crew.do(_combinations, part, weights) for part in self.parts)
        return side_by_side(*self.crew.get(*pieces))
