"""One feed-forward block of a Hugging Face checkpoint. No code of the checkpoint's is run."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, for safetensors)
import numpy as np
from safetensors import SafetensorError, safe_open

from ridgedask._errors import UsageError
from ridgedask._linalg import Array
from ridgedask._model.activations import ACTIVATIONS, ALIASES
from ridgedask._model.layer import Layer
from ridgedask._model.model import Model
from ridgedask._model.norms import Norm
from ridgedask._targets.loading import import_extra, listing

_WHOLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_ACTIVATION_KEYS = ("hidden_activation", "hidden_act", "activation_function", "activation")
_EPSILON_KEYS = ("layer_norm_eps", "layer_norm_epsilon", "rms_norm_eps")
_FLOATS = ("F64", "F32", "F16", "BF16")


@dataclass(frozen=True)
class _Layout:
    """Where a family of models keeps a block. A checkpoint may put a prefix before the names."""

    stem: str  # with {} for the layer
    inner: str
    outer: str
    norm: str
    behind: bool = False  # the norm is
    kind: str = "layer"
    epsilon: float = 1e-5  # unless the configuration has one
    gate: str | None = None
    transposed: bool = False  # matrices are stored as (inputs, outputs)
    scale: str | None = None  # of the outputs, before the skip connection


_BERT = _Layout("encoder.layer.{}", "intermediate.dense", "output.dense", "output.LayerNorm", True)
_WHISPER = _Layout("encoder.layers.{}", "fc1", "fc2", "final_layer_norm")
_LLAMA = _Layout("layers.{}", "mlp.gate_proj", "mlp.down_proj", "post_attention_layernorm")
_T5 = _Layout("encoder.block.{}.layer.1", "DenseReluDense.wi", "DenseReluDense.wo", "layer_norm")
_DINO = _Layout("encoder.layer.{}", "mlp.fc1", "mlp.fc2", "norm2", scale="layer_scale2.lambda1")
_DISTIL = _Layout("transformer.layer.{}", "ffn.lin1", "ffn.lin2", "output_layer_norm", True)
_LAYOUTS = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "mpnet", "electra"), _BERT),
    **dict.fromkeys(
        ("llama", "mistral", "qwen2", "qwen3"), replace(_LLAMA, kind="rms", gate="mlp.up_proj")
    ),
    "bart": replace(_WHISPER, behind=True),
    "dinov2": _DINO,
    "distilbert": replace(_DISTIL, epsilon=1e-12),
    "gpt2": _Layout("h.{}", "mlp.c_fc", "mlp.c_proj", "ln_2", transposed=True),
    "t5": replace(_T5, kind="rms", epsilon=1e-6),
    "vit": replace(_BERT, norm="layernorm_after", behind=False, epsilon=1e-12),
    "whisper": _WHISPER,
}


@dataclass(frozen=True)
class _Checkpoint:
    name: str  # of a folder, or on the hub

    def file(self, name: str) -> Path:
        if (folder := Path(self.name).expanduser()).is_dir():
            if not (folder / name).is_file():
                raise UsageError(f"The folder {self.name} has no {name}.")
            return folder / name
        hub = import_extra("huggingface_hub", "hub")
        try:
            return Path(hub.hf_hub_download(self.name, name))
        except Exception as error:  # the hub's errors have no common base
            raise UsageError(
                f"{self.name} is no folder, and its {name} cannot be fetched from the hub: {error}"
            ) from error

    def json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self.file(name).read_bytes()))
        except (json.JSONDecodeError, UnicodeDecodeError, TypeError) as error:
            raise UsageError(f"{name} of {self.name} is no JSON object: {error}") from error

    @cached_property
    def _shards(self) -> dict[str, str]:
        """The file of each tensor."""
        with suppress(UsageError, KeyError):
            return self.json(_INDEX)["weight_map"]
        with safe_open(self.file(_WHOLE), "numpy") as tensors:
            return dict.fromkeys(tensors.keys(), _WHOLE)

    def tensor(self, *endings: str) -> Array | None:
        """The one whose name ends in one of these."""
        keys = [k for k in self._shards if f".{k}".endswith(tuple(f".{e}" for e in endings))]
        if len(keys) > 1:
            raise UsageError(f"{self.name} has several tensors that fit: {listing(keys)}.")
        if not keys:
            return None
        with safe_open(self.file(self._shards[keys[0]]), "numpy") as tensors:
            if (kind := tensors.get_slice(keys[0]).get_dtype()) not in _FLOATS:
                raise UsageError(f"{keys[0]} of {self.name} is quantised, as {kind}.")
            return tensors.get_tensor(keys[0])

    def count(self, layout: _Layout) -> int:
        """Of layers."""
        start, end = f".{layout.stem}.{layout.outer}.weight".split("{}")
        pattern = re.compile(rf"{re.escape(start)}\d+{re.escape(end)}$")
        return sum(bool(pattern.search(f".{key}")) for key in self._shards)


def _activation(name: str, config: dict[str, Any]) -> tuple[str, bool]:
    """And whether T5's configuration asks for a gate."""
    word = next((config[key] for key in _ACTIVATION_KEYS if config.get(key)), None)
    if gated := (word := word or config.get("feed_forward_proj", "relu")).startswith("gated-"):
        word = "gelu_new" if word == "gated-gelu" else word.removeprefix("gated-")
    if (word := ALIASES.get(word, word)) not in ACTIVATIONS:
        raise UsageError(f"{name} has the activation {word!r}, and not {listing([*ACTIVATIONS])}.")
    return word, gated


def _read(checkpoint: _Checkpoint, layer: int, with_norm: bool) -> Model:
    config, name = checkpoint.json("config.json"), checkpoint.name
    if (layout := _LAYOUTS.get(str(kind := config.get("model_type")))) is None:
        raise UsageError(
            f"{name} has the architecture {kind!r}. The known ones are "
            f"{', '.join(sorted(_LAYOUTS))}. For another, give its block as a PyTorch module."
        )
    stem, (activation, gated) = layout.stem.format(layer), _activation(name, config)
    if gated:
        layout = replace(layout, inner=f"{layout.inner}_0", gate=f"{layout.inner}_1")

    def weights(part: str) -> tuple[Array, Array]:
        found = checkpoint.tensor(f"{stem}.{part}.weight", f"{stem}.{part}.gamma")
        if found is None:
            raise UsageError(
                f"{name} has no block in layer {layer}: no tensor is named {stem}.{part}.weight. "
                f"It has {checkpoint.count(layout)} layers, which count from 0."
            )
        found = found.T if layout.transposed else found
        biases = checkpoint.tensor(f"{stem}.{part}.bias", f"{stem}.{part}.beta")
        return found, np.zeros(len(found), found.dtype) if biases is None else biases

    rows = [np.column_stack(weights(part)) for part in (layout.inner, layout.gate) if part]
    (outer, offset), dim = weights(layout.outer), rows[0].shape[1] - 1
    affine = np.pad(offset[None].astype(float), ((dim, 0), (0, 0)))
    block = Layer(
        np.array(rows, float), outer.T.astype(float, "C"), ACTIVATIONS[activation], affine
    )
    if not with_norm:
        return Model(block)
    if layout.scale and (scale := checkpoint.tensor(f"{stem}.{layout.scale}")) is not None:
        block = block.times(scale.astype(float))
    epsilon = next((config[key] for key in _EPSILON_KEYS if key in config), layout.epsilon)
    norm = Norm(layout.kind, float(epsilon), *np.array(weights(layout.norm), float))
    return Model(block, None, norm, 1) if layout.behind else Model(block, norm, None, 1)


def read_checkpoint(name: str, layer: int, with_norm: bool = False) -> Model:
    """The block of one layer, or of an encoder's. ``with_norm`` adds the skip connection too."""
    try:
        return _read(_Checkpoint(name), layer, with_norm)
    except (SafetensorError, OSError) as error:
        raise UsageError(f"Cannot read the weights of {name}: {error}") from error
