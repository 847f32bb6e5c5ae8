"""A network of one hidden layer as a PyTorch module. Importing this imports PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.nn import functional

from ridgedask._model.activations import LEAKY, QUICK

if TYPE_CHECKING:
    from ridgedask._model.network import RecoveredNetwork

_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "tanh": torch.tanh,
    "logistic": torch.sigmoid,
    "softplus": partial(functional.softplus, threshold=40),
    "gelu": functional.gelu,
    "silu": functional.silu,
    "relu": functional.relu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "quick_gelu": lambda t: t * torch.sigmoid(QUICK * t),
    "relu2": lambda t: functional.relu(t) ** 2,
    "elu": functional.elu,
    "hardswish": functional.hardswish,
}
_LINKS: dict[str, Callable[[Any], Any]] = {
    "softmax": partial(torch.softmax, dim=-1),
    "log_softmax": partial(torch.log_softmax, dim=-1),
    "logistic": torch.sigmoid,
}
_WEIGHTS = ("weights", "biases", "outer", "offset", "linear", "multipliers", "multiplier_biases")
_OF_NORMS = ("norm_before_gain", "norm_before_bias", "norm_after_gain", "norm_after_bias")


def _normalised(t: Any, gain: Any, bias: Any, kind: str, epsilon: float | None) -> Any:
    t = t - t.mean(-1, keepdim=True) if kind == "layer" else t
    wide = t.to(torch.promote_types(t.dtype, torch.float32))
    squares = wide.square().mean(-1, keepdim=True) + (epsilon or torch.finfo(wide.dtype).tiny)
    t = (wide * squares.rsqrt()).to(t.dtype)
    return t if gain is None else gain * t + bias


class TorchNetwork(torch.nn.Module):
    """(..., dim) -> (..., p), or (...) for one output."""

    def __init__(self, network: "RecoveredNetwork") -> None:
        super().__init__()
        fields = network.to_fields()
        for name in (*_WEIGHTS, *_OF_NORMS):
            values = torch.tensor(np.array(fields[name])) if name in fields else None
            self.register_parameter(name, None if values is None else torch.nn.Parameter(values))
        self.activation, self.slope = fields["activation"], network.slope or 0.0
        self.link, self.skip = network.link, network.skip
        ends = network.norm_before, network.norm_after
        self.norm_before, self.norm_after = (norm and (norm.kind, norm.epsilon) for norm in ends)

    def forward(self: Any, x: Any) -> Any:
        z = wide = x.to(self.weights.dtype)
        if self.norm_before:
            z = _normalised(z, self.norm_before_gain, self.norm_before_bias, *self.norm_before)
        t = functional.linear(z, self.weights, self.biases)
        leaky = self.activation == LEAKY
        hidden = functional.leaky_relu(t, self.slope) if leaky else _ACTIVATIONS[self.activation](t)
        if self.multipliers is not None:
            hidden = hidden * functional.linear(z, self.multipliers, self.multiplier_biases)
        y = hidden @ self.outer + z @ self.linear.t() + self.offset
        y = y + wide if self.skip else y
        if self.norm_after:
            y = _normalised(y, self.norm_after_gain, self.norm_after_bias, *self.norm_after)
        return (_LINKS[self.link](y) if self.link in _LINKS else y).to(x.dtype)
