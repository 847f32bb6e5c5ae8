"""What an activation's symmetry leaves open, and how the linear term settles it.

If g(u) − g(−u) = k·u, as for ReLU, softplus, GELU and SiLU with k = 1, then turning a neuron round,
(w, b) → (−w, −b), changes the network only by an affine term. Its profile cannot tell which way it
faces. The sum can: the right choices leave no linear term beside the neurons.
"""

import itertools
from functools import cached_property

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve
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
# An eigenvalue of a normal matrix with a unit diagonal that counts as zero.
_SINGULAR = 1e-11
# A term's share counts as 0 or 1 within this, and errors reach this many times their median.
_WHOLE, _CHANCE = 0.25, 2.5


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


class RankOneTerms:
    """The matrices wᵢaᵢᵀ of unit rows, as a means to cancel a linear term L of shape (p, d).

    Σ zᵢwᵢaᵢᵀ + L = αI has pd equations, whose normal matrix is (WWᵀ)∘(AAᵀ). Where p = d > 1, α is
    free, and is eliminated by taking the trace out of every matrix; otherwise it is 0.
    """

    def __init__(self, left: Array, right: Array) -> None:
        self._left, self._right = left, right
        self._shape = left.shape[1], right.shape[1]
        self._square = self._shape[0] == self._shape[1] > 1

    def _traceless(self, matrix: Array) -> Array:
        matrix = matrix.reshape(self._shape)
        if not self._square:
            return matrix
        return matrix - np.trace(matrix) / len(matrix) * np.eye(len(matrix))

    def _overlaps(self, linear: Array) -> Array:
        return np.einsum("ij,ij->i", self._left @ self._traceless(linear), self._right)

    def _gram(self) -> Array:
        gram = self._left @ self._left.T
        gram *= self._right @ self._right.T
        if self._square:
            traces = np.einsum("ij,ij->i", self._left, self._right)
            gram -= np.outer(traces, traces / self._shape[0])
        return gram

    @cached_property
    def _factor(self) -> tuple[Array, bool] | None:
        try:
            factor = cho_factor(self._gram().T, overwrite_a=True, check_finite=False)
        except LinAlgError:
            return None
        return factor if np.diag(factor[0]).min() ** 2 > _SINGULAR else None

    def cancelling(self, linear: Array) -> Array | None:
        """The least-squares z (m,), or None if the terms are linearly dependent."""
        if self._factor is None:
            return None
        return -cho_solve(self._factor, self._overlaps(linear), check_finite=False)

    def equations(self, sizes: Array, linear: Array) -> tuple[Array, Array]:
        """z @ vectors = total, for the multiples z of the terms, times ``sizes``, that cancel
        ``linear``. There are as many as the terms have dimensions."""
        values, vectors = np.linalg.eigh(self._gram())
        roots, vectors = np.sqrt(values[values > _SINGULAR]), vectors[:, values > _SINGULAR]
        return sizes[:, None] * vectors * roots, -self._overlaps(linear) @ vectors / roots

    def choose(self, sizes: Array, linear: Array, tolerance: float) -> tuple[Array, Array]:
        """Which of the terms, times ``sizes`` (m,), cancel ``linear``; and of which that is sure.

        Nothing is sure if they leave more than ``tolerance``, as a Frobenius norm.
        """
        if (z := self.cancelling(linear)) is None:
            z = sizes * choose_subset(*self.equations(sizes, linear))
        chosen = z / sizes > 0.5
        taken = np.where(chosen, sizes, 0)
        rest = self._traceless(linear.reshape(self._shape) + (self._left.T * taken) @ self._right)
        residual, misses = np.linalg.norm(rest), np.abs(z - taken)
        # A term as weak as the usual error would land near 0 or 1 by chance.
        usual = max(np.median(misses), residual / np.sqrt(rest.size))
        sure = np.maximum(misses, _CHANCE * usual) < _WHOLE * np.abs(sizes)
        return chosen, sure & (residual <= tolerance)
