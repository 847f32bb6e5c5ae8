"""Decomposition by itself, on stacks of matrices that no function made."""

import dask.array as da
import numpy as np
import pytest
from support import rank_ones

from ridgedask import direction_errors
from ridgedask._decomposition import pca
from ridgedask._decomposition.search import find_directions
from ridgedask._decomposition.strategy import Starts
from ridgedask._decomposition.warp import spread
from ridgedask._decomposition.whitening import whiten
from ridgedask._linalg import packing
from ridgedask._linalg.directions import unit_rows
from ridgedask._runtime.run import open_run
from ridgedask._settings import Resources
from ridgedask._store.matrices import Matrices


@pytest.fixture
def run():
    with open_run(None, {"seed": 0}, Resources(chunk_size=2000)) as run, run.stage("stack"):
        yield run


def stack(run, m, k, n, noise=1e-9):
    """n random mixes of m rank-1 matrices, a matrix row to a chunk, and their directions."""
    rng = np.random.default_rng(m)
    directions = unit_rows(rng.standard_normal((m, k)))
    y = packing.pack(rank_ones(directions)) @ rng.standard_normal((m, n))
    y = da.from_array(y + noise * rng.standard_normal(y.shape), (packing.width(k), -1))
    return Matrices(k, (run.steps.store("y", y),)), directions


@pytest.mark.parametrize(("m", "k", "strategy"), [(9, 9, whiten), (20, 12, spread)])
def test_the_rank_one_members_of_a_stack_are_found(run, m, k, strategy):
    y, directions = stack(run, m, k, 2 * m)
    space = pca.principal_space(run, "y", y, pca.principal_components(run, "y", y), m, 1e-8)
    found = find_directions(run, strategy(run, space, Starts()), Starts(), 1e-9)
    assert direction_errors(found, directions).max() < 1e-7


@pytest.mark.parametrize("n", [40, 200])
@pytest.mark.parametrize("svd", ["tsqr", "compressed"])
def test_both_svds_agree_with_the_dense_one(run, svd, n):
    y, _ = stack(run, 8, 24, n)
    found = pca.principal_components(run, "y", y, svd, rank=8)
    _, values, rows = np.linalg.svd(y.read())
    assert len(found.values) == (n if svd == "tsqr" else 18)
    np.testing.assert_allclose(found.values[:8], values[:8], rtol=1e-9)
    leading = found.right[:, :8]
    np.testing.assert_allclose(leading @ leading.T, rows[:8].T @ rows[:8], atol=1e-8)


def test_tsqr_reduces_every_block(run, monkeypatch):
    y, fed, tsqr = stack(run, 8, 24, 12)[0], [], da.linalg.tsqr
    monkeypatch.setattr(da.linalg, "tsqr", lambda a, **o: fed.append(a.shape) or tsqr(a, **o))
    pca.principal_components(run, "y", y)
    assert fed[0][0] == 24 * 12  # an R factor for each of the 24 chunks


def test_the_compressed_svd_of_many_samples_forms_no_r_factor(run, monkeypatch):
    y, _ = stack(run, 8, 24, 200)
    monkeypatch.setattr(pca, "r_factor", None)
    values = pca.principal_components(run, "y", y, "compressed", rank=8).values
    assert values[7] > 1e6 * values[8]
