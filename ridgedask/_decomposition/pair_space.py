"""A space of k×q matrices that is spanned by a few of rank 1, sᵢ⊗wᵢ.

A search's vector is s and w end to end, so the ascent for symmetric matrices serves here too.
"""

from dataclasses import dataclass

import numpy as np

from ridgedask._linalg import Array
from ridgedask._linalg.bands import Bands
from ridgedask._linalg.directions import distance_up_to_sign, unit_rows

# Power steps for a start, which the ascent goes on to correct.
_POWER_STEPS = 6
# A step takes the leading pair of P(x) − shift·x. Of an error it keeps (λ − shift)/(1 − shift),
# where λ in [0, 1) is the share that P keeps. So a shift speeds up the slow errors, but from one
# half on those with λ = 0 grow. This one leaves two thirds of them.
_SHIFT = 0.4


@dataclass(frozen=True)
class PairSpace:
    k: int
    bands: Bands  # (k·q, m) orthonormal columns
    precision: str
    subspace: Array | None = None  # (m, r) orthonormal coefficients, if it is only their span

    @property
    def rounding(self) -> float:
        return max(1e-9, 20 * float(np.finfo(self.precision).eps))

    def _halves(self, vectors: Array) -> list[Array]:
        return [unit_rows(half).astype(self.precision) for half in np.hsplit(vectors, [self.k])]

    def _coefficients(self, matrices: Array) -> Array:
        products = self.bands.products(matrices.reshape(len(matrices), -1))
        return products if self.subspace is None else products @ self.subspace

    def _matrices(self, coefficients: Array) -> Array:
        weights = coefficients.astype(self.precision)
        weights = weights if self.subspace is None else weights @ self.subspace.T
        return self.bands.combinations(weights).reshape(len(weights), self.k, -1)

    def rank_one_coefficients(self, vectors: Array) -> Array:
        """(n, k + q) -> (n, m), the coefficients of P(s⊗w) for unit s and w."""
        s, w = self._halves(vectors)
        return self._coefficients(s[:, :, None] * w[:, None]).astype(float)

    def products(self, coefficients: Array, vectors: Array) -> Array:
        """(n, m), (n, k + q) -> (n, k + q): X w and Xᵀs, each scaled like the half it replaces."""
        (s, w), x = self._halves(vectors), self._matrices(coefficients)
        lengths = [np.linalg.norm(half, axis=1)[:, None] for half in np.hsplit(vectors, [self.k])]
        return np.hstack(
            [lengths[0] * (x @ w[..., None])[..., 0], lengths[1] * (s[:, None] @ x)[:, 0]]
        )

    def nearest(self, coefficients: Array) -> Array:
        """(m, n) -> (n, k + q), roughly the leading singular pair of each of these elements.

        A wide element has nearly equal singular values, so the power steps hardly move s. It
        begins at a column, which is random. From a row it would stay at one of only k axes, and
        most searches would end at the few terms near those.
        """
        x = self._matrices(coefficients.T)
        s = x[np.arange(len(x)), :, np.linalg.norm(x, axis=1).argmax(axis=1)]
        for _ in range(_POWER_STEPS):
            w = unit_rows((s[:, None] @ x)[:, 0])
            s = unit_rows((x @ w[..., None])[..., 0])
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
            coefficients = self._coefficients(pairs)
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
