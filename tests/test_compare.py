"""`compare` on ports in NumPy and onnxruntime, and on checkpoints. PyTorch's are in torch_cases."""

import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

import ridgedask
from ridgedask._errors import UsageError
from tests.cli_support import invoke
from workflows._blocks import planted_block, with_planted_norm
from workflows._faults import faults, shuffled

DIM = 24
BARE = planted_block(64, DIM, DIM)
LLAMA = with_planted_norm(planted_block(64, DIM, DIM, "silu", gated=True), "front", "rms")
CONFIG = {"model_type": "llama", "hidden_act": "silu", "rms_norm_eps": 1e-5}
SHARDS = ["one.safetensors", "two.safetensors"]
BERT = with_planted_norm(BARE, "back", "layer")


def in_float32(block):
    f = block.rounded("float32").function()
    return lambda x: f(x).astype("f4")


def checkpoint(folder, block, config=CONFIG, names=SHARDS):
    """In two shards, and a third that need not be read."""
    tensors = {
        "mlp.gate_proj.weight": block.weights,
        "mlp.gate_proj.bias": block.biases,
        "mlp.up_proj.weight": block.multipliers,
        "mlp.up_proj.bias": block.multiplier_biases,
        "mlp.down_proj.weight": block.outer.T.copy(),
        "mlp.down_proj.bias": block.offset,
        "post_attention_layernorm.weight": block.front.gain,
    }
    places = {f"model.layers.1.{name}": names[i % 2] for i, name in enumerate(tensors)}
    for shard in names:
        own = {k: v for k, v in zip(places, tensors.values(), strict=True) if places[k] == shard}
        save_file(own, folder / shard)
    places["model.layers.0.mlp.down_proj.weight"] = "absent.safetensors"
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("block", [BARE, LLAMA, BERT], ids=["bare", "llama", "bert"])
def test_each_fault_is_named_and_a_right_port_passes(tmp_path, block):
    rng, reference = (
        np.random.default_rng(0),
        {"reference": replace(block.network(), outer=block.outer)},
    )
    if block.front:
        checkpoint(tmp_path, block)
        reference = {"reference": tmp_path, "layer": 1, "with_norm": True}
    right = ridgedask.compare(in_float32(shuffled(block, rng)), **reference)
    assert (right.same, right.findings, right.precision) == (True, [], "float32")
    assert right.n_queries <= 4000
    assert right.detection_floor < 1e-4
    for kind, fault, port in faults(block, rng):
        found = ridgedask.compare(in_float32(port), **reference)
        assert {one.kind for one in found.findings} == {kind}, (fault, found)


def test_two_faults_are_both_named():
    outer = BARE.outer * (np.arange(64) // 8 != 6)[:, None]
    found = ridgedask.compare(
        in_float32(replace(BARE, activation="gelu_tanh", outer=outer)), BARE.network()
    )
    findings = {finding.kind: finding for finding in found.findings}
    assert str(findings.pop("activation")).startswith("f uses GELU's tanh form")
    assert findings["neurons"].neurons == list(range(48, 56))
    assert "shard 7 of 8" in str(findings.pop("neurons"))
    assert not findings


def test_what_no_change_explains_is_not_guessed():
    f = BARE.function()
    found = ridgedask.compare(lambda x: f(x) + 0.01 * np.sin(x[:, :1] * x), BARE.network())
    assert [finding.kind for finding in found.findings] == ["unexplained"]
    found = ridgedask.compare(lambda x: np.where(x[:, :1] > 2, np.inf, f(x)), BARE.network())
    assert [finding.kind for finding in found.findings] == ["overflow"]


@pytest.mark.slow
def test_the_shell_compares_an_onnx_file_on_workers(tmp_path):
    checkpoint(tmp_path, LLAMA)
    words = ["compare", port := tmp_path / "port.onnx", tmp_path, "--layer", 1, "--with-norm"]
    port.write_bytes(LLAMA.float32_onnx())
    assert invoke(*words).exit_code == 0
    port.write_bytes(replace(LLAMA, front=replace(LLAMA.front, epsilon=1e-6)).float32_onnx())
    outcome = invoke(*words, "--json", "--workers", 1)
    (finding,) = json.loads(outcome.stdout)["findings"]
    assert (outcome.exit_code, finding["kind"]) == (3, "norm")
    assert "epsilon of 1e-06" in finding["sentence"]


def test_bad_references_are_refused(tmp_path):
    checkpoint(tmp_path, LLAMA)
    f = LLAMA.function()
    for arguments, words in (
        ((f, tmp_path), "Give layer"),
        ((f, tmp_path, 2), "no block in layer 2"),
        ((f, f), "must be a PyTorch module"),
        ((lambda x: f(x)[:, :5], tmp_path, 1), "24 outputs"),
        ((planted_block(8, 5, DIM).function(), tmp_path, 1), "24 inputs"),
    ):
        with pytest.raises(ridgedask.RidgeDaskError, match=words):
            ridgedask.compare(*arguments)
    checkpoint(tmp_path, LLAMA, {"model_type": "mamba"})
    with pytest.raises(UsageError, match="architecture 'mamba'"):
        ridgedask.compare(f, tmp_path, 1)
