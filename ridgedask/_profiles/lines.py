"""The profiles of a wide network, from f on lines through the centre (`rays`)."""

from functools import partial

import numpy as np
from numpy.polynomial import chebyshev
from scipy.interpolate import BSpline, make_interp_spline

from ridgedask._linalg import Array, rms
from ridgedask._model.ridge_sum import RidgeSum
from ridgedask._profiles.dual_steps import N_OFFSET, TOLERANCE, Profiles, add_affine_part
from ridgedask._profiles.increments import DEGREE
from ridgedask._profiles.rays import chebyshev_series, lobatto_nodes, separate
from ridgedask._runtime.job import Job, tile_length
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._sampling.steps import Probe
from ridgedask._targets.domain import Ball, Domain
from ridgedask._targets.target import Target, batch_size

_FIRST_DEGREE, _LAST_DEGREE = 32, 512
_TAIL = 4


def _line_ends(domain: Domain, directions: Array) -> Array:
    """Where each ridge's argument is largest, and in a box three more points for each.

    Ridges may share a corner. Only lines that reach nearly as far tell their tails apart: those to
    the two next corners, across the direction's smallest entries.
    """
    ends = domain.extreme(directions)
    if isinstance(domain, Ball):
        return ends
    ranks = np.abs(directions).argsort(axis=1).argsort(axis=1)
    neighbours = [np.where(ranks == rank, -ends, ends) for rank in (0, 1)]
    return np.vstack([ends, *neighbours, directions / domain.norm(directions)[:, None]])


def _line_job(name: str, target: Target, ends: Array, nodes: Array) -> Job:
    def kernel(rows: slice, columns: slice) -> Array:
        return target.values(ends[rows, None] * nodes[columns, None])

    height = tile_length(len(ends), longest=batch_size(ends.shape[1]) // len(nodes))
    tile = (height, tile_length(len(nodes), len(ends) // height))
    return Job(name, (ends, nodes), (len(ends), len(nodes)), tile, kernel, len(ends) * len(nodes))


def _line_series(
    run: Run, target: Target, probe: Probe, ends: Array, accuracy: float, reserve: int
) -> Array:
    """Chebyshev coefficients of f on each line, doubling the degree until they have decayed.

    ``accuracy`` only limits the queries. Every coefficient that was paid for is kept, because
    separating the lines amplifies what is cut off, and the weakest ridges would drown in it.
    """
    tag, degree = digest(ends), _FIRST_DEGREE
    values = run.steps.fill(
        _line_job(f"lines{degree}-{tag}", target, ends, lobatto_nodes(degree))
    ).read()
    while True:
        series = chebyshev_series(values)
        sizes = rms(series, axis=0)
        floor = max(3 * probe.noise / np.sqrt(degree), TOLERANCE * sizes[2:].max())
        enough = max(floor, accuracy * sizes[2:].max())
        degree *= 2
        job = _line_job(f"lines{degree}-{tag}", target, ends, lobatto_nodes(degree)[1::2])
        resolved = sizes[-_TAIL:].max() <= enough or degree > _LAST_DEGREE
        if resolved or not run.limits.can_afford(run.steps.queries_left(job) + reserve):
            return series[:, : 1 + np.flatnonzero(sizes > floor).max(initial=2)]
        values = np.insert(
            values, np.arange(1, values.shape[1]), run.steps.fill(job).read(), axis=1
        )


def find_wide_profiles(
    run: Run, target: Target, probe: Probe, directions: Array, accuracy: float, reserve: int
) -> Profiles:
    domain = target.domain
    ends, reaches = _line_ends(domain, directions), domain.reach(directions)
    with run.stage("profiles"):
        series = _line_series(
            run, target, probe, ends, accuracy, reserve + 2 * domain.dim + N_OFFSET
        )
        cosines = np.clip(ends @ directions.T / reaches, -1, 1)
        even, odd = run.map(partial(separate, cosines, series), [0, 1])
        nodes = lobatto_nodes(3 * series.shape[1] + DEGREE)[::-1]
        curves = make_interp_spline(nodes, chebyshev.chebval(nodes, (even + odd).T).T, DEGREE)
        profiles = tuple(
            BSpline(reach * curves.t, coefficients.copy(), DEGREE)
            for reach, coefficients in zip(reaches, curves.c.T, strict=True)
        )
        model = RidgeSum(directions, profiles, np.zeros(domain.dim), 0.0)
        return Profiles(
            add_affine_part(run, target, model, np.eye(domain.dim)), np.full(len(profiles), np.inf)
        )
