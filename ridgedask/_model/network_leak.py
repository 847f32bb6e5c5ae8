"""The slope of a leaky ReLU, from the linear term that plain ones leave.

With the slope α, a neuron is (|u| + κ·u)·gain/2, where κ = (1 + α)/(1 − α). The kink shows the
gain. What the |u| leave is then Σ ±κ times known terms, with each neuron's sign.
"""

import numpy as np
from scipy.optimize import linprog

from ridgedask._linalg import Array
from ridgedask._model.network_signs import RankOneTerms
from ridgedask._model.profile import arc_table
from ridgedask._model.ridge_sum import RidgeSum

LEAKY = "leaky_relu"
_LEAST = 1e-3  # of κ: below it the profile is |u|, which has no signs to tell a slope by


def leaky_relu(slope: float, u: Array) -> Array:
    return np.maximum(u, slope * u)


def _flattest(vectors: Array, total: Array) -> Array:
    """The z with z @ vectors = total whose largest entry is least. Up to about twice as many
    terms as equations, that is the one whose entries all have the same size."""
    m, rank = vectors.shape
    if rank == m:
        return np.linalg.solve(vectors.T, total)
    equations = np.column_stack([vectors.T, -total]) / np.abs(vectors).max()
    # Find z/κ in the unit cube, with the largest 1/κ.
    end = linprog(
        np.r_[np.zeros(m), -1],
        A_eq=equations,
        b_eq=np.zeros(rank),
        bounds=[(-1, 1)] * m + [(0, 1 / _LEAST)],
    )
    return end.x[:-1] / end.x[-1] if end.success and end.x[-1] else np.zeros(m)


def leak(model: RidgeSum) -> float:
    """α, between −1 and 1; a steeper one is the same as 1/α. 0 if the model does not show it."""
    if model.activation != "relu" or model.multipliers is not None:
        return 0.0
    gain, scale = arc_table(model.profiles)[:2]
    outer = np.ones((len(gain), 1)) if model.outer is None else model.outer
    halves = gain * scale / 2
    linear = model.linear + (outer.T * halves) @ model.directions
    vectors, total = RankOneTerms(outer, model.directions).equations(halves, -linear)
    signed = np.sign(_flattest(vectors, total)) @ vectors
    ratio = float(signed @ total / (signed @ signed + 1e-300))
    return (ratio - 1) / (ratio + 1) if ratio > _LEAST else 0.0
