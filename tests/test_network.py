"""`to_network`, on planted profiles and on real runs."""

import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from scipy.interpolate import make_interp_spline

import ridgedask
from ridgedask._errors import RidgeDaskError, UsageError
from ridgedask._model.activations import ACTIVATIONS
from ridgedask._model.layer import Layer
from ridgedask._model.to_network import to_network
from ridgedask._model.verdict import Verdict
from ridgedask._targets.loaders import load_target
from ridgedask._targets.random_networks import Network

ODD = ("tanh", "logistic")
SMOOTH = ["tanh", "logistic", "softplus", "gelu", "silu", "gelu_tanh", "quick_gelu"]


def varied_network(m, dim, activation, seed=0):
    """Weights of many lengths, and outer weights of both signs."""
    rng = np.random.default_rng(seed)
    weights = ridgedask.random_network(m, dim, seed=seed).weights * rng.uniform(0.5, 2, (m, 1))
    outer = rng.uniform(0.5, 1.5, m) * rng.choice([-1, 1], m)
    return Network(weights, rng.normal(0, 0.7, m), outer, activation)


def planted(network, ends=(-3, 3), error=0.0, skip=0.0, g=None):
    """What `identify` would find for network + skip·x + 0.5: directions of either sign, and
    profiles with an arbitrary slope and a smooth error."""
    rng, (m, _) = np.random.default_rng(1), network.weights.shape
    g = g or ACTIVATIONS[network.activation]
    lengths = np.linalg.norm(network.weights, axis=1) * rng.choice([-1, 1], m)
    directions, slopes = network.weights / lengths[:, None], rng.standard_normal(m)
    t = np.linspace(*ends, 40 + int(20 * np.ptp(ends)))
    values = network.outer * g(np.outer(t, lengths) + network.biases) + np.outer(t, slopes)
    wiggles = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(t)), 11)
    values += error * wiggles @ rng.standard_normal((12, m))
    profiles = tuple(make_interp_spline(t, column, k=7) for column in values.T)
    affine = np.append(skip - slopes @ directions, 0.5)[:, None]
    model = replace(Layer.of_splines(directions, profiles), affine=affine)
    none = np.empty(0)
    return model, Verdict(True, "Planted.", np.zeros(m), 0.0, error * m**0.5, 0.0, none, none)


def recover(network, activation=None, **how):
    model, verdict = planted(network, **how)
    return to_network(model, activation or network.activation, verdict)


def errors(found, true, any_sign=False):
    """For each found neuron. Only an odd activation may come back turned round."""
    partner = np.abs(found.weights @ true.directions.T).argmax(axis=1)
    assert sorted(partner) == list(range(len(true.outer)))
    weights, biases, outer = true.weights[partner], true.biases[partner], true.outer[partner]
    if true.activation in ODD or any_sign:
        signs = np.sign(np.sum(found.weights * weights, axis=1))
        weights, biases = signs[:, None] * weights, signs * biases
        outer = outer if any_sign else signs * outer
    table = np.column_stack([found.weights - weights, found.biases - biases, found.outer - outer])
    return np.abs(table).max(axis=1)


def points(dim):
    """Far outside the domain too, where only the true network agrees."""
    return 3 * np.random.default_rng(2).standard_normal((50, dim))


@pytest.mark.parametrize(
    ("activation", "m", "dim", "domain"),
    [
        ("tanh", 8, 8, {"radius": 1}),
        ("tanh", 5, 9, {"radius": 6}),
        ("gelu", 4, 5, {"bounds": (0, [1, 2, 3, 2, 1])}),
        ("softplus", 8, 6, {"radius": 3}),
    ],
)
def test_the_weights_come_back_from_queries(activation, m, dim, domain):
    true = varied_network(m, dim, activation)
    found = ridgedask.identify(lambda x: true(x) + 7, dim, **domain).to_network(activation)
    assert found.verified, found.reason
    tolerance = 1e-6
    assert errors(found, true).max() < tolerance
    x = points(dim)
    plain = Network(found.weights, found.biases, found.outer, activation)(x) + found.offset
    assert plain == pytest.approx(true(x) + 7, abs=30 * tolerance)


@pytest.mark.parametrize("activation", SMOOTH)
@pytest.mark.parametrize("ends", [(-1, 1), (-20, 20), (-0.5, 4)])
def test_every_activation_on_short_long_and_lopsided_arcs(activation, ends):
    true = varied_network(12, 15, activation)
    found = recover(true, ends=ends)
    assert found.verified
    assert "linear term" not in found.reason
    assert errors(found, true).max() < 1e-6
    assert found.predict(points(15)) == pytest.approx(true(points(15)) + 0.5, abs=1e-5)


@pytest.mark.parametrize(("m", "dim"), [(3, 2), (24, 5), (50, 30)])
def test_signs_are_settled_in_wide_networks(m, dim):
    true = varied_network(m, dim, "silu")
    found = recover(true)
    assert found.verified
    assert errors(found, true).max() < 1e-6


@pytest.mark.parametrize(("m", "dim", "skip"), [(6, 6, 0.3), (60, 12, 0.0)])
def test_signs_that_stay_open_are_reported_and_cost_no_accuracy(m, dim, skip):
    true, x = varied_network(m, dim, "gelu"), points(dim)
    found = recover(true, skip=skip)
    assert not found.verified
    assert "up to each neuron's sign" in found.reason
    assert errors(found, true, any_sign=True).max() < 1e-6
    assert found.predict(x) == pytest.approx(true(x) + skip * x.sum(axis=1) + 0.5, abs=1e-5)


@pytest.mark.parametrize("skip", [0.3, 1e-5])
def test_a_skip_connection_is_kept_apart_from_the_neurons(skip):
    true = varied_network(5, 7, "tanh")
    found = recover(true, skip=skip)
    assert found.verified
    assert "linear term" in found.reason
    assert errors(found, true).max() < 1e-7
    assert found.linear == pytest.approx(np.full(7, skip), abs=1e-7)


@pytest.mark.parametrize(
    ("true", "wrong"),
    [("tanh", "gelu"), ("gelu", "silu"), ("softplus", "silu"), ("tanh", np.arctan)],
)
def test_a_wrong_activation_shows_even_on_the_unit_ball(true, wrong):
    network = varied_network(6, 6, true)
    right, found = (recover(network, g, ends=(-1, 1), error=1e-9) for g in (true, wrong))
    assert right.verified
    assert not found.verified
    assert "no arcs of this activation" in found.reason
    assert found.misfit.min() > 30 * right.misfit.max()


@pytest.mark.parametrize("activation", SMOOTH)
@pytest.mark.parametrize("error", [1e-7, 1e-5, 1e-3])
def test_error_estimates_cover_the_errors(activation, error):
    true = varied_network(20, 20, activation)
    found = recover(true, error=error)
    actual = errors(found, true, any_sign=not found.verified and activation not in ODD)
    assert np.all(actual < 3 * found.error_estimates)
    assert np.median(found.error_estimates / actual) < 100


def test_a_skip_connection_hidden_in_the_errors_gives_no_false_confidence():
    true = varied_network(1, 4, "tanh", seed=11)
    found = recover(true, ends=(-0.764, 0.764), error=1.56e-4, skip=0.3)
    assert errors(found, true) < 3 * found.error_estimates


def test_an_arc_too_short_to_tell_is_not_verified():
    found = recover(varied_network(5, 5, "tanh"), ends=(-0.05, 0.05), error=1e-7)
    assert not found.verified
    assert "larger domain" in found.reason


def test_a_callable_without_symmetry_is_fitted_either_way_round():
    def mish(u):
        return u * np.tanh(np.log(1 + np.exp(u)))  # overflows, as users' functions do

    true = varied_network(8, 8, "mish")
    found = recover(true, mish, g=mish)
    assert found.verified
    assert errors(found, true).max() < 1e-6


def test_a_callable_has_its_symmetry_found():
    true = varied_network(8, 8, "softplus")
    assert errors(recover(true, lambda u: np.logaddexp(0, u)), true).max() < 1e-6


@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_the_scale_of_f_does_not_matter(factor):
    true = varied_network(5, 5, "gelu")
    model, verdict = planted(true)
    found = to_network(model.times(factor), "gelu", verdict)
    assert found.verified
    assert errors(replace(found, outer=found.outer / factor), true).max() < 1e-6


def test_from_noisy_samples_the_weights_are_close_and_a_wrong_activation_shows():
    true, rng = varied_network(1, 3, "tanh"), np.random.default_rng(0)
    x = rng.standard_normal((1000, 3))
    result = ridgedask.fit(x, true(x) + 0.01 * rng.standard_normal(1000), n_ridges=1)
    found = result.to_network("tanh")
    assert errors(found, true) < min(0.05, found.error_estimates[0])
    assert "no arcs of this activation" in result.to_network("softplus").reason


def test_doubts_about_the_ridges_carry_over():
    model, verdict = planted(varied_network(2, 2, "tanh"))
    found = to_network(model, "tanh", replace(verdict, verified=False, reason="One is missing."))
    assert not found.verified
    assert "One is missing." in found.reason


def test_a_result_without_ridges_is_an_affine_network(tmp_path):
    found = ridgedask.identify(lambda x: x @ [1, 2, 3] + 4, 3).to_network("tanh")
    assert (found.weights.shape, found.verified) == ((0, 3), False)
    found.save(tmp_path / "affine.onnx")
    for predict in (found.predict, load_target(str(tmp_path / "affine.onnx")).function):
        assert predict(np.ones((2, 3))) == pytest.approx([10, 10])


@pytest.mark.parametrize("activation", ["step", ["tanh"], lambda u: 2 * u, float, np.sum])
def test_unusable_activations(activation):
    model, verdict = planted(varied_network(2, 2, "tanh"))
    with pytest.raises(UsageError, match="activation must"):
        to_network(model, activation, verdict)


@pytest.mark.parametrize("activation", [*SMOOTH, "relu"])
def test_onnxruntime_runs_the_saved_file_to_the_same_values(tmp_path, activation):
    found = recover(varied_network(4, 5, activation), skip=0.2)
    x = np.vstack([points(5), 1000 * points(5)])  # a plain softplus would overflow
    scale = 1 + np.abs(x).sum(axis=1)
    for dtype, tolerance in (
        ("float64", 1e-11 if activation == "gelu" else 1e-14),
        ("float32", 1e-6),
    ):
        path = tmp_path / f"{dtype}.onnx"
        found.save(path, dtype)
        onnx.checker.check_model(path, full_check=True)
        values = load_target(str(path)).function(x)
        assert values.dtype == dtype
        assert np.all(np.abs(values - found.predict(x)) < tolerance * scale)


def test_the_archive_holds_plain_arrays(tmp_path):
    found, x = recover(varied_network(4, 5, "tanh"), skip=0.2), points(5)
    found.save(tmp_path / "network.npz")
    with np.load(tmp_path / "network.npz", allow_pickle=False) as saved:
        assert (saved["activation"], saved["verified"]) == ("tanh", True)
        hidden = np.tanh(x @ saved["weights"].T + saved["biases"])
        values = saved["offset"] + x @ saved["linear"] + hidden @ saved["outer"]
    assert values == pytest.approx(found.predict(x), abs=1e-13)


def test_what_cannot_be_saved_or_predicted(tmp_path, monkeypatch):
    found = recover(varied_network(2, 2, "tanh"))
    with pytest.raises(UsageError, match=r"shape \(n, 2\)"):
        found.predict([1, 2])
    with pytest.raises(UsageError, match=r"\.safetensors or \.onnx"):
        found.save(tmp_path / "network.pt")
    with pytest.raises(UsageError, match="dtype"):
        found.save(tmp_path / "network.npz", "int8")
    with pytest.raises(UsageError, match="Python function"):
        replace(found, activation=np.tanh).save(tmp_path / "network.onnx")
    with pytest.raises(RidgeDaskError, match="Cannot write"):
        found.save(tmp_path / "absent" / "network.npz")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(RidgeDaskError, match="pip install onnx"):
        found.save(tmp_path / "network.onnx")
    assert not list(tmp_path.iterdir())
