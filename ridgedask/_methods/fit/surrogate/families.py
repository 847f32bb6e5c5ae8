"""Which outputs are so alike that they may share a surrogate, as those of a time series are."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist, squareform

from ridgedask._linalg import Array, rms
from ridgedask._methods.fit.surrogate.candidates import TRIAL_ROWS
from ridgedask._model.accuracy import varies
from ridgedask._model.surrogate import Scaling

# Neighbours in a family differ by this share of their deviation, or by a factor of two in how well
# they are predicted. A family has at most so many parts, so each of a few outputs stands alone.
_NEIGHBOURS, _MOST_PARTS = 0.2, 6
_RATES, _NUGGETS = (0.1, 0.4, 1.6), 10.0 ** np.arange(-9, 3)


def _smoothed(z: Array, y: Array) -> tuple[Array, Array]:
    """Each output by the best of a few fixed kernels, and (p,) its error when a row is left out."""
    squares, fitted = cdist(z, z, "sqeuclidean") / z.shape[1], np.zeros_like(y)
    best = rms(y, axis=0)
    for rate in _RATES:
        values, vectors = np.linalg.eigh(np.exp(-rate * squares))
        along = vectors.T @ y
        for nugget in _NUGGETS:
            scaled = vectors / (values.clip(0) + nugget)
            weights = scaled @ along
            errors = rms(weights / np.vecdot(scaled, vectors)[:, None], axis=0)
            better = errors < 0.97 * best
            fitted[:, better], best[better] = (y - nugget * weights)[:, better], errors[better]
    return fitted, best


def parts_of(x: Array, y: Array) -> list[list[int]]:
    """The columns of y that go together."""
    if y.ndim == 1:
        return [[0]]
    scaling, counted = Scaling.of(x, y), varies(y)
    rows = slice(TRIAL_ROWS)
    fitted, errors = _smoothed(scaling.inputs(x[rows]), counted * scaling.outputs(y[rows]))
    gram, hardness = fitted.T @ fitted / len(fitted), np.log2(errors + 1e-300)
    shapes = np.sqrt((np.add.outer(*[gram.diagonal()] * 2) - 2 * np.abs(gram)).clip(0))
    distances = np.maximum(shapes / _NEIGHBOURS, np.abs(np.subtract.outer(hardness, hardness)))

    def clusters(some: Array, method: str, limit: int, criterion: str) -> list[Array]:
        if len(some) == 1:
            return [some]
        tree = linkage(squareform(distances[np.ix_(some, some)], checks=False), method)
        labels = fcluster(tree, limit, criterion)
        return [some[labels == label] for label in np.unique(labels)]

    parts = []
    for family in clusters(np.arange(y.shape[1]), "single", 1, "distance"):
        few = len(family) <= _MOST_PARTS and counted[family].any()
        parts += list(
            family[:, None] if few else clusters(family, "complete", _MOST_PARTS, "maxclust")
        )
    return sorted(part.tolist() for part in parts)
