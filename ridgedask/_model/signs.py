"""What an activation's symmetry leaves open, and how the linear term settles it.

If g(u) − g(−u) = k·u, as for ReLU, softplus, GELU and SiLU with k = 1, then turning a neuron round,
(w, b) → (−w, −b), changes the network only by an affine term. Its profile cannot tell which way it
faces. The sum can: the right choices leave no linear term beside the neurons.
"""

import itertools

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from scipy.optimize import Bounds, linprog, minimize
from scipy.spatial import KDTree

from ridgedask._linalg import Array
from ridgedask._model.activations import Activation
from ridgedask._model.layer import Layer

# A residual within this factor of the expected error is put down to that error.
MARGIN = 10.0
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
_LEAST_RATIO = 1e-3  # of a leaky ReLU's κ: below it the profile is |u|, which has no signs


def _choose_subset(vectors: Array, total: Array) -> Array:
    """The mask (m,) of the rows of ``vectors`` (m, d) that add up to ``total``, as far as found.

    Independent rows make this a linear system. Beyond that it is a subset-sum problem: searched in
    full when small, and otherwise relaxed to weights in [0, 1], which for rows in general position
    have no other solution up to about m = 2d (Donoho and Tanner).
    """
    u, s, vt = np.linalg.svd(vectors, full_matrices=False)
    rank = int(np.sum(s > s[0] * _DEPENDENT))
    basis, wanted = u[:, :rank], vt[:rank] @ total / s[:rank]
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


class _Products:
    """The matrices wᵢaᵢᵀ of unit rows, as a means to cancel a linear term L of shape (p, d).

    Σ zᵢwᵢaᵢᵀ + L = αE has pd equations, whose normal matrix is (WWᵀ)∘(AAᵀ). E is what a skip
    connection adds. α is free, and is eliminated by taking E out of every matrix.
    """

    def __init__(self, layer: Layer, skip: Array | None) -> None:
        """Turning neuron i round adds sizes[i] times its matrix to the linear term. Behind a gate
        only a constant of the symmetry does so: a slope is quadratic, and has shown."""
        assert isinstance(layer.curves, Activation)
        symmetry, self.linear = layer.curves.symmetry, layer.affine[:-1].T
        factor = 0 if symmetry is None else symmetry.constant if layer.gated else symmetry.slope
        self._left = layer.outer_directions
        self._right = layer.multipliers[:, :-1] if layer.gated else layer.directions
        lengths = np.vecdot(layer.inner[-1, :, :-1], self._right)
        self.sizes = factor * lengths * np.vecdot(layer.outer, self._left)
        self._skip = None if skip is None else skip / np.linalg.norm(skip)

    def total(self, z: Array) -> Array:
        return (self._left.T * z) @ self._right

    def _without_skip(self, matrix: Array) -> Array:
        return matrix if self._skip is None else matrix - np.vdot(matrix, self._skip) * self._skip

    def _overlaps(self, linear: Array) -> Array:
        return np.einsum("ij,ij->i", self._left @ self._without_skip(linear), self._right)

    def _gram(self) -> Array:
        gram = self._left @ self._left.T
        gram *= self._right @ self._right.T
        if self._skip is not None:
            shares = np.vecdot(self._left @ self._skip, self._right)
            gram -= np.outer(shares, shares)
        return gram

    def _cancelling(self, linear: Array) -> Array | None:
        """The least-squares z (m,), or None if the terms are linearly dependent."""
        try:
            factor = cho_factor(self._gram().T, overwrite_a=True, check_finite=False)
        except LinAlgError:
            return None
        if not np.diag(factor[0]).min() ** 2 > _SINGULAR:
            return None
        return -cho_solve(factor, self._overlaps(linear), check_finite=False)

    def equations(self, sizes: Array, linear: Array) -> tuple[Array, Array]:
        """z @ vectors = total, for the multiples z of the terms, times ``sizes``, that cancel
        ``linear``. There are as many as the terms have dimensions."""
        values, vectors = np.linalg.eigh(self._gram())
        roots, vectors = np.sqrt(values[values > _SINGULAR]), vectors[:, values > _SINGULAR]
        return sizes[:, None] * vectors * roots, -self._overlaps(linear) @ vectors / roots

    def choose(self, tolerance: float = np.inf) -> tuple[Array, Array]:
        """Which of the terms, times their sizes, cancel the linear term; and of which that is sure.

        Nothing is sure if they leave more than ``tolerance``, as a Frobenius norm.
        """
        unit = np.abs(self.sizes).max()
        sizes, linear = np.where(self.sizes, self.sizes / unit, 1e-100), self.linear / unit
        if (z := self._cancelling(linear)) is None:
            z = sizes * _choose_subset(*self.equations(sizes, linear))
        chosen = z / sizes > 0.5
        taken = np.where(chosen, sizes, 0)
        rest = self._without_skip(linear + self.total(taken))
        residual, misses = np.linalg.norm(rest), np.abs(z - taken)
        # A term as weak as the usual error would land near 0 or 1 by chance.
        usual = max(np.median(misses), residual / np.sqrt(rest.size))
        sure = np.maximum(misses, _CHANCE * usual) < _WHOLE * np.abs(sizes)
        return chosen, sure & (residual * unit <= tolerance)


def oriented(layer: Layer, skip: Array | None, errors: Array, blur: float) -> tuple[Layer, int]:
    """With the signs that cancel the linear term, and how many of them stay open. The neurons have
    these relative ``errors``, and ``blur`` is the error of the linear term beside those."""
    assert isinstance(layer.curves, Activation)
    symmetry = layer.curves.symmetry
    if symmetry is not None and not symmetry.slope:
        layer = layer.turned(np.vecdot(layer.inner[0, :, :-1], layer.directions) < 0)
    terms = _Products(layer, skip)
    if not terms.sizes.any():
        return layer, 0
    tolerance = np.hypot.reduce(np.append(terms.sizes * np.minimum(errors, 1), blur))
    turn, settled = terms.choose(MARGIN * tolerance)
    return layer.turned(turn), int(np.sum(~settled))


def _flattest(vectors: Array, total: Array) -> Array:
    """The z with z @ vectors = total whose largest entry is least. Up to about twice as many
    terms as equations, that is the one whose entries all have the same size."""
    m, rank = vectors.shape
    if rank == m:
        return np.linalg.solve(vectors.T, total)
    equations = np.column_stack([vectors.T, -total]) / np.abs(vectors).max()
    # Find z/κ in the unit cube, with the largest 1/κ.
    bounds = [(-1, 1)] * m + [(0, 1 / _LEAST_RATIO)]
    end = linprog(np.r_[np.zeros(m), -1], A_eq=equations, b_eq=np.zeros(rank), bounds=bounds)
    return end.x[:-1] / end.x[-1] if end.success and end.x[-1] else np.zeros(m)


def leak(layer: Layer, skip: Array | None) -> float:
    """The slope α of a leaky ReLU, from the linear term that plain ones leave; or else 0.

    A neuron is (|u| + κ·u)·gain/2, where κ = (1 + α)/(1 − α). The kink shows the gain. What the |u|
    leave is then Σ ±κ times known terms. α is between −1 and 1: a steeper one is the same as 1/α.
    """
    if layer.curves.name != "relu" or layer.gated:
        return 0.0
    terms = _Products(layer, skip)
    linear = terms.linear + layer.outer.T @ layer.inner[0, :, :-1] / 2
    vectors, total = terms.equations(terms.sizes / 2, -linear)
    signed = np.sign(_flattest(vectors, total)) @ vectors
    ratio = float(signed @ total / (signed @ signed + 1e-300))
    return (ratio - 1) / (ratio + 1) if ratio > _LEAST_RATIO else 0.0


def beside_neurons(layer: Layer, skip: Array) -> Array:
    """(p, d) what the best signs leave of the linear term, if any multiple of ``skip`` may stay."""
    terms = _Products(layer, skip)
    if not terms.sizes.any():
        return terms.linear
    return terms.linear + terms.total(terms.choose()[0] * terms.sizes)
