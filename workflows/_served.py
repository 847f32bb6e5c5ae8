"""A block as PyTorch and onnxruntime serve it. Importing this imports PyTorch."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import cloudpickle
import onnxruntime
import torch
from torch import nn

from ridgedask._linalg import Array
from ridgedask._model.norms import Norm
from workflows._blocks import Block

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # workers need not have this module
_KERNELS = {
    "gelu": nn.GELU,
    "gelu_tanh": partial(nn.GELU, "tanh"),
    "relu": nn.ReLU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
}


def _holding(module: nn.Module, **arrays: Array) -> nn.Module:
    for name, values in arrays.items():
        setattr(module, name, nn.Parameter(torch.tensor(values).contiguous()))
    return module


def _linear(weights: Array, biases: Array) -> nn.Module:
    return _holding(nn.Linear(*weights.shape[::-1], device="meta"), weight=weights, bias=biases)


def _norm(norm: Norm | None) -> nn.Module:
    if norm is None:
        return nn.Identity()
    if norm.kind == "rms":
        return _holding(nn.RMSNorm(len(norm.gain), norm.epsilon), weight=norm.gain)
    return _holding(nn.LayerNorm(len(norm.gain), norm.epsilon), weight=norm.gain, bias=norm.bias)


class TorchBlock(nn.Module):
    def __init__(self, block: Block, dtype: str = "float64") -> None:
        super().__init__()
        self.front, self.back, self.skip = _norm(block.front), _norm(block.back), block.skip
        self.first, self.g = _linear(block.weights, block.biases), _KERNELS[block.activation]()
        gated = block.multipliers is not None
        self.up = _linear(block.multipliers, block.multiplier_biases) if gated else None
        self.last = _linear(block.outer.T, block.offset)
        self.to(getattr(torch, dtype))

    def forward(self, x: Any) -> Any:
        hidden = self.g(self.first(z := self.front(x)))
        y = self.last(hidden if self.up is None else hidden * self.up(z))
        return self.back(x + y if self.skip else y)


def served(block: Block, runtime: str) -> Callable[[Array], Array]:
    """By "onnxruntime" in float32, or by PyTorch in the format that ``runtime`` names."""
    if runtime != "onnxruntime":
        return TorchBlock(block, runtime)
    (options := onnxruntime.SessionOptions()).intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(block.float32_onnx(), options)
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x[:, None].astype("f4")})[0][:, 0]
