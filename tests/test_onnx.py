"""ONNX files as targets, on the real runtime."""

import json
import pickle

import numpy as np
import pytest
from cli_support import invoke
from model_support import write_network, write_onnx
from onnx.helper import make_node

import ridgedask
from ridgedask._errors import RidgeDaskError, UsageError
from ridgedask._targets.loaders import load_target

NETWORK = ridgedask.random_network(3, 5)
X = np.random.default_rng(0).uniform(-1, 1, (11, 5))
ROWS = ("float32", ["batch", 5])
ANY = ("float32", None)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("shape", [["batch", 5], [None, 5], [1, 5], [4, 5], [16, 5], [5]])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("float64", 1e-14)])
def test_free_fixed_or_no_batch_axis(path, shape, dtype, tolerance):
    target = pickle.loads(pickle.dumps(load_target(write_network(path, NETWORK, shape, dtype))))
    assert (target.dim, target.gradient) == (5, None)
    np.testing.assert_allclose(target.function(X), NETWORK(X), atol=tolerance, rtol=0)
    assert target.function(X[2]) == pytest.approx(NETWORK(X[2]), abs=tolerance)


def test_dim_is_checked_or_asked_for(path):
    with pytest.raises(UsageError, match="takes 5 inputs, but --dim is 4"):
        load_target(write_network(path, NETWORK), dim=4)
    free = write_network(path, NETWORK, ["batch", "features"])
    with pytest.raises(UsageError, match="Give --dim"):
        load_target(free)
    with pytest.raises(RidgeDaskError, match=r"fails on a batch of shape \(7, 4\)"):
        load_target(free, dim=4)
    assert load_target(free, dim=5).function(X) == pytest.approx(NETWORK(X), abs=2e-6)


def test_several_outputs(path):
    nodes = [
        make_node("ArgMax", ["x"], ["label"], axis=1),
        make_node("Neg", ["x"], ["dense:0"]),
        make_node("ReduceMax", ["x"], ["peak"], axes=[1]),
    ]
    outputs = {"label": ("int64", None), "dense:0": ANY, "peak": ANY}
    spec = write_onnx(path, nodes, {"x": ROWS}, outputs)
    with pytest.raises(UsageError, match=r"6 outputs.*--output.*0 to 5.*dense:0\[4\], peak"):
        load_target(spec)
    for wrong in ("label", "6", "-1"):
        with pytest.raises(UsageError, match="has no output"):
            load_target(spec, output=wrong)
    for output, expected in (("dense:0[2]", -X[:, 2]), ("1", -X[:, 1]), ("peak", X.max(axis=1))):
        assert load_target(spec, output=output).function(X) == pytest.approx(expected, abs=1e-7)


def test_a_gradient_from_a_second_file(path):
    spec = write_network(path, NETWORK)
    nodes = [make_node("Neg", ["x"], ["y"])]
    slope = write_onnx(path.with_stem("slope"), nodes, {"x": ("float32", [4, 5])}, {"y": ANY})
    assert load_target(spec, gradient=slope).gradient(X) == pytest.approx(-X, abs=1e-7)
    with pytest.raises(UsageError, match="one output of 5 numbers"):
        load_target(spec, gradient=spec)


@pytest.mark.parametrize(
    ("node", "inputs", "output"),
    [
        (make_node("Neg", ["x"], ["y"]), {"x": ("float32", [1, 3, 8, 8])}, ANY),
        (make_node("Neg", ["x"], ["y"]), {"x": ("int64", [1, 5])}, ("int64", None)),
        (make_node("Add", ["x", "mask"], ["y"]), {"x": ROWS, "mask": ROWS}, ANY),
        (make_node("ArgMax", ["x"], ["y"], axis=1), {"x": ROWS}, ("int64", None)),
        (make_node("ReduceMean", ["x"], ["y"], axes=[0]), {"x": ROWS}, ANY),
    ],
    ids=["image", "tokens", "two inputs", "labels", "pooled batch"],
)
def test_models_that_do_not_map_vectors_to_numbers(path, node, inputs, output):
    with pytest.raises(UsageError, match="does not map vectors to numbers"):
        load_target(write_onnx(path, [node], inputs, {"y": output}))


@pytest.mark.parametrize("content", [b"", b"version 1, no model"])
def test_a_file_that_is_no_model(path, content):
    path.write_bytes(content)
    outcome = invoke("identify", path, "--store", path.with_suffix(".zarr"))
    assert outcome.exit_code == 2
    assert "cannot load" in outcome.stderr
    assert not path.with_suffix(".zarr").exists()


def test_a_float32_network_from_the_command_line(path):
    network, store = ridgedask.random_network(32, 64), path.with_suffix(".zarr")
    write_network(path, network)
    outcome = invoke("identify", path, "--radius", 8, "--store", store, "--json")
    assert outcome.exit_code == 0, outcome.output
    assert json.loads(outcome.stdout)["verified"]
    directions = ridgedask.load(store).directions
    assert len(directions) == 32
    assert ridgedask.direction_errors(directions, network.weights).max() <= 1e-3
