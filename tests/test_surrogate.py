"""Surrogates of tables, the derivatives that tune them, and `fit` on simulators' functions."""

import dask.array as da
import numpy as np
import pytest
from scipy.stats import qmc

import ridgedask
from ridgedask._errors import ResourceError
from ridgedask._methods.fit.surrogate.blend import widening
from ridgedask._methods.fit.surrogate.candidates import CANDIDATES
from ridgedask._methods.fit.surrogate.likelihood import Posterior
from ridgedask._sampling import rows
from tests.support import Spy
from tests.test_sensitivity import ishigami


def relative_error(result, f, x):
    return np.sqrt(np.mean((result.predict(x) - f(x)) ** 2)) / f(x).std()


@pytest.mark.parametrize("candidate", CANDIDATES)
def test_the_slope_of_the_likelihood_is_that_of_differences(candidate):
    rng = np.random.default_rng(0)
    z, y = rng.uniform(-1, 1, (15, 3)), rng.standard_normal((15, 2))
    start = candidate.start(z, rng.standard_normal((2, 3)))
    start = start.moved(0.3 * rng.standard_normal(len(start.theta)))
    steps = 1e-5 * np.eye(len(start.theta))
    up, down = ([Posterior(start.moved(s), z, y).cost for s in side] for side in (steps, -steps))
    slope = Posterior(start, z, y).slope_and_curvature()[0]
    np.testing.assert_allclose(slope, np.subtract(up, down) / 2e-5, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("n", [5, 10, 40])
def test_intervals_from_few_held_out_rows_cover_new_ones(n):
    errors = np.random.default_rng(0).standard_normal((n + 1, 20_000))
    widths = 1.96 * widening(errors[1:], np.ones((n, 1)))
    assert np.mean(np.abs(errors[0]) < widths) == pytest.approx(0.95, abs=0.015)


def decay(x):
    return np.exp(-np.outer(x @ [1, 2, 0], np.linspace(0.1, 1, 21)))


def test_a_quadratic_with_an_interaction_is_predicted_to_rounding():
    def f(x):
        return x[:, 0] - 2 * x[:, 1] * x[:, 2] + x[:, 0] * x[:, 2] + x[:, 1] ** 2

    x, fresh = np.random.default_rng(0).uniform(-1, 1, (2, 40, 3))
    assert relative_error(ridgedask.fit(x, f(x), surrogate=True), f, fresh) < 1e-7


@pytest.mark.parametrize("surrogate", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_time_series_shares_its_direction(tmp_path, surrogate):
    x, test = np.split(np.random.default_rng(0).random((400, 3)), 2)
    ridgedask.fit(x, decay(x), surrogate=surrogate, store=tmp_path)
    result = ridgedask.load(tmp_path)
    assert result.predict(test).shape == (200, 21)
    assert relative_error(result, decay, test) < 1e-3
    assert result.sensitivity().total.shape == (3, 21)
    if not surrogate:
        assert result.verified
        assert np.abs(result.directions - np.array([1, 2, 0]) / 5**0.5).max() < 1e-4


@pytest.mark.slow
def test_more_rows_than_a_process_can_be_conditioned_on():
    def f(x):
        return np.sin(3 * x[:, 0] * x[:, 1]) + x[:, 2]

    rng = np.random.default_rng(0)
    x, test = rng.uniform(-1, 1, (8000, 3)), rng.uniform(-1, 1, (1000, 3))
    y = f(x) + 0.1 * rng.standard_normal(len(x))
    result = ridgedask.fit(da.from_array(x, chunks=1000), y, 2, surrogate=True, search_rows=2000)
    assert relative_error(result, f, test) < 0.015  # the noise is 0.13
    assert np.median(result.predict(test, return_std=True)[1]) == pytest.approx(0.1, rel=0.15)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 5))]
)
def test_an_exact_sum_is_verified(seed):
    x = np.random.default_rng(seed).normal(size=(300, 3))
    result = ridgedask.fit(x, np.tanh(2 * x[:, 0]) + np.sin(2 * x[:, 2]))
    assert result.verified, result.reason
    assert ridgedask.direction_errors(result.directions, np.eye(3)[::2]).max() < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_function_without_noise_is_not_called_noise(seed):
    def sobol_g(x):
        weights = (np.arange(8) / 2)[None]
        return np.prod((np.abs(4 * x - 2) + weights) / (1 + weights), axis=1)

    x = qmc.LatinHypercube(8, seed=seed).random(200)
    result = ridgedask.fit(x, sobol_g(x))
    assert relative_error(result, sobol_g, np.random.default_rng(1).random((2000, 8))) ** 2 < 0.45
    assert not result.verified


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_more_rows_are_no_worse(seed):
    test, errors = np.random.default_rng(1).uniform(-np.pi, np.pi, (1000, 3)), []
    for n in (200, 1000):
        x = np.pi * (2 * qmc.LatinHypercube(3, seed=seed).random(n) - 1)
        errors.append(relative_error(ridgedask.fit(x, ishigami(x)), ishigami, test))
    assert errors[1] <= errors[0]


def test_identify_refuses_a_hopeless_budget_and_points_to_approximate():
    f = Spy(lambda x: np.sin(2 * x[:, 0] * x[:, 1] * x[:, 2]))
    with pytest.raises(ResourceError, match=r"none was spent.*`approximate`"):
        ridgedask.identify(f, 8, bounds=(0, 1), max_queries=200)
    assert f.count == 0
    result = ridgedask.identify(f, 3, bounds=(0, 1))
    assert not result.verified
    assert "`approximate`" in result.reason


def test_outputs_that_are_modelled_apart_are_scored_on_their_own_rows(monkeypatch):
    """With more outputs than inputs, the whole table is cut into shorter blocks than a part."""
    monkeypatch.setattr(rows, "_FEWEST_ROWS", 1)
    monkeypatch.setattr(rows, "_BLOCK_ENTRIES", 120)
    x = np.random.default_rng(0).uniform(-1, 1, (90, 2))
    y = np.column_stack([np.sin(2 * x[:, 0]), x[:, 1] ** 2, x[:, 0] * x[:, 1]])
    assert ridgedask.fit(x, y, surrogate=True).r2_by_output.min() > 0.99


@pytest.mark.slow
def test_ridges_that_have_seen_all_rows_of_a_long_table_do_not_flatter_its_error():
    rng = np.random.default_rng(0)
    x, weights = rng.uniform(-1.7, 1.7, (21_600, 40)), rng.standard_normal((40, 4)) / 40**0.5
    x[1600:] = x[1600:].clip(-1.65, 1.65)
    y = np.tanh(2 * x @ weights).sum(axis=1) + 0.05 * rng.standard_normal(len(x))
    result = ridgedask.fit(x[:1600], y[:1600], n_ridges=4, surrogate=True)
    true = np.sqrt(np.mean((result.predict(x[1600:]) - y[1600:]) ** 2))
    assert 0.93 < (1 - result.r2) ** 0.5 * y[:1600].std() / true < 1.25
