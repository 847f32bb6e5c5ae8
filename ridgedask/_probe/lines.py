"""The shape of f and the sizes of its derivatives, on a few lines; and a check of the oracle."""

from enum import Enum, auto

import numpy as np

from ridgedask._errors import TargetError
from ridgedask._linalg import Array, rms
from ridgedask._probe import identity
from ridgedask._probe.line_fits import HALF_LENGTHS, NODES, LineFits
from ridgedask._runtime.job import Job
from ridgedask._runtime.run import Run
from ridgedask._sampling.frame import Frame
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
# f's noise near the centre is at most this many times that all over the domain. What seems more is
# a kink.
_NOISIEST = 4.0


class Shape(Enum):
    SMOOTH = auto()
    KINKED = auto()  # it bends, but not smoothly
    UNCLEAR = auto()  # it bends, and noise hides how
    FLAT = auto()  # affine, to within the noise
    STEPPED = auto()  # constant between jumps


class _Lines:
    def __init__(self, run: Run, target: Target) -> None:
        rng, domain = run.rng("probe"), target.domain
        self.target = target
        self.centers = domain.onto(_OFFSETS[:, None] * domain.sample(rng, len(_OFFSETS)))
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


def _bends_further_out(run: Run, target: Target, noise: float) -> bool:
    """The lines stay near the centre, and may have missed a few kinks."""
    ends = target.domain.sample(run.rng("chords"), 2 * _N_CHORDS).reshape(2, _N_CHORDS, -1)
    values = values_at(run, "probe-chords", target, np.vstack([*ends, ends.mean(axis=0)]))
    first, last, middle = values.reshape(3, -1)
    return bool(np.abs(first + last - 2 * middle).max() > _PLAINLY_BENT * noise)


def _gradient_noise(run: Run, lines: _Lines, fits: LineFits, noise: float, checked: bool) -> float:
    job = Job("probe-gradient", lines.inputs, _TABLE, _TILE, lines.slopes, 0, N_QUERIES)
    slopes = _measure(run, job)
    try:
        if checked:
            _check_gradient(fits, noise, slopes)
    except TargetError:
        run.steps.discard(job.name)  # so that a mended gradient can resume
        raise
    identity.record(run, lines.target, "gradient")
    return slopes.noise() / lines.spread


def survey_lines(run: Run, target: Target, noise_anywhere: float) -> tuple[Shape, Probe | None]:
    """Of one output. The `Probe` is there if some line is smoothly curved."""
    lines = _Lines(run, target)
    tables = [fits := _measure(run, lines.job("probe"))]
    noise = min(fits.noise(), _NOISIEST * noise_anywhere)
    sizes = fits.derivative_sizes(noise)
    if sizes is None and (aimed := _along_gradient(run, target)):
        tables.append(aimed[0])
        if (sizes := aimed[0].derivative_sizes(noise)) is not None:
            sizes = sizes * aimed[1] ** np.arange(2, 5)
    if sizes is None:
        bent = any(table.is_bent(noise).any() for table in tables)
        bent = bent or _bends_further_out(run, target, noise_anywhere)
        return Shape.KINKED if bent else Shape.FLAT, None
    roughness = sum(table.roughness(noise) for table in tables)
    shape = Shape.KINKED if roughness > 0 else Shape.SMOOTH if roughness else Shape.UNCLEAR
    second, third, fourth = (sizes / lines.spread ** np.arange(2, 5)).tolist()

    def compute() -> Probe:
        oracle_noise = None
        if target.gradient is not None:
            oracle_noise = _gradient_noise(run, lines, fits, noise, shape is not Shape.KINKED)
        magnitude = float(rms(fits.values))
        return Probe(noise, oracle_noise, magnitude, second, third, fourth, lines.spread)

    return shape, run.steps.remember("probe", Probe, compute)
