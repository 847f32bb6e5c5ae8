"""Measure f's noise and derivatives on a few lines, and check the gradient oracle against f."""

from dataclasses import replace

import numpy as np

from ridgedask._errors import TargetError, Unidentifiable
from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._runtime.job import Job
from ridgedask._runtime.run import Run
from ridgedask._sampling import identity
from ridgedask._sampling.frame import Frame
from ridgedask._sampling.noise import HALF_LENGTHS, NODES, LineFits
from ridgedask._sampling.stencil import axis_job, values_at
from ridgedask._sampling.steps import Probe
from ridgedask._targets.target import Target

# How far from the centre each line passes. The first finds ridges that saturate in a wide domain.
_OFFSETS = np.array([1e-3, 0.1, 0.3, 0.5])
_SHAPE = (len(_OFFSETS), len(HALF_LENGTHS), len(NODES))
_TABLE, _TILE = (_SHAPE[0] * _SHAPE[1], len(NODES)), (1, len(NODES))
N_QUERIES = _TABLE[0] * _TABLE[1]
# Differentiating the fit of a segment multiplies its residual by about this, over its length;
# the rest is margin.
_SLOPE_AMPLIFICATION = 100.0
_N_CHORDS, _PLAINLY_BENT = 64, 100.0  # times the noise


class _Lines:
    def __init__(self, run: Run, target: Target) -> None:
        rng, domain = run.rng("probe"), target.domain
        self.target = target
        self.centers = _OFFSETS[:, None] * domain.sample(rng, len(_OFFSETS))
        self.vectors = domain.sample(rng, len(_OFFSETS))
        self.vectors /= domain.norm(self.vectors)[:, None]
        self.spread = float(rms(np.linalg.norm(self.vectors, axis=1)))
        self.inputs = (self.centers, self.vectors, HALF_LENGTHS, NODES, *target.inputs)

    def job(self, name: str) -> Job:
        return Job(name, self.inputs, _TABLE, _TILE, self.values, N_QUERIES)

    def aim(self, direction: Array) -> None:
        self.vectors[:] = direction / self.target.domain.norm(direction)

    def _points(self, segments: slice) -> tuple[int, Array]:
        line, length = divmod(segments.start, len(HALF_LENGTHS))
        return line, self.centers[line] + np.outer(HALF_LENGTHS[length] * NODES, self.vectors[line])

    def values(self, segments: slice, _: slice) -> Array:
        return self.target.values(self._points(segments)[1])

    def slopes(self, segments: slice, _: slice) -> Array:
        line, points = self._points(segments)
        return self.target.gradients(points) @ self.vectors[line]


def _measure(run: Run, job: Job) -> LineFits:
    return LineFits.of(run.steps.fill(job).read().reshape(_SHAPE))


def _check_gradient(values: LineFits, noise: float, slopes: LineFits) -> None:
    """On each line, compare the oracle with the slope of f where that is known best."""
    uncertainty = _SLOPE_AMPLIFICATION * np.maximum(values.residual, noise) / HALF_LENGTHS
    best = np.arange(len(_OFFSETS)), uncertainty.argmin(axis=1)
    expected, given = values.derivative(1)[best], slopes.values[best]
    excess = rms(given - expected, axis=1) / (uncertainty[best] + 10 * slopes.noise())
    # Oracles of real solvers are a little inconsistent; the verdict rests on f alone.
    if excess.max() > 1 and rms(given - expected) > 1e-4 * rms(expected):
        line = excess.argmax()
        node = np.abs(given - expected)[line].argmax()
        raise TargetError(
            f"The gradient disagrees with f: along a test line it gives the slope "
            f"{given[line, node]:.6g} where f has {expected[line, node]:.6g}. Mend the gradient, "
            "or leave it out."
        )


def _no_curvature(fits: LineFits, noise: float) -> str:
    if not fits.is_bent(noise).any():
        return (
            f"No curvature: along the lines tried, f is constant or linear to within its noise of "
            f"{noise:.1e}. It shows no ridge directions."
        )
    return (
        "No curvature: f bends only at kinks or jumps, as a ReLU network does, or faster than its "
        f"noise of {noise:.1e} lets one see. Its Hessians do not show the directions; "
        'method="kinks" needs none.'
    )


def _along_gradient(run: Run, target: Target) -> tuple[LineFits, float] | None:
    """Random lines see a ridge's curvature divided by d, which noise may hide. Lines along the
    gradient see all of it. The factor scales their lengths back to one ridge on random lines."""
    dim, lines = target.domain.dim, _Lines(run, target)
    axes = axis_job("probe-axes", target, Frame(None, np.ones(dim)), np.zeros((1, dim)), True)
    gradient = np.subtract(*run.steps.fill(axes).read().reshape(2, dim))
    if not gradient.any():
        return None
    lines.aim(gradient / np.abs(gradient).max())
    seen = lines.spread / np.linalg.norm(lines.vectors[0]) / np.sqrt(dim)
    return _measure(run, lines.job("probe-aimed")), seen


def mixed(run: Run, target: Target) -> Target:
    """With one output, a random mix of f's if it has several."""
    if target.n_outputs == 1:
        return target
    return replace(target, mix=unit_rows(run.rng("mix").standard_normal(target.n_outputs)))


def kinkedness(run: Run, target: Target) -> int:
    """1 if f bends but not smoothly, or stands still; −1 if it is curved; 0 if neither shows.

    A curved f is asked no more than by `measure_lines`."""
    with run.stage("probe"):
        tables = [_measure(run, _Lines(run, target).job("probe"))]
        noise = tables[0].noise()
        if tables[0].derivative_sizes(noise) is None and (aimed := _along_gradient(run, target)):
            tables.append(aimed[0])
        if any(fits.derivative_sizes(noise) is not None for fits in tables):
            return int(np.sign(sum(fits.roughness(noise) for fits in tables)))
        if tables[0].stands_still or any(fits.is_bent(noise).any() for fits in tables):
            return 1
        # Those lines stay near the centre, and may have missed a few kinks further out.
        ends = target.domain.sample(run.rng("chords"), 2 * _N_CHORDS).reshape(2, _N_CHORDS, -1)
        values = values_at(run, "probe-chords", target, np.vstack([*ends, ends.mean(axis=0)]))
    first, last, middle = values.reshape(3, -1)
    least = max(noise, np.finfo(float).eps * np.abs(values).max())
    return int(np.abs(first + last - 2 * middle).max() > _PLAINLY_BENT * least)


def measure_lines(run: Run, target: Target) -> Probe:
    lines = _Lines(run, target)

    def compute() -> Probe:
        fits = _measure(run, lines.job("probe"))
        noise, gradient_noise = fits.noise(), None
        sizes = fits.derivative_sizes(noise)
        if sizes is None and (aimed := _along_gradient(run, target)):
            sizes = aimed[0].derivative_sizes(noise)
            sizes = None if sizes is None else sizes * aimed[1] ** np.arange(2, 5)
        if sizes is None:
            raise Unidentifiable(_no_curvature(fits, noise))
        if target.gradient is not None:
            job = Job("probe-gradient", lines.inputs, _TABLE, _TILE, lines.slopes, 0, N_QUERIES)
            try:
                _check_gradient(fits, noise, slopes := _measure(run, job))
            except TargetError:
                run.steps.discard(job.name)  # so that a mended gradient can resume
                raise
            gradient_noise = slopes.noise() / lines.spread
            identity.record(run, target, "gradient")
        second, third, fourth = (sizes / lines.spread ** np.arange(2, 5)).tolist()
        magnitude = float(rms(fits.values))
        return Probe(noise, gradient_noise, magnitude, second, third, fourth, lines.spread)

    with run.stage("probe"):
        probe = run.steps.remember("probe", Probe, compute)
    run.steps.pace = run.steps.pace.reconsidered(target.domain.dim, target.n_outputs)
    return probe
