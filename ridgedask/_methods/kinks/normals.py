"""From the kinks that the lines met to neurons: cluster them, and lift one of each cluster.

The gradients of neighbouring pieces differ by gain ⊗ normal, and a gradient serves both kinks of
its piece.
"""

from dataclasses import dataclass

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import distance_up_to_sign
from ridgedask._methods.kinks.lines import N_STEPS, Lines, Pieces
from ridgedask._methods.kinks.neurons import SAME, Neurons, Residual, axes, leaders
from ridgedask._runtime.job import Job
from ridgedask._runtime.run import Run
from ridgedask._targets.target import batch_size

# A gradient's steps are this much shorter than the few that met no kink, since they are many more.
_SHORTER = 5.0
# For a normal with this error, they are twice as long: a few slight crossings then do less harm.
_FAINT = 0.01
# A normal with a larger error could not be told from noise, or refined.
_ROUGHEST = 0.2
# A gradient that misses its fingerprint by this many times its noise has crossed a kink.
_CROSSED = 30.0
# For a faint kink: gradients, their steps as a share of a point's length, and shifts to try.
_N_GRADIENTS, _LONG, _N_SHIFTS = 48, 0.3, 200


@dataclass(frozen=True)
class Sightings:
    left: Array  # (n,) the piece before each kink; the next one is after it
    jumps: Array  # (n, N_STEPS·p) of the fingerprints
    noise: Array  # (n,) of an entry of those
    errors: Array  # (n,) to expect of the normals

    @classmethod
    def of(cls, pieces: Pieces, dim: int) -> "Sightings":
        """Those that are clear enough to be lifted."""
        left = np.flatnonzero(pieces.kink)
        left = left[(pieces.clearance[left] > 0) & (pieces.clearance[left + 1] > 0)]
        both = np.array([left, left + 1])
        jumps = np.subtract(*pieces.slopes[both[::-1]]).reshape(len(left), pieces.slopes[:1].size)
        noise = rms(pieces.noise[both] / pieces.clearance[both], axis=0)
        sizes = np.linalg.norm(jumps, axis=1) * (dim / N_STEPS) ** 0.5 + 1e-300
        errors = 2 * _SHORTER * noise * dim**0.5 / sizes
        clear = errors < _ROUGHEST
        return cls(left[clear], jumps[clear], noise[clear], errors[clear])

    def chosen(self, residual: Residual, factor: float) -> Array:
        """One of each cluster of like fingerprints: the earliest within ``factor`` of its best, so
        that many share a piece."""
        noise = self.noise * residual.noise_factor * self.jumps.shape[1] ** 0.5

        def like(i: int) -> Array:
            doubt = np.maximum(SAME * (noise + noise[i]), 1e-6 * np.linalg.norm(self.jumps[i]))
            return distance_up_to_sign(self.jumps, self.jumps[i]) < doubt

        best = leaders(self.errors, like)
        good = np.flatnonzero(self.errors <= factor * self.errors[best])
        return np.sort(good[np.unique(best[good], return_index=True)[1]])


def _gradients_job(name: str, residual: Residual, centers: Array, lengths: Array) -> Job:
    """A row for each point: the residual there, and then its gradient (d, p)."""
    (n, dim), p = centers.shape, residual.target.width
    batch = batch_size(dim)

    def one(center: Array, length: float) -> Array:
        gradient, here = np.zeros((dim, p)), np.empty(p)
        for start in range(0, dim, batch):
            basis = axes(dim, start, min(dim, start + batch))
            points = np.zeros((len(basis) + (not start), dim))
            np.multiply(basis, length, out=points[: len(basis)])
            points += center
            values = residual(points)[:, :-1]
            here = here if start else values[-1]
            gradient += basis.T @ (values[: len(basis)] - here)
        return np.r_[here, gradient.ravel() / length]

    def kernel(rows: slice, _: slice) -> Array:
        return one(centers[rows.start], lengths[rows.start])[None]

    inputs, width = (centers, lengths, *residual.inputs), (dim + 1) * p
    return Job(name, inputs, (n, width), (1, width), kernel, n * (dim + 1))


def lift(
    run: Run, name: str, lines: Lines, pieces: Pieces, seen: Sightings, some: Array
) -> Neurons:
    """The neurons of those sightings, without any whose gradients crossed another kink."""
    target, dim = lines.residual.target, lines.residual.target.domain.dim
    if not len(some):
        return Neurons.none(dim, target.width)
    left = seen.left[some]
    needed, where = np.unique([left, left + 1], return_inverse=True)
    before, after = where.reshape(2, -1)
    centers = lines.points(pieces.line[needed], pieces.middle[needed])
    widest = float(target.domain.norm(np.full(dim, min(1, (2 / dim) ** 0.5))))
    room = (1 - target.domain.norm(centers)) / widest
    faint = np.isin(needed, left[seen.errors[some] > _FAINT, None] + [0, 1])
    lengths = np.minimum(pieces.clearance[needed] / _SHORTER * (1 + faint), room)
    table = run.steps.fill(_gradients_job(name, lines.residual, centers, lengths)).read()
    values, gradients = np.hsplit(table.reshape(len(needed), dim + 1, -1), [1])

    jumps, chords = gradients[after] - gradients[before], centers[after] - centers[before]
    u, s, vt = np.linalg.svd(jumps, full_matrices=False)
    forward = np.where(np.vecdot(u[:, :, 0], chords) < 0, -1.0, 1.0)[:, None]
    normals, sizes = forward * u[:, :, 0], s[:, 0] + 1e-100
    gains = forward * sizes[:, None] * vt[:, 0]
    # Past the kink, the residual leaves the first piece's plane by gain times distance.
    excess = (values[after] - values[before] - chords[:, None] @ gradients[before])[:, 0]
    shifts = np.vecdot(excess, gains) / sizes**2 - np.vecdot(normals, centers[after])

    noise = 2 * rms((pieces.noise[needed] / lengths)[where.reshape(2, -1)], axis=0)
    predicted = (normals @ lines.steps.T)[:, :, None] * gains[:, None]
    missed = rms(predicted.reshape(len(some), -1) - seen.jumps[some], axis=1)
    errors = np.maximum(noise, 1.3 * missed) * dim**0.5 / sizes
    crossed = missed > _CROSSED * noise * lines.residual.noise_factor
    gain_errors = sizes * errors * (2 / dim**0.5 + errors)
    anchors = lines.points(pieces.line[left], pieces.kink[left])
    neurons = Neurons(normals, shifts, gains, anchors, errors, errors * lines.spread, gain_errors)
    sides = [np.vecdot(normals, centers[side]) + shifts for side in (before, after)]
    parts = (sides[0] < 0) & (sides[1] > 0)
    return neurons[parts & ~crossed & (errors < _ROUGHEST)]


def faint(run: Run, name: str, residual: Residual, points: Array, values: Array) -> Neurons:
    """A kink that lines cannot see among the errors of the others, if f has ``values`` at these
    uniform ``points``. Those errors point anywhere, so it still leads the residual's gradients."""
    domain, (n, dim) = residual.target.domain, points.shape
    centers = (1 - _LONG) * points[:_N_GRADIENTS]
    lengths = np.full(len(centers), _LONG * min(1, float(np.linalg.norm(rms(points, axis=0)))))
    table = run.steps.fill(_gradients_job(name, residual, centers, lengths)).read()
    gradients = table.reshape(len(centers), dim + 1, -1)[:, 1:]
    stack = np.concatenate(list((gradients - gradients.mean(axis=0)).mT))
    _, sizes, rows = np.linalg.svd(stack, full_matrices=False)
    t, rest = points @ rows[0], values - residual.neurons(points)
    shifts = -np.quantile(t, np.linspace(0.02, 0.98, _N_SHIFTS))
    affine = np.linalg.qr(np.column_stack([points, np.ones(n)]))[0]
    kinks = np.abs(t[:, None] + shifts) / 2
    kinks -= affine @ (affine.T @ kinks)
    squares, products = np.vecdot(kinks.T, kinks.T), kinks.T @ rest
    best = [int(np.argmax(np.vecdot(products, products) / squares))]
    gains, errors = products[best] / squares[best], np.full(1, np.linalg.norm(sizes[1:]))
    errors = np.maximum(2 * errors / (sizes[0] * len(centers) ** 0.5 + 1e-300), _FAINT)
    found = Neurons(
        rows[:1],
        shifts[best],
        gains,
        domain.feet(rows[:1], shifts[best]),
        errors,
        errors * float(rms(points)),
        errors * np.linalg.norm(gains),
    )
    return found[(errors < _ROUGHEST) & gains.any(axis=1)]
