"""Planted samples for the tests of `fit`."""

import numpy as np

from ridgedask._linalg.directions import unit_rows


def planted(n, dim, m, noise=0.01, seed=0):
    """Gaussian x, noisy values of m tanh ridges, and their directions."""
    rng = np.random.default_rng(seed)
    directions = unit_rows(rng.standard_normal((m, dim)))
    x = rng.standard_normal((n, dim))
    y = np.tanh(x @ directions.T + rng.normal(0, 0.2, m)).sum(axis=1)
    return x, y + noise * rng.standard_normal(n), directions
