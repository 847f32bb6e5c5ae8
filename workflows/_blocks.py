"""Feed-forward blocks: planted ones, and those of models on Hugging Face, read without torch."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import click
import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, for safetensors)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open

import ridgedask
from ridgedask._linalg import Array
from ridgedask._model.activations import ACTIVATIONS
from ridgedask._model.network import RecoveredNetwork
from ridgedask._model.network_onnx import serialize

# Points in one pass: enough for a quick GEMM, and few enough for the allocator to reuse its pages.
_PASS_POINTS = 512
_ACTIVATION_NAMES = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gated-gelu": "gelu_tanh",  # T5's name for the approximation
    "relu": "relu",
    "gated-relu": "relu",
    "silu": "silu",
    "swish": "silu",
    "gated-silu": "silu",
}


@dataclass(frozen=True)
class _Layout:
    """Where a family of models keeps a block. A checkpoint may put a prefix before the names."""

    stem: str  # with {} for the layer
    inner: str
    outer: str
    setting: str  # the configuration's key for the activation
    gate: str | None = None
    transposed: bool = False  # matrices are stored as (inputs, outputs)


_BERT = _Layout("encoder.layer.{}", "intermediate.dense", "output.dense", "hidden_act")
_LLAMA = _Layout("layers.{}.mlp", "gate_proj", "down_proj", "hidden_act", "up_proj")
_WHISPER = _Layout("encoder.layers.{}", "fc1", "fc2", "activation_function")
_T5 = _Layout("encoder.block.{}.layer.1.DenseReluDense", "wi", "wo", "feed_forward_proj")
_LAYOUTS = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "mpnet", "electra", "vit"), _BERT),
    **dict.fromkeys(("llama", "mistral", "qwen2", "qwen3"), _LLAMA),
    **dict.fromkeys(("whisper", "bart"), _WHISPER),
    "distilbert": _Layout("transformer.layer.{}.ffn", "lin1", "lin2", "activation"),
    "dinov2": _Layout("encoder.layer.{}.mlp", "fc1", "fc2", "hidden_act"),
    "gpt2": _Layout("h.{}.mlp", "c_fc", "c_proj", "activation_function", transposed=True),
    "t5": _T5,
}


@dataclass(frozen=True)
class Block:
    """offset + Σ outerᵢ g(weightsᵢ·x + biasesᵢ), each term times its gate, plus x if skip."""

    activation: str
    weights: Array  # (m, d)
    biases: Array  # (m,)
    outer: Array  # (m, p)
    offset: Array  # (p,)
    multipliers: Array | None = None  # (m, d); None unless gated
    multiplier_biases: Array | None = None  # (m,)
    skip: bool = False

    @property
    def dim(self) -> int:
        return self.weights.shape[1]

    @property
    def radius(self) -> float:
        """The length of an input that comes from a layer norm."""
        return self.dim**0.5

    def function(self, folder: Path | None = None) -> Callable[[Array], Array]:
        """The black box, (n, d) -> (n, p) in the precision of the weights. Given a ``folder`` that
        workers see, it maps its matrices from there for each call, so no graph carries them."""
        g, m, gated = (
            ACTIVATIONS[self.activation],
            len(self.biases),
            self.multipliers is not None,
        )
        inner = np.vstack([self.weights, self.multipliers]) if gated else self.weights
        biases = np.append(self.biases, self.multiplier_biases) if gated else self.biases
        offset, skip, biased = self.offset, self.skip, biases.any()
        matrices: list[Any] = [inner, self.outer]
        if folder is not None:
            matrices = [folder.absolute() / name for name in ("inner.npy", "outer.npy")]
            np.save(matrices[0], inner)
            np.save(matrices[1], self.outer)

        # Nested, so that it travels by value: workers need not be able to import this module.
        def block(x: Array) -> Array:
            inner, outer = (np.load(a, "r") if folder else a for a in matrices)
            x, y = np.asarray(x, inner.dtype), np.empty((len(x), len(offset)), inner.dtype)
            for start in range(0, len(x), _PASS_POINTS):
                rows = slice(start, start + _PASS_POINTS)
                t = x[rows] @ inner.T
                if biased:
                    t += biases
                hidden = g(t[:, :m])
                if gated:
                    hidden *= t[:, m:]
                np.matmul(hidden, outer, out=y[rows])
            y += offset
            if skip:
                y += x
            return y

        return block

    def float32_onnx(self) -> bytes:
        """With an input of shape (batch, sequence, d), as exporters write it."""
        parameters = {name: value for name, value in vars(self).items() if name != "skip"}
        linear, exact = self.skip * np.eye(len(self.offset), self.dim), np.zeros(len(self.biases))
        verdict = {"misfit": exact, "error_estimates": exact, "verified": True, "reason": ""}
        network = RecoveredNetwork(**parameters, linear=linear, **verdict)
        return serialize(network, np.dtype("float32"), ("batch", "sequence"))

    def corner(self, m: int, d: int) -> Self:
        """The first m neurons on the first d inputs and outputs, lengthened to bend as before."""
        cut = {"biases": self.biases[:m], "outer": self.outer[:m, :d], "offset": self.offset[:d]}
        stretch = (self.dim / d) ** 0.5
        if self.multipliers is not None:
            cut["multipliers"] = stretch * self.multipliers[:m, :d]
            cut["multiplier_biases"] = self.multiplier_biases[:m]
        return replace(self, weights=stretch * self.weights[:m, :d], **cut)

    def mixed(self) -> Any:
        """One fixed random mix of the outputs, as a network that has a gradient."""
        if self.multipliers is not None or self.skip:
            raise click.ClickException("--mix takes a block without a gate, and without --skip.")
        mix = np.random.default_rng(0).standard_normal(len(self.offset))
        network = ridgedask.random_network(1, activation=self.activation)
        return replace(network, weights=self.weights, biases=self.biases, outer=self.outer @ mix)


def planted_block(
    m: int, d: int, p: int, activation: str = "gelu", gated: bool = False, seed: int = 0
) -> Block:
    """Gaussian weights. On the ball of radius √d each neuron's argument has about unit variance,
    and its bias half that deviation, so every neuron switches."""
    rng = np.random.default_rng([m, d, p, seed])
    weights, outer = rng.normal(0, d**-0.5, (m, d)), rng.normal(0, m**-0.5, (m, p))
    biases, offset = rng.normal(0, 0.5, m), rng.standard_normal(p)
    gate = (rng.normal(0, d**-0.5, (m, d)), rng.normal(0, 0.5, m)) if gated else ()
    return Block(activation, weights, biases, outer, offset, *gate)


def _file(model: str, name: str) -> Path:
    if Path(model).is_dir():
        if not Path(model, name).is_file():
            raise click.ClickException(f"The folder {model} has no {name}.")
        return Path(model, name)
    try:
        return Path(hf_hub_download(model, name))
    except Exception as error:  # the hub's errors have no common base
        raise click.ClickException(f"Cannot fetch {name} of {model}: {error}") from error


def read_block(model: str, layer: int, skip: bool = False) -> Block:
    """The block of one layer, counted from 0, of a model on the hub or in a folder."""
    config = json.loads(_file(model, "config.json").read_text())
    if (kind := config.get("model_type")) not in _LAYOUTS:
        raise click.ClickException(
            f"{model} is of the type {kind!r}. The known types are {', '.join(sorted(_LAYOUTS))}."
        )
    layout = _LAYOUTS[kind]
    name = config.get(layout.setting, "relu" if layout is _T5 else None)
    if name not in _ACTIVATION_NAMES:
        raise click.ClickException(
            f"{model} has the activation {name!r}. The known ones are "
            f"{', '.join(_ACTIVATION_NAMES)}."
        )
    if name.startswith("gated"):
        layout = replace(layout, inner="wi_0", gate="wi_1")
    with safe_open(_file(model, "model.safetensors"), "numpy") as tensors:
        names = tensors.keys()

        def dense(part: str) -> tuple[Array, Array]:
            """A matrix (outputs, inputs) and its biases."""
            ending = f"{layout.stem.format(layer)}.{part}.weight"
            keys = [key for key in names if f".{key}".endswith(f".{ending}")]
            if len(keys) != 1:
                raise click.ClickException(
                    f"{model} has no block in layer {layer}: {len(keys)} of its tensors are named "
                    f"{ending}. Layers count from 0."
                )
            matrix = tensors.get_tensor(keys[0]).astype(float)
            matrix = np.ascontiguousarray(matrix.T) if layout.transposed else matrix
            bias = keys[0].removesuffix("weight") + "bias"
            biases = tensors.get_tensor(bias) if bias in names else np.zeros(len(matrix))
            return matrix, biases.astype(float)

        inner, (outer, offset) = dense(layout.inner), dense(layout.outer)
        gate = dense(layout.gate) if layout.gate else ()
    return Block(_ACTIVATION_NAMES[name], *inner, outer.T.copy(), offset, *gate, skip=skip)
