"""A space of k×q matrices that is spanned by a few of rank 1, sᵢ⊗wᵢ.

A search's vector is s and w end to end, so the ascent for symmetric matrices serves here too.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.linalg
from scipy.linalg.blas import dtrsm

from ridgedask._linalg import Array
from ridgedask._linalg.directions import distance_up_to_sign, unit_rows

# Power steps for a start, which the ascent goes on to correct.
_POWER_STEPS = 6
# From one half on, an error that the projection removes would come back with the other sign.
_SHIFT = 0.4
# An eigenvalue of a side's Gram matrix below this share of the largest is rounding.
_EMPTY = 1e-13
# And above this share it is no error, however inexact the space.
_FULL = 1e-3


@dataclass(frozen=True)
class PairSpace:
    k: int
    basis: Array  # (k·q, m) orthonormal columns, in the precision of the searches

    @property
    def rounding(self) -> float:
        return max(1e-9, 20 * float(np.finfo(self.basis.dtype).eps))

    def restricted(self, subspace: Array) -> Self:
        return replace(self, basis=self.basis @ subspace.astype(self.basis.dtype))

    def _halves(self, vectors: Array) -> list[Array]:
        return [unit_rows(half).astype(self.basis.dtype) for half in np.hsplit(vectors, [self.k])]

    def _matrices(self, coefficients: Array) -> Array:
        flat = coefficients.astype(self.basis.dtype) @ self.basis.T
        return flat.reshape(len(flat), self.k, -1)

    def rank_one_coefficients(self, vectors: Array) -> Array:
        """(n, k + q) -> (n, m), the coefficients of P(s⊗w) for unit s and w."""
        s, w = self._halves(vectors)
        return ((s[:, :, None] * w[:, None]).reshape(len(s), -1) @ self.basis).astype(float)

    def products(self, coefficients: Array, vectors: Array) -> Array:
        """(n, m), (n, k + q) -> (n, k + q): X w and Xᵀs, each scaled like the half it replaces."""
        (s, w), x = self._halves(vectors), self._matrices(coefficients)
        lengths = [np.linalg.norm(half, axis=1)[:, None] for half in np.hsplit(vectors, [self.k])]
        return np.hstack(
            [lengths[0] * (x @ w[..., None])[..., 0], lengths[1] * (s[:, None] @ x)[:, 0]]
        )

    def nearest(self, coefficients: Array) -> Array:
        """(m, n) -> (n, k + q), roughly the leading singular pair of each of these elements."""
        x = self._matrices(coefficients.T)
        w = x[np.arange(len(x)), np.linalg.norm(x, axis=2).argmax(axis=1)]
        for _ in range(_POWER_STEPS):
            s = unit_rows((x @ w[..., None])[..., 0])
            w = unit_rows((s[:, None] @ x)[:, 0])
        return np.hstack([s, w]).astype(float)

    def approach(self, starts: Array, max_steps: int, tolerance: float) -> tuple[Array, Array]:
        """Into a basin, and the projections spent: take the leading pair of P(s⊗w) − γ s⊗w.

        The projection keeps much of an error, and the shift γ takes that away. Far from a maximum
        this needs half the steps of a quasi-Newton ascent, whose history misleads it there.
        """
        (s, w), spent, active = self._halves(starts), np.zeros(len(starts)), np.arange(len(starts))
        while active.size and spent.max() < max_steps:
            old_s, old_w = s[active], w[active]
            pairs = old_s[:, :, None] * old_w[:, None]
            coefficients = pairs.reshape(len(pairs), -1) @ self.basis
            pairs *= _SHIFT * np.vecdot(coefficients, coefficients)[:, None, None]
            x, new_s = np.subtract(self._matrices(coefficients), pairs, out=pairs), old_s
            for _ in range(2):
                new_s = unit_rows((x @ (new_s[:, None] @ x).mT)[..., 0])
            s[active], w[active] = new_s, unit_rows((new_s[:, None] @ x)[:, 0])
            spent[active] += 1
            moves = np.hypot(
                distance_up_to_sign(new_s, old_s), distance_up_to_sign(w[active], old_w)
            )
            active = active[moves > tolerance]
        return np.hstack([s, w]).astype(float), spent


def _whitening(gram: Array, error: float, most: int) -> tuple[Array, Array]:
    """W (r, n) with W G Wᵀ = I on the range of G, and the rows that take its vectors back."""
    values, vectors = np.linalg.eigh(gram)
    kept = values > np.clip(error**2, _EMPTY, _FULL) * values[-1]
    kept[: max(0, len(values) - most)] = False
    roots = np.sqrt(values[kept, None])
    return vectors.T[kept] / roots, vectors.T[kept] * roots


def balance(take: Callable[[], Array], k: int, error: float) -> tuple[Array, Array, Array]:
    """Spread the sᵢ and the wᵢ evenly, or most searches would end at the same few terms.

    Each side is scaled by the inverse root of its Gram matrix over the basis (k·q, m), and cut
    down to its range; then the basis is made orthonormal again. Returns it, and the matrices
    (k′, k) and (q′, q) that take its s and w back. ``take`` hands the basis over, to be freed.
    """
    m = (basis := take()).shape[1]
    stack, back = basis.reshape(k, -1, m), [np.eye(k), np.eye(len(basis) // k)]
    del basis
    for _ in range(2):  # making the basis orthonormal undoes part of the first pass
        flat = stack.reshape(len(stack), -1)
        across, across_back = _whitening(flat @ flat.T, error, m)
        down, down_back = _whitening(np.asarray(sum(slab @ slab.T for slab in stack)), error, m)
        stack = (across @ flat).reshape(-1, *stack.shape[1:])
        del flat
        stack, back, error = down @ stack, [across_back @ back[0], down_back @ back[1]], 0.0
        tall = stack.reshape(-1, m)
        gram = tall.T @ tall
        gram[np.diag_indices(m)] *= 1 + _EMPTY * m
        dtrsm(
            1,
            scipy.linalg.cholesky(gram, lower=True, check_finite=False),
            tall.T,
            lower=1,
            overwrite_b=1,
        )
        del tall, gram
    return stack.reshape(-1, m), back[0], back[1]
