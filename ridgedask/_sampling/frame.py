"""The steps of a finite-difference stencil, which carry the reduction and the whitening.

With steps sⱼ, the samples are those of f̃(y) = f(x + Σ yⱼsⱼ), a sum of ridges with directions
ãⱼ = sⱼ·a (FVD Theorem 3.1 and (8.8)). A query point costs O(d) to build.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ridgedask._linalg import Array
from ridgedask._linalg.basis import Basis
from ridgedask._linalg.directions import unit_rows


@dataclass(frozen=True)
class Frame:
    """Step j is lengths[j] · basis[j]. With d lengths, fewer rows stand for their completion."""

    basis: Array | None  # (k, d) orthonormal rows; None for the axes of ℝᵏ
    lengths: Array  # (k,)

    @property
    def size(self) -> int:
        return len(self.lengths)

    @cached_property
    def _completed(self) -> Basis | None:
        if self.basis is None or len(self.basis) == self.size:
            return None
        return Basis.completing(self.basis)

    def norms(self, norm: Callable[[Array], Array]) -> Array:
        """(k,) of the steps before their lengths are applied. An axis has norm 1."""
        if self._completed is not None:
            return self._completed.map(lambda _, rows: norm(rows), 0, self.size)
        return np.ones(self.size) if self.basis is None else norm(self.basis)

    def steps(self, indices: Array | slice = slice(None)) -> Array:
        """(n, d) those steps."""
        indices = np.arange(self.size)[indices]
        if self._completed is not None:
            return self._completed.rows(indices) * self.lengths[indices, None]
        if self.basis is not None:
            return self.basis[indices] * self.lengths[indices, None]
        steps = np.zeros((len(indices), self.size))
        steps[np.arange(len(indices)), indices] = self.lengths[indices]
        return steps

    def along(self, gradients: Array, indices: Array) -> Array:
        """(n, d) -> (n, len(indices)) the derivatives along those steps."""
        if self.basis is None:
            return gradients[:, indices] * self.lengths[indices]
        return gradients @ self.steps(indices).T

    def lift(self, reduced: Array) -> Array:
        """(n, k) directions ã -> (n, d) unit directions a."""
        directions = reduced / self.lengths
        if (basis := self._completed) is not None:
            inside, outside = np.hsplit(directions, [len(basis.given)])
            return unit_rows(inside @ basis.given + basis.from_outside(outside))
        return unit_rows(directions if self.basis is None else directions @ self.basis)

    def turned(self, rng: np.random.Generator) -> "Frame":
        """A random frame of the same span, for one whose steps are equally long.

        Step lengths are chosen for random directions. Along an axis, a sharp ridge with few large
        weights leaves a truncation error so much larger that it passes for another ridge.
        """
        q, r = np.linalg.qr(rng.standard_normal((self.size, self.size)))
        q *= np.sign(np.diag(r))
        return Frame(q if self.basis is None else q @ self.basis, self.lengths)

    def whitening(self, metric: Array) -> "Frame":
        """The frame in which ``metric`` = Σ λᵢ ãᵢ⊗ãᵢ becomes a multiple of the identity.

        Its lengths are relative: 1 along a direction in which the ridges are as dense as on
        average. Negative eigenvalues, from noise, count by their size.
        """
        sizes, axes = np.linalg.eigh(metric / np.outer(self.lengths, self.lengths))
        sizes = np.maximum(np.abs(sizes) / np.abs(sizes).mean(), np.finfo(float).eps)
        return Frame(axes.T if self.basis is None else axes.T @ self.basis, sizes**-0.5)
