"""Least squares for all directions and profiles at once, with the whole Jacobian matrix.

The profiles are Chebyshev series, which enter linearly and are projected out (Golub and Pereyra).
What is left of the Jacobian shows how well the values pin down each direction, whatever the
profiles do to make up for a turn. That is what tells close neighbours apart.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
from numpy.polynomial import chebyshev
from scipy.linalg import lapack

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._targets.domain import Domain

# Flops to spend on rounds, and the bounds on their number.
_FLOPS, _FEWEST_ROUNDS, _MOST_ROUNDS = 3e11, 6, 80
_LONGEST_TURN = 0.2
# A coefficient within this many deviations of zero is noise, whose wiggles would pin a direction.
_SIGNIFICANT = 3.0


def n_unknowns(m: int, dim: int, degree: int) -> int:
    return m * (dim + degree - 2) + dim + 1


@dataclass(frozen=True)
class Solution:
    directions: Array  # (m, d)
    series: Array  # (m, degree + 1) of gᵢ on the domain's reach along aᵢ
    affine: Array  # (d + 1,) the slopes, then the offset
    errors: Array  # (m,) standard errors of the directions


@dataclass(frozen=True)
class Problem:
    domain: Domain
    points: Array
    values: Array
    penalties: Array  # for each degree from 2 on: the noise over the largest likely coefficient


class _Projection:
    """The best profiles for these directions."""

    def __init__(self, problem: Problem, directions: Array) -> None:
        self.problem, self.directions = problem, directions
        (n, dim), m, degrees = problem.points.shape, len(directions), len(problem.penalties)
        self.reaches = problem.domain.reach(directions)
        self.t = np.clip(problem.points @ directions.T / self.reaches, -1, 1)
        self.size = m * degrees + dim + 1
        design = np.zeros((n + m * degrees, self.size), order="F")
        design[:n, : m * degrees] = chebyshev.chebvander(self.t, degrees + 1)[..., 2:].reshape(
            n, -1
        )
        design[:n, m * degrees : -1], design[:n, -1] = problem.points, 1
        np.fill_diagonal(design[n:], np.tile(problem.penalties, m))
        self.reflections, self.r = scipy.linalg.qr(design, True, mode="raw", check_finite=False)
        explained, self.left = np.split(self._turned(problem.values[:, None])[:, 0], [self.size])
        self.series, self.affine = self._unpacked(scipy.linalg.solve_triangular(self.r, explained))
        self.deviation = float(np.linalg.norm(self.left)) / (n - self.size) ** 0.5

    def _turned(self, columns: Array) -> Array:
        columns = np.pad(columns, ((0, len(self.reflections[0]) - len(columns)), (0, 0)))
        return lapack.dormqr("L", "T", *self.reflections, columns, 64 * (columns.shape[1] + 65))[0]

    def _unpacked(self, unknowns: Array) -> tuple[Array, Array]:
        m, dim = self.directions.shape
        series, affine = np.split(unknowns, [-dim - 1])
        return np.pad(series.reshape(m, -1), ((0, 0), (2, 0))), affine

    def jacobian(self, series: Array) -> tuple[Array, Array, Array]:
        """The SVD of what turns do to the residual. Its right factor is (rank, m, d)."""
        slopes = chebyshev.chebval(self.t, chebyshev.chebder(series.T), tensor=False) / self.reaches
        across = np.linalg.svd(self.directions[:, None])[2][:, 1:]
        columns = slopes[..., None] * np.einsum("nd,mkd->nmk", self.problem.points, across)
        projected = self._turned(columns.reshape(len(columns), -1))[self.size :]
        u, sizes, rows = scipy.linalg.svd(projected, full_matrices=False, lapack_driver="gesvd")
        moves = np.einsum("rmk,mkd->rmd", rows.reshape(-1, *across.shape[:2]), across)
        return u, np.maximum(sizes, 1e-16 * sizes[0] + 1e-100), moves

    def errors(self) -> Array:
        spreads = self.deviation * np.linalg.norm(lapack.dtrtri(self.r)[0], axis=1)
        significant = np.abs(self.series) > _SIGNIFICANT * self._unpacked(spreads)[0]
        _, sizes, moves = self.jacobian(self.series * significant)
        return self.deviation * np.linalg.norm(moves / sizes[:, None, None], axis=(0, 2))


def _descend(here: _Projection) -> _Projection | None:
    """Levenberg–Marquardt. None once a step has nothing to gain beyond the noise."""
    u, sizes, moves = here.jacobian(here.series)
    parts = u.T @ here.left
    if np.linalg.norm(parts) < here.deviation:
        return None
    for damping in (0.0, *np.geomspace(sizes[-1], sizes[0], 6)):
        step = np.tensordot(parts * sizes / (sizes**2 + damping**2), moves, 1)
        if (longest := np.linalg.norm(step, axis=1).max()) < 1e-14:
            break
        for share in (1, 0.25)[: 1 + (not damping)]:
            turn = share * min(1, _LONGEST_TURN / longest) * step
            trial = _Projection(here.problem, unit_rows(here.directions + turn))
            if trial.deviation < here.deviation:
                return trial
        if longest < 1e-10:
            break
    return None


def refine_densely(problem: Problem, directions: Array) -> Solution:
    here = _Projection(problem, directions)
    flops = 2.0 * len(problem.points) * (here.size + directions.size) ** 2
    for _ in range(int(np.clip(_FLOPS / flops, _FEWEST_ROUNDS, _MOST_ROUNDS))):
        if (better := _descend(here)) is None:
            break
        moved, here = float(rms(better.directions - here.directions)), better
        if moved < 1e-11:
            break
    return Solution(here.directions, here.series, here.affine, here.errors())
