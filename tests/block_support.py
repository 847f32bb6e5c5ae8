"""Feed-forward blocks with known weights, and the models that an exact recovery would give."""

from dataclasses import dataclass

import numpy as np

from ridgedask._model.activations import ACTIVATIONS
from ridgedask._model.verdict import Verdict


@dataclass
class Block:
    activation: str
    weights: np.ndarray
    biases: np.ndarray
    outer: np.ndarray
    offset: np.ndarray
    linear: np.ndarray
    multipliers: np.ndarray | None = None
    multiplier_biases: np.ndarray | None = None

    def __call__(self, x):
        hidden = ACTIVATIONS[self.activation](x @ self.weights.T + self.biases)
        if self.multipliers is not None:
            hidden *= x @ self.multipliers.T + self.multiplier_biases
        return hidden @ self.outer + x @ self.linear.T + self.offset


def random_block(activation, m=40, d=12, p=12, skip=0.0, gated=False, seed=0):
    normal = np.random.default_rng(seed).standard_normal
    gate = (normal((m, d)) / d**0.5, normal(m) / 2) if gated else ()
    inner = normal((m, d)) / d**0.5, normal(m) / 2
    return Block(activation, *inner, normal((m, p)) / m**0.5, normal(p), skip * np.eye(p, d), *gate)


def exact_model(block, turned=None):
    """The block as a canonical sum of arcs, with the neurons in ``turned`` facing backwards,
    and the block's row of each ridge."""
    weights, biases, linear, offset = block.weights, block.biases, block.linear, block.offset
    if turned is not None:  # g(u) = g(−u) + u
        linear = linear + block.outer[turned].T @ weights[turned]
        offset = offset + biases[turned] @ block.outer[turned]
        weights, biases = (
            np.where(turned[:, None], -weights, weights),
            np.where(turned, -biases, biases),
        )
    scales, gains = np.linalg.norm(weights, axis=1), np.linalg.norm(block.outer, axis=1)
    outer, gate = block.outer / gains[:, None], ()
    if block.multipliers is not None:
        lengths = np.linalg.norm(block.multipliers, axis=1)
        gate = block.multipliers / lengths[:, None], block.multiplier_biases / lengths
        gains = gains * lengths
    arcs = tuple(
        Arc(block.activation, *row, -4.0, 4.0) for row in zip(gains, scales, biases, strict=True)
    )
    return RidgeSum(weights / scales[:, None], arcs, linear, offset, outer, *gate).canonical()


def verdict_on(model, error=1e-12, misfit=1e-12):
    values = np.linspace(-1, 1, 50)
    errors = np.full(len(model), error)
    return Verdict(True, "All is well.", errors, 0.0, misfit, 10 * misfit, values, values + misfit)
