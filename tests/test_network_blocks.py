"""`to_network` for several outputs, ReLU and gates, on planted models."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from block_support import exact_model, random_block, verdict_on, with_splines
from numpy.testing import assert_allclose

from ridgedask._errors import UsageError
from ridgedask._linalg.directions import unit_rows
from ridgedask._model.activations import ACTIVATIONS
from ridgedask._model.network import RecoveredNetwork
from ridgedask._model.to_network import to_network
from ridgedask._targets.loaders import load_target
from workflows._blocks import planted_block

SPLINES = ["tanh", "logistic", "relu", "gelu", "gelu_tanh", "silu", "softplus"]
REFLECTING = ["relu", "gelu", "gelu_tanh", "silu", "softplus", "quick_gelu", "hardswish"]


def points(block):
    return 3 * np.random.default_rng(2).standard_normal((50, block.weights.shape[1]))


def planted(block):
    """Half of the neurons face backwards, where the activation lets them."""
    turned = np.random.default_rng(3).random(len(block.biases)) < 0.5
    free = block.activation in REFLECTING and block.multipliers is None
    return exact_model(block, turned if free else None)


def as_splines(model):
    """With an arbitrary slope in each profile, or behind a gate an arbitrary constant."""
    extra = np.random.default_rng(4).standard_normal(len(model))
    nodes, degree = lambda a, b: np.linspace(a, b, 200), 7
    if model.curves.name == "relu":
        nodes, degree = lambda a, b: [a, 0, b], 1
    splines = with_splines(model, nodes, degree, lambda i, u: extra[i] * u ** (1 - model.gated))
    return replace(splines, affine=model.affine - (model.inner[-1].T * extra) @ model.outer)


def worst_error(found, block, order):
    """Of all parameters, once the true ones have the free scales and signs of the found ones."""
    inner, outer = np.column_stack([block.weights, block.biases])[order], block.outer[order]
    pairs = []
    if degree := {"relu": 1, "relu2": 2}.get(block.activation):
        lengths = np.linalg.norm(inner[:, :-1], axis=1, keepdims=True)
        inner, outer = inner / lengths, outer * lengths**degree
    if block.activation in ("tanh", "logistic"):
        signs = np.sign(np.sum(found.weights * inner[:, :-1], axis=1, keepdims=True))
        inner, outer = signs * inner, signs * outer
    if block.multipliers is not None:
        gate = np.column_stack([block.multipliers, block.multiplier_biases])[order]
        lengths = np.sum(found.multipliers * gate[:, :-1], axis=1, keepdims=True)
        outer = outer * lengths
        pairs = [(np.column_stack([found.multipliers, found.multiplier_biases]), gate / lengths)]
    pairs += [(np.column_stack([found.weights, found.biases]), inner), (found.outer, outer)]
    return max(np.abs(ours - true).max() for ours, true in pairs)


@pytest.mark.parametrize(
    ("activation", "splines"),
    # Most of a hardswish is a parabola, which does not determine its neuron.
    [(name, False) for name in ACTIVATIONS if name != "hardswish"]
    + [(name, True) for name in SPLINES],
)
@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize(("p", "skip"), [(12, 1.0), (5, 0.0)])
def test_the_weights_come_back(activation, gated, splines, p, skip):
    block = random_block(activation, m=20, p=p, skip=skip, gated=gated)
    model, order = planted(block)
    found = to_network(as_splines(model) if splines else model, activation, verdict_on(model))
    tolerance = 1e-8 if splines else 1e-12
    assert found.verified, found.reason
    assert ("about 1 times the identity" in found.reason) == bool(skip)
    assert worst_error(found, block, order) < tolerance
    assert_allclose(found.linear, block.linear, atol=tolerance)
    assert_allclose(found.predict(points(block)), block(points(block)), atol=100 * tolerance)


@pytest.mark.parametrize(("own", "asked"), [("tanh", "logistic"), ("logistic", "tanh")])
def test_tanh_and_logistic_stand_for_each_other(own, asked):
    block = random_block(own)
    model = planted(block)[0]
    found = to_network(model, asked, verdict_on(model))
    assert found.verified
    assert_allclose(found.predict(points(block)), block(points(block)), atol=1e-12)


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize(
    ("own", "asked"), [("gelu", "gelu_tanh"), ("silu", "relu"), ("relu", "gelu")]
)
def test_arcs_of_another_activation_are_told_apart(own, asked, gated):
    model = planted(random_block(own, m=10, gated=gated))[0]
    found = to_network(model, asked, verdict_on(model))
    assert not found.verified
    assert "no arcs of this activation" in found.reason


@pytest.mark.parametrize("activation", ["gelu", "relu"])
def test_signs_are_settled_in_a_model_with_errors(activation):
    block, rng = random_block(activation, m=200, d=48, p=48, skip=1.0), np.random.default_rng(5)
    model, order = planted(block)

    def blurred(rows):
        return rows + 1e-4 * unit_rows(rng.standard_normal(rows.shape))

    outer, lengths = model.outer, np.linalg.norm(model.outer, axis=1, keepdims=True)
    rough = {"outer": lengths * blurred(outer / lengths), "affine": blurred(model.affine.T).T}
    model = replace(model, inner=blurred(model.inner[0])[None], **rough)
    found = to_network(model, activation, verdict_on(model, 1e-4, 1e-4))
    assert found.verified, found.reason
    assert worst_error(found, block, order) < 2e-4


@pytest.mark.parametrize("size", [1.0, 1e-6])
def test_any_other_linear_term_leaves_the_signs_open(size):
    block = random_block("gelu")
    block.linear = size * np.random.default_rng(6).standard_normal((12, 12))
    model = planted(block)[0]
    found = to_network(model, "gelu", verdict_on(model))
    assert not found.verified
    assert "up to each neuron's sign" in found.reason
    assert_allclose(found.predict(points(block)), block(points(block)), atol=1e-11)


def test_a_neuron_as_weak_as_the_errors_keeps_an_open_sign():
    block = random_block("gelu")
    block.outer[7] *= 1e-7
    model = planted(block)[0]
    noise = 1e-7 * np.random.default_rng(7).standard_normal((13, 12))
    model = replace(model, affine=model.affine + noise)
    found = to_network(model, "gelu", verdict_on(model, 1e-6, 1e-7))
    assert not found.verified
    assert "signs of 1 of 40 neurons are open" in found.reason


@pytest.mark.parametrize(("m", "d", "p"), [(20, 6, 2), (70, 25, 2), (8, 10, 1)])
def test_signs_with_few_outputs(m, d, p):
    block = random_block("silu", m, d, p)
    model, order = planted(block)
    found = to_network(model, "silu", verdict_on(model))
    assert found.verified, found.reason
    assert worst_error(replace(found, outer=found.outer.reshape(m, p)), block, order) < 1e-10


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("gated", [False, True])
def test_saved_files_reproduce_the_block(activation, gated, tmp_path):
    block = random_block(activation, p=7, gated=gated)
    model, x = planted(block)[0], points(block)
    found, expected = to_network(model, activation, verdict_on(model)), block(x)
    for dtype, tolerance in (("float64", 1e-10), ("float32", 2e-6)):
        found.save(path := tmp_path / f"{dtype}.onnx", dtype)
        onnx.checker.check_model(path, full_check=True)
        values = load_target(str(path)).function(x)
        assert_allclose(values, expected, atol=tolerance * np.abs(expected).max(), rtol=0)
    found.save(tmp_path / "block.npz")
    with np.load(tmp_path / "block.npz", allow_pickle=False) as saved:
        arrays = {name: saved[name] for name in saved if name in vars(block)}
    assert_allclose(type(block)(**arrays | {"activation": activation})(x), expected, atol=1e-11)


def test_a_bend_that_is_narrow_against_the_domain_still_determines_its_neuron():
    block = random_block("gelu_tanh", gated=True)
    block.weights[:3] *= 150
    block.biases[:3] = 0
    model, _ = exact_model(block)
    network = to_network(model, "gelu_tanh", verdict_on(model, misfit=1e-9))
    assert network.verified, network.reason


def test_a_saved_link_that_is_not_known_is_refused(tmp_path):
    planted_block(4, 3, 3).network().save(path := tmp_path / "block.npz")
    with np.load(path) as saved:
        fields = dict(saved)
    np.savez(path, **fields | {"link": "probit"})
    with pytest.raises(UsageError, match="'probit'"):
        RecoveredNetwork.load(path)
