"""Refine a wide network, which has no dual basis, by fitting all of its ridges jointly.

A small one is fitted to values, profiles and all. For a large one the gradient stands in for
several outputs: it is Σ gᵢ′(aᵢ·x) aᵢ. Its refinement alternates with the profiles' from lines.
"""

from dataclasses import dataclass, replace

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._methods.method import State
from ridgedask._methods.width import MANY
from ridgedask._model.profile import Splines, evaluate
from ridgedask._model.ridge_sum import RidgeSum
from ridgedask._profiles.affine import with_affine_part
from ridgedask._profiles.lines import Lines, splines_from_series
from ridgedask._refinement import dense, values
from ridgedask._refinement.joint import refine_layer
from ridgedask._refinement.layer import Data, Layer, step_flops
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._sampling.frame import Frame
from ridgedask._sampling.stencil import axis_job, base_points, gradients_job, values_at
from ridgedask._sampling.steps import LONGEST_STEP
from ridgedask._targets.target import batch_size
from ridgedask._verdict.fresh_queries import n_outer, outer_points

# Unknowns up to which the whole Jacobian is affordable: a few seconds and 300 MB a round.
_DENSE = 2500
# No ridge's coefficient is likely to be more than this many times the lines' of that degree.
_LIKELY = 30.0
_ALTERNATIONS = 10
# Closer neighbours than this trade turns for changes of their profiles, which a bootstrap with
# fixed profiles does not see.
_APART = 0.5
# A search's standard error over the angle of the space, most of which no rank-1 matrix can follow.
_OF_THE_SPACE = 0.1


@dataclass(frozen=True)
class Refined:
    model: RidgeSum
    errors: Array  # (m,) standard errors of the directions
    own: float  # the misfit that noise leaves through the model's errors


@dataclass(frozen=True)
class _Round:
    directions: Array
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


def with_profiles(run: Run, state: State, lines: Lines, directions: Array) -> RidgeSum:
    dim = directions.shape[1]
    with run.stage("profiles"):
        model = RidgeSum(directions, lines.profiles(run, directions), np.zeros(dim), 0.0)
        return with_affine_part(run, state.target, model)


def _from_values(run: Run, state: State, lines: Lines) -> Refined:
    start, domain, rng = state.found.directions, state.target.domain, run.rng("wide")
    (m, dim), degree = start.shape, lines.degree
    n, each = cost(m, m, dim, degree, False)[0], 3 * degree // 2
    shares = np.tile(np.cos(np.pi * (np.arange(each) + 0.5) / each), m)[:, None]
    points = base_points(domain, state.probe, rng, n, state.active.basis)
    points[-100:] = domain.sample(rng, 100)
    along = shares * np.repeat(domain.extreme(start), each, axis=0)
    points[: m * each] = along + (1 - np.abs(shares)) * domain.sample(rng, m * each)
    if state.active.basis is not None:  # the directions' errors point out of their span too
        points[m * each :: 2] = domain.sample(rng, len(points[m * each :: 2]))
    sizes = np.maximum.accumulate(rms(lines.series, axis=0)[:1:-1])[::-1]
    sizes = np.pad(sizes, (0, degree - 1 - len(sizes)), "edge")
    noise = max(state.probe.noise, 1e-14 * sizes[0])
    with run.stage("refine"):
        observed = values_at(run, f"refine-{digest(points)}", state.target, points)
        problem = dense.Problem(domain, points, observed, noise / (_LIKELY * sizes + noise))
        fit = run.steps.remember(
            "refine-dense", dense.Solution, lambda: dense.refine_densely(problem, start), observed
        )
    profiles = splines_from_series(fit.series, domain.reach(fit.directions))
    model = RidgeSum(fit.directions, profiles, fit.affine[:-1], float(fit.affine[-1]))
    return Refined(model, fit.errors, state.probe.noise)


class _Gradients:
    """Of f at fixed points. Without an oracle they are the model's, plus long central differences
    of f − model: those have no truncation error once the model is right, and little noise."""

    def __init__(self, run: Run, state: State) -> None:
        target, probe, rng = state.target, state.probe, run.rng("wide")
        (m, dim), self.run, self.rank = state.found.directions.shape, run, state.active.rank
        inner = base_points(
            target.domain, probe, rng, _n_gradients(m, self.rank), state.active.basis
        )
        self.points = np.vstack([inner, outer_points(target.domain, rng, state.found.directions)])
        if probe.gradient_noise is not None:
            self.step, self.noise = 0.0, probe.gradient_noise
            job = gradients_job(f"refine-{digest(self.points)}", target, self.points)
            self.table = run.steps.fill(job).read()
        else:
            self.step = min(LONGEST_STEP, probe.within(self.rank, dim).length_scale / 2)
            self.points *= 1 - self.step
            frame, self.noise = Frame(None, np.full(dim, self.step)), probe.noise / self.step
            job = axis_job(f"refine-{digest(self.points)}", target, frame, self.points, True)
            self.table = np.subtract(*np.hsplit(run.steps.fill(job).read(), 2)) / (2 * self.step)

    def given(self, model: RidgeSum) -> Array:
        if not self.step:
            return self.table
        dim = self.points.shape[1]

        def truncation(points: Array) -> Array:
            t = points @ model.directions.T
            ridges = zip(model.profiles, t.T[..., None], self.step * model.directions, strict=True)
            changes = sum(evaluate(g, s + moves) - evaluate(g, s - moves) for g, s, moves in ridges)
            return changes / (2 * self.step) - Splines(model.profiles)(t, 1) @ model.directions

        shares = np.array_split(self.points, -(-len(self.points) * dim // (8 * batch_size(dim))))
        return self.table - np.vstack(self.run.map(truncation, [s for s in shares if len(s)]))

    def round(self, model: RidgeSum, tolerance: float) -> _Round:
        """Each direction is found twice, as inner and as outer weights."""
        start = model.directions
        basis = np.linalg.svd(start, full_matrices=False)[2][: self.rank]
        spread = 1 / float(rms(x := self.points @ basis.T))
        x, y = np.column_stack([spread * x, np.ones(len(x))]), self.given(model)
        # The fit never leaves the span of these rows, and holds squares of the outputs' number.
        few = len(start) + len(y) < y.shape[1]
        outputs = np.linalg.qr(np.vstack([start, y]).T)[0] if few else np.eye(y.shape[1])
        y = y @ outputs
        flops = step_flops(len(x), len(start), 1, self.rank, y.shape[1])
        data = Data.from_tables(self.run.crew(flops), x, y, flops)
        inner = np.pad(start @ basis.T / spread, ((0, 0), (0, 1)))
        layer = Layer(inner[None], start @ outputs, Splines(model.profiles, order=1))
        goal = tolerance * float(rms(y - y.mean(axis=0)))
        end = refine_layer(data, layer, goal, self.run.rng("bootstrap"))
        outer, inner = unit_rows(end.layer.outer @ outputs.T), unit_rows(end.layer.inner[0, :, :-1])
        apart = (inner - outer @ basis.T) @ basis / 2
        errors = np.maximum(end.errors, np.linalg.norm(apart, axis=1))
        return _Round(unit_rows(outer + apart), errors, end.misfit)


def _crowding(directions: Array) -> Array:
    cosines = np.abs(directions @ directions.T) - np.eye(len(directions))
    return np.maximum(1, _APART / np.sqrt(np.maximum(2 - 2 * cosines.max(axis=1), 1e-30)))


def _is_beyond_refining(state: State, lines: Lines) -> bool:
    """Sharp profiles that were cut short can be less exact than the directions already are."""
    blur = (
        lines.truncation * lines.degree**2 / float(np.abs(lines.series[:, 2:]).max(axis=1).mean())
    )
    coarse = len(state.found.directions) >= MANY and not lines.noise
    return state.found.complete and coarse and state.found.error < blur


def _as_found(run: Run, state: State, lines: Lines) -> Refined:
    directions = state.found.directions
    errors = _OF_THE_SPACE * state.found.error * _crowding(directions)
    with run.stage("profiles"):
        own = lines.error_of_profiles(run, directions)
    return Refined(with_profiles(run, state, lines, directions), errors, own)


def _from_gradients(run: Run, state: State, lines: Lines) -> Refined:
    with run.stage("refine"):
        gradients = _Gradients(run, state)
    directions, before = state.found.directions, np.inf
    m, dim = directions.shape
    for _ in range(_ALTERNATIONS):
        with run.stage("profiles"):
            model = RidgeSum(directions, lines.profiles(run, directions), np.zeros(dim), 0.0)
        with run.stage("refine"):
            last = run.steps.remember(
                f"refine-joint-{digest(directions)}",
                _Round,
                lambda model=model: gradients.round(model, lines.tolerance),  # type: ignore[misc]
                gradients.table[-1],
            )
        moves = np.linalg.norm(last.directions - directions, axis=1)
        if last.misfit > 0.7 * before or np.median(moves) < 10 * lines.tolerance:
            break
        directions, before = last.directions, last.misfit
    # The last round only measures the directions that the profiles belong to.
    errors = np.hypot(last.errors, moves) * _crowding(directions)
    length = float(rms(gradients.points)) * dim**0.5
    drift = 3 * gradients.noise * length * (m / len(gradients.points)) ** 0.5
    with run.stage("profiles"):
        model = with_affine_part(run, state.target, model)
        own = [drift, state.probe.noise * length, lines.error_of_profiles(run, directions)]
    return Refined(model, errors, float(np.linalg.norm(own)))


def refine(run: Run, state: State, lines: Lines) -> Refined:
    m, dim = state.found.directions.shape
    with run.stage("refine"):
        run.limits.require_memory(driver=memory(m, state.active.rank, dim, lines.degree))
    if dense.n_unknowns(m, dim, lines.degree) <= _DENSE:
        return _from_values(run, state, lines)
    return (_as_found if _is_beyond_refining(state, lines) else _from_gradients)(run, state, lines)


def measured_against(refined: Refined, plain: RidgeSum, points: Array) -> Refined:
    """The ``plain`` model, with the errors that its refinement has shown."""
    errors = refined.errors + np.linalg.norm(plain.directions - refined.model.directions, axis=1)
    own = refined.own + float(rms(plain.predict(points) - refined.model.predict(points)))
    return replace(refined, model=plain, errors=errors, own=own)
