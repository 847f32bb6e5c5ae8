"""Blocks with several outputs, from forward queries alone."""

import re
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import zarr
from block_support import random_block
from support import Spy

from ridgedask import RidgeDaskError, direction_errors, identify, load
from ridgedask._methods import sketching
from ridgedask._model.activations import ACTIVATIONS
from ridgedask._model.neuron_fit import Samples, fit_neurons
from ridgedask._refinement import joint, small_layer

RADIUS = 12**0.5


def worst_error(result, block):
    pairs = [(result.directions, block.weights), (result.outer, block.outer)]
    if block.multipliers is not None:
        pairs.append((result.multipliers, block.multipliers))
    assert len(result.directions) == len(block.weights), result.reason
    return max(direction_errors(*pair).max() for pair in pairs)


def points(dim, radius):
    x = np.random.default_rng(1).standard_normal((200, dim))
    return radius * x / np.linalg.norm(x, axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("activation", "gated"),
    [
        ("gelu", False),
        ("tanh", False),
        ("relu", False),
        ("gelu", True),
        ("silu", True),
        ("relu", True),
    ],
)
def test_a_block_is_recovered_with_nothing_told(activation, gated):
    block = random_block(activation, 24 if gated else 40, 16, 16, gated=gated)
    f, x = Spy(block), points(16, 4)
    result = identify(f, 16, radius=4)
    assert result.verified, result.reason
    assert worst_error(result, block) < 1e-8
    assert (result.multipliers is not None) == gated
    np.testing.assert_allclose(result.predict(x), block(x), atol=1e-7)
    assert np.linalg.norm(f.points, axis=1).max() <= 4 * (1 + 1e-12)
    assert result.n_queries == f.count


@pytest.mark.parametrize("p", [2, 5, 30])
@pytest.mark.slow
def test_few_outputs_are_all_used(p):
    block = random_block("tanh", 60, 30, p)
    result = identify(block, 30, radius=30**0.5)
    assert result.verified, result.reason
    assert worst_error(result, block) < 1e-7


@pytest.mark.parametrize("skip", [0, 1])
def test_the_weights_come_back_and_hold_beyond_the_domain(skip):
    block, x = random_block("gelu", skip=skip), points(12, 2 * RADIUS)
    network = identify(block, 12, radius=RADIUS).to_network("gelu")
    order = np.argmax(
        block.weights @ (network.weights.T / np.linalg.norm(network.weights, axis=1)), 1
    )
    np.testing.assert_allclose(network.weights[order], block.weights, atol=1e-7)
    np.testing.assert_allclose(network.biases[order], block.biases, atol=1e-7)
    np.testing.assert_allclose(network.predict(x), block(x), atol=1e-7)


def test_a_linear_term_and_the_units_of_the_outputs_do_not_matter():
    block, units = random_block("silu"), np.geomspace(1e-3, 1e3, 12)
    linear = 10 * np.random.default_rng(3).standard_normal((12, 12))
    block = replace(block, outer=block.outer * units, linear=linear * units[:, None])
    result = identify(block, 12, radius=RADIUS)
    assert result.verified, result.reason
    assert worst_error(result, block) < 1e-7


def test_profiles_of_no_known_activation():
    block = random_block("tanh", 12)
    f = lambda x: np.sin(x @ block.weights.T + block.biases) @ block.outer  # noqa: E731
    result = identify(f, 12, radius=RADIUS)
    assert result.verified, result.reason
    assert worst_error(result, block) < 1e-6


def test_neurons_that_never_switch_are_no_failure():
    block = random_block("relu")
    block.biases[:2] = 20, -20
    result = identify(block, 12, radius=RADIUS)
    assert result.verified, result.reason
    assert "never switches" in result.reason
    assert len(result.directions) == 38
    assert direction_errors(result.directions, block.weights[2:]).max() < 1e-8


@pytest.mark.parametrize("seed", range(3))
def test_a_neuron_that_seldom_switches_is_found(seed):
    block = random_block("relu", seed=seed)
    block.biases[0] = -2.2 * np.linalg.norm(block.weights[0])  # in about 1% of the domain
    result = identify(block, 12, radius=RADIUS)
    assert result.verified, result.reason
    assert worst_error(result, block) < 1e-7


@pytest.mark.slow
def test_a_term_of_another_kind_is_reported_and_spoils_no_neuron():
    block = random_block("gelu")
    f = lambda x: block(x) + np.outer(np.sin(x[:, 0]) * x[:, 1] ** 2, block.offset) / 50  # noqa: E731
    result = identify(f, 12, radius=RADIUS)
    assert not result.verified
    assert direction_errors(result.directions, block.weights).max() < 1e-4


@pytest.mark.parametrize("activation", ["gelu", "relu"])
@pytest.mark.parametrize("seed", range(3))
def test_in_float32_the_verdict_is_true_to_the_outcome(activation, seed):
    block = random_block(activation, seed=seed)
    result = identify(lambda x: block(x.astype("f4")).astype("f4"), 12, radius=RADIUS)
    assert result.verified, result.reason
    assert worst_error(result, block) < 1e-4
    assert np.all(direction_errors(block.weights, result.directions) < 10 * result.error_estimates)


def test_a_deeper_network_is_not_verified():
    front, block = random_block("gelu", 20, skip=1, seed=1), random_block("gelu", 20)
    result = identify(lambda x: block(front(x)), 12, radius=RADIUS)
    assert not result.verified
    assert result.reason.startswith("Not a sum of")
    assert not any(word in result.reason for word in ("LayerNorm", "deeper"))  # no test shows it


def test_constant_outputs_get_a_verdict():
    result = identify(lambda x: np.tile([1.0, 0, -2], (len(x), 1)), 5)
    assert not result.verified
    assert "constant or linear" in result.reason
    np.testing.assert_allclose(result.predict(np.zeros((1, 5))), [[1, 0, -2]], atol=1e-12)


def test_some_constant_outputs_do_no_harm():
    block = random_block("gelu", 20)
    block.outer[:, :3] = 0
    result = identify(block, 12, radius=RADIUS)
    assert result.verified, result.reason
    assert worst_error(result, block) < 1e-8


def test_outputs_that_change_in_number_are_an_error():
    block = random_block("gelu")
    with pytest.raises(RidgeDaskError, match="number of its outputs"):
        identify(lambda x: block(x)[:, : 3 + (len(x) > 10)], 12)


@pytest.mark.parametrize("options", [{"method": "pencil"}, {"refine": False}])
def test_a_method_for_one_output_is_refused_and_leaves_the_store_free(options, tmp_path):
    block = random_block("tanh", 8)
    with pytest.raises(RidgeDaskError, match="several outputs"):
        identify(block, 12, store=tmp_path / "run", **options)
    assert identify(block, 12, radius=RADIUS, store=tmp_path / "run").verified


def test_an_interrupted_run_resumes_to_the_same_result(tmp_path):
    block = random_block("gelu")
    whole = identify(block, 12, radius=RADIUS)
    for _ in range(2):
        f = Spy(block, stop_after=whole.n_queries // 4)
        with pytest.raises(KeyboardInterrupt):
            identify(f, 12, radius=RADIUS, store=tmp_path / "run", threads=1)
    result = identify(f := Spy(block), 12, radius=RADIUS, store=tmp_path / "run")
    assert result.n_queries == whole.n_queries
    assert f.count < 0.8 * whole.n_queries
    np.testing.assert_allclose(result.directions, whole.directions, atol=1e-10)
    np.testing.assert_array_equal(load(tmp_path / "run").outer, result.outer)


@pytest.mark.parametrize(("dtype", "error"), [("float64", 1e-8), ("float32", 1e-4)])
def test_the_refinement_of_large_blocks_holds_for_uneven_outputs(monkeypatch, dtype, error):
    monkeypatch.setattr(joint, "_ROUND_FLOPS", 0)
    monkeypatch.setattr(small_layer, "_AFFORDABLE", 0)
    block = random_block("gelu", 40, 16, 16)
    block.outer += 3 * block.outer[:, :1]
    result = identify(lambda x: block(x).astype(dtype), 16, radius=4)
    assert result.verified, result.reason
    assert worst_error(result, block) < error


@pytest.mark.parametrize("activation", ["gelu", "silu"])
def test_a_neuron_that_shows_only_its_tail_gets_the_right_arc(activation):
    rng = np.random.default_rng(0)
    scales, shifts = rng.uniform(0.3, 1, (100, 1)), rng.uniform(-4, 0, (100, 1))
    y = rng.standard_normal((100, 1000))
    slopes = scales * ACTIVATIONS[activation](scales * y + shifts, 1)
    fit = fit_neurons(ACTIVATIONS[activation], Samples(y[..., None], slopes[..., None]))
    np.testing.assert_allclose(fit.inner, np.hstack([scales, shifts]), atol=1e-3)


@pytest.mark.parametrize("activation", ["relu2", "elu"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_an_activation_with_a_jump_in_its_curvature(activation, dtype):
    block = random_block(activation, 32, 16, 16)
    result = identify(lambda x: block(x).astype(dtype), 16, radius=4)
    assert result.verified, result.reason
    assert (result.activation, result.precision) == (activation, dtype)
    assert worst_error(result, block) < 1e-4


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_block_that_is_quadratic_in_its_domain_says_so(dtype):
    block = random_block("hardswish", 32, 16, 16)
    result = identify(lambda x: block(x).astype(dtype), 16, radius=1)
    assert not result.verified
    assert "quadratic" in result.reason


@pytest.mark.parametrize("p", [1, 12])
def test_float32_storage_halves_a_sketch(p, tmp_path):
    block, options = random_block("gelu", 24, 12, p), {"storage": "float32", "sketch": 10}
    result = identify(block, 12, radius=RADIUS, store=tmp_path, **options)
    assert result.verified, result.reason
    assert direction_errors(result.directions, block.weights).max() < 1e-8
    pieces = [
        path
        for path in tmp_path.glob("samples/*")
        if re.fullmatch(r"(jacobians|hessian-sketch)-(steps.*|10x\d+)", path.name)
    ]
    assert {zarr.open_array(path).dtype.name for path in pieces} == {"float32"}


@pytest.mark.parametrize("svd", ["auto", "tsqr", "compressed"])
def test_a_named_svd_is_dasks_at_every_size(svd, monkeypatch):
    monkeypatch.setattr(sketching, "DENSE_COLUMNS", 10)
    called = set()
    for name in ("tsqr", "svd_compressed"):
        routine = getattr(da.linalg, name)
        spy = lambda *a, n=name, r=routine, **k: called.add(n) or r(*a, **k)  # noqa: E731
        monkeypatch.setattr(da.linalg, name, spy)
    assert identify(random_block("gelu"), 12, radius=RADIUS, svd=svd).verified
    assert called == {"auto": set(), "tsqr": {"tsqr"}}.get(svd, {"tsqr", "svd_compressed"})


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("activation", "gated"), [("relu", True), ("elu", False)])
def test_a_float32_block_that_is_curved_between_its_kinks(activation, gated, seed):
    block = random_block(activation, 32, 16, 16, gated=gated, seed=seed)
    result = identify(lambda x: block(x.astype("f4")).astype("f4"), 16, radius=4)
    assert result.verified, result.reason
    assert direction_errors(result.directions, block.weights).max() < 1e-4


def test_a_llama_block_as_it_is_initialised():
    """It is all but quadratic, and vanishes at the centre, where its noise does too."""
    gate, up, down = np.random.default_rng(0).normal(0, 0.02, (3, 32, 16)).astype("f4")

    def f(x):
        x = x.astype("f4")
        return (t := x @ gate.T) / (1 + np.exp(-t)) * (x @ up.T) @ down

    result = identify(f, 16, radius=4)
    assert (result.verified, result.activation) == (True, "silu"), result.reason
    assert direction_errors(result.directions, gate).max() < 1e-3


def test_profiles_like_no_activation_go_straight_to_splines():
    rng = np.random.default_rng(0)
    weights, outer = rng.standard_normal((2, 6, 8))
    result = identify(lambda x: np.sin(4 * x @ weights.T) @ outer, 8)
    assert result.verified, result.reason
    assert result.activation is None
    assert direction_errors(result.directions, weights).max() < 1e-8
