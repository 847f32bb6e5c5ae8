"""LayerNorm and RMSNorm, in front of a layer or behind it."""

from dataclasses import dataclass

import numpy as np

from ridgedask._linalg import Array


@dataclass(frozen=True)
class Norm:
    """gain · x/√(mean x² + epsilon) + bias, where a LayerNorm first takes the mean out of x."""

    kind: str  # "layer" or "rms"
    epsilon: float | None = None  # None where it does not show
    gain: Array | None = None  # (p,) In front, the gain and the bias are part of the weights.
    bias: Array | None = None

    def centred(self, x: Array) -> Array:
        return x - x.mean(axis=-1, keepdims=True) if self.kind == "layer" else x

    def divisors(self, x: Array) -> Array:
        """(..., p) -> (..., 1)"""
        squares = np.mean(np.square(self.centred(x)), axis=-1, keepdims=True)
        return np.sqrt(squares + (self.epsilon or 1e-300))

    def normalised(self, x: Array) -> Array:
        return self.centred(x) / self.divisors(x)

    def __call__(self, x: Array) -> Array:
        z = self.normalised(x)
        return z if self.gain is None else z * self.gain + self.bias
