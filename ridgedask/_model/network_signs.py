"""What an activation's symmetry leaves open, and how the linear term settles it.

If g(u) − g(−u) = k·u, as for softplus, GELU and SiLU with k = 1, then turning a neuron round,
(w, b) → (−w, −b), changes the network only by an affine term. Its profile cannot tell which way it
faces. The sum can: the right choices leave no linear term beside the neurons.
"""

import itertools

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.spatial import KDTree

from ridgedask._linalg import Array
from ridgedask._model.network_fit import AFFINE, CONSTANT, NODES, Activation, rms, without

_EXACT = 1e-6  # a symmetry holds to rounding, which may be a callable's own float32
_PROBE_RANGE = 4.0
# Recovered directions are no more exact than this, so a smaller singular value counts as zero.
_DEPENDENT = 1e-8
# Each half of an exhaustive search has 2^16 sums at this many neurons.
_EXHAUSTIVE_NEURONS = 32
# Enough coordinates to single out one sum, and few enough for a k-d tree to be quick.
_TREE_DIMENSIONS = 6


def reflection_slope(g: Activation) -> float | None:
    """k if g(u) − g(−u) = k·u; 0 if g is odd about g(0); None if g has neither symmetry."""
    u = _PROBE_RANGE * NODES
    forward, backward = g(u), g(-u)
    tolerance = _EXACT * rms(forward)
    if rms(without(CONSTANT, forward + backward)) <= tolerance:
        return 0.0
    difference = forward - backward
    if rms(difference) <= tolerance:
        return 0.0
    if rms(without(AFFINE, difference)) <= tolerance:
        return float(difference @ u / (u @ u))
    return None


def row_equations(vectors: Array, total: Array) -> tuple[Array, Array]:
    """weights @ vectors = total, within the rows' span, as weights @ basis = wanted with
    orthonormal columns in ``basis`` (m, rank)."""
    u, s, vt = np.linalg.svd(vectors, full_matrices=False)
    rank = int(np.sum(s > s[0] * _DEPENDENT))
    return u[:, :rank], vt[:rank] @ total / s[:rank]


def choose_subset(vectors: Array, total: Array) -> Array:
    """The mask (m,) of the rows of ``vectors`` (m, d) that add up to ``total``, as far as found.

    Independent rows make this a linear system. Beyond that it is a subset-sum problem: searched in
    full when small, and otherwise relaxed to weights in [0, 1], which for rows in general position
    have no other solution up to about m = 2d (Donoho and Tanner).
    """
    basis, wanted = row_equations(vectors, total)
    rank = len(wanted)
    if rank in (0, len(vectors)):
        return basis @ wanted > 0.5
    if len(vectors) <= _EXHAUSTIVE_NEURONS:
        k = min(rank, _TREE_DIMENSIONS)
        return _meet_in_the_middle(basis[:, :k], wanted[:k])

    def loss(weights: Array) -> tuple[float, Array]:
        error = weights @ basis - wanted
        return float(error @ error) / 2, basis @ error

    options = {"maxiter": 2000, "ftol": 0, "gtol": 1e-10}
    start = np.full(len(vectors), 0.5)
    return minimize(loss, start, jac=True, bounds=Bounds(0, 1), options=options).x > 0.5


def _meet_in_the_middle(vectors: Array, total: Array) -> Array:
    halves = np.array_split(vectors, 2)
    left, right = (np.array(list(itertools.product((0, 1), repeat=len(h)))) for h in halves)
    distances, partners = KDTree(left @ halves[0]).query(total - right @ halves[1])
    best = distances.argmin()
    return np.concatenate([left[partners[best]], right[best]]).astype(bool)
