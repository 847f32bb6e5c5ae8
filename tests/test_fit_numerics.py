"""The mathematics of `fit`, against analytic derivatives and dense least squares."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from ridgedask._linalg.directions import direction_errors, unit_rows
from ridgedask._methods.fit.densities import (
    GaussianMixture,
    Supplied,
    UniformBall,
    UniformBox,
    estimate_density,
)
from ridgedask._methods.fit.penalised_splines import SplineBasis, contributions, smooth
from ridgedask._methods.fit.residual_structure import residual_structure
from ridgedask._methods.fit.sample_frame import Moments, SampleFrame
from ridgedask._methods.fit.variable_projection import ReducedProblem, normal_matrix, optimise
from ridgedask._methods.fit.verdict import dependent
from ridgedask._methods.fit.weak_derivatives import (
    averages,
    draw_shifts,
    gradient_sums,
    hessian_sums,
)
from tests.fit_support import planted

K = 3
MIXTURE = GaussianMixture(
    np.array([0.5, 0.5]), np.array([[-1.0, 0, 0], [1, 0, 0]]), np.array([np.diag([4.0, 1, 1])] * 2)
)


def sampled(kind, n):
    """Rows, and their density."""
    rng = np.random.default_rng(0)
    z = rng.standard_normal((n, K))
    if kind == "ball":
        return 2 * unit_rows(z) * rng.random((n, 1)) ** (1 / K), UniformBall(2.0)
    if kind == "box":
        return rng.uniform(-2, 2, (n, K)), UniformBox(np.eye(K) / 2, np.zeros(K))
    if kind == "mixture":
        return z * [0.5, 1, 1] + MIXTURE.means[rng.integers(2, size=n)], MIXTURE
    if kind == "supplied":
        law = multivariate_normal([1, 0, 0], [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]])
        return law.rvs(n, rng), Supplied(law.logpdf, np.zeros(K), np.eye(K))
    return z, GaussianMixture.standard(K)


@pytest.mark.parametrize("kind", ["gaussian", "ball", "box", "mixture", "supplied"])
def test_weak_derivatives_are_weighted_means_of_the_true_ones(kind):
    z, density = sampled(kind, 200_000)
    a, shifts = np.array([0.6, 0, 0.8]), draw_shifts(np.random.default_rng(1), 2, K)
    t = z @ a
    weights = density.weight(z, np.eye(K), False).window / (1 + np.exp(3 - shifts @ z.T))
    weights /= weights.sum(axis=1, keepdims=True)
    for sums, exact in (
        (gradient_sums(density, shifts, z, np.sin(t)), np.outer(weights @ np.cos(t), a)),
        (
            hessian_sums(density, np.eye(K), shifts, z, np.sin(t)),
            np.outer(-weights @ np.sin(t), np.outer(a, a)),
        ),
    ):
        means, error = averages(sums)
        assert np.linalg.norm(means - exact) < 0.15 * np.linalg.norm(exact)
        assert 0.2 < np.linalg.norm(error) / np.linalg.norm(means - exact) < 5


@pytest.mark.parametrize(
    ("kind", "family", "components"),
    [
        ("gaussian", GaussianMixture, 1),
        ("mixture", GaussianMixture, 2),
        ("ball", UniformBall, 0),
        ("box", UniformBox, 0),
    ],
)
def test_the_estimate_finds_the_family(kind, family, components):
    x = sampled(kind, 2000)[0] * [1, 100, 0.01]
    frame = SampleFrame.of(Moments.of(np.c_[x, x[:, 0]]), x.shape[1])
    density = estimate_density(frame.inputs(x), frame.colouring, np.random.default_rng(0))
    assert isinstance(density, family)
    assert len(getattr(density, "shares", ())) == components


def test_moments_add_up_far_from_the_origin():
    table = 1e9 + np.random.default_rng(0).standard_normal((100, 3))
    total = Moments.of(table[:7]) + Moments.of(table[7:])
    np.testing.assert_allclose(total.scatter, 99 * np.cov((table - 1e9).T), atol=1e-4)


def test_the_penalty_is_the_squared_third_derivative():
    t = np.linspace(-3, 4, 200_001)
    basis = SplineBasis.covering(t, 9)
    weights = np.random.default_rng(0).standard_normal(len(basis.roughness))
    integral = np.trapezoid(basis.profile(weights)(t, nu=3) ** 2, t)
    assert basis.roughness @ weights**2 == pytest.approx(integral, rel=1e-3)
    np.testing.assert_allclose(basis(t)[:, 0], t**2, atol=1e-12)


def test_smoothing_follows_the_noise():
    quiet, loud = (smooth(*planted(500, K, 1, noise)) for noise in (0.001, 0.3))
    assert loud.freedom < 0.6 * quiet.freedom


def test_a_contribution_is_the_rise_without_that_ridge():
    x, y, directions = planted(300, K, 2)
    model = smooth(x, y, directions)

    def least_squares(columns):
        design = np.vstack([model.design(x), np.diag(np.sqrt(model.penalty))])[:, columns]
        return np.linalg.lstsq(design, np.pad(y, (0, len(design) - len(y))))[1][0]

    rise = least_squares(slice(model.columns(1).start)) - least_squares(slice(None))
    assert contributions(model, x, y)[0, 1] == pytest.approx(rise, rel=1e-4)


def test_variable_projection_converges_and_knows_its_error():
    squares, variances = [], []
    for seed in range(12):
        x, y, directions = planted(400, 5, 1, noise=0.02, seed=seed)
        model = optimise(x, y, unit_rows(directions + 0.2), 6)
        squares.append(direction_errors(model.directions, directions)[0] ** 2)
        covariances = ReducedProblem.at(model, normal_matrix(model, x, y)).covariances()
        variances.append(np.trace(covariances[0]))
    assert np.mean(squares) == pytest.approx(np.mean(variances), rel=0.5)


def test_uneven_noise_is_no_structure_but_a_product_is():
    rng = np.random.default_rng(0)
    z, none = rng.standard_normal((800, 6)), np.empty((0, 6))
    noise = np.abs(z[:, 2]) * rng.standard_normal(800)
    assert residual_structure(z, none, noise).significance < 3
    assert residual_structure(z, none, noise + 0.5 * z[:, 0] * z[:, 1]).significance > 4


def test_dependence_is_judged_against_the_errors():
    directions = unit_rows(np.array([[1, 0, 0], [0, 1, 0], [1, 1, 0.05]]))
    assert dependent(directions, np.full(3, 0.03))
    assert not dependent(directions, np.full(3, 0.001))
