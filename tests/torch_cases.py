"""Modules of PyTorch and transformers. test_frameworks runs these in a process of their own."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from click.testing import CliRunner
from torch import nn
from transformers.models.bert import modeling_bert as bert
from transformers.models.gpt2 import modeling_gpt2 as gpt2
from transformers.models.llama import modeling_llama as llama
from transformers.models.t5 import modeling_t5 as t5

import ridgedask
from ridgedask._cluster.connect import connect
from ridgedask._model.norms import Norm
from ridgedask._targets.torch_module import run_module
from workflows import block as showcase
from workflows import ports
from workflows._blocks import planted_block

DIM, WIDTH = 16, 32


class Skipped(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Bert(nn.Module):
    def __init__(self):
        super().__init__()
        config = transformers.BertConfig(hidden_size=DIM, intermediate_size=WIDTH)
        self.up, self.down = bert.BertIntermediate(config), bert.BertOutput(config)

    def forward(self, x):
        return self.down(self.up(x), x)


def module(name):
    torch.manual_seed(0)
    if name == "llama":
        config = transformers.LlamaConfig(
            hidden_size=DIM, intermediate_size=WIDTH, num_attention_heads=2
        )
        made = Skipped(llama.LlamaRMSNorm(DIM), llama.LlamaMLP(config))
    elif name == "gpt2":
        made = Skipped(nn.LayerNorm(DIM), gpt2.GPT2MLP(WIDTH, transformers.GPT2Config(n_embd=DIM)))
    else:
        made = (
            t5.T5LayerFF(transformers.T5Config(d_model=DIM, d_ff=WIDTH)) if name == "t5" else Bert()
        )
    for weights in made.parameters():
        weights.data = torch.randn_like(weights) / 4 + (weights.ndim == 1) * weights.data.round()
    return made


@pytest.mark.parametrize("name", ["llama", "gpt2", "bert", "t5"])
def test_a_module_is_opened_and_left_as_it_was(name):
    f = module(name)
    before = copy.deepcopy(f.state_dict())
    result = ridgedask.identify(f, DIM, radius=DIM**0.5)
    assert result.verified, result.reason
    assert (len(result.directions), result.precision) == (WIDTH, "float32")
    assert all(part.training for part in f.modules())
    assert all(torch.equal(before[key], value) for key, value in f.state_dict().items())
    x = np.random.default_rng(0).standard_normal((50, 2, DIM))
    np.testing.assert_allclose(
        run_module(result.to_network().to_torch(), x), run_module(f, x), atol=2e-3
    )


@pytest.mark.parametrize("name", ["llama", "gpt2", "bert", "t5"])
def test_a_module_is_read_by_its_structure(name):
    reference = module(name)
    for dtype in ("float32", "float16", "bfloat16"):
        found = ridgedask.compare(
            port := copy.deepcopy(reference).to(getattr(torch, dtype)), reference
        )
        assert (found.same, found.precision) == (True, dtype), found
    next(weights for weights in port.parameters() if weights.ndim == 2).data.mul_(-1)
    assert not ridgedask.compare(port, reference).same


def test_a_deeper_reference_is_refused():
    deeper = nn.Sequential(module("gpt2"), module("gpt2"))
    with pytest.raises(ridgedask.RidgeDaskError, match="4 matrix products"):
        ridgedask.compare(deeper, deeper)


def test_a_named_module_that_mixes_its_batch_runs_on_a_worker(tmp_path):
    (tmp_path / "net.py").write_text(
        "import torch\n"
        "class Mixing(torch.nn.Sequential):\n"
        "    def forward(self, x):\n"
        "        return super().forward(x) + x.mean(0)\n"
        "torch.manual_seed(0)\n"
        "net = Mixing(torch.nn.Linear(3, 2), torch.nn.Tanh(), torch.nn.Linear(2, 3)).double()\n"
    )
    with connect(1) as client:
        result = ridgedask.identify(f"{tmp_path}/net.py:net", 3, radius=3, client=client)
    assert (result.verified, len(result.directions)) == (True, 2), result.reason


def test_the_workflows_that_need_pytorch(tmp_path):
    def output(main, *words):
        return (
            CliRunner()
            .invoke(main, [*words, "--quick", "--out", tmp_path], catch_exceptions=False)
            .output
        )

    assert "False alarms: 0 in 8" in output(ports.main)
    assert "peer: TensorLy" in output(showcase.main, "planted:12,8,8", "--peers")
    assert "Fresh queries agree" in output(
        showcase.main, "planted:24,16,16", "--norm", "--dtype", "float32"
    )


def test_small_weights_do_not_hide_the_form_of_gelu():
    torch.manual_seed(0)
    reference = nn.Sequential(nn.Linear(DIM, 64), nn.GELU("tanh"), nn.Linear(64, DIM)).double()
    for weights in reference.parameters():
        nn.init.normal_(weights, std=0.02)
    assert ridgedask.compare(reference, reference).same
    (port := copy.deepcopy(reference))[1] = nn.GELU()
    assert str(ridgedask.compare(port, reference)).startswith("f uses GELU's erf form")


@pytest.mark.parametrize("side", ["norm_before", "norm_after"])
def test_to_torch_applies_a_norms_gain_and_bias_on_either_side(side):
    rng = np.random.default_rng(0)
    norm = Norm("layer", 1e-5, *rng.uniform(0.5, 2, (2, DIM)))
    network = replace(planted_block(WIDTH, DIM, DIM).network(), **{side: norm})
    x = rng.standard_normal((50, DIM))
    np.testing.assert_allclose(run_module(network.to_torch(), x), network.predict(x), atol=1e-12)
