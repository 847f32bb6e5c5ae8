"""LayerNorm and RMSNorm, in front of a layer or behind it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ridgedask._errors import StoreError
from ridgedask._linalg import Array

KINDS = {"layer": "LayerNorm", "rms": "RMSNorm"}


@dataclass(frozen=True, eq=False)
class Norm:
    """gain·t/√(mean t² + epsilon) + bias, where a LayerNorm first takes the mean off t.

    In front of a recovered layer there is no gain or bias, which cannot be told from its weights.
    """

    kind: str  # "layer" or "rms"
    epsilon: float | None = None  # None where it does not show
    gain: Array | None = None
    bias: Array | None = None

    def centred(self, t: Array) -> Array:
        return t - t.mean(axis=-1, keepdims=True) if self.kind == "layer" else t

    def __call__(self, t: Array) -> Array:
        t = self.centred(t)
        t = t / np.sqrt(np.mean(t * t, axis=-1, keepdims=True) + (self.epsilon or 1e-300))
        return t if self.gain is None else self.gain * t + self.bias

    def __str__(self) -> str:
        shown = "" if self.epsilon is None else f" with an epsilon of {self.epsilon:.3g}"
        return KINDS[self.kind] + shown

    def to_fields(self, name: str) -> dict[str, Any]:
        return {f"{name}_{key}": value for key, value in vars(self).items() if value is not None}

    @classmethod
    def from_fields(cls, fields: dict[str, Any], name: str) -> Self | None:
        own = {k.removeprefix(f"{name}_"): v for k, v in fields.items() if k.startswith(f"{name}_")}
        if own and own.get("kind") not in KINDS:
            raise StoreError(f"The model has a norm {own.get('kind')!r} that this release lacks.")
        return cls(**own) if own else None
