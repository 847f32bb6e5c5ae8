"""How far the eigenpairs of GᵀG/n may lie from those of all gradients.

A plain bootstrap is blind where rows are few. Sample eigenvalues spread further apart than the true
ones, resamples spread further still, and none leaves the span of the rows. But the rows that a
resample leaves out are fresh to it. Their mean squares along its eigenvectors lie closer together
than the true eigenvalues (Schur), so the truth is sought between the two spectra.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri, stdtrit

from ridgedask._linalg import Array, rms
from ridgedask._runtime.run import random_stream

_LEVEL = 0.975  # of one end of an interval
# With fewer, no resample is expected beyond that level.
FEWEST_RESAMPLES = 40
# A few rows may agree by chance, so the spread of their squares gets that of one Gaussian row more.
_GAUSSIAN_SPREAD = 2.0
# Beyond this angle a direction has changed places with another, and could be any.
_SWAPPED = np.pi / 4
_TINY = np.finfo(float).tiny


@dataclass(frozen=True)
class Bootstrap:
    values: Array  # (r,) eigenvalues, for r = min(n, dim)
    vectors: Array  # (r, dim)
    k: int
    sample: Array  # some or all of the n rows, in the eigenvectors' coordinates
    n: int
    seed: int

    @property
    def _rounding(self) -> float:
        return float(self.values[0] * len(self.values) * np.finfo(float).eps)

    @cached_property
    def _moments(self) -> Array:
        return self.sample.T @ self.sample / len(self.sample)

    def resample(self, number: int) -> tuple[Array, Array, float]:
        """The left-out rows' spectrum, the activity scores, and the angle to the subspace.

        The spectrum (2, r) is given whole, and less what each direction shares with those before:
        a weak direction of the resample holds a little of every strong one.
        """
        rows, k, size = self.sample, self.k, len(self.sample)
        shrink, rng = np.sqrt(size / self.n), random_stream(self.seed, "bootstrap", number)
        counts = np.ones(size, int)
        while counts.all():
            counts = np.bincount(rng.integers(size, size=size), minlength=size)
        change = shrink / size * (rows.T * (counts - 1)) @ rows
        moved, turn = np.linalg.eigh(np.diag(self.values) + change)
        moved, turn = np.maximum(moved[::-1], 0), turn[:, ::-1]

        left_out = rows[counts == 0] @ turn
        squares = np.mean(left_out**2, axis=0)
        fresh = self.values @ turn**2 + shrink * (
            squares - np.vecdot(turn.T, turn.T @ self._moments)
        )
        own = np.diag(np.linalg.qr(left_out, mode="r")) ** 2 / len(left_out)
        shared = 1 - np.pad(own, (0, len(turn) - len(own))) / np.maximum(squares, _TINY)

        sine = np.linalg.svd(turn[k:, :k], compute_uv=False).max(initial=0)
        if moved[k - 1] <= self._rounding and k < self.vectors.shape[1]:
            sine = 1.0  # it has fewer than k directions
        scores = moved[:k] @ (turn[:, :k].T @ self.vectors) ** 2
        return np.stack([fresh, fresh * (1 - shrink**2 * shared)]), scores, np.arcsin(min(sine, 1))

    def _margins(self, columns: Array) -> tuple[Array, Array]:
        """For each column, the factor by which its mean square may be off, and Student's quantile
        for the number of rows that carry it."""
        size, squares = len(columns), columns**2
        shares = squares / np.maximum(squares.sum(axis=0), _TINY)
        carriers = 1 / np.maximum(np.sum(shares**2, axis=0), 1 / size)
        spread = size / carriers - 1 + _GAUSSIAN_SPREAD / size
        quantile = stdtrit(carriers * self.n / size, _LEVEL)
        return np.exp(quantile * np.sqrt(spread / (self.n - 1))), quantile

    def eigenvalue_intervals(self, spectra: Array) -> Array:
        """(dim, 2). An eigenvalue that the rows do not show may be as large as the last they do."""
        (whole, own), margin = np.maximum(spectra.mean(axis=0), 0), self._margins(self.sample)[0]
        lower = np.maximum(np.minimum(self.values, own) / margin - self._rounding, 0)
        upper = np.maximum(self.values, whole) * margin + self._rounding
        lower, upper = np.minimum.accumulate(lower), np.maximum.accumulate(upper[::-1])[::-1]
        unseen = (0, self.vectors.shape[1] - len(self.values))
        return np.column_stack([np.pad(lower, unseen), np.pad(upper, unseen, mode="edge")])

    def subspace_error(self, angles: Array) -> float:
        quantile = self._margins(self.sample[:, : self.k])[1].max()
        angle = np.quantile(angles, _LEVEL) * quantile / ndtri(_LEVEL)
        return float(np.sin(angle)) if angle < _SWAPPED else 1.0

    def activity_bounds(self, following: float) -> Array:
        """(dim, 2) for any subspace: an input's mean square, less at most the ``following``
        eigenvalue."""
        whole, margin = self.values @ self.vectors**2, self._margins(self.sample @ self.vectors)[0]
        return np.column_stack([np.maximum(whole / margin - following, 0), whole * margin])

    def activity_intervals(self, scores: Array, resampled: Array) -> Array:
        """(dim, 2), if the subspace is roughly known. Its errors add to a score on average."""
        margin, quantile = self._margins(self.sample[:, : self.k] @ self.vectors[: self.k])
        reach = quantile * rms(np.sqrt(resampled) - np.sqrt(scores), 0)
        unbiased = np.clip(2 * scores - resampled.mean(axis=0), 0, scores)
        lower, upper = np.sqrt(unbiased) - reach, np.sqrt(scores) + reach * np.sqrt(margin)
        return np.column_stack([np.maximum(lower, 0), upper]) ** 2
