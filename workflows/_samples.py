"""What the studies of `fit` share: noisy samples of three tanh ridges."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from workflows._trials import trial_rng
from workflows.baseline import Array

N_RIDGES, NOISE = 3, 0.01


@dataclass(frozen=True)
class TanhRidges:
    directions: Array
    biases: Array

    @classmethod
    def draw(cls, dim: int, trial: int) -> Self:
        """Uniformly random directions, and biases of deviation 0.2."""
        rng = trial_rng("tanh ridges", dim, trial)
        weights = rng.standard_normal((N_RIDGES, dim))
        directions = weights / np.linalg.norm(weights, axis=1, keepdims=True)
        return cls(directions, rng.normal(0, 0.2, N_RIDGES))

    def sample(self, n: int, *key: object) -> tuple[Array, Array]:
        """Standard Gaussian inputs, and their noisy values."""
        rng = trial_rng("samples", n, *key)
        x = rng.standard_normal((n, self.directions.shape[1]))
        return x, self.values(x) + NOISE * rng.standard_normal(n)

    def values(self, x: Array) -> Array:
        return np.tanh(x @ self.directions.T + self.biases).sum(axis=1)
