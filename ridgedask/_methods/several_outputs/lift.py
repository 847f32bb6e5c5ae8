"""From the sketched directions Sᵀaᵢ to the aᵢ, by whole Jacobians at a few of the same points.

There J = Σ cᵢ wᵢ⊗aᵢ with known slopes cᵢ, which is linear in the aᵢ. A linear term of f adds the
same at every point, and a lost term adds a multiple of its own known slope. Both are projected out
across the points, so that neither disturbs the others.
"""

import math

import numpy as np
import scipy.linalg

from ridgedask._decomposition.terms import Terms, gram_factor
from ridgedask._linalg import Array, blocked, rms
from ridgedask._model.layer import Layer, with_ones
from ridgedask._probe.ladder import Ladder
from ridgedask._runtime.run import Run
from ridgedask._sampling.sketch import Sketch

# Each term's slope must vary among the chosen points by this share of its variance, summed.
_COVERED = 0.5
_CROSSING = 0.002  # the chance that any difference of an exact f meets a kink
_NEEDIEST = 200  # terms that have a say in the next point


def n_points(m: int, q: int, n_lost: int = 0) -> int:
    """Three equations for each unknown."""
    return math.ceil(3 * m / q) + 2 + n_lost


def choose_points(weights: Array, fewest: int) -> Array:
    """One after another, the point that most raises the product of the slopes' variations."""
    slopes = weights - np.median(weights, axis=0)
    slopes = (slopes / np.maximum(rms(slopes, axis=0), 1e-300)).astype("f4")
    chosen = [int(np.argmin(np.vecdot(slopes, slopes)))]
    while len(chosen) < len(slopes):
        n, mean = len(chosen), slopes[chosen].mean(axis=0)
        seen = np.sum((slopes[chosen] - mean) ** 2, axis=0)
        needy = np.flatnonzero(seen < (_COVERED if n >= fewest else np.inf))
        if not needy.size:
            break
        needy = needy[np.argsort(seen[needy])[:_NEEDIEST]]
        gains = np.log1p((slopes[:, needy] - mean[needy]) ** 2 / (seen[needy] + 0.05)).sum(axis=1)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
    return np.sort(chosen)


def _columns(factor: blocked.Factor, down: Array, slopes: Array, tables: Array) -> Array:
    """Some entries of all the aᵢ, from those rows of each point's Jacobian."""
    pairs = zip(slopes, np.ascontiguousarray(tables), strict=True)
    terms = (row[:, None] * (down @ table.reshape(-1, down.shape[1]).T) for row, table in pairs)
    return factor.solve(np.asarray(sum(terms)))


def truncation(bends: Array, move: Array) -> Array:
    """(n, m) of the neurons' forward differences, if their arguments change by ``move`` (K, m)."""
    return np.einsum("nabm,abm->nm", bends, move[:, None] * move / 2)


def _straightened(tables: Array, outer: Array, bends: Array, moves: Array) -> Array:
    """Less their truncation errors, for ``moves`` (K, m, axes)."""
    errors = np.stack([truncation(bends, move) for move in np.moveaxis(moves, 2, 0)], axis=1)
    return tables - (errors @ outer[: bends.shape[3]]).reshape(tables.shape)


class Lift:
    """``q`` is the dimension of the wᵢ's span."""

    def __init__(
        self, run: Run, sketch: Sketch, terms: Terms, points: Array, ladder: Ladder, q: int
    ) -> None:
        (m, p), dim = terms.down.shape, points.shape[1]
        self.chosen = chosen = choose_points(terms.weights, n_points(m, q, terms.lost.shape[1]))
        # A step crosses each kink with a chance of about its length.
        rarely = 0.0 if ladder.smooth or ladder.central else _CROSSING / (m * len(chosen))
        self.length = length = max(ladder.lift_factor * ladder.length, rarely)
        nuisance = np.column_stack([np.ones(len(chosen)), terms.lost[chosen]])
        self._nuisance, steps = scipy.linalg.orth(nuisance), length * np.eye(dim)
        whole = Sketch("lift", sketch.field, steps, sketch.central, lambda *_: points[chosen])
        jacobians = whole.extended(run, dim, len(chosen)).array("lift", dim, len(chosen), False)
        self._crew = crew = run.crew(2.0 * jacobians.size * m + m**3)
        self._cuts = crew.split(dim, 2.0 * jacobians.size * m, blocked.PANEL // 2)
        self._points, rows = points[chosen], [slice(c.start * p, c.stop * p) for c in self._cuts]
        self._tables = crew.columns(jacobians.T, rows)

    def solve(self, outer: Array, slopes: Array, rough: Layer | None = None) -> Array:
        """(m, d) the aᵢ of J = Σ slopes[:, i] outer[i]⊗aᵢ at the chosen points. A ``rough`` model
        takes the truncation error out of forward differences."""
        crew, tables, down = self._crew, self._tables, self._crew.send(outer)
        if rough is not None:
            bends = rough.bends(with_ones(self._points))
            moves = (crew.send(self.length * rough.inner[..., axes]) for axes in self._cuts)
            pairs = zip(tables, moves, strict=True)
            tables = [crew.do(_straightened, table, down, bends, some) for table, some in pairs]
        slopes = slopes - self._nuisance @ (self._nuisance.T @ slopes)
        slopes /= (sizes := np.linalg.norm(slopes, axis=0) + 1e-300)
        factor = gram_factor(crew, down, slopes.T, len(outer), 1e-13)
        columns = crew.get(*(crew.do(_columns, factor, down, slopes, table) for table in tables))
        return np.hstack(columns) / (self.length * sizes[:, None])
