"""Seeded properties of the pure mathematics, against dense linear algebra and CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import chebyshev
from numpy.testing import assert_allclose
from support import exact_basis, rank_ones

from ridgedask import RidgeDaskError, direction_errors, random_network
from ridgedask._decomposition.definite import most_definite, whitening_matrix
from ridgedask._decomposition.matrix_space import MatrixSpace, WarpedSpace
from ridgedask._decomposition.pca import r_factor
from ridgedask._decomposition.rank_one import amplify_leading, ascend, leading_vectors
from ridgedask._decomposition.strategy import cluster
from ridgedask._linalg import packing
from ridgedask._linalg.bands import Bands
from ridgedask._linalg.crew import Crew
from ridgedask._linalg.directions import (
    canonical_form,
    dual_basis,
    near_orthonormality,
    unit_rows,
)
from ridgedask._linalg.joint_diagonalisation import diagonalise, pencil_start, reweighted
from ridgedask._linalg.pairs import clear_part
from ridgedask._linalg.rank import at_knee, read_rank
from ridgedask._model.activations import ACTIVATIONS
from ridgedask._probe.line_fits import HALF_LENGTHS, NODES, LineFits
from ridgedask._profiles.increments import crowd_ends, fit_increments
from ridgedask._profiles.rays import chebyshev_series, lobatto_nodes, separate
from ridgedask._sampling.frame import Frame
from ridgedask._targets.domain import Ball, Box

rngs = st.integers(0, 2**32).map(np.random.default_rng)
sizes = st.integers(1, 12)


def symmetric(rng, n, k):
    x = rng.standard_normal((n, k, k))
    return x + x.transpose(0, 2, 1)


def projection(basis, k):
    return lambda x: packing.unpack(basis @ (basis.T @ packing.pack(x[None])), k)[0]


@given(rngs, sizes)
def test_packing_keeps_matrices_and_their_inner_products(rng, k):
    x = symmetric(rng, 3, k)
    packed = packing.pack(x)
    assert_allclose(packing.unpack(packed, k), x)
    assert_allclose(packed.T @ packed, np.einsum("aij,bij->ab", x, x), atol=1e-10)


@given(rngs, st.integers(2, 12))
def test_streamed_products_equal_dense_ones_for_any_bands(rng, k):
    basis, w = np.linalg.qr(packing.pack(symmetric(rng, 2, k)))[0], packing.width(k)
    cut = int(rng.integers(1, k))
    rows = [slice(0, cut * w), slice(cut * w, k * w)]
    space = MatrixSpace(k, Bands(Crew(), [[(band, basis[band])] for band in rows], rows))
    u = rng.standard_normal((4, k))
    coefficients = space.rank_one_coefficients(u)
    products = space.products(coefficients, u)
    assert_allclose(coefficients, packing.pack(rank_ones(u)).T @ basis, atol=1e-10)
    expected = [projection(basis, k)(np.outer(v, v)) @ v for v in u]
    assert_allclose(products, expected, atol=1e-10)


@given(rngs, st.integers(4, 9))
def test_a_warped_space_is_the_space_of_the_warped_directions(rng, k):
    a, skew = unit_rows(rng.standard_normal((k + 1, k))), rng.standard_normal((k, k))
    warp, basis = np.eye(k) + skew @ skew.T / k, exact_basis(a)
    columns = packing.pack(warp @ packing.unpack(basis, k) @ warp)
    orthonormalising = np.linalg.inv(np.linalg.qr(columns)[1])
    space = WarpedSpace(k, Bands.of(basis), orthonormalising, warp=warp)
    u = rng.standard_normal((4, k))
    expected = [projection(exact_basis(a @ warp), k)(np.outer(v, v)) @ v for v in u]
    assert_allclose(space.products(space.rank_one_coefficients(u), u), expected, atol=1e-8)
    assert_allclose(space.coefficients(space.elements(np.eye(k + 1))), np.eye(k + 1), atol=1e-8)


@given(rngs, sizes)
def test_the_r_factor_keeps_singular_values_over_ten_decades(rng, n):
    values = np.logspace(0, -10, n)
    y = np.linalg.qr(rng.standard_normal((40, n)))[0] * values @ np.linalg.qr(rng.random((n, n)))[0]
    r = r_factor(np.array_split(y, 7), n)
    assert_allclose(np.linalg.svd(r, compute_uv=False), values, rtol=1e-4)


@given(rngs, sizes)
def test_directions_compare_and_order_up_to_sign_and_order(rng, m):
    a = unit_rows(rng.standard_normal((m, 6)))
    shuffled = rng.permutation(a) * rng.choice([-1, 1], (m, 1))
    assert direction_errors(3 * shuffled, a).max() < 1e-15
    assert np.isinf(direction_errors(shuffled[1:], a)).sum() == 1

    def canonical(rows):
        order, signs = canonical_form(rows)
        return (signs[:, None] * rows)[order]

    assert_allclose(canonical(shuffled), canonical(a))


def test_direction_errors_see_below_the_square_root_of_rounding():
    assert direction_errors([[1, 1e-12]], [[-1, 0]]) == pytest.approx(1e-12, abs=1e-20)
    with pytest.raises(RidgeDaskError, match="equal length"):
        direction_errors(np.eye(2), np.eye(3))


@given(rngs, sizes)
def test_the_dual_basis_is_dual_and_in_the_span(rng, m):
    a = rng.standard_normal((m, m + 2))
    assert_allclose(dual_basis(a), np.linalg.pinv(a).T, atol=1e-9)


@pytest.mark.parametrize(
    ("m", "dim", "epsilon"), [(20, 20, 1), (20, 20, 3), (5, 30, 0.5), (4, 4, 0)]
)
def test_random_networks_have_the_epsilon_asked_for(m, dim, epsilon):
    for seed in range(10):
        network = random_network(m, dim, epsilon=epsilon, seed=seed)
        assert_allclose(np.linalg.norm(network.weights, axis=1), 1)
        u, _, vt = np.linalg.svd(network.weights, full_matrices=False)
        assert np.linalg.norm(network.weights - u @ vt) == pytest.approx(epsilon, abs=1e-3)
        assert near_orthonormality(network.weights) == pytest.approx(epsilon, abs=1e-3)


def test_an_epsilon_out_of_reach_is_refused():
    with pytest.raises(RidgeDaskError, match="out of reach"):
        random_network(3, epsilon=5)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_networks_gradient_is_its_slope(activation):
    network, x = random_network(3, 5, activation=activation), np.linspace(-1, 1, 5)
    slopes = (network(x + 1e-6 * np.eye(5)) - network(x - 1e-6 * np.eye(5))) / 2e-6
    assert_allclose(network.gradient(x[None])[0], slopes, atol=1e-8)


@given(rngs, st.integers(2, 10), st.floats(-8, -3))
def test_the_rank_is_read_at_the_floor_and_not_at_a_gap_in_the_signal(rng, rank, log_floor):
    floor = 10**log_floor
    signal = np.r_[1e6, np.geomspace(1, 30 * floor, rank - 1)]
    spectrum = read_rank(np.r_[signal, np.sort(rng.uniform(0.5, 1, 5))[::-1] * floor], floor)
    assert (spectrum.rank, spectrum.has_gap) == (rank, True)
    assert not read_rank(np.geomspace(1, floor, 40), floor).has_gap


@pytest.mark.parametrize(
    ("last_signal", "outlier", "expected", "rank"),
    [(1e6, 70, 3, 4), (1e4, 70, 3, 5), (1e8, 1e3, 3, 5), (1e6, 70, 5, 5)],
)
def test_a_component_is_an_error_only_far_below_the_signal_and_near_the_ceiling(
    last_signal, outlier, expected, rank
):
    values = np.r_[np.geomspace(1e9, last_signal, 4), outlier, np.linspace(1, 0.5, 6)]
    assert read_rank(values, 1.0, expected, ceiling=20).rank == rank


@given(rngs, st.floats(-13, -4))
def test_noise_and_curvature_are_measured_on_lines(rng, log_noise):
    t = rng.uniform(-0.5, 0.5, (4, 1, 1)) + HALF_LENGTHS[:, None] * NODES
    fits = LineFits.of(np.exp(t) + 10**log_noise * rng.standard_normal(t.shape))
    assert 0.5 < fits.noise() / 10**log_noise < 2
    assert 0.6 < fits.derivative_sizes(fits.noise())[0] < 1.7


def test_the_most_definite_matrix_is_that_of_cvxpy():
    k, a = 5, random_network(5, epsilon=1.2).directions
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(packing.pack(rank_ones(a) + 0.003 * symmetric(rng, k, k)))[0]
    x = cp.Variable(k)
    g = sum(x[i] * matrix for i, matrix in enumerate(packing.unpack(basis, k)))
    best = cp.Problem(cp.Maximize(cp.lambda_min(g)), [cp.norm(x) <= 1]).solve(cp.CLARABEL)
    definite = most_definite(projection(basis, k), k, max_steps=5000)
    assert best > 0
    assert definite.smallest == pytest.approx(best, rel=2e-3)
    assert definite.smallest <= best * (1 + 1e-6) <= definite.bound * (1 + 2e-6)


def test_a_space_without_a_definite_matrix_says_so():
    basis = np.linalg.qr(packing.pack(np.array([np.diag([1, -2, 0]), np.diag([0, 1, -3])], float)))[
        0
    ]
    definite = most_definite(projection(basis, 3), 3)
    assert not definite.found
    assert definite.bound < 1e-3


@given(rngs, st.integers(2, 10))
def test_a_whitening_frame_makes_directions_orthogonal_and_lifts_them_back(rng, m):
    a = random_network(m, m + 2, epsilon=None, seed=int(rng.integers(1000))).directions
    frame = Frame(np.linalg.qr(a.T)[0].T, rng.uniform(0.5, 2, m))
    reduced = a @ frame.steps().T
    whitened = frame.whitening(reduced.T * rng.uniform(0.5, 2, m) @ reduced)
    assert near_orthonormality(unit_rows(a @ whitened.steps().T)) < 1e-8
    assert_allclose(whitened.lift(a @ whitened.steps().T), a, atol=1e-9)


@given(rngs, st.integers(2, 25))
def test_joint_diagonalisation_knows_its_error(rng, k):
    a = random_network(k, epsilon=0.8, seed=int(rng.integers(1000))).directions
    matrices = np.tensordot(rng.standard_normal((8, k)), rank_ones(a), 1) + 1e-5 * symmetric(
        rng, 8, k
    )
    found = diagonalise(matrices, pencil_start(matrices, rng))
    assert found.converged
    assert direction_errors(a, found.directions).max() < min(
        1e-2, 10 * found.variances.sum(1).max() ** 0.5
    )


@given(rngs)
def test_searches_end_at_true_directions_in_a_wide_space(rng):
    a = unit_rows(rng.standard_normal((14, 10)))
    a[0] = unit_rows(a[1] + 0.1 * a[0])
    space = MatrixSpace(10, Bands.of(exact_basis(a)))
    end = ascend(space, a + 0.003 * rng.standard_normal(a.shape), 100, 1e-10)
    assert end.converged.all()
    assert direction_errors(end.vectors, a).max() < 1e-7


@given(rngs, st.floats(1.5, 10))
def test_algorithm_6_2_reaches_a_direction_for_any_gamma(rng, gamma):
    a = random_network(6, epsilon=0.5).directions
    space = MatrixSpace(6, Bands.of(exact_basis(a)))
    coefficients, _ = amplify_leading(space, rng.standard_normal((6, 3)), gamma, 500, 1e-10)
    assert np.abs(leading_vectors(space.elements(coefficients), 6) @ a.T).max(1).min() > 1 - 1e-9


@given(rngs)
def test_whitened_any_matrix_of_the_space_shows_a_direction(rng):
    a = unit_rows(rng.standard_normal((6, 8))[:, :6] + 2 * np.eye(6))
    packed = exact_basis(a) @ rng.standard_normal((6, 4))
    whitening = whitening_matrix(a.T @ a)
    vectors = unit_rows(leading_vectors(packed, 6, whitening) @ np.linalg.inv(whitening).T)
    assert np.abs(vectors @ a.T).max(axis=1).min() > 1 - 1e-9


@given(rngs, sizes)
def test_clusters_ignore_signs_and_keep_their_best_member(rng, m):
    truth = rng.permutation(np.arange(3 * m) % m)
    vectors = np.eye(12)[truth] * rng.choice([-1, 1], (3 * m, 1))
    scores = rng.random(3 * m)
    leaders, labels = cluster(unit_rows(vectors + 1e-4 * rng.random(vectors.shape)), scores, 1e-2)
    assert (truth[leaders][labels] == truth).all()
    assert sorted(scores[leaders]) == sorted(scores[truth == i].max() for i in range(m))


@given(rngs, st.sampled_from([0, 1e-6, 1e-3]))
def test_a_profile_follows_from_its_increments_out_to_its_ends(rng, noise):
    start = 3 * crowd_ends(np.linspace(-1, 1, 177))
    end = start - np.sign(start + 0.01) * rng.uniform(0.5, 3, 177)
    increments = np.tanh(end) - np.tanh(start) + noise * rng.standard_normal(177)
    (fit,) = fit_increments(np.c_[start, end, increments][None], np.array([3]), 1e-10)
    t = np.linspace(-3, 3, 500)
    assert np.abs(fit.profile(t) - np.tanh(t)).max() < 1e-9 + 6 * noise


@given(rngs)
def test_lines_through_the_centre_separate_more_ridges_than_dimensions(rng):
    a, series = unit_rows(rng.standard_normal((9, 6))), rng.standard_normal((9, 8))
    series[:, :2], cosines = 0, np.clip(a @ a.T, -1, 1)
    t = cosines[:, :, None] * lobatto_nodes(7)
    lines = chebyshev_series(sum(chebyshev.chebval(t[:, j], series[j]) for j in range(9)))
    assert_allclose(separate(cosines, lines, 0) + separate(cosines, lines, 1), series, atol=1e-6)


@given(rngs, sizes, st.booleans())
def test_room_ends_on_the_boundary(rng, dim, ball):
    domain = Ball.around_origin(dim, 2) if ball else Box.between(np.ones(dim), np.full(dim, 4.0))
    z, step = domain.sample(rng, 5), rng.standard_normal(dim)
    assert_allclose(domain.norm(z + domain.room(z, step)[:, None] * step), 1)
    assert (z @ unit_rows(step) <= domain.reach(unit_rows(step))).all()


def nearly_dependent(rng, k):
    left, right = np.linalg.qr(rng.standard_normal((2, k, k)))[0]
    return unit_rows(left * np.append(np.ones(k - 1), 3e-3) @ right)


@given(rngs)
def test_reweighting_removes_the_noise_that_dual_vectors_share(rng):
    a = nearly_dependent(rng, 20)
    matrices = np.tensordot(rng.standard_normal((8, 20)), rank_ones(a), 1)
    matrices += 1e-8 * symmetric(rng, 8, 20)
    found = diagonalise(matrices, dual_basis(a))
    plain = direction_errors(found.directions, a).max()
    assert direction_errors(reweighted(matrices, found), a).max() < plain / 10


@given(rngs)
def test_the_clear_part_of_a_noisy_correction_leaves_most_of_the_noise_out(rng):
    a = nearly_dependent(rng, 40)
    start = unit_rows(a + 1e-5 * rng.standard_normal(a.shape))
    measured = a @ np.linalg.inv(start) + 1e-4 * rng.standard_normal(a.shape)
    measured = measured / np.diag(measured)[:, None] - np.eye(40)
    corrected = start + clear_part(measured, 1e-8 * (1 - np.eye(40)), start)
    whole = direction_errors(start + measured @ start, a).max()
    assert direction_errors(corrected, a).max() < whole / 3
    weakest = np.linalg.svd(a)[2][-1]
    assert np.linalg.norm((corrected - a) @ weakest) < np.linalg.norm((start - a) @ weakest) / 5


def test_terms_end_at_the_knee_above_a_plateau_of_errors():
    values = np.r_[np.geomspace(100, 6, 594), np.geomspace(5, 2, 6), np.geomspace(1.8, 0.5, 600)]
    spectrum = read_rank(values, 1.2)
    assert (spectrum.has_gap, spectrum.rank > 750) == (False, True)
    assert 600 <= at_knee(spectrum).rank <= 605
