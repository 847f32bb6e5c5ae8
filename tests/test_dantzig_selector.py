"""The solver of TC (5) against CVXPY, and the packed signs against plain ones."""

import cvxpy as cp
import numpy as np
import pytest

from ridgedask._methods.dantzig.bernoulli import Bernoulli, unpack_signs
from ridgedask._methods.dantzig.selector import dantzig_selector, lemma_1_threshold


def random_signs(rng, n_rows, n_columns):
    """The packed operator, and the same matrix in float64."""
    bits = rng.random((n_rows, n_columns)) < 0.5
    dense = np.where(bits, 1.0, -1.0) / np.sqrt(n_rows)
    return Bernoulli.from_packed(np.packbits(bits, axis=1), n_columns), dense


@pytest.mark.parametrize("shape", [(1, 1), (8, 16), (13, 7), (301, 2101)])
def test_packed_signs_multiply_like_plain_ones(shape):
    rng = np.random.default_rng(0)
    phi, dense = random_signs(rng, *shape)
    x, y = rng.standard_normal(shape[1]), rng.standard_normal(shape[0])
    np.testing.assert_allclose(phi.apply(x), dense @ x, atol=1e-12)
    np.testing.assert_allclose(phi.adjoint(y), dense.T @ y, atol=1e-12)
    np.testing.assert_array_equal(unpack_signs(phi.column_codes.T, shape[1]), np.sign(dense))


@pytest.mark.parametrize(
    ("shape", "n_measurements", "rank", "share"),
    [
        ((4, 10), 30, 1, 0.05),
        ((4, 10), 30, 1, 0.5),
        ((5, 7), 25, 3, 0.1),  # too few measurements: the solution is not the planted matrix
        ((6, 3), 40, 2, 0.1),  # more measurements than entries
    ],
)
def test_agrees_with_cvxpy(shape, n_measurements, rank, share):
    rng = np.random.default_rng(1)
    phi, dense = random_signs(rng, n_measurements, shape[0] * shape[1])
    planted = rng.standard_normal((shape[0], rank)) @ rng.standard_normal((rank, shape[1]))
    y = dense @ planted.ravel() + 0.05 * rng.standard_normal(n_measurements)
    threshold = share * np.linalg.norm((dense.T @ y).reshape(shape), 2)

    x = cp.Variable(shape)
    correlation = cp.reshape(dense.T @ (y - dense @ cp.vec(x, order="C")), shape, order="C")
    problem = cp.Problem(cp.Minimize(cp.normNuc(x)), [cp.sigma_max(correlation) <= threshold])
    problem.solve(cp.SCS, eps=1e-9)

    selection = dantzig_selector(phi, y, shape, threshold, tolerance=1e-8, patience=5000)
    assert selection.converged
    assert np.linalg.norm(selection.matrix, "nuc") == pytest.approx(problem.value, rel=1e-6)
    assert np.linalg.norm(selection.matrix - x.value) <= 1e-4 * np.linalg.norm(x.value)


@pytest.fixture(scope="module")
def rank_one():
    rng = np.random.default_rng(2)
    planted = np.outer(rng.standard_normal(10), rng.standard_normal(40))
    phi, dense = random_signs(rng, 180, planted.size)
    return phi, dense @ planted.ravel(), planted


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_recovers_rank_one_from_fewer_measurements_than_entries(rank_one, scale):
    phi, y, planted = rank_one
    selection = dantzig_selector(phi, scale * y, planted.shape, 0.0, 1e-10, 1000)
    assert selection.converged
    np.testing.assert_allclose(selection.matrix / scale, planted, atol=1e-7)


def test_gives_up_on_a_tolerance_that_rounding_forbids(rank_one):
    phi, y, planted = rank_one
    selection = dantzig_selector(phi, y, planted.shape, 0.0, 1e-30, patience=50)
    assert not selection.converged
    assert 1e-30 < selection.error < 1e-12
    np.testing.assert_allclose(selection.matrix, planted, atol=1e-10)


def test_zero_is_the_answer_when_it_is_feasible(rank_one):
    phi, y, planted = rank_one
    threshold = np.linalg.norm(phi.adjoint(y).reshape(planted.shape), 2)
    assert not dantzig_selector(phi, y, planted.shape, 1.01 * threshold, 1e-6, 1000).matrix.any()
    assert dantzig_selector(phi, y, planted.shape, 0.99 * threshold, 1e-6, 1000).matrix.any()


def test_lemma_1_makes_the_true_gradients_feasible():
    rng = np.random.default_rng(3)
    n_points, dim, n, epsilon = 5, 30, 110, 0.1
    phi, dense = random_signs(rng, n, n_points * dim)
    a, centres = np.full(dim, dim**-0.5), rng.uniform(-0.3, 0.3, n_points)
    along = dense.reshape(n, n_points, dim) @ a
    y = np.sum(np.cos(centres + epsilon * along) - np.cos(centres), axis=1) / epsilon
    error = y - phi.apply(np.outer(-np.sin(centres), a).ravel())
    needed = np.linalg.norm(phi.adjoint(error).reshape(n_points, dim), 2)
    # The lemma bounds (a·signs)² by d, where its mean is 1.
    assert needed < lemma_1_threshold(1.0, epsilon, dim, n_points, n) < 3 * dim * needed
