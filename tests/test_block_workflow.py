"""The showcase: reading a checkpoint, the block as a function and as ONNX, and the scoring."""

import json
import subprocess
import sys
from dataclasses import replace

import cloudpickle
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from block_support import exact_model, random_block, verdict_on
from click.testing import CliRunner
from numpy.testing import assert_allclose
from safetensors.numpy import save_file

import ridgedask
from ridgedask._linalg.directions import unit_rows
from ridgedask._model.activations import ACTIVATIONS
from ridgedask._store.snapshot import Snapshot
from ridgedask._targets.loaders import load_target
from workflows._block_scores import score
from workflows._blocks import Block, planted_block, read_block
from workflows.block import main

X = np.random.default_rng(1).standard_normal((600, 12))
T5 = "encoder.block.1.layer.1.DenseReluDense"


def checkpoint(folder, config, stem, parts, dtype=np.float32):
    """Random tensors for the inner matrix, the outer one and perhaps a gate, and their values."""
    rng, tensors, layers = np.random.default_rng(0), {}, []
    for part, shape in zip(parts.split(), [(20, 12), (12, 20), (20, 12)], strict=False):
        matrix, biases = (rng.standard_normal(s).astype(dtype) for s in (shape, shape[0]))
        tensors[f"{stem}.{part}.weight"] = matrix.T.copy() if part.startswith("c_") else matrix
        if biased := config["model_type"] not in ("t5", "llama"):
            tensors[f"{stem}.{part}.bias"] = biases
        layers.append((matrix.astype(float), biased * biases.astype(float)))
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return layers


@pytest.mark.parametrize(
    ("kind", "setting", "stem", "parts", "activation"),
    [
        (
            "bert",
            {"hidden_act": "gelu"},
            "bert.encoder.layer.1",
            "intermediate.dense output.dense",
            "gelu",
        ),
        ("gpt2", {"activation_function": "gelu_new"}, "h.1.mlp", "c_fc c_proj", "gelu_tanh"),
        ("t5", {}, T5, "wi wo", "relu"),
        ("t5", {"feed_forward_proj": "gated-gelu"}, T5, "wi_0 wo wi_1", "gelu_tanh"),
        ("llama", {"hidden_act": "silu"}, "layers.1.mlp", "gate_proj down_proj up_proj", "silu"),
    ],
)
def test_a_checkpoints_block_as_a_function_and_as_onnx(
    tmp_path, kind, setting, stem, parts, activation
):
    dtype = ml_dtypes.bfloat16 if kind == "llama" else np.float32
    inner, outer, *gate = checkpoint(tmp_path, setting | {"model_type": kind}, stem, parts, dtype)
    hidden = ACTIVATIONS[activation](X @ inner[0].T + inner[1])
    for matrix, biases in gate:
        hidden *= X @ matrix.T + biases
    expected, block = (
        hidden @ outer[0].T + outer[1] + X,
        replace(read_block(str(tmp_path), 1), skip=True),
    )
    assert_allclose(block.function()(X), expected, atol=1e-11)
    (tmp_path / "block.onnx").write_bytes(block.float32_onnx())
    target = load_target(str(tmp_path / "block.onnx"))
    assert (target.function.batching.axes, target.function(X).dtype) == ((None, 1), "float32")
    assert_allclose(target.function(X), expected, atol=1e-6 * np.abs(expected).max())
    with pytest.raises(ridgedask.RidgeDaskError, match="no block in layer 11"):
        read_block(str(tmp_path), 11)


def test_attention_is_not_counted_among_the_layers(tmp_path):
    parts = ("intermediate.dense", "output.dense", "attention.output.dense")
    names = (f"encoder.layer.{n}.{part}.weight" for n in range(3) for part in parts)
    save_file({name: np.eye(4) for name in names}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"model_type": "bert", "hidden_act": "gelu"}')
    with pytest.raises(ridgedask.RidgeDaskError, match="It has 3 layers"):
        read_block(str(tmp_path), 3)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "resnet"}, "known ones are"),
        ({"model_type": "bert", "hidden_act": "mish"}, "activation 'mish'"),
    ],
)
def test_other_models_are_refused(tmp_path, config, message):
    checkpoint(tmp_path, config, "encoder.layer.0", "intermediate.dense output.dense")
    with pytest.raises(ridgedask.RidgeDaskError, match=message):
        read_block(str(tmp_path), 0)


def as_block(planted):
    return Block(**{name: value for name, value in vars(planted).items() if name != "linear"})


def test_the_function_travels_to_a_process_that_cannot_import_the_workflows():
    planted = random_block("gelu", gated=True)
    code = (
        "import pickle, sys; sys.modules['workflows'] = None; f, x = pickle.load(sys.stdin.buffer)"
    )
    payload = cloudpickle.dumps((as_block(planted).function(), X))
    printed = subprocess.check_output(
        [sys.executable, "-c", f"{code}; print(f(x).sum())"], input=payload
    )
    assert float(printed) == pytest.approx(planted(X).sum())


def result_of(planted):
    model = exact_model(planted)[0]
    outcome = {"model": model.to_fields(), "verdict": vars(verdict_on(model, error=1e-6))}
    return ridgedask.Result(Snapshot({"dim": model.dim}, {}, {}, outcome))


@pytest.mark.parametrize("activation", ["gelu", "relu"])
@pytest.mark.parametrize("gated", [False, True])
def test_an_exact_recovery_scores_as_exact(activation, gated):
    planted = random_block(activation, gated=gated)
    scores = score(as_block(planted), result_of(planted), 4)
    errors = [value for name, value in scores.items() if name.endswith("_error")]
    assert len(errors) == 6
    assert max(errors) < 1e-13
    assert (scores["found"], scores["within_1e-3"], scores["network_verified"]) == (40, 1, True)


def test_the_scores_show_each_kind_of_fault():
    planted = random_block("gelu", gated=True)

    def scores(**faults):
        return score(as_block(planted), result_of(replace(planted, **faults)), 4)

    swapped = scores(outer=planted.outer[[1, 0, *range(2, 40)]])  # right as sets, wrongly paired
    assert swapped["within_1e-3"] == 38 / 40
    assert swapped["error_over_estimate"] == pytest.approx(swapped["worst_error"] / 1e-6)
    longer = scores(weights=1.01 * planted.weights, outer=1.02 * planted.outer)
    assert longer["worst_error"] < 1e-14 < 0.01 < longer["far_value_error"]
    assert (longer["weight_error"], longer["outer_error"]) == pytest.approx((0.01, 0.02))
    assert scores(biases=planted.biases + 0.01)["bias_error"] > 0.005
    assert scores(multipliers=planted.multipliers + 0.01)["worst_error"] > 0.01
    assert scores(multipliers=None)["worst_error"] == np.inf
    rows = ("weights", "biases", "outer", "multipliers", "multiplier_biases")
    lost = scores(**{name: getattr(planted, name)[1:] for name in rows})
    assert (lost["found"], lost["worst_error"], lost["within_1e-3"]) == (39, np.inf, 39 / 40)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--skip"], ["--mix"], ["--float32-onnx"]])
def test_the_showcase_recovers_a_checkpoints_block(tmp_path, flags):
    config = {"model_type": "bert", "hidden_act": "gelu"}
    checkpoint(tmp_path, config, "encoder.layer.0", "intermediate.dense output.dense")
    arguments = [str(tmp_path), "--quick", "--out", tmp_path / "out", *flags]
    assert CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code == 0
    total = pd.read_csv(tmp_path / "out/block-quick.csv").iloc[-1]
    assert (total.stage, total.found, total.verified) == ("total", 20, True)
    assert total.worst_error < (1e-4 if "--float32-onnx" in flags else 1e-8)


def test_a_planted_block_switches_on_its_domain_and_travels_without_its_matrices(tmp_path):
    block = planted_block(300, 12, 50)
    t = block.radius * unit_rows(X) @ block.weights.T + block.biases
    assert ((t.min(axis=0) < 0) & (t.max(axis=0) > 0)).all()
    payload = cloudpickle.dumps(block.function(tmp_path))
    assert len(payload) < block.weights.nbytes / 2
    expected = ACTIVATIONS["gelu"](X @ block.weights.T + block.biases) @ block.outer
    assert_allclose(cloudpickle.loads(payload)(X), expected + block.offset, atol=1e-12)


def test_the_showcase_recovers_a_planted_block(tmp_path):
    def invoke(model):
        return CliRunner().invoke(main, [model, "--quick", "--out", tmp_path])

    assert "planted:M,D,P" in invoke("planted:30,12").output
    assert invoke("planted:30,12,20").exit_code == 0
    total = pd.read_csv(tmp_path / "block-quick.csv").iloc[-1]
    assert (total.found, total.verified, total.worst_error < 1e-8) == (30, True, True)
    assert total.read_over_y >= 1
