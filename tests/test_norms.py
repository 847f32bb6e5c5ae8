"""Blocks with a norm in front or behind, in half precision, and their exports."""

import numpy as np
import pytest

import ridgedask
from ridgedask._linalg.formats import rounded
from ridgedask._model.network import RecoveredNetwork
from ridgedask._targets.loaders import load_target
from tests.cli_support import invoke
from tests.support import Spy
from workflows._block_scores import score
from workflows._blocks import planted_block, with_planted_norm

DIM, RADIUS = 16, 4
X = np.random.default_rng(0).standard_normal((100, DIM)) * np.geomspace(0.1, 2, 100)[:, None]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("side", "kind", "activation", "gated"),
    [
        ("front", "layer", "gelu", False),
        ("back", "layer", "gelu", False),
        slow("front", "rms", "silu", True),
        slow("front", "rms", "relu", False),
        slow("back", "rms", "relu", False),
    ],
)
def test_a_normed_block_is_opened_and_exported(tmp_path, side, kind, activation, gated):
    block = with_planted_norm(planted_block(32, DIM, DIM, activation, gated), side, kind)
    f, store = block.function(), tmp_path / "run.zarr"
    ridgedask.identify(f, DIM, radius=RADIUS, store=store)
    result = ridgedask.load(store)
    assert result.verified, result.reason
    assert score(block, result)["worst_error"] < 1e-6
    norm = result.norm_before if side == "front" else result.norm_after
    assert (norm.kind, norm.epsilon) == (kind, pytest.approx(1e-5, rel=0.01))
    assert result.skip == (side == "front")
    for name in ("block.safetensors", "block.npz", "block.onnx"):
        path, is_onnx = tmp_path / name, name.endswith("onnx")
        assert invoke("export", store, "-o", path).exit_code == 0
        saved = load_target(str(path)).function if is_onnx else RecoveredNetwork.load(path).predict
        np.testing.assert_allclose(saved(X), f(X), atol=1e-5)
    assert ridgedask.compare(f, tmp_path / "block.npz").detection_floor < 1e-3
    assert str(norm)[:7] in invoke("report", store, "-o", "-").stdout
    assert ridgedask.identify(spy := Spy(f), DIM, radius=RADIUS, store=store).verified
    assert spy.count <= result.stages["verdict"]["queries"] + 9


def test_the_test_for_a_norm_is_cheap():
    f = planted_block(32, DIM, DIM).function()
    asked = [ridgedask.identify(f, DIM, radius=RADIUS, norm=n).n_queries for n in ("auto", "none")]
    assert 0 < asked[0] - asked[1] <= 36


@pytest.mark.parametrize("name", ["float16", slow("bfloat16")])
def test_half_precision_is_named_and_the_estimates_hold(name):
    block = planted_block(32, DIM, DIM).rounded(name)
    f = block.function()
    result = ridgedask.identify(lambda x: rounded(f(rounded(x, name)), name), DIM, radius=RADIUS)
    scores = score(block, result)
    assert (result.precision, scores["found"]) == (name, 32)
    assert scores["median"] < 0.01
    assert scores["within_3_estimates"] >= 0.95


def test_quantised_activations_are_named_as_the_obstacle():
    f = planted_block(8, 6, 6).function()

    def quantised(x):
        steps = np.abs(x).max(axis=1, keepdims=True) / 127 + 1e-300
        return f(steps * np.round(x / steps))

    result = ridgedask.identify(quantised, 6, radius=2.5)
    assert not result.verified
    assert "quantised" in result.reason


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["experts", "two blocks"])
def test_what_is_more_than_one_block_is_refused(kind):
    blocks = (planted_block(24, DIM, DIM, seed=seed) for seed in (0, 1))
    one, two = (with_planted_norm(block, "front", "rms").function() for block in blocks)

    def f(x):
        return np.where(x[:, :1] > 0, one(x), two(x)) if kind == "experts" else two(one(x))

    assert not ridgedask.identify(f, DIM, radius=RADIUS).verified
