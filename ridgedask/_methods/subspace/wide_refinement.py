"""Fit a wide network's directions jointly: to values with splines, or to gradients.

The gradient stands in for several outputs: it is Σ gᵢ′(aᵢ·x) aᵢ.
"""

from dataclasses import dataclass, replace

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._methods.continuation import CAUTION
from ridgedask._methods.method import Problem
from ridgedask._model.layer import Layer, with_ones
from ridgedask._profiles.affine import with_affine_part
from ridgedask._profiles.lines import Lines, splines_from_series
from ridgedask._refinement import dense, values
from ridgedask._refinement.data import Data, step_flops
from ridgedask._refinement.joint import refine_layer
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._sampling.frame import Frame
from ridgedask._sampling.gradients import ActiveSubspace
from ridgedask._sampling.stencil import (
    axis_job,
    base_points,
    gradients_job,
    n_outer,
    outer_points,
    values_at,
)
from ridgedask._sampling.steps import LONGEST_STEP
from ridgedask._targets.target import batch_size
from ridgedask._verdict.claim import Claim

# Unknowns up to which the whole Jacobian is affordable: a few seconds and 300 MB a round.
_DENSE = 2500
# No ridge's coefficient is likely to be more than this many times the lines' of that degree.
_LIKELY = 30.0
_ALTERNATIONS = 10
# A misfit of the gradients below this share of their variation is not worth another round.
_GOAL = 3e-12
# Closer neighbours than this trade turns for changes of their profiles, which a bootstrap with
# fixed profiles does not see.
_APART = 0.5


@dataclass(frozen=True)
class _Round:
    inner: Array
    outer: Array
    errors: Array
    misfit: float


def _n_gradients(m: int, k: int) -> int:
    return values.n_points(m, 1, k, k) // 2


def cost(m: int, k: int, dim: int, degree: int, oracle: bool) -> tuple[int, int]:
    """Values and gradients."""
    if (unknowns := dense.n_unknowns(m, dim, degree)) <= _DENSE:
        return 3 * m * degree // 2 + unknowns + 100, 0
    n = _n_gradients(m, k) + n_outer(m)
    return (0, n) if oracle else (2 * dim * n, 0)


def memory(m: int, k: int, dim: int, degree: int) -> int:
    if (unknowns := dense.n_unknowns(m, dim, degree)) <= _DENSE:
        return 8 * 12 * unknowns**2
    return values.memory(_n_gradients(m, k) + n_outer(m), m, 1, k, dim)


def _from_values(
    run: Run, problem: Problem, active: ActiveSubspace, lines: Lines, start: Array
) -> Claim:
    domain, probe, rng = problem.target.domain, problem.probe, run.rng("wide")
    (m, dim), degree = start.shape, lines.degree
    n, each = cost(m, m, dim, degree, False)[0], 3 * degree // 2
    shares = np.tile(np.cos(np.pi * (np.arange(each) + 0.5) / each), m)[:, None]
    points = base_points(domain, probe, rng, n, active.basis)
    points[-100:] = domain.sample(rng, 100)
    along = shares * np.repeat(domain.extreme(start), each, axis=0)
    points[: m * each] = along + (1 - np.abs(shares)) * domain.sample(rng, m * each)
    if active.basis is not None:  # the directions' errors point out of their span too
        points[m * each :: 2] = domain.sample(rng, len(points[m * each :: 2]))
    sizes = np.maximum.accumulate(rms(lines.series, axis=0)[:1:-1])[::-1]
    sizes = np.pad(sizes, (0, degree - 1 - len(sizes)), "edge")
    noise = max(probe.noise, 1e-14 * sizes[0])
    with run.stage("refine"):
        observed = values_at(run, f"refine-{digest(points)}", problem.target, points)
        task = dense.Problem(domain, points, observed, noise / (_LIKELY * sizes + noise))
        fit = run.steps.remember(
            "refine-dense", dense.Solution, lambda: dense.refine_densely(task, start), observed
        )
    splines = splines_from_series(fit.series, domain.reach(fit.directions))
    layer = replace(Layer.of_splines(fit.directions, splines), affine=fit.affine[:, None])
    return Claim(layer, fit.errors, problem.facts.noise)


def _gradient_layer(layer: Layer) -> Layer:
    return Layer.of(layer.inner, layer.outer * layer.inner[0, :, :-1], layer.curves.derivative())


class Gradients:
    """Of f at fixed points. Without an oracle they are the model's, plus long central differences
    of f − model: those have no truncation error once the model is right, and little noise."""

    def __init__(self, run: Run, problem: Problem, active: ActiveSubspace, start: Array) -> None:
        target, probe, rng = problem.target, problem.probe, run.rng("wide")
        (m, dim), self.run, self.problem, self.rank = start.shape, run, problem, active.rank
        inner = base_points(target.domain, probe, rng, _n_gradients(m, self.rank), active.basis)
        self.points = np.vstack([inner, outer_points(target.domain, rng, start)])
        name = f"refine-{digest(self.points)}"
        with run.stage("refine"):
            run.limits.require_memory(driver=values.memory(len(self.points), m, 1, self.rank, dim))
            if probe.gradient_noise is not None:
                self.step, self.noise = 0.0, probe.gradient_noise
                self.table = run.steps.fill(gradients_job(name, target, self.points)).read()
            else:
                self.step = min(LONGEST_STEP, probe.within(self.rank, dim).length_scale / 2)
                self.points *= 1 - self.step
                frame, self.noise = Frame(None, np.full(dim, self.step)), probe.noise / self.step
                table = run.steps.fill(axis_job(name, target, frame, self.points, True)).read()
                self.table = np.subtract(*np.hsplit(table, 2)) / (2 * self.step)
        self.goal = _GOAL * float(rms(self.table - self.table.mean(axis=0)))

    def _given(self, layer: Layer) -> Array:
        if not self.step:
            return self.table

        def truncation(points: Array) -> Array:
            t, moves = with_ones(points) @ layer.inner[0].T, self.step * layer.inner[0, :, :-1].T
            ahead, behind = (np.vstack(t[:, None] + way) for way in (moves, -moves))
            changes = (layer.curves(ahead) - layer.curves(behind)) @ layer.outer
            return changes.reshape(points.shape) / (2 * self.step) - _gradient_layer(layer)(points)

        height = max(1, batch_size(len(layer)) // layer.dim)
        flops = 1e3 * self.points.size * len(layer)
        shares = self.run.crew(flops).split(len(self.points), flops)

        def truncations(points: Array) -> Array:
            return np.vstack(
                [truncation(points[i : i + height]) for i in range(0, len(points), height)]
            )

        return self.table - np.vstack(self.run.map(truncations, [self.points[s] for s in shares]))

    def _fit(self, layer: Layer) -> _Round:
        """Each direction is found twice, as inner and as outer weights."""
        basis = np.linalg.svd(layer.directions, full_matrices=False)[2][: self.rank]
        spread = 1 / float(rms(x := self.points @ basis.T))
        x, y, start = with_ones(spread * x), self._given(layer), _gradient_layer(layer)
        # The fit never leaves the span of these rows, and holds squares of the outputs' number.
        few = len(layer) + len(y) < y.shape[1]
        outputs = np.linalg.qr(np.vstack([start.outer, y]).T)[0] if few else np.eye(y.shape[1])
        flops = step_flops(len(x), len(layer), 1, self.rank, outputs.shape[1])
        data = Data.from_tables(self.run.crew(flops), x, y @ outputs, flops)
        rows = np.column_stack([layer.inner[0, :, :-1] @ basis.T / spread, layer.inner[0, :, -1]])
        start = Layer.of(rows[None], start.outer @ outputs, start.curves)
        end = refine_layer(data, start, self.goal, self.noise, self.run.rng("bootstrap"))
        inner, outer = spread * end.layer.inner[0, :, :-1], end.layer.outer @ outputs.T
        lengths, gains = np.linalg.norm(inner, axis=1), np.vecdot(outer @ basis.T, inner)
        outer = unit_rows(outer) * np.sign(gains)[:, None]
        apart = (unit_rows(inner) - outer @ basis.T) @ basis / 2
        rows = np.column_stack(
            [lengths[:, None] * unit_rows(outer + apart), end.layer.inner[0, :, -1]]
        )
        errors = np.maximum(end.errors, np.linalg.norm(apart, axis=1))
        return _Round(rows[None], (gains / lengths**2)[:, None], errors, end.misfit)

    def round(self, layer: Layer) -> _Round:
        with self.run.stage("refine"):
            name = f"refine-joint-{digest(layer.inner)}"
            return self.run.steps.remember(name, _Round, lambda: self._fit(layer), self.table[-1])

    def slack(self, m: int, noise: float) -> float:
        """What errors of that size in the gradients leave in the values."""
        length = float(rms(self.points)) * self.points.shape[1] ** 0.5
        drift = 3 * noise * length * (m / len(self.points)) ** 0.5
        return float(np.hypot(drift, self.problem.probe.noise * length))

    def with_activation(self, layer: Layer) -> Claim | None:
        """None unless the neurons come to explain the gradients."""
        before, enough = np.inf, 2 * max(self.noise, self.goal, self.problem.facts.noise)
        while enough < before and (last := self.round(layer)).misfit < max(before / 2, enough):
            layer, before = Layer.of(last.inner, last.outer, layer.curves), last.misfit
        if before > enough:
            return None
        with self.run.stage("profiles"):
            layer = with_affine_part(self.run, self.problem.target, layer)
        return Claim(layer, CAUTION * last.errors, self.slack(len(layer), enough))


def _crowding(directions: Array) -> Array:
    cosines = np.abs(directions @ directions.T) - np.eye(len(directions))
    return np.maximum(1, _APART / np.sqrt(np.maximum(2 - 2 * cosines.max(axis=1), 1e-30)))


def with_splines(
    run: Run, problem: Problem, active: ActiveSubspace, lines: Lines, directions: Array
) -> Claim:
    """With standard errors. A large network's profiles and directions are found in turn."""
    m, dim = directions.shape
    with run.stage("refine"):
        run.limits.require_memory(driver=memory(m, active.rank, dim, lines.degree))
    if dense.n_unknowns(m, dim, lines.degree) <= _DENSE:
        return _from_values(run, problem, active, lines, directions)
    gradients, before = Gradients(run, problem, active, directions), np.inf
    for _ in range(_ALTERNATIONS):
        with run.stage("profiles"):
            layer = Layer.of_splines(directions, lines.profiles(run, directions))
        last = gradients.round(layer)
        moves = np.linalg.norm((turned := unit_rows(last.inner[0, :, :-1])) - directions, axis=1)
        if last.misfit > 0.7 * before or np.median(moves) < 10 * _GOAL:
            break
        directions, before = turned, last.misfit
    # The last round only measures the directions that the profiles belong to.
    errors = np.hypot(last.errors, moves) * _crowding(directions)
    with run.stage("profiles"):
        layer = with_affine_part(run, problem.target, layer)
        wrong = lines.error_of_profiles(run, layer.inner[0, :, :-1])
    return Claim(layer, errors, float(np.hypot(gradients.slack(m, gradients.noise), wrong)))
