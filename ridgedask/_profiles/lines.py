"""The profiles of a wide network, from f on lines through the centre (`rays`)."""

from dataclasses import dataclass
from functools import partial
from typing import Self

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


def _line_job(name: str, target: Target, ends: Array, views: Array | None, nodes: Array) -> Job:
    def kernel(rows: slice, columns: slice) -> Array:
        values = target.values(ends[rows, None] * nodes[columns, None])
        return values if views is None else np.vecdot(values, views[rows, None])

    height = tile_length(len(ends), longest=batch_size(ends.shape[1]) // len(nodes))
    tile = (height, tile_length(len(nodes), len(ends) // height))
    inputs, shape = (ends, nodes, *([] if views is None else [views])), (len(ends), len(nodes))
    return Job(name, inputs, shape, tile, kernel, len(ends) * len(nodes))


@dataclass(frozen=True)
class Lines:
    """Of several outputs, each line records their part along its own ridge's outer weights."""

    domain: Domain
    ends: Array  # (lines, d)
    views: Array | None  # (lines, p)
    series: Array  # (lines, degrees) Chebyshev coefficients

    @classmethod
    def sample(
        cls,
        run: Run,
        target: Target,
        noise: float,
        directions: Array,
        outer: Array | None = None,
        accuracy: float = 0.0,
        reserve: int = 0,
    ) -> Self:
        """Doubles the degree until the coefficients have decayed.

        ``accuracy`` only limits the queries. Every coefficient that was paid for is kept, because
        separating the lines amplifies what is cut off, and the weakest ridges would drown in it.
        """
        ends, degree = _line_ends(target.domain, directions), _FIRST_DEGREE
        views = None if outer is None else np.resize(outer, (len(ends), outer.shape[1]))

        def job(nodes: Array) -> Job:
            return _line_job(f"lines{degree}-{digest(ends)}", target, ends, views, nodes)

        values = run.steps.fill(job(lobatto_nodes(degree))).read()
        while True:
            series = chebyshev_series(values)
            sizes = rms(series, axis=0)
            floor = max(3 * noise / np.sqrt(degree), TOLERANCE * sizes[2:].max())
            enough = max(floor, accuracy * sizes[2:].max())
            degree *= 2
            more = job(lobatto_nodes(degree)[1::2])
            resolved = sizes[-_TAIL:].max() <= enough or degree > _LAST_DEGREE
            if resolved or not run.limits.can_afford(run.steps.queries_left(more) + reserve):
                kept = 1 + np.flatnonzero(sizes > floor).max(initial=2)
                return cls(target.domain, ends, views, series[:, :kept])
            values = np.insert(
                values, np.arange(1, values.shape[1]), run.steps.fill(more).read(), 1
            )

    def profiles(
        self, run: Run, directions: Array, outer: Array | None = None
    ) -> tuple[BSpline, ...]:
        """Without their affine parts. The ridges may have turned a little since the sampling."""
        reaches = self.domain.reach(directions)
        cosines = np.clip(self.ends @ directions.T / reaches, -1, 1)
        coupling = 1.0 if self.views is None or outer is None else self.views @ outer.T
        even, odd = run.map(partial(separate, cosines, self.series, coupling=coupling), [0, 1])
        nodes = lobatto_nodes(3 * self.series.shape[1] + DEGREE)[::-1]
        curves = make_interp_spline(nodes, chebyshev.chebval(nodes, (even + odd).T).T, DEGREE)
        return tuple(
            BSpline(reach * curves.t, coefficients.copy(), DEGREE)
            for reach, coefficients in zip(reaches, curves.c.T, strict=True)
        )


def find_wide_profiles(
    run: Run, target: Target, probe: Probe, directions: Array, accuracy: float, reserve: int
) -> Profiles:
    dim = target.domain.dim
    with run.stage("profiles"):
        reserve += 2 * dim + N_OFFSET
        lines = Lines.sample(run, target, probe.noise, directions, None, accuracy, reserve)
        model = RidgeSum(directions, lines.profiles(run, directions), np.zeros(dim), 0.0)
        errors = np.full(len(directions), np.inf)
        return Profiles(add_affine_part(run, target, model, np.eye(dim)), errors)
