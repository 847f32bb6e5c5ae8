"""The joint law of a function's inputs: each one's quantiles, joined by a Gaussian copula.

An *input* is one column, or all the indicators of a category. ``inputs[j]`` is that of column j.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtr, ndtri
from scipy.stats import qmc, rankdata

from ridgedask._linalg import Array

_EDGE = 1e-10
# How often independent columns may pass for dependent: in an estimate, and in its interval.
CLEARLY, POSSIBLY = 0.01, 0.15
# A copula misses a rank correlation from here, if that is also so many standard errors.
_MISSED, _CLEAR, _DRAWN = 0.15, 4.5, 8192


def scores_of(levels: Array) -> Array:
    return ndtri(np.clip(levels, _EDGE, 1 - _EDGE))


def _unit_columns(table: Array) -> Array:
    table = table - table.mean(axis=0)
    return table / (np.linalg.norm(table, axis=0) + 1e-9)


def _correlation(sample: Array, inputs: Array) -> Array:
    """Of the inputs' normal scores."""
    codes = [
        np.unique(sample[:, inputs == i][:, ::-1], axis=0, return_inverse=True)[1].ravel()
        for i in np.unique(inputs)
    ]
    scores = _unit_columns(scores_of((rankdata(codes, axis=1).T - 0.5) / len(sample)))
    np.fill_diagonal(correlation := scores.T @ scores, 1)
    return correlation


def linked(sample: Array, inputs: Array, chance: float) -> Array:
    """(k, k) whether two inputs are correlated, or are so by way of others."""
    k = inputs.max() + 1
    least = -ndtri(chance / max(2, k * (k - 1))) / len(sample) ** 0.5
    blocks = connected_components(np.abs(_correlation(sample, inputs)) > least)[1]
    return blocks[:, None] == blocks


@dataclass(frozen=True)
class Law:
    quantiles: Callable[[Array], Array]  # (n, k) levels within [0, 1] -> (n, d)
    correlation: Array  # (k, k) of the normal scores

    @classmethod
    def of_table(cls, sample: Array, inputs: Array, links: Array) -> Self:
        ordered, n = sample.copy(), len(sample)
        for i in np.unique(inputs):
            columns = sample[:, inputs == i]
            ordered[:, inputs == i] = columns[np.lexsort(columns.T)]

        def quantiles(u: Array) -> Array:
            return np.take_along_axis(ordered, (u[:, inputs] * n).astype(int).clip(0, n - 1), 0)

        is_plain = links.sum() == len(links)
        return cls(quantiles, 1.0 * links if is_plain else links * _correlation(sample, inputs))

    @cached_property
    def is_independent(self) -> bool:
        return np.count_nonzero(self.correlation) == len(self.correlation)

    @cached_property
    def root(self) -> Array:
        values, vectors = np.linalg.eigh(self.correlation)
        return vectors * np.sqrt(values.clip(0)) @ vectors.T

    def scores(self, u: Array) -> Array:
        """Independent levels -> correlated normal scores."""
        return scores_of(u) if self.is_independent else scores_of(u) @ self.root

    def points(self, scores: Array) -> Array:
        return self.quantiles(ndtr(scores))

    def drawn(self, n: int) -> Array:
        """(n, k) scores, evenly spread."""
        return self.scores(qmc.Sobol(len(self.correlation), seed=0).random(n))

    def given(self, known: Array, theirs: Array, fresh: Array) -> Array:
        """The scores ``fresh``, made a draw given that the ``known`` inputs have ``theirs``."""
        if not self.is_independent and known.any():
            rows = self.correlation[known]
            fresh = fresh + (theirs - fresh)[:, known] @ np.linalg.pinv(rows[:, known], 1e-9) @ rows
        return np.where(known, theirs, fresh)


def _rank_correlations(sample: Array) -> Array:
    """With those of the distances from the median, which show a bowl or a funnel."""
    ranks = rankdata(sample, axis=0) - (len(sample) + 1) / 2
    table = _unit_columns(np.hstack([ranks, np.abs(ranks)]))
    return table.T @ table


def missed_pair(law: Law, sample: Array, inputs: Array) -> tuple[int, int] | None:
    """Two inputs that depend on each other in a way that ``law`` does not describe, if any do."""
    owners, drawn = np.tile(inputs, 2), law.points(law.drawn(_DRAWN))
    gaps = np.abs(_rank_correlations(sample) - _rank_correlations(drawn))
    gaps *= owners[:, None] != owners
    i, j = sorted(owners[np.array(np.unravel_index(gaps.argmax(), gaps.shape))].tolist())
    return (i, j) if gaps.max() > max(_MISSED, _CLEAR / len(sample) ** 0.5) else None
