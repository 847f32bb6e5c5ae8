"""The profiles and the affine part, once the directions are known (FVD Algorithm 7.1).

A step along the dual vector b̂ⱼ changes ridge j alone, so f's increment over it is one of gⱼ. The
paper steps from the origin, which reaches only |t| ≤ 1/‖b̂ⱼ‖. Here the steps start all along the
line from the centre to the point where âⱼ·x is largest, a corner if the domain is a box.
"""

import math
from dataclasses import dataclass

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import dual_basis
from ridgedask._model.layer import Layer
from ridgedask._profiles.affine import N_OFFSET, with_affine_part
from ridgedask._profiles.increments import (
    DEGREE,
    OVERSAMPLING,
    ProfileFit,
    crowd_ends,
    fit_increments,
)
from ridgedask._runtime.job import Job, tile_shape
from ridgedask._runtime.run import Run, random_stream
from ridgedask._runtime.steps import digest
from ridgedask._sampling.steps import Probe
from ridgedask._targets.domain import Domain
from ridgedask._targets.target import Target, batch_size

# Increments of each ridge in the first level. Each further level doubles them, for the ridges
# whose fit has reached neither the noise nor the tolerance.
_FIRST_LEVEL, _LEVELS = 44, 6
# Relative to a typical increment: more digits than this are not worth their queries.
TOLERANCE = 2e-9
_NEARLY_RESOLVED = 3e-3
_ENTRIES_A_TASK = 2**24


@dataclass(frozen=True)
class Profiles:
    layer: Layer
    errors: Array  # (m,) expected RMS error of each profile; infinite where that is not known


def expected_cost(domain: Domain, probe: Probe, m: int) -> int:
    """Queries for profiles as wiggly as the probe suggests, and for the affine part."""
    pieces = 1.3 * probe.spread * math.sqrt(domain.dim) / probe.length_scale
    doublings = math.ceil(math.log2(OVERSAMPLING * (pieces + DEGREE) / _FIRST_LEVEL))
    return (
        2 * m * (1 + _FIRST_LEVEL * 2 ** min(max(doublings, 0), _LEVELS - 1))
        + 2 * domain.dim
        + N_OFFSET
    )


def _level_job(
    target: Target, directions: Array, dual: Array, ridges: Array, seed: int, level: int
) -> Job:
    """A row holds the starts, ends and increments of one of the ``ridges``."""
    domain, n = target.domain, len(ridges)
    if level == 0:
        even = np.linspace(-1, 1, _FIRST_LEVEL + 1)
    else:  # halfway between the earlier ones
        even = np.linspace(-1, 1, (_FIRST_LEVEL << level) + 1)[1::2]
    count, places = len(even), crowd_ends(even)
    fractions = random_stream(seed, "profile", level).uniform(0.2, 1, count)

    def kernel(rows: slice, columns: slice) -> Array:
        nodes = slice(columns.start // 3, columns.stop // 3)
        a, b = directions[ridges[rows]], dual[ridges[rows], None]
        starts = places[nodes, None] * domain.extreme(a)[:, None]
        ahead, behind = domain.room(starts, b), domain.room(starts, -b)
        steps = np.where(ahead > behind, ahead, -behind) * fractions[nodes]
        t = np.vecdot(starts, a[:, None])
        increments = target.values(starts + steps[..., None] * b) - target.values(starts)
        return np.stack([t, t + steps, increments], axis=-1).reshape(len(t), -1)

    height, width = tile_shape(n, count, 2 * batch_size(domain.dim), each=2)
    name = f"profiles{level}-{digest(directions, ridges)}"
    return Job(name, (directions,), (n, 3 * count), (height, 3 * width), kernel, 2 * n * count)


def _fit_all(run: Run, tables: Array, reaches: Array, tolerance: float) -> list[ProfileFit]:
    n_tasks = min(len(tables), math.ceil(len(tables) * tables.shape[1] ** 2 / _ENTRIES_A_TASK))
    shares = np.array_split(np.arange(len(tables)), n_tasks)
    fitted = run.map(lambda i: fit_increments(tables[i], reaches[i], tolerance), shares)
    return [fit for fits in fitted for fit in fits]


def find_profiles(
    run: Run, target: Target, probe: Probe, directions: Array, accuracy: float, reserve: int
) -> Profiles:
    """For m ≤ d. ``accuracy`` is that of the directions, which no profile can beat. Levels beyond
    the first are taken only if ``reserve`` queries remain after them."""
    (m, dim), domain = directions.shape, target.domain
    dual, reaches, noise = dual_basis(directions), domain.reach(directions), 2**0.5 * probe.noise
    tables, ridges, residuals = np.empty((m, 0, 3)), np.arange(m), np.full((m, 2), np.inf)
    fits: dict[int, ProfileFit] = {}
    with run.stage("profiles"):
        for number in range(_LEVELS):
            job = _level_job(target, directions, dual, ridges, run.seed, number)
            if number and not run.limits.can_afford(
                run.steps.queries_left(job) + reserve + 2 * (dim - m) + N_OFFSET
            ):
                break
            tables = np.hstack([tables, run.steps.fill(job).read().reshape(len(ridges), -1, 3)])
            if number == 0:
                typical = float(rms(tables[:, :, 2]))
            earlier, before = residuals[ridges].T
            new = _fit_all(run, tables, reaches[ridges], TOLERANCE * typical)
            fits |= zip(ridges.tolist(), new, strict=True)
            after = np.array([fit.residual for fit in new])
            residuals[ridges] = np.column_stack([before, after])
            resolved = after <= max(2 * noise, max(TOLERANCE, accuracy) * typical)
            # A small residual that finer splines leave as it is comes from the other ridges. If
            # their errors cannot explain it, it may be a narrow bend, and must stay twice.
            stuck = (after > before / 2) & (after < _NEARLY_RESOLVED * typical)
            stuck &= (after < 1e3 * accuracy * typical) | (after > earlier / 3)
            ridges, tables = ridges[~(resolved | stuck)], tables[~(resolved | stuck)]
            if not ridges.size:
                break
        layer = Layer.of_splines(directions, [fits[i].profile for i in range(m)])
        layer = with_affine_part(run, target, layer, settled=True)
    errors = np.array([fits[i].error for i in range(m)])
    # What is still not resolved is a narrow bend. It may lie just where uniform points gather.
    errors[ridges] *= max(1.0, dim**0.5 / 2) ** 0.5
    return Profiles(layer, errors)
