"""The profiles of a wide network, from f on lines through the centre (`rays`)."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.polynomial import chebyshev
from scipy.interpolate import BSpline, make_interp_spline

from ridgedask._linalg import Array, rms
from ridgedask._model.splines import Splines
from ridgedask._profiles.increments import DEGREE
from ridgedask._profiles.rays import chebyshev_series, lobatto_nodes, separate
from ridgedask._runtime.job import Job
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._sampling.stencil import grid_job
from ridgedask._targets.domain import Ball, Domain
from ridgedask._targets.target import Target

_FIRST_DEGREE, _LAST_DEGREE = 32, 512
_TAIL = 4
# Of coefficients that decay geometrically to the tolerance, the last sixteenth outweighs all
# that would follow.
_BAND = 16
# Coefficients that decay slowly, as at a kink, can grow without bound as the profiles are
# separated. Fewer degrees are then the better ones.
_BLOWN_UP = 1e4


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

    inputs = (ends, nodes) if views is None else (ends, nodes, views)
    return grid_job(name, target, inputs, (len(ends), len(nodes)), kernel)


def splines_from_series(series: Array, reaches: Array) -> tuple[BSpline, ...]:
    """From each row's Chebyshev coefficients on [−reach, reach]."""
    nodes = lobatto_nodes(3 * series.shape[1] + 4 * DEGREE)[::-1]
    curves = make_interp_spline(nodes, chebyshev.chebval(nodes, series.T).T, DEGREE)
    return tuple(
        BSpline(reach * curves.t, coefficients.copy(), DEGREE)
        for reach, coefficients in zip(reaches, curves.c.T, strict=True)
    )


@dataclass(frozen=True)
class Lines:
    """Of several outputs, each line records their part along its own ridge's outer weights."""

    domain: Domain
    ends: Array  # (lines, d)
    views: Array | None  # (lines, p)
    series: Array  # (lines, degrees) Chebyshev coefficients
    tolerance: float  # the share of the largest coefficient below which they were cut off
    noise: float  # of a coefficient; zero if that is below the tolerance

    @property
    def degree(self) -> int:
        """For a fit to further values. Under noise, a sharp profile goes on below the cut."""
        return math.ceil((self.series.shape[1] - 1) * (1.3 if self.noise else 1))

    @property
    def truncation(self) -> float:
        """The RMS error of a model that lacks the degrees below the tolerance. Near the centre,
        where most of a ball lies, they all add up."""
        sizes = rms(self.series, axis=0)
        last = min(sizes[-_TAIL:].max(), 2 * self.tolerance * sizes[2:].max())
        return float(last * len(self.series) ** 0.5 * max(1, len(sizes) / 24))

    @classmethod
    def sample(
        cls,
        run: Run,
        target: Target,
        noise: float,
        directions: Array,
        outer: Array | None,
        tolerance: float,
        reserve: int = 0,
    ) -> Self:
        """Doubles the degree until the coefficients have decayed, or the budget is spent."""
        ends, degree = _line_ends(target.domain, directions), _FIRST_DEGREE
        views = None if outer is None else np.resize(outer, (len(ends), outer.shape[1]))

        def job(nodes: Array) -> Job:
            return _line_job(f"lines{degree}-{digest(ends)}", target, ends, views, nodes)

        values = run.steps.fill(job(lobatto_nodes(degree))).read()
        while True:
            series = chebyshev_series(values)
            sizes = rms(series, axis=0)
            level, least = noise * np.sqrt(2 / degree), tolerance * sizes[2:].max()
            floor = max(2.1 * level, least)
            degree *= 2
            more = job(lobatto_nodes(degree)[1::2])
            resolved = sizes[-_TAIL:].max() <= floor or degree > _LAST_DEGREE
            if resolved or not run.limits.can_afford(run.steps.queries_left(more) + reserve):
                kept = 1 + np.flatnonzero(sizes > floor).max(initial=4)
                return cls(
                    target.domain, ends, views, series[:, :kept], tolerance, level * (level > least)
                )
            values = np.insert(
                values, np.arange(1, values.shape[1]), run.steps.fill(more).read(), 1
            )

    def profiles(
        self, run: Run, directions: Array, outer: Array | None = None, series: Array | None = None
    ) -> tuple[BSpline, ...]:
        """Without their affine parts, from the lines' own ``series`` unless others are given. The
        ridges may have turned a little since the sampling."""
        kept = self.series if series is None else series
        reaches = self.domain.reach(directions)
        cosines = np.clip(self.ends @ directions.T / reaches, -1, 1)
        coupling = 1.0 if self.views is None or outer is None else self.views @ outer.T
        largest = _BLOWN_UP * np.abs(self.series).max()
        while True:
            even, odd = run.map(partial(separate, cosines, kept, coupling=coupling), [0, 1])
            if np.abs(even + odd).max() <= largest or kept.shape[1] < 10:
                return splines_from_series(even + odd, reaches)
            kept = kept[:, : kept.shape[1] // 2]

    def _stand_in_for_errors(self, rng: np.random.Generator) -> Array:
        """Series like those that the lines lack, or have too much: noise, or the next degrees."""
        if self.noise:
            return self.noise * rng.standard_normal(self.series.shape)
        n = self.series.shape[1]
        band = self.series * (np.arange(n) >= n - max(2, n // _BAND))
        sizes = rms(self.series, axis=0)
        # Coefficients that never decayed, as at a kink, excuse nothing.
        return band * min(1, 2 * self.tolerance * sizes[2:].max() / max(sizes[-2:].max(), 1e-300))

    def error_of_profiles(self, run: Run, directions: Array) -> float:
        """The RMS over the domain. Separating the ridges amplifies what is wrong with the lines."""
        rng = run.rng("line noise")
        wrong = self.profiles(run, directions, series=self._stand_in_for_errors(rng))
        amplified = Splines(wrong)(self.domain.sample(rng, 200) @ directions.T, 0).sum(1).std()
        return math.hypot(amplified, self.truncation)
