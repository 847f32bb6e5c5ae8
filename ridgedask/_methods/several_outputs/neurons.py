"""The profiles, and the joint refinement of all terms on values of f.

If the slopes show a known activation, the terms are refined as its neurons, down to the noise.
Otherwise the profiles are splines from lines through the centre, and the two steps alternate.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ridgedask._errors import Unidentifiable
from ridgedask._linalg import Array
from ridgedask._linalg.directions import unit_rows
from ridgedask._methods.forecast import EIGH, ELEMENTWISE, Outlook, Work
from ridgedask._methods.several_outputs.ridges import draw_points, from_hessians
from ridgedask._methods.several_outputs.state import OutputsState, Ridges
from ridgedask._methods.shared_work import Planned, blocked_cholesky, by_crew, side_by_side
from ridgedask._model.activations import ACTIVATIONS
from ridgedask._model.profile import Arc, Profile, Splines
from ridgedask._model.ridge_sum import RidgeSum
from ridgedask._profiles.arcs import SMOOTH, Fit, Samples, fit_neurons
from ridgedask._profiles.lines import Lines
from ridgedask._refinement import values
from ridgedask._refinement.joint import refine_layer
from ridgedask._refinement.layer import Data, Layer, parts, step_flops
from ridgedask._runtime.crews import WORTH_SHARING
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._sampling.stencil import points_job, values_at

# The refinement stops at the first share of f's nonlinear part. Where a step is worth sharing among
# the workers, and every digit costs seconds, it stops at the second.
_GOAL, _GOAL_IF_LARGE = 1e-11, 1e-8
# The strongest neurons choose the activation. It must explain all but this share of their slopes,
# and its rivals are tried too if they come within the factor.
_JUDGES, _WORST_FIT, _RIVAL = 16, 0.05, 2.0
# Rounds of looking for neurons that are missing, and the points that each looks at.
_REPAIRS, _SUSPECTS = 6, 8
# A misfit within this factor of the noise leaves nothing to look for.
_EXPLAINED = 4.0
_ALTERNATIONS = 3
# What a forecast expects of Gauss–Newton: its rounds, and in how many it linearises afresh.
_ROUNDS, _LINEARISATIONS = 4, 2


@dataclass(frozen=True)
class _Activation:
    name: str

    def __call__(self, t: Array, nu: int) -> Array:
        return ACTIVATIONS[self.name][nu](t)

    def profile(self, i: int, gain: float, scale: float, shift: float, reach: float) -> Profile:
        return Arc(self.name, gain, scale, shift, -reach, reach)


@dataclass(frozen=True)
class _Stored:
    inner: Array
    outer: Array
    misfit: float
    errors: Array


@dataclass(frozen=True)
class _Attempt:
    layer: Layer
    data: Data
    misfit: float
    errors: Array


def _inputs(z: Array, spread: float) -> Array:
    return np.column_stack([spread * z, np.ones(len(z))])


class _Refiner:
    """Layers act on x = (spread·z, 1), whose entries have about unit variance."""

    def __init__(self, run: Run, state: OutputsState) -> None:
        self.run, self.state, self.domain = run, state, state.target.domain
        (m, size, dim), outer = state.ridges.planes.shape, state.ridges.outer
        sizes = np.linalg.eigvalsh(outer.T @ outer)
        n = values.n_points(m, size, dim, int(np.sum(sizes > 1e-4 * sizes[-1])))
        self.point_flops = step_flops(1, m, size, dim, outer.shape[1])
        self.large = n * self.point_flops > WORTH_SHARING
        with run.stage("refine"):
            needed = values.memory(n, m, size, dim, outer.shape[1])
            run.limits.require_memory(**{"workers" if self.large else "driver": needed})
            self.crew = run.crew(n * self.point_flops)
            points = draw_points(run, state, "values", n)
            self.spread = points.size**0.5 / float(np.linalg.norm(points))
            self.data = self.sample("values", points)
            nonlinear = self.data.without_affine(self.data.y).misfit
        state.goal = self.goal = (_GOAL_IF_LARGE if self.large else _GOAL) * nonlinear
        self.enough = _EXPLAINED * max(state.ladder.noise, self.goal)

    def x(self, z: Array) -> Array:
        return _inputs(z, self.spread)

    def sample(self, name: str, points: Array) -> Data:
        steps, target, crew = self.run.steps, self.state.target, self.crew
        job = points_job(name, target, points)
        z = steps.put(f"{name}-points", points, job.tile[0])
        y = steps.fill(replace(job, kernel=lambda rows, _: target.values(z.read(rows))))
        cuts = parts(crew, len(points), len(points) * self.point_flops)
        xs = crew.deal(*(crew.do(_inputs, crew.do(z.read, rows), self.spread) for rows in cuts))
        ys = crew.deal(*(crew.do(y.read, rows) for rows in cuts))
        return Data.of(crew, xs, ys, [rows.stop - rows.start for rows in cuts])

    def query(self, name: str, points: Array) -> Array:
        return values_at(self.run, f"{name}-{digest(points)}", self.state.target, points)

    def neurons(self, name: str, planes: Array, outer: Array, fit: Fit) -> Layer:
        def row(weights: Array) -> Array:
            return np.column_stack(
                [(weights[:, None, :-1] @ planes)[:, 0] / self.spread, weights[:, -1]]
            )

        if planes.shape[1] == 1:
            return Layer(row(fit.inner)[None], fit.linear * outer, _Activation(name))
        gains = np.linalg.norm(fit.linear, axis=1, keepdims=True) + 1e-300
        return Layer(
            np.stack([row(fit.inner), row(fit.linear / gains)]), gains * outer, _Activation(name)
        )

    def refine(self, layer: Layer, data: Data) -> _Attempt:
        def compute() -> _Stored:
            end = refine_layer(data, layer, self.goal, self.run.rng("bootstrap"))
            return _Stored(end.layer.inner, end.layer.outer, end.misfit, end.errors)

        with self.run.stage("refine"):
            first, last = (
                data.rows(data.x, np.array([0])),
                data.rows(data.y, np.array([len(data) - 1])),
            )
            name = f"joint-{digest(layer.inner, layer.hidden(first))}"
            end = self.run.steps.remember(name, _Stored, compute, (len(data), first.size), last)
        return _Attempt(
            replace(layer, inner=end.inner, outer=end.outer), data, end.misfit, end.errors
        )

    def aimed(self, layer: Layer, data: Data) -> Data:
        """With more points where the neurons bend that uniform points seldom show bent."""
        rare = layer.inner[0, values.rarely_bent(layer, data)]
        # A smooth neuron also shows in its tail, and aiming at a crowd would multiply the work.
        crowd = self.large and self.state.ladder.smooth and len(rare) > self.domain.dim
        if crowd or not len(rare):
            return data
        rng = self.run.rng("aimed", len(data))
        points = values.aimed_points(self.domain, rng, rare[:, :-1] * self.spread, rare[:, -1])
        return data.joined(self.sample(f"aimed-{digest(points)}", points))

    def missed(self, attempt: _Attempt, name: str) -> Layer | None:
        """Neurons that explain the largest residuals."""
        layer, data, length = attempt.layer, attempt.data, self.state.ladder.length
        residual = data.residual(layer)
        affine = residual.affine

        def residual_at(what: str, z: Array) -> Array:
            return self.query(f"missed-{what}", z) - layer.predict(self.x(z)) - self.x(z) @ affine

        worst = (
            data.rows(data.x, values.worst_rows(data, residual, _SUSPECTS))[:, :-1] / self.spread
        )
        with self.run.stage("refine"):
            directions, outer, points = values.missed_ridges(
                residual_at, (1 - 2 * length) * worst, length
            )
            if not len(points):
                return None
            ahead, behind = (
                self.domain.room(points, directions),
                self.domain.room(points, -directions),
            )
            moves = np.linspace(length - behind, ahead - length, 97).T
            lines = points[:, None] + moves[..., None] * directions[:, None]
            steps = np.multiply.outer([length, -length], directions)[:, :, None]
            table = residual_at("lines", (lines + steps).reshape(-1, self.domain.dim))
        changes = np.subtract(*table.reshape(2, *moves.shape, -1)) @ outer[..., None]
        y = self.spread * lines @ directions[..., None]
        fit = fit_neurons(name, Samples(y, changes / (2 * length * self.spread)))
        new, good = (
            self.neurons(name, self.spread * directions[:, None], outer, fit),
            fit.misfit < 0.5,
        )
        return replace(new, inner=new.inner[:, good], outer=new.outer[good]) if good.any() else None

    def pruned(self, attempt: _Attempt) -> _Attempt:
        """Without the neurons that f can do without. They would stall the others."""
        layer, data = attempt.layer, attempt.data
        spare = values.spare_neurons(layer, data, attempt.errors, max(attempt.misfit, self.goal))
        if not 0 < spare.sum() < len(spare):
            return attempt
        rest = replace(layer, inner=layer.inner[:, ~spare], outer=layer.outer[~spare])
        fewer = self.refine(rest, data)
        return (
            self.pruned(fewer) if fewer.misfit <= max(1.2 * attempt.misfit, self.goal) else attempt
        )

    def as_neurons(self, name: str, layer: Layer) -> _Attempt:
        with self.run.stage("refine"):
            self.data = self.aimed(layer, self.data)
        best = self.pruned(self.refine(layer, self.data))
        for _ in range(_REPAIRS if len(layer.inner) == 1 else 0):
            if best.misfit <= self.enough or (new := self.missed(best, name)) is None:
                break
            inner = np.concatenate([best.layer.inner, new.inner], axis=1)
            layer = Layer(inner, np.vstack([best.layer.outer, new.outer]), new.curves)
            with self.run.stage("refine"):
                data = self.aimed(layer, best.data)
            attempt = self.pruned(self.refine(layer, data))
            if attempt.misfit > 0.9 * best.misfit:
                break
            best = attempt
        return best

    def as_splines(self, ridges: Ridges) -> Iterator[tuple[Layer, _Attempt]]:
        directions, outer = unit_rows(ridges.planes[:, 0]), ridges.outer
        with self.run.stage("profiles"):
            lines = Lines.sample(
                self.run, self.state.target, self.state.ladder.noise, directions, outer
            )
        first = None
        for _ in range(_ALTERNATIONS):
            with self.run.stage("profiles"):
                curves = Splines(lines.profiles(self.run, directions, outer))
            layer = Layer(np.pad(directions / self.spread, ((0, 0), (0, 1)))[None], outer, curves)
            yield (first := first or layer), (attempt := self.refine(layer, self.data))
            directions, outer = (
                unit_rows(attempt.layer.inner[0, :, :-1]),
                unit_rows(attempt.layer.outer),
            )

    def model(self, layer: Layer, data: Data) -> RidgeSum:
        rows, gains = (
            self.spread * layer.inner[:, :, :-1],
            np.linalg.norm(layer.outer, axis=1) + 1e-300,
        )
        lengths, affine = np.linalg.norm(rows, axis=2), data.residual(layer).affine
        rows, shifts, outer = (
            rows / lengths[..., None],
            layer.inner[:, :, -1],
            layer.outer / gains[:, None],
        )
        gate = (rows[1], shifts[1] / lengths[1]) if len(rows) == 2 else ()
        arcs = zip(
            gains * lengths[1:].prod(axis=0),
            lengths[0],
            shifts[0],
            self.domain.reach(rows[0]),
            strict=True,
        )
        profiles = tuple(layer.curves.profile(i, *map(float, arc)) for i, arc in enumerate(arcs))  # type: ignore[attr-defined]
        return RidgeSum(rows[0], profiles, self.spread * affine[:-1].T, affine[-1], outer, *gate)


def _activations(run: Run, state: OutputsState) -> list[str]:
    """Those that the strongest neurons' slopes allow, best first."""
    samples = state.ridges.samples
    names = [*SMOOTH, *["relu"] * (samples.y.shape[2] - 1)] if state.ladder.smooth else ["relu"]
    judges = samples[np.argsort(-samples.observed.std(axis=1).sum(axis=1))[:_JUDGES]]
    fits = run.map(partial(fit_neurons, samples=judges), names)
    misfits = {
        name: float(np.quantile(fit.misfit, 0.7)) for name, fit in zip(names, fits, strict=True)
    }
    if "relu" in misfits:  # which is otherwise rivalled by a softplus that is all but a kink
        misfits["relu"] /= _RIVAL
    worst = min(max(_WORST_FIT, state.ridges.error), _RIVAL * min(misfits.values()))
    return [name for name in sorted(names, key=misfits.__getitem__) if misfits[name] <= worst][:2]


def _attempts(run: Run, state: OutputsState, refiner: _Refiner) -> Iterator[tuple[Layer, _Attempt]]:
    """Each layer before and after its refinement, the likeliest kind of profile first."""
    ridges = state.ridges
    with run.stage("profiles"):
        names = _activations(run, state)
    for name in names:
        with run.stage("profiles"):
            few = ridges.samples if name == "relu" else ridges.samples.thinned()
            shares = np.array_split(np.arange(len(few.y)), -(-len(few.y) // 256))
            fits = run.map(partial(fit_neurons, name), [few[share] for share in shares])
        fit = Fit(*map(np.concatenate, zip(*(vars(part).values() for part in fits), strict=True)))
        layer = refiner.neurons(name, ridges.planes, ridges.outer, fit)
        yield layer, refiner.as_neurons(name, layer)
    if ridges.planes.shape[1] == 1 and (not names or (state.ladder.smooth and not ridges.n_lost)):
        yield from refiner.as_splines(ridges)


def find(run: Run, state: OutputsState) -> None:
    refiner, tried = _Refiner(run, state), []
    for pair in _attempts(run, state, refiner):
        tried.append(pair)
        if pair[1].misfit <= refiner.enough:
            break
    if not tried:
        if not state.curved or state.ridges.planes.shape[0] > 4 * state.settings.dim:
            raise Unidentifiable(
                "The terms come in pairs that share their outer weights, as in a gated block, but "
                f"no gate of ReLU or of {', '.join(SMOOTH)} fits them."
            )
        state.ridges = from_hessians(run, state)  # pairs of plain ridges with one w, then
        return find(run, state)
    rough, best = min(tried, key=lambda pair: pair[1].misfit)
    layer, state.errors = best.layer, best.errors
    # What the model lacks pulls all the refined terms aside, but left the decomposition's alone.
    if best.misfit > refiner.enough and np.median(best.errors) > state.ridges.error:
        layer, state.errors = rough, np.full(len(rough.outer), state.ridges.error)
    if (n_lost := state.ridges.n_lost - len(layer.outer) + len(rough.outer)) > 0:
        found = len(layer.outer)
        state.remarks.append(f"The searches found {found:,} of {found + n_lost:,} ridges.")
    with run.stage("refine"):
        state.model = refiner.model(layer, best.data)
    return None


def forecast(outlook: Outlook) -> dict[str, Work]:
    m, dim, p = outlook.m, outlook.settings.dim, outlook.n_outputs
    n = values.n_points(m, 1, dim, min(m, p))
    steps = max(30, 2 * dim * m // p**2)  # of conjugate gradients, in float32
    step, weights, workers = step_flops(n, m, 1, dim, p), m * (dim + p), outlook.capacity.workers
    pieces = len(parts(Planned(outlook), n, step))
    flops = steps * step / 2 + _ROUNDS * 2.0 * n * (weights + 2 * dim * p)
    flops += _LINEARISATIONS * n * m * (1.5 * m + 4 * dim)
    # In a step the weights go to every worker, and each part returns sums of their size.
    exchanged = (steps + 2 * _ROUNDS) * 4 * weights * (2 * min(workers, pieces) + pieces)
    solving = side_by_side(flops, pieces) + Work(
        flops=steps * 1.0 * m * m * (dim + 2 * p),
        entries=30 * n * m,
        read=8 * n * (dim + p),
        lone_flops=steps * 10.0 * ELEMENTWISE * weights,
        driver_flops=(1 + _LINEARISATIONS) * EIGH * p**3 + _ROUNDS * (3.0 * p + 2 * m) * p * p,
        driver_entries=40 * _ROUNDS * weights,
        graphs=2 * steps + 8 * _ROUNDS,
        gathered=_ROUNDS * 20 * weights,
        exchanged=exchanged + _LINEARISATIONS * 3 * m * m * pieces,
        held=values.memory(n, m, 1, dim, p) + 8 * n * m,
        copied=48 * weights,
        task_memory=12 * (n // pieces) * m + 8 * weights,
        driver_memory=8 * (8 * weights + 4 * p * p + 3 * n * dim),
    )
    solving = sum(2 * _LINEARISATIONS * [blocked_cholesky(outlook, m)], solving)
    sampling = Work(n, written=8 * n * p, driver_written=8 * n * dim, read=8 * n * dim, graphs=1)
    return {
        "refine": sampling + by_crew(step, solving),
        "profiles": Work(entries=1e5 * (m + 5 * _JUDGES), gathered=2**12 * m),
    }
