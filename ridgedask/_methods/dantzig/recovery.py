"""One ridge by low-rank recovery: TC's sampling scheme (3), selector (5) and rank-1 step.

The gradients at m_X points are the rows of a matrix X of rank 1. A measurement steps from each
point by s·(d random signs) and adds up the differences; TC's ε is s·√m_Φ.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from ridgedask._errors import Unidentifiable, UsageError
from ridgedask._linalg import Array
from ridgedask._methods.dantzig.bernoulli import Bernoulli, unpack_signs
from ridgedask._methods.dantzig.pilot import N_POINTS, Pilot, run_pilot
from ridgedask._methods.dantzig.selector import ISOMETRY, dantzig_selector, lemma_1_threshold
from ridgedask._methods.method import Problem
from ridgedask._runtime.job import Job, tile_shape
from ridgedask._runtime.run import Run, random_stream
from ridgedask._runtime.steps import digest
from ridgedask._sampling.steps import Probe
from ridgedask._settings import Settings
from ridgedask._targets.target import Target, batch_size

# Φ takes 4.5 d² bytes, and a step of the solver reads it twice: 450 MB and minutes at this d.
MAX_DIM = 10_000
# λ over ‖X‖ from which the selector shrinks away most of X, and the direction is a guess.
_HOPELESS = 0.5
# The answer is only good to about λ, so the solver stops at this share of it.
_SOLVER_SHARE, _LOOSEST_TOLERANCE, _TIGHTEST_TOLERANCE = 0.3, 1e-3, 1e-13
# The solver's error halves every 5 to 10 steps, and crawls only once it is down at the errors of y.
# The verdict judges whatever comes out.
_PATIENCE = 60


@dataclass(frozen=True)
class Recovery:
    direction: Array  # (1, d)
    converged: bool
    steps: int


def check(settings: Settings) -> None:
    if settings.n_ridges not in (None, 1):
        raise UsageError(
            f"The dantzig method finds one ridge, but n_ridges is {settings.n_ridges}. Use the "
            "subspace or the pencil method."
        )
    if settings.dim > MAX_DIM:
        raise UsageError(
            f"The dantzig method takes at most {MAX_DIM:,} inputs, not {settings.dim:,}: its time "
            "and memory grow as dim². Use the subspace method."
        )


def measurement_count(dim: int) -> int:
    """m_Φ. The nuclear norm needs up to 3(d + m_X) for rank 1; the rest is a margin for small d."""
    return 3 * (dim + N_POINTS) + 32


def _packed_signs(seed: int, rows: range, dim: int) -> Array:
    packed = np.empty((len(rows), -(-N_POINTS * dim // 8)), np.uint8)
    for signs, row in zip(packed, rows, strict=True):
        signs[:] = random_stream(seed, "dantzig signs", row).integers(0, 256, len(signs), np.uint8)
    return packed


def _values(target: Target, seed: int, points: Array, step: float, rows: slice, _: slice) -> Array:
    """Row 0 is f at the points, and row i is f after the steps of measurement i."""
    packed = _packed_signs(seed, range(rows.start, rows.stop), points.shape[1])
    signs = unpack_signs(packed, points.size).reshape(-1, *points.shape)
    if rows.start == 0:
        signs[0] = 0
    return target.values(points + step * signs)


def _measure(run: Run, target: Target, points: Array, step: float) -> tuple[Bernoulli, Array]:
    """Φ and y of (3), from m_X(m_Φ + 1) queries."""
    dim = points.shape[1]
    n = measurement_count(dim)
    job = Job(
        f"dantzig-{digest(points, np.array(step), _packed_signs(run.seed, range(1, 2), dim))}",
        inputs=(points, step),
        shape=(n + 1, N_POINTS),
        tile=(tile_shape(n + 1, 1, batch_size(dim), each=N_POINTS)[0], N_POINTS),
        kernel=partial(_values, target, run.seed, points, step),
        queries=(n + 1) * N_POINTS,
        flops=20.0 * n * points.size,
    )
    values = run.steps.fill(job).read()
    phi = Bernoulli.from_packed(_packed_signs(run.seed, range(1, n + 1), dim), points.size)
    return phi, np.sum(values[1:] - values[0], axis=1) / (step * math.sqrt(n))


def _step(target: Target, probe: Probe, curvature: float | None) -> float:
    """The s that makes λ smallest. Steps take at most half of the domain."""
    dim = target.domain.dim
    if curvature is None:  # a step is s·√d long, in a random direction
        step = math.sqrt(2 * probe.noise / (dim * max(probe.second, 1e-300)))
    else:  # Lemma 1's C₂ s d m_X / 2 against the noise's δ √(2 m_X) / s
        step = math.sqrt(probe.noise * math.sqrt(8 / N_POINTS) / (dim * curvature))
    return min(step, 0.5 / float(target.domain.norm(np.ones(dim))))


def _threshold(pilot: Pilot, step: float, noise: float, curvature: float | None) -> float:
    """λ. Lemma 1 bounds ‖Φ*ε‖ by √(1 + δ₁)·‖ε‖. The pilot measured ‖ε‖; C₂ bounds it, once the
    noise is added, and cannot overrule the measurement."""
    threshold = ISOMETRY * pilot.error
    if curvature is not None:
        dim = pilot.points.shape[1]
        n = measurement_count(dim)
        lemma = lemma_1_threshold(curvature, step * math.sqrt(n), dim, N_POINTS, n)
        threshold = max(threshold, lemma + ISOMETRY * noise * math.sqrt(2 * N_POINTS) / step)
    if threshold < _HOPELESS * pilot.signal:
        return threshold
    if curvature is not None:
        raise Unidentifiable(
            f"With this curvature_bound and noise of {noise:.1e}, Lemma 1 makes λ so large that "
            "the Dantzig selector would shrink the gradients away. Leave curvature_bound out, so "
            "that the step and λ follow from measurements."
        )
    raise Unidentifiable(
        f"The slopes of f are lost in the errors of their differences (noise {noise:.1e}) at every "
        "point tried: too much noise, or f is flat in most of the domain. Change the domain's "
        "size, or leave the method out."
    )


def _recover(phi: Bernoulli, y: Array, dim: int, threshold: float) -> Recovery:
    size = max(float(np.linalg.norm(y)), threshold)
    tolerance = np.clip(_SOLVER_SHARE * threshold / size, _TIGHTEST_TOLERANCE, _LOOSEST_TOLERANCE)
    selection = dantzig_selector(phi, y, (N_POINTS, dim), threshold, tolerance, _PATIENCE)
    if not selection.matrix.any():
        raise Unidentifiable(
            "The Dantzig selector returned zero: the measurements are no larger than their errors."
        )
    direction = np.linalg.svd(selection.matrix, full_matrices=False)[2][:1]
    return Recovery(direction, selection.converged, selection.steps)


def find(run: Run, problem: Problem) -> Array:
    target, probe = problem.target, problem.probe
    dim, curvature = problem.settings.dim, problem.settings.curvature_bound
    if curvature is not None:
        curvature *= float(target.domain.scale.max()) ** 2
    step = _step(target, probe, curvature)
    with run.stage("measurements"):
        # Φ is held by rows and by columns, and a third time while it is turned.
        run.limits.require_memory(driver=3 * measurement_count(dim) * N_POINTS * dim // 8)
        pilot = run_pilot(run, target, step, probe.noise)
        threshold = _threshold(pilot, step, probe.noise, curvature)
        phi, y = _measure(run, target, pilot.points, step)
    with run.stage("selector"):
        recovery = run.steps.remember(
            "dantzig", Recovery, lambda: _recover(phi, y, dim, threshold), y, threshold
        )
    return recovery.direction
