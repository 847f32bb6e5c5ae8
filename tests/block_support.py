"""Feed-forward blocks with known weights, and the models that an exact recovery would give."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import make_interp_spline

from ridgedask._model.activations import ACTIVATIONS
from ridgedask._model.layer import Layer
from ridgedask._model.splines import Splines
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
    """The block as a layer in canonical order, with the neurons in ``turned`` facing backwards,
    and the block's row of each ridge."""
    inner = [np.column_stack([block.weights, block.biases])]
    affine = np.vstack([block.linear.T, block.offset])
    if turned is not None:  # g(u) = g(−u) + u
        affine += inner[0][turned].T @ block.outer[turned]
        inner[0][turned] *= -1
    if block.multipliers is not None:
        inner.append(np.column_stack([block.multipliers, block.multiplier_biases]))
    covered = inner[0][:, -1:] + np.outer(np.linalg.norm(block.weights, axis=1), [-4, 4])
    layer = Layer(np.array(inner), block.outer, ACTIVATIONS[block.activation], affine, covered)
    return layer[layer.canonical_order], layer.canonical_order


def with_splines(layer, arguments, degree, extra=lambda i, u: 0):
    """Ridge i is interpolated at ``arguments(its range)``, with ``extra`` added to it."""
    nodes = [np.asarray(arguments(*ends), float) for ends in layer.ranges]
    splines = [
        make_interp_spline(u, layer.curves(u) + extra(i, u), degree) for i, u in enumerate(nodes)
    ]
    return replace(layer, curves=Splines(tuple(splines)))


def verdict_on(model, error=1e-12, misfit=1e-12):
    values = np.linspace(-1, 1, 50)
    errors = np.full(len(model), error)
    return Verdict(True, "All is well.", errors, 0.0, misfit, 10 * misfit, values, values + misfit)
