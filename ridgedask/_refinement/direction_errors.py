"""Measure the errors of independent directions, on queries that played no part in finding them.

Take a long step along ridge i, and a long step v orthogonal to âᵢ in all d dimensions. What the
model leaves of that mixed difference is Δgᵢ′·(aᵢ·v), which measures the error of âᵢ, plus the trace
of anything that is missing from the model.
"""

from dataclasses import dataclass

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import dual_basis
from ridgedask._model.layer import Layer
from ridgedask._runtime.job import Job, tile_shape
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._sampling.stencil import values_at
from ridgedask._sampling.steps import Probe
from ridgedask._targets.target import Target, batch_size

# Domain norms of a base point, of the step along a ridge, and of the step across it.
_BASE, _ALONG, _ACROSS = 0.3, 0.3, 0.4
# At a few points, a profile may seem this many times further from a parabola than f does.
_BORNE_OUT = 10.0


@dataclass(frozen=True)
class _Differences:
    mixed: Array  # (m, n) of f. The model's are zero: a step along a dual vector moves one ridge
    second: Array  # second differences of f over the step along the ridge, both ways
    start: Array  # âᵢ·z before the step along ridge i
    along: Array  # its change over that step
    across: Array  # ‖v‖


def _n_tests(m: int) -> int:
    return min(24, max(8, 240 // m))


def cost(m: int) -> int:
    return _n_tests(m) * (4 * m + 1)


def _take_differences(run: Run, target: Target, probe: Probe, directions: Array) -> _Differences:
    (m, dim), n, domain = directions.shape, _n_tests(len(directions)), target.domain
    rng, name = run.rng("errors"), f"verdict-errors-{digest(directions)}"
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

    at_bases = values_at(run, f"{name}-bases", target, bases)
    height, width = tile_shape(m, n, batch_size(dim), each=4)
    tile = (height, 4 * width)
    inputs = (bases, along, crossings, _ACROSS)
    table = run.steps.fill(Job(name, inputs, (m, 4 * n), tile, kernel, 4 * m * n)).read()
    both, ahead, aside, behind = np.moveaxis(table.reshape(m, n, 4), 2, 0)
    mixed, second = both - ahead - aside + at_bases, ahead - 2 * at_bases + behind
    height = max(1, 2**20 // (n * dim))
    groups = [slice(i, i + height) for i in range(0, m, height)]
    lengths = np.vstack([np.linalg.norm(across(group, slice(None)), axis=-1) for group in groups])
    return _Differences(mixed, second, directions @ bases.T, along, lengths)


def _slope_changes(layer: Layer, evidence: _Differences, noise: float) -> Array:
    """(m, n) Δgᵢ′ over the step along each ridge: the model's, as far as f bears them out.

    The profile of a wrong direction is fitted to inconsistent data. Its wiggles would pass for
    curvature, and make the direction look well determined.
    """
    ends = (evidence.start + evidence.along, evidence.start)
    changes = np.subtract(*(layer.profiles(t.T, 1).T for t in ends))
    # A second difference is about step · Δg′, and its noise has the variance 6σ².
    measured = np.sqrt(np.maximum(np.mean(evidence.second**2, axis=1) - 2 * 6 * noise**2, 0))
    claimed = np.maximum(rms(changes * evidence.along, axis=1), 1e-300)
    return changes * np.minimum(1, 2 * measured / claimed)[:, None]


def _beyond(table: Array, shapes: Array) -> Array:
    """(m,) the mean square of each row, less its best multiple of that row of ``shapes``."""
    multiples = np.vecdot(table, shapes) / np.vecdot(shapes, shapes)
    return np.mean((table - multiples[:, None] * shapes) ** 2, axis=1)


def measure_errors(
    run: Run, target: Target, probe: Probe, noise: float, layer: Layer, floor: Array
) -> tuple[Array, float]:
    """(m,) from mixed ≈ Δgᵢ′·(aᵢ·v), for a v that points anywhere across the ridge. And how many
    times more the differences show than noise would, by itself and through errors of ``floor``."""
    evidence = _take_differences(run, target, probe, layer.directions)
    changes = _slope_changes(layer, evidence, noise)
    leak = rms(floor[:, None] * changes * evidence.across) / layer.dim**0.5
    excess = float(rms(evidence.mixed) / np.hypot(2 * noise, 2**0.5 * leak))
    scale = float(rms(changes)) or 1.0
    changes, steps = changes / scale, evidence.along
    total = np.mean(changes**2, axis=1) + 1e-100
    # A parabola's spline has wiggles of its own, so f must bear out what is not quadratic.
    shown = _beyond(evidence.second / (scale * steps), steps)
    beyond = np.minimum(_beyond(changes, steps), _BORNE_OUT**2 * shown) + 1e-100
    # An error along âⱼ can hide behind one of âⱼ along âᵢ as far as both profiles are quadratic:
    # two quadratic ridges can be turned without changing f. So against ridge j, the rest counts.
    pairs = 1 / (beyond[:, None] + np.outer(total - beyond, beyond / total).clip(0))
    np.fill_diagonal(pairs, 0)
    softness = pairs.sum(axis=1) + (layer.dim - len(total)) / total
    left = np.maximum(rms(evidence.mixed, axis=1), 2 * noise) / scale
    return left * np.sqrt(softness) / np.maximum(rms(evidence.across, axis=1), 1e-100), excess
