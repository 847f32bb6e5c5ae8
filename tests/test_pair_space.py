"""Searches among matrices that are not symmetric."""

import numpy as np

from ridgedask._decomposition.pair_space import PairSpace
from ridgedask._linalg.bands import Bands
from ridgedask._linalg.directions import unit_rows


def test_starts_in_a_space_of_wide_matrices_favour_no_axis():
    rng, k, q, m, n = np.random.default_rng(0), 16, 2000, 100, 200
    basis = np.linalg.qr(rng.standard_normal((k * q, m)))[0]
    s = PairSpace(k, Bands.of(basis), "float64").nearest(rng.standard_normal((m, n)))[:, :k]
    uniform = unit_rows(rng.standard_normal((10 * n, k)))
    assert np.abs(s).max(axis=1).mean() < 1.1 * np.abs(uniform).max(axis=1).mean()
