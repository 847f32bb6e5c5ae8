"""Where the searches of a space start, and how their ends are gathered."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from dask.delayed import Delayed
from scipy.linalg import get_lapack_funcs

from ridgedask._decomposition.rank_one import ascend, leading_vectors
from ridgedask._decomposition.space import Space
from ridgedask._linalg import Array
from ridgedask._runtime.run import Run

# Of an ascent that only has to choose a basin.
ROUGH_STEPS, ROUGH_TOLERANCE = 10, 0.02


@dataclass(frozen=True)
class Starts:
    """The user's choices."""

    kind: str = "auto"
    gamma: float | None = None

    @property
    def as_in_the_paper(self) -> bool:
        return self.kind == "random" or self.gamma is not None


@dataclass(frozen=True)
class Ends:
    """Of n searches. In the store, a search is one row of these side by side."""

    vectors: Array  # (n, length)
    scores: Array  # ‖P(u⊗u)‖, which is 1 at a true direction
    projections: Array
    converged: Array
    coefficients: Array  # (n, m) of P(u⊗u)

    def table(self) -> Array:
        return np.column_stack(list(vars(self).values()))

    @classmethod
    def from_table(cls, table: Array, length: int) -> Self:
        vectors, numbers, coefficients = np.hsplit(table, [length, length + 3])
        scores, projections, converged = numbers.T
        light = coefficients.astype("f4")  # they only steer later starts
        return cls(vectors.copy(), scores.copy(), projections.copy(), converged > 0, light)

    def joined(self, more: Self) -> Self:
        pairs = zip(vars(self).values(), vars(more).values(), strict=True)
        return type(self)(*map(np.concatenate, pairs))

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))


def complement(rows: Array) -> Array:
    """Orthonormal rows that complete the span of these."""
    n, size = rows.shape
    if not 0 < n < size:
        return np.eye(size, dtype=rows.dtype)[n:]
    factorise, apply = get_lapack_funcs(("geqrt", "gemqrt"), [rows])
    reflectors, blocks, _ = factorise(min(64, n), rows.T)  # several times faster than a full Q
    return apply(reflectors, blocks, np.eye(size, size - n, -n, rows.dtype, "F"))[0].T


def cluster(vectors: Array, scores: Array, radius: float) -> tuple[Array, Array]:
    """Greedy clustering up to sign, best score first.

    Returns the index of each cluster's best member, and the cluster of every row of ``vectors``
    (n, k). Unlike k-means it needs no count, and cannot average two directions into a false one.
    """
    labels = np.full(len(vectors), -1)
    leaders: list[int] = []
    for candidate in np.argsort(-scores, kind="stable"):
        if labels[candidate] < 0:
            near = np.abs(vectors @ vectors[candidate]) >= 1 - radius**2 / 2
            near[candidate] = True
            labels[near & (labels < 0)] = len(leaders)
            leaders.append(candidate)
    return np.array(leaders, dtype=int), labels


@dataclass(frozen=True)
class Strategy:
    """The plain one. Others first change the space, to make its rank-1 members easier to find."""

    space: Space
    unexplored: Array | None = None  # (m, r) orthonormal coefficients, for the starts

    @property
    def error(self) -> float:
        """Of the space that is searched."""
        return self.space.error

    @property
    def length(self) -> int:
        """Of a search's vector."""
        return self.space.k

    def open(self) -> Any:
        return self.space.open()

    @property
    def needs(self) -> list[Delayed]:
        """What a task that opens the space depends on."""
        return self.space.resident.needs

    def for_tasks(self, run: Run) -> Self:
        """Without the large arrays that only the driver needs: every task carries a copy."""
        return self

    def random_elements(self, streams: Iterable[np.random.Generator]) -> Array:
        """Coefficients in the unexplored space for `vectors_near`, a column for each stream."""
        start, unexplored = self.space.random_coefficients(*streams), self.unexplored
        return start if unexplored is None else unexplored @ (unexplored.T @ start)

    def first_starts(self, run: Run, name: str) -> Array | None:
        """(m, length) starts next to every direction, if there is a way to get those."""
        return None

    def n_starts(self, missing: int) -> int:
        return missing

    def approach(self, opened: Any, vectors: Array) -> tuple[Array, Array]:
        """A rough ascent within the unexplored space, to choose a basin, and its projections."""
        if self.unexplored is None:
            return vectors, np.zeros(len(vectors))
        early = ascend(opened.restricted(self.unexplored), vectors, ROUGH_STEPS, ROUGH_TOLERANCE)
        return early.vectors, early.projections

    def vectors_near(self, opened: Any, coefficients: Array) -> Array:
        """(m, n) -> (n, length): the rank-1 matrix nearest to each of these elements."""
        return leading_vectors(opened.elements(coefficients), opened.k)

    def away_from(self, found: Ends, stuck: bool, last: "Strategy") -> "Strategy":
        """For the round after the one that ``last`` served."""
        return replace(self, unexplored=complement(found.coefficients.astype(float)).T)

    def gather(self, ends: Ends, good: Array, radius: float, known: Array) -> Array:
        """Which of the ``good`` ends lead the clusters. ``known`` led them so far."""
        return good[cluster(ends.vectors[good], ends.scores[good], radius)[0]]

    def labels(self, ends: Ends, good: Array, radius: float, leaders: Array) -> Array:
        """The cluster of each good end."""
        return cluster(ends.vectors[good], ends.scores[good], radius)[1]

    def restore(self, vectors: Array) -> Array:
        """Into the coordinates of the samples."""
        return vectors
