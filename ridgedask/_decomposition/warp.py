"""The strategy for m > k directions: spread them evenly, before they are searched for.

More than k directions cannot be made orthogonal, but Σ aᵢ⊗aᵢ can be brought near the identity.
Trained weights share a few strong components, and without this nearly every search ends at one of
the few neurons that lie along those.
"""

from dataclasses import dataclass

import numpy as np

from ridgedask._decomposition.matrix_space import MatrixSpace, WarpedSpace
from ridgedask._decomposition.space import Space
from ridgedask._decomposition.strategy import Starts, Strategy
from ridgedask._linalg import Array
from ridgedask._linalg.directions import unit_rows
from ridgedask._runtime.job import Job
from ridgedask._runtime.run import Run

# The mean square of this many random matrices of the space stands for Σ aᵢ⊗aᵢ.
_MATRICES = 16
# A warp magnifies the space's error. Beyond this, the searches do better without it.
_LARGEST_ERROR = 0.02
# Up to this many, searches cost less than reading the samples for them.
_CHEAP_STARTS = 128


@dataclass(frozen=True)
class Warp:
    matrix: Array  # W, (k, k) symmetric
    orthonormalising: Array  # (m, m) the inverse root of the warped basis's Gram matrix
    error: float  # of the warped space


@dataclass(frozen=True)
class Spread(Strategy):
    warp: Warp | None = None  # None if the space is too inexact to be warped

    @property
    def error(self) -> float:
        return (self.warp or self.space).error

    def open(self) -> MatrixSpace:
        space = self.space.open()
        if self.warp is None:
            return space
        transform = space.restricted(self.warp.orthonormalising).transform
        return WarpedSpace(space.k, space.bands, transform, warp=self.warp.matrix)

    def n_starts(self, missing: int) -> int:
        return max(missing, min(4 * missing, _CHEAP_STARTS))

    def restore(self, vectors: Array) -> Array:
        return unit_rows(np.linalg.solve(self.warp.matrix, vectors.T).T) if self.warp else vectors


def inverse_root(matrix: Array) -> Array:
    """The symmetric one, which does not depend on the signs that an eigensolver chooses."""
    values, vectors = np.linalg.eigh(matrix)
    values = np.maximum(values, np.finfo(float).eps * values[-1])
    return (vectors / np.sqrt(values)) @ vectors.T


def _gram_matrix(run: Run, name: str, space: Space, warp: Array) -> Array:
    m = space.rank

    def kernel(rows: slice, _: slice) -> Array:
        plain = space.open()
        warped = WarpedSpace(plain.k, plain.bands, plain.transform, warp=warp)
        return warped.coefficients(warped.elements(np.eye(m)[:, rows])).T

    tile = (min(m, space.matrices_held), m)
    job = Job(f"{name}-gram", (space.tag, warp), (m, m), tile, kernel)
    return run.steps.fill(job, tile, space.resident.needs).read()


def spread(run: Run, space: Space, starts: Starts) -> Strategy:
    name = space.label

    def compute() -> Warp:
        matrices = space.elements(run, space.random_coefficients(run.rng("warp"), n=_MATRICES))
        warp = inverse_root(np.mean(matrices @ matrices, axis=0))
        orthonormalising = inverse_root(_gram_matrix(run, name, space, warp))
        # An error that points anywhere grows by W's mean square. The basis may grow much less.
        gain = np.sum(warp**2) / space.k * np.linalg.eigvalsh(orthonormalising)[-1]
        return Warp(warp, orthonormalising, float(gain * space.error))

    with run.stage("whitening"):
        warp = run.steps.remember(f"{name}-warp", Warp, compute, space.tag)
    return Spread(space, warp=warp if warp.error <= _LARGEST_ERROR else None)
