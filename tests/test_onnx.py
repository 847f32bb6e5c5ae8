"""ONNX files as targets, on the real runtime."""

import json
import pickle

import numpy as np
import onnx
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
SEQUENCES = [[batch, length, 5] for batch in ("batch", 1, 2) for length in ("length", 1, 3)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.parametrize(
    "shape", [["batch", 5], [None, 5], [1, 5], [4, 5], [16, 5], [5], *SEQUENCES]
)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("float64", 1e-14)])
def test_free_fixed_or_no_batch_axis(path, shape, dtype, tolerance):
    target = pickle.loads(pickle.dumps(load_target(write_network(path, NETWORK, shape, dtype))))
    assert (target.dim, target.gradient) == (5, None)
    np.testing.assert_allclose(target.function(X), NETWORK(X), atol=tolerance, rtol=0)
    assert target.function(X[2]) == pytest.approx(NETWORK(X[2]), abs=tolerance)


def test_dim_is_checked_or_asked_for(path):
    with pytest.raises(UsageError, match=r"takes 5 inputs, but dim \(--dim\) is 4"):
        load_target(write_network(path, NETWORK), dim=4)
    free = write_network(path, NETWORK, ["batch", "features"])
    with pytest.raises(UsageError, match="Give --dim"):
        load_target(free)
    with pytest.raises(RidgeDaskError, match=r"fails on a batch of shape \(1, 4\)"):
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
    for output, expected in {
        "dense:0[2]": -X[:, 2],
        "1": -X[:, 1],
        "peak": X.max(axis=1),
        "dense:0": -X,
    }.items():
        assert load_target(spec, output=output).function(X) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("shape", [["batch", 5], [4, 5], [5], *SEQUENCES])
def test_the_only_output_is_used_whole(path, shape):
    outer = np.random.default_rng(1).standard_normal((3, 4))
    spec = write_network(path, NETWORK, shape, outer=outer)
    expected = np.tanh(X @ NETWORK.weights.T + NETWORK.biases) @ outer
    assert load_target(spec).function(X) == pytest.approx(expected, abs=2e-6)
    assert load_target(spec).function(X[0]) == pytest.approx(expected[0], abs=2e-6)
    assert load_target(spec, output="y[3]").function(X) == pytest.approx(expected[:, 3], abs=2e-6)


def test_outputs_that_are_stacked_in_one_column(path):
    nodes = [make_node("Reshape", ["x", "shape"], ["y"])]
    spec = write_onnx(path, nodes, {"x": ROWS}, {"y": ANY}, shape=np.array([-1, 1]))
    assert load_target(spec).function(X) == pytest.approx(X, abs=1e-7)


@pytest.mark.parametrize("shape", [["batch", 5], [4, 5], *SEQUENCES])
@pytest.mark.parametrize("axis", [0, -2])
def test_a_model_that_mixes_positions_never_mixes_points(path, shape, axis):
    nodes = [
        make_node("ReduceMean", ["x"], ["mean"], axes=[axis]),
        make_node("Add", ["x", "mean"], ["y"]),
    ]
    spec = write_onnx(path, nodes, {"x": ("float32", shape)}, {"y": ANY})
    assert load_target(spec).function(X) == pytest.approx(2 * X, abs=1e-6)


def test_dynamic_quantisation_gives_a_point_one_value(path):
    nodes = [
        make_node("Tanh", ["x"], ["h"]),
        make_node("DynamicQuantizeLinear", ["h"], ["q", "scale", "zero"]),
        make_node("DequantizeLinear", ["q", "scale", "zero"], ["y"]),
    ]
    f = load_target(write_onnx(path, nodes, {"x": ROWS}, {"y": ANY})).function
    assert f(X).tolist() == [f(point).tolist() for point in X]


@pytest.mark.parametrize("inside", [[1, 5], [4, 5], [100, 5], [1, -1], [2, 3, 5]])
def test_a_batch_that_is_fixed_inside(path, inside):
    nodes = [make_node("Reshape", ["x", "shape"], ["y"])]
    declared = ("float32", [None] * (len(inside) - 1) + [5])
    spec = write_onnx(path, nodes, {"x": declared}, {"y": ANY}, shape=np.array(inside))
    assert load_target(spec).function(X) == pytest.approx(X, abs=1e-7)


def test_an_output_that_pools_the_batch_counts_only_if_it_is_the_only_one(path):
    nodes = [make_node("ReduceMean", ["x"], ["mean"], axes=[0]), make_node("Neg", ["x"], ["y"])]
    for outputs, expected in ({"mean": ANY, "y": ANY}, -X), ({"mean": ANY}, X):
        spec = write_onnx(path, nodes, {"x": ROWS}, outputs)
        assert load_target(spec).function(X) == pytest.approx(expected, abs=1e-7)


def test_silu_in_float64(path):
    nodes = [make_node("Sigmoid", ["x"], ["s"]), make_node("Mul", ["x", "s"], ["y"])]
    spec = write_onnx(path, nodes, {"x": ("float64", ["batch", 5])}, {"y": ("float64", None)})
    assert load_target(spec).function(X) == pytest.approx(X / (1 + np.exp(-X)), abs=1e-14)


def test_a_hubs_cache_whose_blobs_lie_in_different_folders(path):
    model = onnx.load(write_network(path, NETWORK))
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    for link in (path, path.with_name("weights")):
        (folder := path.with_name(f"blobs of {link.stem}")).mkdir()
        link.symlink_to(link.rename(folder / "blob"))
    assert load_target(str(path)).function(X) == pytest.approx(NETWORK(X), abs=2e-6)


@pytest.mark.parametrize("shape", SEQUENCES)
def test_a_sequence_that_is_pooled(path, shape):
    nodes = [make_node("ReduceMean", ["x"], ["y"], axes=[1], keepdims=0)]
    spec = write_onnx(path, nodes, {"x": ("float32", shape)}, {"y": ANY})
    assert load_target(spec).function(X) == pytest.approx(X, abs=1e-6)


def test_positions_that_keep_apart_share_a_run(path):
    batching = load_target(write_network(path, NETWORK, [2, 16, 5])).function.batching
    assert batching.run_size(1000) == 32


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
    ],
    ids=["image", "tokens", "two inputs", "labels"],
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
