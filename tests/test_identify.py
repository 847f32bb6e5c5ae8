"""`identify` from end to end, against planted and trained networks."""

from dataclasses import replace

import numpy as np
import pytest
import zarr
from sklearn.datasets import load_breast_cancer, load_digits
from support import Spy, rim_points, worst_error

import ridgedask
from ridgedask import direction_errors, identify, random_network
from workflows._targets import in_float32, trained, with_noise
from workflows._timing import count_searches

both_methods = pytest.mark.parametrize("method", ["subspace", "pencil"])


@both_methods
@pytest.mark.parametrize("epsilon", [1, 3])
def test_the_papers_network(method, epsilon):
    network = random_network(20, epsilon=epsilon)
    f = Spy(network)
    result = identify(f, 20, method=method)
    x = rim_points(network)
    assert result.verified
    assert worst_error(result, network) < 1e-9
    assert np.abs(result.predict(x) - network(x)).max() < 1e-7
    assert (result.n_queries, result.n_gradient_queries) == (f.count, 0)
    assert np.linalg.norm(f.points, axis=1).max() <= 1


@both_methods
def test_a_gradient_oracle_with_more_inputs_than_ridges(method):
    network = random_network(12, 200, activation="softplus")
    f, gradient = Spy(network), Spy(network.gradient)
    result = identify(f, 200, gradient=gradient, radius=3, method=method)
    assert result.verified
    assert worst_error(result, network) < 1e-9
    assert (result.n_queries, result.n_gradient_queries) == (f.count, gradient.count)
    assert gradient.count < 1000
    assert np.linalg.norm(gradient.points, axis=1).max() <= 3


@both_methods
def test_a_box_that_excludes_the_origin(method):
    network, rng = random_network(8, 30), np.random.default_rng(0)
    lower = rng.uniform(0.1, 1, 30)
    upper, f = lower + rng.uniform(0.2, 3, 30), Spy(network)
    result = identify(f, 30, bounds=(lower, upper), method=method)
    corners = np.where(rim_points(network) < 0, lower, upper)
    assert result.verified
    assert worst_error(result, network) < 1e-9
    assert ((lower <= f.points) & (f.points <= upper)).all()
    assert np.abs(result.predict(corners) - network(corners)).max() < 1e-5


def test_inputs_in_very_different_units():
    network, units = random_network(4, 6), np.logspace(-3, 3, 6)
    result = identify(lambda x: network(x / units - 5), 6, bounds=(4 * units, 6 * units))
    assert result.verified
    assert direction_errors(result.directions * units, network.directions).max() < 1e-8


@pytest.mark.slow
@pytest.mark.parametrize(("activation", "method"), [("tanh", "subspace"), ("logistic", "pencil")])
def test_a_network_trained_on_the_digits(activation, method):
    model = trained(load_digits, 32, activation)
    result = identify(model.predict, 64, radius=8, method=method)
    assert result.verified
    assert len(result.directions) == 32
    assert direction_errors(result.directions, model.coefs_[0].T).max() < 1e-7


@pytest.mark.slow
def test_a_trained_network_with_more_neurons_than_inputs():
    model = trained(load_breast_cancer, 100, "tanh")
    result = identify(model.predict, 30, radius=6)
    assert result.verified
    assert len(result.directions) == 100
    assert direction_errors(result.directions, model.coefs_[0].T).max() < 1e-3


@pytest.mark.slow
def test_wide_weights_that_share_strong_components_take_few_searches(tmp_path):
    network = random_network(60, 20)
    weights = network.weights * np.geomspace(4, 0.3, 20)
    network = replace(network, weights=weights / np.linalg.norm(weights, axis=1, keepdims=True))
    result = identify(network, 20, radius=4, gradient=network.gradient, store=tmp_path)
    assert result.verified
    assert worst_error(result, network) < 1e-5
    assert count_searches(tmp_path) <= 5 * 60


@pytest.mark.parametrize(
    "options",
    [{"radius": 3}, {"radius": 3, "svd": "compressed", "oracle": True}, {"bounds": (-1, 2)}],
)
def test_a_wide_network_is_predicted_over_the_whole_domain(options):
    network, options = random_network(22, 10), dict(options)
    result = identify(
        network, 10, gradient=network.gradient if options.pop("oracle", 0) else None, **options
    )
    x = rim_points(network, 3)
    x = np.where(x < 0, -1, 2) if "bounds" in options else x
    assert result.verified
    assert worst_error(result, network) < 1e-5
    assert np.abs(result.predict(x) - network(x)).max() < 1e-3


@pytest.mark.parametrize(
    "options",
    [
        {"starts": "random"},
        {"starts": "random", "gamma": 2},
        {"starts": "deflated", "svd": "compressed"},
        {"storage": "float32"},
    ],
)
def test_the_papers_plain_result(options):
    network = random_network(12, epsilon=1.5)
    result = identify(network, 12, refine=False, **options)
    assert "refine" not in result.stages
    assert result.verified
    assert worst_error(result, network) < 2e-4
    errors = direction_errors(network.directions, result.directions)
    assert (errors < 10 * result.error_estimates).all()


def test_deflated_starts_end_the_coupon_collecting(tmp_path):
    network = random_network(60)
    result = identify(
        network, 60, gradient=network.gradient, starts="deflated", store=tmp_path, sketch=False
    )
    assert worst_error(result, network) < 1e-9
    assert 60 < zarr.open_array(tmp_path / "outcome/searches/scores").size <= 3 * 60


@both_methods
@pytest.mark.parametrize(("noise", "accuracy"), [("float32", 1e-4), (1e-4, 5e-3)])
def test_noise_is_measured_and_the_estimates_hold(method, noise, accuracy):
    network = random_network(16)
    f = in_float32(network) if noise == "float32" else with_noise(network, noise)
    result = identify(f, 16, radius=4, method=method)
    assert result.verified
    assert worst_error(result, network) < accuracy
    assert (
        direction_errors(network.directions, result.directions) < 10 * result.error_estimates
    ).all()
    x = rim_points(network, 2)
    assert 0.5 < result.noise / np.std(f(x) - network(x)) < 2


def test_a_float32_gradient_oracle():
    network = random_network(10, 14)
    single = in_float32(network)
    result = identify(single, 14, gradient=single.gradient, radius=4)
    assert result.verified
    assert worst_error(result, network) < 1e-4


@both_methods
def test_noise_with_badly_conditioned_weights_is_whitened(method, tmp_path):
    network = random_network(24, epsilon=3.5)
    assert np.linalg.cond(network.weights) > 50
    result = identify(with_noise(network, 1e-4), 24, radius=5, method=method, store=tmp_path)
    assert worst_error(result, network) < 0.02
    assert any(tmp_path.glob("work/*-frame"))


@both_methods
def test_refinement_keeps_what_noisy_hessians_know_of_nearly_dependent_weights(method):
    network = random_network(30, epsilon=None, seed=1)
    weights = network.weights.copy()
    weights[0] = weights[1:].sum(axis=0) / 5 + weights[0] / 50
    network = replace(network, weights=weights)
    assert np.linalg.cond(weights) > 500
    plain, refined = (
        identify(in_float32(network), 30, radius=5.5, method=method, refine=refine)
        for refine in (False, True)
    )
    assert refined.verified
    assert worst_error(refined, network) < min(2e-3, 1.5 * worst_error(plain, network))


def test_the_scale_of_f_changes_nothing():
    network = random_network(5, 8)
    small, large = (identify(lambda x, c=c: c * network(x), 8) for c in (1e-6, 1e6))
    assert small.verified
    assert large.verified
    np.testing.assert_allclose(small.directions, large.directions, atol=1e-10)


def test_a_skip_connection_is_the_affine_part():
    network = random_network(3, 6)
    result = identify(lambda x: network(x) + x.sum(axis=1) + 7, 6)
    x = rim_points(network)
    parts = sum(result.profile(i, x @ a) for i, a in enumerate(result.directions))
    assert worst_error(result, network) < 1e-9
    np.testing.assert_allclose(result.offset + x @ result.linear + parts, network(x) + x.sum(1) + 7)


@pytest.mark.parametrize(("m", "dim", "radius"), [(1, 1, 1), (1, 7, 1), (2, 2, 1), (5, 8, 60)])
def test_small_networks_and_a_domain_far_wider_than_the_ridges(m, dim, radius):
    network = random_network(m, dim, epsilon=0.3)
    result = identify(network, dim, radius=radius)
    assert result.verified
    assert worst_error(result, network) < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize(("m", "dim"), [(200, 200), (200, 100)])
def test_the_truncation_error_of_a_sharp_sparse_neuron_is_no_ridge(m, dim):
    network = random_network(m, dim)
    weights = network.weights.copy()
    weights[0] *= 1.2
    weights[0, :3] += [2.8, -2, 1.6]
    network = replace(network, weights=weights)
    result = identify(network, dim, radius=dim**0.5 / 2, gradient=network.gradient)
    assert result.verified, result.reason
    assert worst_error(result, network) < 1e-8


def test_ridges_along_the_axes():
    result = identify(lambda x: np.sin(2 * x[:, 0] + 1) + np.exp(x[:, 3]) + x[:, 4] ** 3, 6)
    assert result.verified
    np.testing.assert_allclose(result.directions, np.eye(6)[[0, 3, 4]], atol=1e-9)


def test_one_point_at_a_time_by_a_function_that_overwrites_it():
    network = random_network(3, 4)

    def f(x):
        assert x.shape == (4,)
        value = float(network(x))
        x[:] = np.nan
        return value

    assert worst_error(identify(f, 4, vectorized=False), network) < 1e-9


def test_load_gives_the_same_result_from_plain_zarr(tmp_path, capsys):
    network = random_network(4, 6)
    result = identify(lambda x: network(x)[:, None], 6, store=tmp_path, progress=True)
    loaded, x = ridgedask.load(tmp_path), rim_points(network)
    assert (loaded.predict(x) == result.predict(x)).all()
    assert (loaded.n_queries, loaded.reason) == (result.n_queries, result.reason)
    assert all(s["seconds"] > 0 and s["driver_memory"] > 0 for s in loaded.stages.values())
    root = zarr.open_group(tmp_path, mode="r")
    assert root.attrs["ridgedask_format"] == 5
    assert root.attrs["versions"]["numpy"] == np.__version__
    assert (
        dict(root.members(max_depth=None))["outcome/model/directions"][:] == result.directions
    ).all()
    assert "hessians" in capsys.readouterr().err
