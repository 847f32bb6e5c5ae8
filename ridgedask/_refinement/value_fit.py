"""The joint fit of a layer to values of f: where to take them, and what to add to it or drop."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._linalg.formats import is_half
from ridgedask._model.activations import Activation
from ridgedask._model.layer import Layer, with_ones
from ridgedask._model.neuron_fit import Samples, fit_neurons
from ridgedask._probe.facts import Facts
from ridgedask._probe.norms import FOR_EACH_OUTPUT, ellipsoid
from ridgedask._profiles.activation import Ridges
from ridgedask._profiles.lines import Lines
from ridgedask._refinement import values
from ridgedask._refinement.arcs import with_new_arcs
from ridgedask._refinement.data import Data, Refined, parts, step_flops
from ridgedask._refinement.joint import EXPLAINED, refine_layer
from ridgedask._refinement.small_layer import with_best_neuron
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._sampling.stencil import base_points, outer_points, points_job, table_at
from ridgedask._targets.domain import Sphere
from ridgedask._targets.target import Target

# As shares of f's nonlinear part: a misfit that is not worth more rounds of conjugate gradients, at
# seconds for each digit; and what rounding leaves, if a step takes fewer flops than the last.
GOAL, _ROUNDING, CHEAP_STEP = 1e-8, 1e-11, 2e8
# Rounds of looking for neurons that are stuck or missing, how many each looks at, and how closely.
_REPAIRS, _SUSPECTS, _LINE_POINTS = 6, 8, 97
_ALTERNATIONS, MOST_GROWN, _STALLS = 3, 24, 30
# A smooth neuron that seldom bends gets points at its bend if its error is this many times the
# usual one, and above the second figure.
_LAGGING, _WORTH_AIMING = 30.0, 1e-6
_STUCK = 1e-4  # a share of its samples that no neuron need miss
_HOPELESS = 0.1  # a median error at which repairs of a few neurons among many cannot help
_FEW_STUCK = 0.1  # of the neurons: more would disturb each other's lines
# Shares of its samples that a neuron misses: if it is sure, if it is stuck, and if it is none.
_CLEAN, _UNFIT, _NOISE = 0.05, 0.5, 0.8
_NEARLY = 5.0  # times the misfit that is noise: rare neurons can keep a fit that far above it
_RECENTRINGS = 3
_STANDS_OUT = 5.0  # times the usual point's misfit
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
        self._spread = 1 / float(np.std(self.domain.sample(run.rng("spread"), 64)))
        self._coarse, self._few = is_half(facts.precision), n * self._point_flops < 10 * CHEAP_STEP
        self._shift = np.zeros(p)  # of the values, where a norm's bias has been corrected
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
                x, flops = _inputs(paid[0], self._spread), len(paid[0]) * self._point_flops
                self._data = [self._data[0].joined(Data.from_tables(self._crew, x, paid[1], flops))]
            nonlinear = self._data[0].without_affine(self._data[0].y).misfit
        return (_ROUNDING if self.cheap else GOAL) * nonlinear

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
            data = Data.from_tables(crew, _inputs(points[clear], self._spread), y[clear], flops)
        else:  # which neither the driver nor the graph has to carry
            z = steps.put(f"{name}-points", points, job.tile[0])
            table = steps.fill(replace(job, kernel=lambda rows, _: target.table(z.read(rows))))
            cuts = parts(crew, len(points), flops)
            xs = crew.deal(*(crew.do(_inputs, crew.do(z.read, r), self._spread) for r in cuts))
            ys = crew.deal(*(crew.do(table.read, rows) for rows in cuts))
            data = Data(crew, xs, ys, [c.stop - c.start for c in cuts], target.bias is not None)
            data = data.shifted(self._shift) if self._shift.any() else data
        self._data = [self._data[0].joined(data) if self._data else data]

    def add(self, name: str, points: Array) -> None:
        if len(points):
            with self.run.stage("refine"):
                self._sample(f"{name}-{digest(points)}", points)

    def explains(self, refined: Refined) -> bool:
        # Short steps in half precision round in a pattern that makes their noise seem larger.
        return refined.misfit <= EXPLAINED / (1 + 0.6 * self._coarse) * max(
            self.facts.noise, self.goal
        )

    def _on_data(self, layer: Layer) -> Layer:
        return layer.unscaled(0, self._spread)

    def _recentred(self, layer: Layer) -> bool:
        """A norm's epsilon has misled the fit of its bias. The layer's scales allow for that."""
        data = self.data
        if not data.loose:
            return False
        with self.run.stage("refine"):
            rows = np.arange(min(len(data), FOR_EACH_OUTPUT * layer.n_outputs + 100))
            scales = data.residual(self._on_data(layer)).scales[rows]  # type: ignore[index]
            found = ellipsoid(data.rows(data.y, rows), scales)
            if (
                found.misfit == 1
                or rms(found.center) * scales.std() < max(self.facts.noise, self.goal) / 3
            ):
                return False
            self._data, self._shift = [data.shifted(-found.center)], self._shift - found.center
        return True

    def refine(self, layer: Layer) -> Refined:
        self._recentred(layer)
        for _ in range(_RECENTRINGS):
            layer = (refined := self._refine(layer)).layer
            if self.explains(refined) or not self._recentred(layer):
                break
        return refined

    def _refine(self, layer: Layer) -> Refined:
        start, data, steps = self._on_data(layer), self.data, self.run.steps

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
            first, last = (
                data.rows(data.x, np.array([0])),
                data.rows(data.y, np.array([len(data) - 1])),
            )
            name = f"joint-{digest(start.inner, start.hidden(first))}-{len(data)}"
            end = steps.remember(name, _Stored, compute, last)
            steps.forget(f"{name}-so-far")
        layer = Layer(end.inner, end.outer, layer.curves, end.affine).unscaled(0, 1 / self._spread)
        idle = values.never_bent(layer, self.domain, max(self.facts.noise, self.goal))
        return Refined(layer, end.misfit, np.where(idle, 2**0.5, end.errors))

    def unrefined(self, rough: Refined) -> Refined:
        """With its affine term and its misfit."""
        with self.run.stage("refine"):
            residual = self.data.residual(layer := self._on_data(rough.layer))
        layer = replace(layer, affine=layer.affine + residual.affine).unscaled(0, 1 / self._spread)
        return Refined(layer, residual.misfit, rough.errors)

    def _aim(self, layer: Layer, errors: Array | None = None) -> bool:
        """Add points for the neurons that uniform ones seldom show bent. A kink shows only on its
        hyperplane. A smooth neuron's tail gives its direction, and it lacks only its far end,
        unless its ``errors`` say otherwise."""
        rng, n = self.run.rng("aimed", len(self.data)), len(self.data)
        with self.run.stage("refine"):
            rare = values.rarely_bent(self._on_data(layer), self.data)
        if errors is not None:
            rare &= errors > max(_WORTH_AIMING, _LAGGING * np.quantile(errors, 0.25))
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

    def _residual_at(self, layer: Layer, z: Array) -> Array:
        table = table_at(self.run, f"missed-{digest(z)}", self.target, z)
        if self.data.loose:
            layer, table = self.unrefined(Refined(layer, 0, z)).layer, table + self._shift
            table *= (np.vecdot(table, layer(z)) / np.vecdot(table, table))[:, None]
        return table - self.target.as_seen(layer(self.domain.onto(z)))

    def _along_lines(self, layer: Layer, found: Layer, points: Array) -> tuple[Layer, Array]:
        """Each of the ``found`` neurons with what ``layer`` leaves of f along its direction, as one
        neuron; and how well that fits. The lines run through the points and the whole domain."""
        assert isinstance(layer.curves, Activation)
        length, directions, outer = self.facts.step, found.directions, found.outer_directions

        def differences(lines: Array) -> Array:
            ends = lines + np.multiply.outer([length, -length], directions)[:, :, None]
            table = self._residual_at(layer, ends.reshape(-1, layer.dim))
            changes = np.subtract(*table.reshape(*ends.shape[:3], -1)) @ outer[..., None]
            return changes / (np.subtract(*self.domain.onto(ends)) @ directions[..., None])

        def slopes_on(lines: Array) -> tuple[Array, Array]:
            t, slopes = lines @ directions[..., None], differences(lines)
            # A linear term bends on a circle, and back on its image.
            if isinstance(self.domain, Sphere):
                slopes = (slopes + differences(2 * t * directions[:, None] - lines)) / 2
            return t, slopes + found.profiles(t[..., 0].T, 1).T[..., None]

        coarse = slopes_on(lines := self.domain.lines(points, directions, length, _LINE_POINTS))
        # A sharp neuron bends between two of those points.
        steepest, own = np.abs(np.diff(coarse[1][..., 0])).argmax(axis=1), np.arange(len(lines))
        first, last = (
            lines[own, (steepest + shift).clip(0, _LINE_POINTS - 1)] for shift in (-1, 2)
        )
        close = slopes_on(self.domain.onto(np.linspace(first, last, _LINE_POINTS // 3, axis=1)))
        t, slopes = map(np.hstack, zip(coarse, close, strict=True))
        samples = Samples(self._spread * t, slopes / self._spread)
        fit = fit_neurons(layer.curves, samples)
        ridges = Ridges(self._spread * directions[:, None], outer, samples)
        return ridges.layer(layer.curves, fit), fit.misfit

    def _afresh(self, layer: Layer, stuck: Array) -> tuple[Layer, Array]:
        with self.run.stage("refine"):
            return self._along_lines(layer, layer[stuck], np.zeros((stuck.sum(), layer.dim)))

    def mended(self, layer: Layer, misses: Array) -> tuple[Layer, Array]:
        """With a fresh start for the few neurons that miss far more of their own samples than the
        others: one is enough to stall the joint fit. What then still fits nothing was noise."""
        usual = float(np.median(misses))
        stuck = misses > max(min(_LAGGING**2 * usual, _UNFIT / 2), 3 * usual, _STUCK)
        stuck &= layer.curves.degree != 1 or misses > _UNFIT
        if layer.gated or not 0 < stuck.mean() < _FEW_STUCK:
            return layer, misses
        fresh, left = self._afresh(layer, stuck)
        real = (misses[stuck] < _NOISE) | (left < _CLEAN)
        return layer[~stuck].joined(fresh[real]), np.append(misses[~stuck], left[real])

    def _restarted(self, start: Layer, refined: Refined) -> Refined:
        """With a fresh start for the neurons that are likeliest to be stuck in a local minimum:
        the loosest, and those that bend furthest out, where the first samples were few."""
        remoteness = np.abs(start.inner[0, :, -1]) / rms(start.inner[0, :, :-1], axis=1)
        n, stuck = max(_SUSPECTS, len(start) // 32), np.zeros(len(start), bool)
        stuck[np.argsort([-refined.errors, -remoteness])[:, :n]] = True
        mended = start[~stuck].joined(self._afresh(start, stuck)[0])
        with self.run.stage("refine"):
            before, after = (self.data.residual(self._on_data(a)).misfit for a in (start, mended))
        if after > before / 2 and not self.cheap:
            return refined
        return min(refined, self.refine(mended), key=lambda attempt: attempt.misfit)

    def _widened(self, layer: Layer) -> Layer | None:
        """With neurons that explain the largest residuals."""
        data, length, residual_at = self.data, self.facts.step, partial(self._residual_at, layer)
        with self.run.stage("refine"):
            suspects = values.worst_rows(data, data.residual(self._on_data(layer)), _SUSPECTS)
            worst = (1 - 2 * length) * data.rows(data.x, suspects)[:, :-1] / self._spread
            rows, outer, points = values.missed_ridges(residual_at, worst, length)
            if not len(points):
                return None
            faint = Layer.of(np.pad(rows, ((0, 0), (0, 1)))[None], 1e-100 * outer, layer.curves)
            new, misfit = self._along_lines(layer, faint, points)
        return layer.joined(new[misfit < _UNFIT]) if np.any(misfit < _UNFIT) else None

    def _pruned(self, refined: Refined) -> Refined:
        """Without the neurons that f can do without. They would stall the others."""
        misfit, layer = max(refined.misfit, self.goal), refined.layer
        with self.run.stage("refine"):
            # Many values show a neuron that is far below the noise of each.
            least = misfit / 30 if self._coarse else misfit
            spare = values.spare_neurons(self._on_data(layer), self.data, refined.errors, least)
            spare |= self._coarse & (refined.errors > 3 * _HOPELESS)
        if not 0 < spare.sum() < len(spare):
            return refined
        fewer = self.refine(layer[~spare])
        return self._pruned(fewer) if fewer.misfit <= 1.2 * misfit else refined

    def grown(self, start: Layer) -> Refined:
        """With one random neuron after another, each the best of many for what the others leave.
        That needs no directions, but only a small layer can pay for it. In a local minimum the
        neurons that are least pinned down make way."""
        layer, rng, stalls = start, self.run.rng("grown", len(start)), 0
        best = Refined(layer, np.inf, np.empty(0))
        while stalls < _STALLS and len(layer) < len(start) + MOST_GROWN and not self.explains(best):
            with self.run.stage("refine"):
                wider = with_best_neuron(*self.data.whole(), self._on_data(layer), rng)
            layer = (last := self.refine(wider.unscaled(0, 1 / self._spread))).layer
            if last.misfit > 0.9 * best.misfit:
                stalls += 1
                layer = layer[last.errors <= 2 * np.median(last.errors)]
            best = min(best, last, key=lambda attempt: attempt.misfit)
        return self._pruned(best)

    def _with_more_values(self, best: Refined) -> Refined:
        """For half precision, whose long steps have blurred the neurons' first arcs."""
        if len(self.data) < COARSE_VALUES * self._n / 2:
            self.add("more", self._draw(_MOST_DRAWS, (COARSE_VALUES - 1) * self._n, None))
        for _ in range(_ALTERNATIONS if best.layer.curves.name else 0):
            with self.run.stage("refine"):
                layer = with_new_arcs(self.data, self._on_data(best.layer))
            if self.explains(best := self.refine(layer.unscaled(0, 1 / self._spread))):
                break
        return best

    def _unstuck(self, start: Layer, best: Refined) -> Refined:
        for first in [True, False][: 1 + self.cheap]:
            if not (self.explains(best) or start.gated or start.curves.degree == 1):
                best = self._restarted(start if first else best.layer, best)
        return best

    def _is_done(self, refined: Refined) -> bool:
        """In half precision a neuron that seldom fires hides in the misfit, until it fires."""
        if not (self.explains(refined) and self._coarse):
            return self.explains(refined)
        with self.run.stage("refine"):
            squares = self.data.residual(self._on_data(refined.layer)).squares
        return squares.max() < _STANDS_OUT**2 * np.median(squares)

    def complete(self, layer: Layer) -> Refined:
        """Refined, with the neurons that it lacks and without those that it does not need."""
        self._aim(layer)
        if layer.curves.degree == 1 and not self.cheap:
            self.add("twins", values.between_twins(self.domain, self.run.rng("twins"), layer))
        best = self.refine(layer)
        if np.median(best.errors) > _HOPELESS and len(layer) > 2 * _SUSPECTS:
            return best
        best = self._with_more_values(best) if self._coarse else self._unstuck(layer, best)
        best = self._pruned(best)
        repairs = 1 if self._coarse and not self._few else _REPAIRS
        for _ in range(0 if layer.gated else repairs):
            if self._is_done(best) or (wider := self._widened(best.layer)) is None:
                break
            share = 0.995 if self.explains(best) else 0.9
            if self._aim(wider):
                best = self.unrefined(best)
            if (attempt := self._pruned(self.refine(wider))).misfit > share * best.misfit:
                break
            best = attempt
        near = replace(best, misfit=best.misfit / _NEARLY)
        if self.explains(near) and self._aim(best.layer, best.errors):
            best = self.refine(best.layer)
        return best

    def with_splines(self, directions: Array, outer: Array) -> Iterator[Refined]:
        """The profiles from lines through the centre and the joint fit, in turn."""
        with self.run.stage("profiles"):
            lines = Lines.sample(self.run, self.target, self.facts.noise, directions, outer)
        for _ in range(_ALTERNATIONS):
            with self.run.stage("profiles"):
                splines = lines.profiles(self.run, directions, outer)
            yield (refined := self.refine(Layer.of_splines(directions, splines, outer)))
            directions, outer = map(
                unit_rows, (refined.layer.inner[0, :, :-1], refined.layer.outer)
            )
