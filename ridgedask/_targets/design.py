"""Where `approximate` runs f: a scrambled Sobol′ sequence, which a larger budget continues."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.special import ndtr
from scipy.stats import qmc

from ridgedask._linalg import Array
from ridgedask._model.accuracy import effective_count
from ridgedask._model.law import Law, scores_of
from ridgedask._targets.marginals import Distributions, InputBox

# Any surrogate errs most near the ends of an input's range. This share of the arcsine law, by which
# Chebyshev's nodes are spread, moves the points toward them.
_OUTWARD = 0.5
# Whole numbers repeat, so this many times the points are drawn to choose from.
_SPARE = 16
_SAME, _CELLS = 1e-9, 8192


def _outward(u: Array) -> Array:
    return u + _OUTWARD * (np.sin(np.pi / 2 * u) ** 2 - u)


@dataclass(frozen=True)
class Design:
    marginals: InputBox | Distributions
    correlation: list[list[float]] | None = None
    alone: bool = True  # or its points are beside runs that the user had

    @cached_property
    def law(self) -> Law:
        plain = np.eye(len(self.marginals.lower))
        return Law(self.marginals.quantiles, np.array(self.correlation or plain))

    def _cube(self, x: Array) -> Array:
        """Where the points are in the cube on which the law is uniform."""
        u = self.marginals.levels(x)
        return u if self.law.is_independent else ndtr(scores_of(u) @ np.linalg.inv(self.law.root))

    def _sequence(self, rng: np.random.Generator, n: int) -> Array:
        """(≤ n, d) different points: fewer only if all inputs are whole numbers."""
        law, whole = self.law, self.marginals.discrete
        wanted = n * _SPARE if whole.all() else n
        u = qmc.Sobol(len(whole), seed=rng).random_base2(math.ceil(math.log2(wanted)))
        u = np.where(whole, u, _outward(u))
        x = law.quantiles(u) if law.is_independent else law.points(law.scores(u))
        return x[np.sort(np.unique(x, axis=0, return_index=True)[1])[:n]]

    def _gaps(self, x: Array, others: Array) -> Array:
        return (
            KDTree(self._cube(others)).query(self._cube(x))[0] if len(others) else np.ones(len(x))
        )

    def points(
        self, rng: np.random.Generator, n: int, given: Array, made: dict[int, Array]
    ) -> Array:
        """Those of a sequence for all runs that lie furthest from the ``given`` ones. The runs that
        were ``made`` keep their numbers."""
        x = self._sequence(rng, n + len(given))
        gaps = self._gaps(x, given)
        x = x[np.sort(np.argsort(-gaps, kind="stable")[: min(n, np.sum(gaps > _SAME))])]
        fresh = iter(x[self._gaps(x, np.array([*made.values()])) > _SAME])
        points = (made[i] if i in made else next(fresh, None) for i in range(len(x)))
        return np.reshape([point for point in points if point is not None], (-1, x.shape[1]))

    def weights(self, x: Array) -> Array:
        """(n,) with which a mean over the runs is one over the law."""
        if not self.alone:  # each stands for the part of the law that is nearest to it
            nearest = KDTree(self._cube(x)).query(qmc.Sobol(x.shape[1], seed=0).random(_CELLS))[1]
            return np.bincount(nearest, minlength=len(x)) + _SAME
        u = np.linspace(0, 1, 201)
        slopes = np.interp(self._cube(x), _outward(u), np.gradient(_outward(u), u))
        weights = slopes[:, ~self.marginals.discrete].prod(axis=1)
        while effective_count(weights) < len(x) / 3:  # with many inputs, a few runs would have all
            weights **= 0.8
        return weights
