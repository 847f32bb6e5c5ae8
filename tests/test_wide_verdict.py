"""Wide networks meet the same standard of proof as narrow ones."""

from dataclasses import replace

import numpy as np
import pytest
from support import worst_error

from ridgedask import direction_errors, identify, random_network
from ridgedask._methods.subspace import wide_refinement
from ridgedask._model.activations import ACTIVATIONS
from ridgedask._profiles import activation
from ridgedask._refinement import small_layer
from workflows._targets import with_noise

NET = random_network(9, 7, seed=3)


def with_neuron(network, weights, outer=1.0):
    return replace(
        network,
        weights=np.vstack([network.weights, weights]),
        biases=np.append(network.biases, 0.3),
        outer=np.append(network.outer, outer),
    )


@pytest.mark.slow
@pytest.mark.parametrize("oracle", [False, True])
def test_a_large_wide_network_is_refined(oracle):
    network = random_network(90, 30)
    result = identify(network, 30, radius=30**0.5, gradient=network.gradient if oracle else None)
    assert result.verified
    assert worst_error(result, network) < 1e-10


@pytest.mark.parametrize(("gap", "noise"), [(0.1, 1e-5), (0.03, 1e-6), (0.003, 1e-9), (0.001, 0)])
def test_a_close_pair_is_separated(gap, noise):
    network = with_neuron(NET, NET.weights[0] + gap * np.eye(7)[0], -1)
    result = identify(with_noise(network, noise), 7, radius=3)
    assert result.verified, result.reason
    assert worst_error(result, network) < gap / 10
    errors = direction_errors(network.directions, result.directions)
    assert np.all(errors < np.maximum(10 * result.error_estimates, 1e-10))


@pytest.mark.parametrize("base", [NET, random_network(4, 7)], ids=["wide", "narrow"])
def test_a_pair_that_passes_for_one_is_within_the_stated_angle(base):
    f = with_noise(with_neuron(base, base.weights[0] + 1e-8 * np.eye(7)[0]), 1e-9)
    result = identify(f, 7, radius=3)
    assert result.verified
    assert len(result.directions) == len(base.weights)
    assert 1e-8 < result.resolution_angle <= 0.01
    assert 0 < result.unseen_share <= 0.02


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("base", [NET, random_network(4, 7)], ids=["wide", "narrow"])
def test_a_ridge_at_the_rim_is_never_passed_over(base, seed):
    def f(x):  # the ridge is in 2% of the ball
        return base(x) + 30 * np.maximum(x.sum(axis=1) / 7**0.5 - 1.3, 0) ** 4

    result = identify(f, 7, radius=2, seed=seed)
    assert not result.verified
    assert "Not a sum of" in result.reason


def test_three_ridges_in_one_plane_are_told_apart_by_their_activation():
    base = replace(random_network(6), weights=np.eye(6))
    network = with_neuron(base, (np.eye(6)[0] + np.eye(6)[1]) / 2**0.5)
    result = identify(network, 6, radius=2)
    assert result.verified, result.reason
    assert worst_error(result, network) < 1e-8


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_quadratic_ridge_in_the_plane_of_two_others_is_refused(seed):
    network = random_network(6, epsilon=None, seed=seed)
    a = network.directions[0] + 0.7 * network.directions[1]
    result = identify(lambda x: network(x) + (x @ a) ** 2, 6, radius=2)
    assert not result.verified
    assert "lie in one plane" in result.reason


@pytest.mark.parametrize("scale", [1e-300, 1e300])
@pytest.mark.parametrize("kind", ["narrow", "gradient", "wide", "outputs"])
def test_any_finite_scale_works(kind, scale, tmp_path):
    network = NET if kind == "wide" else random_network(3, 7)
    mix = np.array([1, -2.0]) if kind == "outputs" else 1

    def f(x):
        return np.multiply.outer(scale * network(x), mix)

    gradient = (lambda x: scale * network.gradient(x)) if kind == "gradient" else None
    for _ in range(2):  # the second time it resumes
        result = identify(f, 7, radius=2, gradient=gradient, store=tmp_path / "run")
        assert result.verified, result.reason
    assert worst_error(result, network) < 1e-9
    x = network.directions
    np.testing.assert_allclose(result.predict(x) / scale, f(x) / scale, atol=1e-6)
    assert 0 < result.detection_floor / scale < 1e-5


def test_a_budget_that_ends_before_the_refinement_leaves_a_result_that_resumes(tmp_path):
    whole = identify(NET, 7, radius=2)
    budget = whole.n_queries - whole.stages["refine"]["queries"] // 2
    short = identify(NET, 7, radius=2, max_queries=budget, store=tmp_path / "run")
    assert not short.verified
    assert "budget" in short.reason
    assert np.isfinite(short.detection_floor)
    assert identify(NET, 7, radius=2, store=tmp_path / "run").verified


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(wide_refinement, "_DENSE", 0)
    monkeypatch.setattr(small_layer, "_AFFORDABLE", 0)


@pytest.mark.parametrize("oracle", [False, True])
def test_among_many_ridges_the_gradients_pin_down_a_weak_one(oracle, as_if_large):
    network = with_neuron(random_network(44, 20), np.full(20, 0.2), 1e-3)
    gradient = network.gradient if oracle else None
    result = identify(network, 20, radius=20**0.5, gradient=gradient, sketch=12)
    assert result.verified, result.reason
    assert worst_error(result, network) < 1e-7


@pytest.mark.parametrize("sharpness", [8, 20])
@pytest.mark.slow
def test_what_sharp_profiles_lose_by_their_cut_is_allowed_for(monkeypatch, sharpness, as_if_large):
    network = random_network(60, 24, activation="gelu")
    monkeypatch.setattr(
        activation, "DETECTED", [ACTIVATIONS["tanh"]]
    )  # so the profiles are splines
    options = {"radius": sharpness, "gradient": network.gradient, "sketch": 12}
    result = identify(network, 24, **options)
    assert result.verified, result.reason
    assert result.activation is None
    x = np.random.default_rng(0).standard_normal((500, 24)) * sharpness / 6
    misfit = np.std(result.predict(x) - network(x))
    assert misfit < result.detection_floor < max(100 * misfit, 1e-6 * network(x).std())
