"""Whether residuals are noise, or still a function of the inputs.

Each test is a sum Σ Wᵢⱼ rᵢ rⱼ over pairs of different rows, where W says how alike their inputs
are. For independent noise, of even size or not, it has mean 0 and variance 2 Σ Wᵢⱼ² rᵢ² rⱼ².
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from ridgedask._linalg import Array

# Few neighbours see fine structure, and many see faint structure.
_NEIGHBOURS = (2, 16)
# In many dimensions a tree is no faster than comparing all pairs, so the rows are limited.
_MAX_ROWS = 2500


class Structure(NamedTuple):
    significance: float  # in standard deviations of what noise alone gives
    variance: float  # of the residuals, that neighbours share


def _among_neighbours(points: Array, residual: Array) -> list[Structure]:
    n = len(points)
    nearest = KDTree(points).query(points, min(max(_NEIGHBOURS), n - 1) + 1)[1]
    found = []
    for count in _NEIGHBOURS:
        columns = nearest[:, : count + 1]
        rows = np.broadcast_to(np.arange(n)[:, None], columns.shape)
        apart = rows != columns
        alike = csr_array((np.ones(apart.sum()), (rows[apart], columns[apart])), shape=(n, n))
        alike = alike + alike.T
        total = residual @ (alike @ residual)
        spread = np.sqrt(2 * residual**2 @ (alike**2 @ residual**2)) + np.finfo(float).tiny
        found.append(Structure(total / spread, total / alike.sum()))
    return found


def _quadratic(z: Array, residual: Array) -> Structure:
    """Wᵢⱼ = (zᵢ·zⱼ)², which sees a faint curvature in any number of dimensions."""
    alike = (z @ z.T) ** 2
    alike -= alike.mean(axis=0)
    alike -= alike.mean(axis=1, keepdims=True)
    np.fill_diagonal(alike, 0)
    total = residual @ alike @ residual
    alike **= 2
    spread = np.sqrt(2 * residual**2 @ alike @ residual**2) + np.finfo(float).tiny
    return Structure(total / spread, total / (2 * len(z) ** 2))


def residual_structure(z: Array, directions: Array, residual: Array) -> Structure:
    """The most significant structure: among neighbours in all inputs, in the ridges' coordinates
    or in each of them, or quadratic. Rows must be in random order."""
    z, residual = z[:_MAX_ROWS], residual[:_MAX_ROWS] - residual[:_MAX_ROWS].mean()
    views = [z, *(z @ a[:, None] for a in directions)]
    if len(directions) > 1:
        views.append(z @ np.linalg.qr(directions.T)[0])
    found = [test for view in views for test in _among_neighbours(view, residual)]
    return max(*found, _quadratic(z, residual))
