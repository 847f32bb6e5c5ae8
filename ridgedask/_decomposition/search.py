"""Scatter independent rank-1 searches over the workers, and gather them by clustering.

Searches go in rounds. The first starts next to every direction, from a pencil, if there are as
many ridges as dimensions. Later ones start in the part of the space that the directions found so
far do not span, which ends the coupon collecting of FVD §9.2.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from ridgedask._decomposition.clustering import cluster
from ridgedask._decomposition.definite import Definite, whitening_matrix
from ridgedask._decomposition.matrix_space import MatrixSpace
from ridgedask._decomposition.rank_one import amplify_leading, ascend, leading_vectors
from ridgedask._decomposition.space import HessianSpace
from ridgedask._decomposition.warp import Warp, spread
from ridgedask._linalg import Array
from ridgedask._linalg.joint_diagonalisation import diagonalise, pencil_start
from ridgedask._runtime.job import Job
from ridgedask._runtime.run import Run, digest, random_stream

_PENCIL_MATRICES = 6
# A step reads all of Y for however few searches, so the slowest are left to later rounds.
_STEPS, _STEPS_WHEN_STUCK = 40, 200
_AMPLIFYING_STEPS = 100  # as in FVD §9.1
_DEFLATED_STEPS, _DEFLATED_TOLERANCE = 10, 0.02
# Rounds in a row without a new direction before the search gives up.
_FRUITLESS_ROUNDS = 4
_FEWEST_STARTS = 8
# Up to this many, the searches of a wide network cost less than reading the samples for them.
_CHEAP_STARTS = 128
LARGEST_BATCH = 512


@dataclass(frozen=True)
class Found:
    directions: Array  # (n, k) in the coordinates of the samples, best score first
    complete: bool  # as many as the space has dimensions


@dataclass(frozen=True)
class _Starts:
    vectors: Array


def _complement(rows: Array) -> Array:
    """Orthonormal rows that complete the span of these."""
    return scipy.linalg.qr(rows.T)[0][:, len(rows) :].T


@dataclass(frozen=True)
class _Round:
    """The kernel of a round. A row is: direction, score, projections, converged, coefficients."""

    space: HessianSpace
    seed: int
    tolerance: float
    gamma: float | None
    warp: Warp | None  # searches and their results are then in the warped space
    whitening: Array | None = None  # (r, k)
    colouring: Array | None = None  # (r, k), which takes whitened vectors back
    number: int = 0
    stuck: bool = False  # the last round found nothing new
    starts: Array | None = None
    unexplored: Array | None = None  # (m, r) orthonormal coefficients

    def deflated(self, directions: Array, coefficients: Array) -> "_Round":
        """Start away from the directions found so far. Whitened, they are orthogonal to the
        others and can be cut out exactly."""
        if self.whitening is None or self.colouring is None:
            return replace(self, unexplored=_complement(coefficients).T)
        rest = _complement(directions @ self.whitening.T)
        return replace(self, whitening=rest @ self.whitening, colouring=rest @ self.colouring)

    def _open(self, space: MatrixSpace, indices: range) -> tuple[Array, Array]:
        """Vectors from random matrices of the unexplored space, and the projections spent."""
        streams = (random_stream(self.seed, "start", self.number, index) for index in indices)
        start = np.hstack([self.space.random_coefficients(rng, 1) for rng in streams])
        if self.unexplored is not None:
            start = self.unexplored @ (self.unexplored.T @ start)
        steps = np.zeros(len(indices))
        if self.gamma is not None:
            start, steps = amplify_leading(
                space, start, self.gamma, _AMPLIFYING_STEPS, self.tolerance
            )
        vectors = leading_vectors(space.elements(start), space.k, self.whitening)
        return vectors if self.colouring is None else vectors @ self.colouring, steps

    def __call__(self, rows: slice, _: slice) -> Array:
        space, indices = self.space.open(), range(rows.start, rows.stop)
        if self.warp is not None:
            space = self.warp.apply(space)
        if self.starts is not None:
            vectors, spent = self.starts[rows], np.zeros(len(indices))
        else:
            held = self.space.matrices_held
            opened = [
                self._open(space, indices[i : i + held]) for i in range(0, len(indices), held)
            ]
            vectors, spent = map(np.concatenate, zip(*opened, strict=True))
            if self.unexplored is not None and self.gamma is None:
                deflated = space.restricted(self.unexplored)
                early = ascend(deflated, vectors, _DEFLATED_STEPS, _DEFLATED_TOLERANCE)
                vectors, spent = early.vectors, early.projections
        if self.stuck and self.unexplored is not None:  # a small space gives few starts
            streams = [random_stream(self.seed, "push", self.number, index) for index in indices]
            pushes = [rng.uniform(0, 2) * rng.standard_normal(space.k) for rng in streams]
            vectors = vectors + np.array(pushes) / math.sqrt(space.k)
        end = ascend(space, vectors, _STEPS_WHEN_STUCK if self.stuck else _STEPS, self.tolerance)
        scores = np.linalg.norm(end.coefficients, axis=1)
        spent = spent + end.projections
        return np.column_stack([end.vectors, scores, spent, end.converged, end.coefficients])


def _pencil_starts(run: Run, name: str, space: HessianSpace, definite: Definite | None) -> Array:
    def compute() -> _Starts:
        rng = run.rng("pencil starts")
        matrices = space.elements(run, space.random_coefficients(rng, _PENCIL_MATRICES))
        metric = definite.matrix if definite is not None and definite.found else None
        return _Starts(diagonalise(matrices, pencil_start(matrices, rng, metric)).directions)

    return run.remember(f"{name}-starts", _Starts, compute).vectors


def _scatter(run: Run, name: str, kernel: _Round, n_starts: int) -> Array:
    """Equal batches, as few as keep every worker busy: each batch reads Y for itself."""
    space, slots = kernel.space, run.scheduler.capacity().slots
    batch = math.ceil(n_starts / (slots * math.ceil(n_starts / (slots * LARGEST_BATCH))))
    tile = (batch, space.k + 3 + space.rank)
    return run.fill(Job(name, (n_starts, tile[1]), tile, kernel), chunks=tile).read()


def find_directions(
    run: Run,
    name: str,
    space: HessianSpace,
    definite: Definite | None = None,
    starts: str = "auto",
    gamma: float | None = None,
    tolerance: float = 1e-4,
) -> Found:
    """Search until there are as many clusters as ``space`` has dimensions, or no new ones."""
    k, m = space.k, space.rank
    # Coefficients refer to this V, whose signs may differ if the PCA has to be repeated.
    name = f"{name}-{digest(space.right)}"
    warp = spread(run, name, space) if m > k else None
    fresh = _Round(space, run.seed, tolerance, gamma, warp)
    if definite is not None and definite.found and m == k and gamma is None and starts != "random":
        whitening = whitening_matrix(definite.matrix)
        fresh = replace(fresh, whitening=whitening, colouring=whitening @ definite.matrix)
    # The sine of the angle between a⊗a and the space is about the space's own error.
    threshold = math.sqrt(1 - np.clip(5 * (warp or space).error, 1e-3, 0.7) ** 2)
    radius = max(20 * tolerance, 1e-4)
    ends, rounds = np.empty((0, k + 3 + m)), np.empty(0)
    leaders, labels, fruitless = np.empty(0, dtype=int), np.empty(0), 0

    with run.stage("search"):
        for number in range(10 * m):
            kernel = replace(fresh, number=number, stuck=fruitless > 0)
            missing = m - len(leaders)
            ample = min(4 * missing, _CHEAP_STARTS) if m > k else 0
            n_starts = max(missing, ample, _FEWEST_STARTS << fruitless)
            if number == 0 and starts == "auto" and gamma is None and m == k:
                kernel = replace(kernel, starts=_pencil_starts(run, name, space, definite))
                n_starts = m
            elif starts == "random":
                n_starts = max(m, _FEWEST_STARTS) << fruitless
            elif len(leaders):
                if fruitless:  # under noise, a whitening may be too poor to start from
                    kernel = replace(kernel, whitening=None, colouring=None)
                kernel = kernel.deflated(ends[leaders, :k], ends[leaders, k + 3 :])
            ends = np.vstack([ends, _scatter(run, f"{name}-search{number}", kernel, n_starts)])
            rounds = np.append(rounds, np.full(n_starts, number))

            known = len(leaders)
            good = np.flatnonzero((ends[:, k] >= threshold) & (ends[:, k + 2] > 0))
            best, members = cluster(ends[good, :k], ends[good, k], radius)
            leaders, labels = good[best[:m]], np.full(len(ends), -1.0)
            labels[good] = np.where(members < m, members, -1)
            fruitless = 0 if len(leaders) > known else fruitless + 1
            if len(leaders) == m or fruitless == _FRUITLESS_ROUNDS:
                break
        searches = {"scores": ends[:, k], "clusters": labels, "rounds": rounds}
        totals = {"threshold": threshold, "projections": int(ends[:, k + 1].sum())}
        run.publish("searches", searches | totals)
    directions = ends[leaders, :k]
    return Found(warp.undo(directions) if warp else directions, len(leaders) == m)
