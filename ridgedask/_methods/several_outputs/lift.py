"""From the sketched directions Sᵀaᵢ to the aᵢ, by whole Jacobians at a few of the same points.

There J = Σ cᵢ wᵢ⊗aᵢ with known slopes cᵢ, which is linear in the aᵢ. A linear term of f adds the
same at every point, and a lost term adds a multiple of its own known slope. Both are projected out
across the points, so that neither disturbs the others.
"""

import math

import numpy as np
import scipy.linalg

from ridgedask._decomposition.two_sided import Terms
from ridgedask._linalg import Array, rms
from ridgedask._runtime.run import Run
from ridgedask._sampling.sketch import Sketch

# Each term's slope must vary among the chosen points by this share of its variance, summed.
_COVERED = 0.5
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


def lift(run: Run, sketch: Sketch, terms: Terms, points: Array, length: float, q: int) -> Array:
    """(m, d) rows aᵢ with steps·aᵢ = terms.across[i]. ``q`` is the dimension of the wᵢ's span."""
    (m, k), dim, p = terms.across.shape, points.shape[1], terms.down.shape[1]
    if k == dim:
        return np.linalg.solve(sketch.steps[:k], terms.across.T).T
    chosen = choose_points(terms.weights, n_points(m, q, terms.lost.shape[1]))
    nuisance = scipy.linalg.orth(np.column_stack([np.ones(len(chosen)), terms.lost[chosen]]))
    slopes = terms.weights[chosen] - nuisance @ (nuisance.T @ terms.weights[chosen])
    whole = Sketch(
        "lift", sketch.field, length * np.eye(dim), sketch.central, lambda *_: points[chosen]
    )
    jacobians = whole.extended(run, dim, len(chosen)).array("lift", dim, len(chosen), False)
    tables = run.compute(jacobians)[0].reshape(dim, p, -1)
    right = np.zeros((m, dim))
    for row, table in zip(slopes, np.moveaxis(tables, 2, 0), strict=True):
        right += (row[:, None] * terms.down) @ np.ascontiguousarray(table).T
    sizes = np.linalg.norm(slopes, axis=0) + 1e-300
    normal = (terms.down @ terms.down.T) * ((slopes / sizes).T @ (slopes / sizes))
    normal[np.diag_indices(m)] += 1e-12
    factor = scipy.linalg.cho_factor(normal, overwrite_a=True, check_finite=False)
    return scipy.linalg.cho_solve(factor, right / sizes[:, None]) / (length * sizes[:, None])
