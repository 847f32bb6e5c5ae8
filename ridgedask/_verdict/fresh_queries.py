"""Test a model on queries that played no part in making it.

In a high-dimensional ball nearly any smooth function is nearly affine at random points, so a small
prediction error proves little. The sharp test is a mixed difference: a long step along ridge i and
a long step v orthogonal to âᵢ, in all d dimensions. What the model leaves of it is Δgᵢ′·(aᵢ·v),
which measures the error of âᵢ, plus the trace of anything that is missing from the model.
"""

from dataclasses import dataclass

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import dual_basis
from ridgedask._model.ridge_sum import RidgeSum
from ridgedask._runtime.job import Job, tile_shape
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._sampling.stencil import values_at
from ridgedask._sampling.steps import Probe
from ridgedask._targets.domain import Domain
from ridgedask._targets.target import Target, batch_size

N_UNIFORM, _N_OUTSIDE, _N_NOISE = 400, 64, 32
# Rounding errors vary over the domain, so noise is never taken to be less than this share of f.
LEAST_NOISE = 1e-13
# Noise that is this many times the probe's is no accident of either estimate; more is not noise.
_NOISIER, _NOISIEST = 1.5, 4.0
# Domain norms of a base point, of the step along a ridge, and of the step across it.
_BASE, _ALONG, _ACROSS = 0.3, 0.3, 0.4


@dataclass(frozen=True)
class Evidence:
    points: Array  # (n, d): N_UNIFORM uniform ones, then some out to both ends of each ridge
    observed: Array  # (n,) f there
    mixed: Array  # (m, p) of f. The model's are zero: a step along a dual vector moves one ridge
    second: Array  # (m, p) second differences of f over the step along the ridge, both ways
    start: Array  # (m, p) âᵢ·z before the step along ridge i
    along: Array  # (m, p) its change over that step
    across: Array  # (m, p) ‖v‖


def _n_tests(m: int) -> int:
    return min(24, max(8, 240 // m))


def n_outer(m: int) -> int:
    return max(48, 2 * m)


def outer_points(domain: Domain, rng: np.random.Generator, directions: Array) -> Array:
    """Points out to both ends of every ridge."""
    n = n_outer(len(directions))
    outward = np.resize(domain.extreme(np.vstack([directions, -directions])), (n, domain.dim))
    shares = np.minimum(1, rng.uniform(0.3, 1.3, (n, 1)))
    return shares * outward + (1 - shares) * domain.sample(rng, n)


def _is_noisy(probe: Probe) -> bool:
    return probe.noise > LEAST_NOISE * probe.magnitude


def cost(m: int, probe: Probe) -> int:
    noise = 3 * _N_NOISE if _is_noisy(probe) else 0
    return N_UNIFORM + 5 * _N_OUTSIDE + noise + n_outer(m) + _n_tests(m) * (4 * m + 1)


def noise_far_out(run: Run, target: Target, probe: Probe) -> float:
    """The probe's lines pass near the centre, and rounding errors grow with the inputs."""
    if not _is_noisy(probe):
        return probe.noise
    centers, steps = np.vsplit(target.domain.sample(run.rng("noise"), 2 * _N_NOISE), 2)
    points = 0.9 * centers + np.multiply.outer([-1, 0, 1], probe.jitter * steps)
    values = values_at(run, "verdict-noise", target, np.vstack(points)).reshape(3, -1)
    noise = float(rms(np.diff(values, 2, axis=0))) / 6**0.5
    return min(noise, _NOISIEST * probe.noise) if noise > _NOISIER * probe.noise else probe.noise


def bend_outside(run: Run, target: Target, directions: Array, noise: float) -> float:
    """How much f bends orthogonally to all the directions, over the noise at the same points.

    A model with m < d is affine there, whatever its profiles and to first order in its errors, so
    this test for a missing ridge reaches down to the noise. Steps a thousand times shorter, at
    the ends of the long ones, measure that noise.
    """
    domain, rng = target.domain, run.rng("outside")
    span = np.linalg.qr(directions.T)[0].T
    centers, steps = np.vsplit(domain.sample(rng, 2 * _N_OUTSIDE), 2)
    centers *= rng.uniform(0, 0.7, (_N_OUTSIDE, 1))
    steps -= steps @ span.T @ span
    steps *= 0.99 * np.minimum(domain.room(centers, steps), domain.room(centers, -steps))[:, None]
    points = centers + np.multiply.outer([-1, 0, 1, 0.999, 1.001], steps)
    name = f"verdict-outside-{digest(directions)}"
    behind, middle, ahead, *around = values_at(run, name, target, np.vstack(points)).reshape(5, -1)
    long, short = behind - 2 * middle + ahead, np.sum(around, axis=0) - 2 * ahead
    return float(rms(long) / max(rms(short), noise * 6**0.5))


def gather_evidence(run: Run, target: Target, probe: Probe, model: RidgeSum) -> Evidence:
    domain, directions = target.domain, model.directions
    (m, dim), n = directions.shape, _n_tests(len(directions))
    rng = run.rng("verdict")

    outer = outer_points(domain, rng, directions)
    points = np.vstack([domain.sample(rng, N_UNIFORM), outer])
    tag = digest(directions, points)  # format 1 has other points, and no tags to show that

    axes = dual_basis(directions)
    span = np.linalg.qr(directions.T)[0].T if m < dim else None
    shrink = probe.shrink(rng, n, domain.gain(span))
    bases = _BASE * shrink * domain.sample(rng, n, span)
    along = rng.choice([-_ALONG, _ALONG], (m, n)) * rng.uniform(0.4, 1, (m, n)) * shrink.T
    along /= domain.norm(axes)[:, None]
    crossings = domain.sample(rng, n)

    def across(ridges: slice, tests: slice) -> Array:
        a, v = directions[ridges, None], crossings[tests]
        v = v - np.sum(a * v, axis=-1, keepdims=True) * a
        norms = np.maximum(domain.norm(v), 1e-6)  # nothing is across a ridge if d = 1
        return v * (_ACROSS * shrink[tests] / norms[..., None])

    def corners(ridges: slice, tests: slice) -> Array:
        u, v = along[ridges, tests, None] * axes[ridges, None], across(ridges, tests)
        return bases[tests, None] + np.stack([u + v, u, v, -u], axis=2)

    def kernel(ridges: slice, columns: slice) -> Array:
        values = target.values(corners(ridges, slice(columns.start // 4, columns.stop // 4)))
        return values.reshape(len(values), -1)

    values = values_at(run, f"verdict-points-{tag}", target, np.vstack([bases, points]))
    height, width = tile_shape(m, n, batch_size(dim), each=4)
    tile = (height, 4 * width)
    inputs = (bases, along, crossings, _ACROSS)
    table = run.steps.fill(
        Job(f"verdict-{tag}", inputs, (m, 4 * n), tile, kernel, 4 * m * n)
    ).read()
    both, ahead, aside, behind = np.moveaxis(table.reshape(m, n, 4), 2, 0)
    mixed, second = both - ahead - aside + values[:n], ahead - 2 * values[:n] + behind
    height = max(1, 2**20 // (n * dim))
    groups = [slice(i, i + height) for i in range(0, m, height)]
    lengths = np.vstack([np.linalg.norm(across(group, slice(None)), axis=-1) for group in groups])
    return Evidence(points, values[n:], mixed, second, directions @ bases.T, along, lengths)
