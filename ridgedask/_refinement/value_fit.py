"""The joint fit of a layer to values of f: where to take them, and when it is done."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._linalg.formats import is_half
from ridgedask._model.layer import Layer, with_ones
from ridgedask._probe.facts import Facts
from ridgedask._probe.norms import FOR_EACH_OUTPUT, ellipsoid
from ridgedask._refinement import values
from ridgedask._refinement.data import Data, Refined, parts, step_flops
from ridgedask._refinement.joint import EXPLAINED, refine_layer
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._sampling.stencil import base_points, outer_points, points_job
from ridgedask._targets.target import Target

# As shares of f's nonlinear part: a misfit that is not worth more rounds of conjugate gradients, at
# seconds for each digit; and what rounding leaves, if a step takes fewer flops than the last.
GOAL, _ROUNDING, CHEAP_STEP = 1e-8, 1e-11, 2e8
# A smooth neuron that seldom bends gets points at its bend if its error is this many times the
# usual one, and above the second figure.
LAGGING, _WORTH_AIMING = 30.0, 1e-6
_RECENTRINGS = 3
COARSE_VALUES = 4  # times as many in half precision, where only their number brings errors down
_MOST_DRAWS = 4  # to replace saturated points
_EVEN = 4.0  # logits whose blurs are within this factor count as equally good


@dataclass(frozen=True)
class _Weights:
    inner: Array
    outer: Array


@dataclass(frozen=True)
class _Stored(_Weights):
    affine: Array
    misfit: float
    errors: Array


def _inputs(z: Array, spread: float) -> Array:
    return with_ones(spread * z)


class ValueFit:
    """Layers come and go in the target's coordinates z. The data are x = (spread·z, 1), whose
    entries have about unit variance."""

    def __init__(
        self, run: Run, target: Target, facts: Facts, like: Layer, calm: Array | None = None
    ) -> None:
        """For layers of that shape. If f saturates, it does not near the point ``calm``."""
        self.run, self.target, self.facts, self.domain = run, target, facts, target.domain
        (size, m, _), dim, p = like.inner.shape, like.dim, like.n_outputs
        sizes = np.linalg.svd(unit_rows(like.outer[:: 1 + m // (4 * p)] + 1e-300), compute_uv=False)
        n = values.n_points(m, size, dim, int(np.sum(sizes > 1e-2 * sizes[0])))
        self._point_flops = step_flops(1, m, size, dim, p)
        self._memory = values.memory(n, m, size, dim, p)
        self._n, self._calm, self._data = n, calm, list[Data]()
        self.spread = 1 / float(np.std(self.domain.sample(run.rng("spread"), 64)))
        self.coarse, self.few = is_half(facts.precision), n * self._point_flops < 10 * CHEAP_STEP
        self.shift = np.zeros(p)  # of the values, where a norm's bias has been corrected
        self.cheap = n * self._point_flops < CHEAP_STEP

    @cached_property
    def goal(self) -> float:
        """The misfit that is enough. The first values are taken for it."""
        with self.run.stage("refine"):
            self.run.limits.require_memory(workers=self._memory)
            self._crew = self.run.crew(self._n * self._point_flops)
            paid = self.facts.paid
            n = max(self._n // 4, self._n - len(paid[0])) if paid else self._n
            for draw in range(_MOST_DRAWS):
                if not self._data or len(self._data[0]) < 0.9 * n:
                    self._sample("values" + "+" * draw, self._draw(draw, n, self._calm))
            if paid is not None:
                x, flops = _inputs(paid[0], self.spread), len(paid[0]) * self._point_flops
                self._data = [self._data[0].joined(Data.from_tables(self._crew, x, paid[1], flops))]
            nonlinear = self._data[0].without_affine(self._data[0].y).misfit
        return (_ROUNDING if self.cheap else GOAL) * nonlinear

    @property
    def floor(self) -> float:
        return max(self.facts.noise, self.goal)

    def _draw(self, number: int, n: int, calm: Array | None) -> Array:
        rng, probe = self.run.rng("values", number), self.facts.smooth_probe
        if calm is not None:
            return calm + rng.random((n, 1)) ** (0.5 + number / 2) * (
                self.domain.sample(rng, n) - calm
            )
        return base_points(self.domain, probe, rng, n)

    @property
    def data(self) -> Data:
        _ = self.goal
        return self._data[0]

    def _sample(self, name: str, points: Array) -> None:
        steps, target, crew = self.run.steps, self.target, self._crew
        points = self.domain.onto(points)
        job, flops = points_job(name, target, points), len(points) * self._point_flops
        if target.link is not None:  # only values whose logits are no more blurred than the noise
            blur = target.blur(y := steps.fill(job).read())
            if not self._data:  # the measured noise may be below what even the best values have
                self._blur = max(self.facts.noise, _EVEN * float(blur.min()))
            clear = blur <= self._blur
            data = Data.from_tables(crew, _inputs(points[clear], self.spread), y[clear], flops)
        else:  # which neither the driver nor the graph has to carry
            z = steps.put(f"{name}-points", points, job.tile[0])
            table = steps.fill(replace(job, kernel=lambda rows, _: target.table(z.read(rows))))
            cuts = parts(crew, len(points), flops)
            xs = crew.deal(*(crew.do(_inputs, crew.do(z.read, r), self.spread) for r in cuts))
            ys = crew.deal(*(crew.do(table.read, rows) for rows in cuts))
            data = Data(crew, xs, ys, [c.stop - c.start for c in cuts], target.bias is not None)
            data = data.shifted(self.shift) if self.shift.any() else data
        self._data = [self._data[0].joined(data) if self._data else data]

    def add(self, name: str, points: Array) -> None:
        _ = self.goal  # which takes the first values
        if len(points):
            with self.run.stage("refine"):
                self._sample(f"{name}-{digest(points)}", points)

    def multiply_values(self) -> None:
        if len(self.data) < COARSE_VALUES * self._n / 2:
            self.add("more", self._draw(_MOST_DRAWS, (COARSE_VALUES - 1) * self._n, None))

    def explains(self, refined: Refined) -> bool:
        # Short steps in half precision round in a pattern that makes their noise seem larger.
        return refined.misfit <= EXPLAINED / (1 + 0.6 * self.coarse) * self.floor

    def on_data(self, layer: Layer) -> Layer:
        return layer.unscaled(0, self.spread)

    def off_data(self, layer: Layer) -> Layer:
        return layer.unscaled(0, 1 / self.spread)

    def _recentred(self, layer: Layer) -> bool:
        """A norm's epsilon has misled the fit of its bias. The layer's scales allow for that."""
        data = self.data
        if not data.loose:
            return False
        with self.run.stage("refine"):
            rows = np.arange(min(len(data), FOR_EACH_OUTPUT * layer.n_outputs + 100))
            scales = data.residual(self.on_data(layer)).scales[rows]  # type: ignore[index]
            found = ellipsoid(data.rows(data.y, rows), scales)
            if found.misfit == 1 or rms(found.center) * scales.std() < self.floor / 3:
                return False
            self._data, self.shift = [data.shifted(-found.center)], self.shift - found.center
        return True

    def refine(self, layer: Layer) -> Refined:
        self._recentred(layer)
        for _ in range(_RECENTRINGS):
            layer = (refined := self._refine(layer)).layer
            if self.explains(refined) or not self._recentred(layer):
                break
        return refined

    def _refine(self, layer: Layer) -> Refined:
        start, data, steps = self.on_data(layer), self.data, self.run.steps

        def keep(layer: Layer) -> None:
            steps.keep(f"{name}-so-far", _Weights(layer.inner, layer.outer), last)

        def compute() -> _Stored:
            begun, rng = steps.recall(f"{name}-so-far", _Weights, last), self.run.rng("bootstrap")
            layer = start if begun is None else replace(start, **vars(begun))
            end = refine_layer(data, layer, self.goal, self.facts.noise, rng, keep)
            return _Stored(
                end.layer.inner, end.layer.outer, end.layer.affine, end.misfit, end.errors
            )

        with self.run.stage("refine"):
            first = data.rows(data.x, np.array([0]))
            last = data.rows(data.y, np.array([len(data) - 1]))
            name = f"joint-{digest(start.inner, start.hidden(first))}-{len(data)}"
            end = steps.remember(name, _Stored, compute, last)
            steps.forget(f"{name}-so-far")
        layer = self.off_data(Layer(end.inner, end.outer, layer.curves, end.affine))
        idle = values.never_bent(layer, self.domain, self.floor)
        return Refined(layer, end.misfit, np.where(idle, 2**0.5, end.errors))

    def unrefined(self, rough: Refined) -> Refined:
        """With its affine term and its misfit."""
        with self.run.stage("refine"):
            residual = self.data.residual(layer := self.on_data(rough.layer))
        layer = self.off_data(replace(layer, affine=layer.affine + residual.affine))
        return Refined(layer, residual.misfit, rough.errors)

    def aim(self, layer: Layer, errors: Array | None = None) -> bool:
        """Add points for the neurons that uniform ones seldom show bent. A kink shows only on its
        hyperplane. A smooth neuron's tail gives its direction, and it lacks only its far end,
        unless its ``errors`` say otherwise."""
        rng, n = self.run.rng("aimed", len(self.data)), len(self.data)
        with self.run.stage("refine"):
            rare = values.rarely_bent(self.on_data(layer), self.data)
        if errors is not None:
            rare &= errors > max(_WORTH_AIMING, LAGGING * np.quantile(errors, 0.25))
        if not rare.any():
            return False
        rows = layer.inner[0, rare]
        if errors is None and not layer.curves.degree:
            self.add(
                "aimed", outer_points(self.domain, rng, np.vstack(2 * [layer.directions[rare]]))
            )
        else:
            self.add("aimed", values.aimed_points(self.domain, rng, rows[:, :-1], rows[:, -1]))
        return len(self.data) > n
