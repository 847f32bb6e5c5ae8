"""Rounds of lines, each on what the neurons found before leave of f, until nothing is left."""

from dataclasses import dataclass, replace

import numpy as np

from ridgedask._errors import Unidentifiable
from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._methods.kinks import hyperplanes, normals
from ridgedask._methods.kinks.lines import N_STEPS, Lines, Pieces, row_width
from ridgedask._methods.kinks.neurons import Neurons, Residual
from ridgedask._methods.kinks.pool import Pool
from ridgedask._runtime.run import Run
from ridgedask._sampling.lockstep import Searches, run_searches
from ridgedask._sampling.saturation import toward_ties
from ridgedask._sampling.stencil import values_at
from ridgedask._settings import Settings
from ridgedask._targets.link import USABLE
from ridgedask._targets.target import Target
from ridgedask._verdict import by_values
from ridgedask._verdict.fresh_queries import LEAST_NOISE, outer_points

N_POOL, N_JITTERED = 600, 64
# A step that draws rounding in float32 afresh, and hardly ever meets a kink.
JITTER = 1e-5
# Under noise it pays to choose the clearest of several sightings of each neuron.
_FIRST_LINES, _FIRST_LINES_IF_NOISY, _MOST_LINES = 4, 12, 128
_LEAST_ALLOWANCE, _MOST_ALLOWANCE = 300, 2000
# Rounds in a row that may find nothing, and rounds in all.
_PATIENCE, _MOST_ROUNDS = 3, 40
# A neuron is corrected while its error is above the goal and shows above the noise; or while it is
# rough, and leaves that many times the noise, which a correction lowers to about three.
_GOAL, _ROUGH, _IMPROVABLE, _MOST_CORRECTIONS = 1e-9, 1e-4, 8.0, 3
# Without noise, a sighting serves if its error is within this factor of its cluster's best.
_NEARLY_BEST = 4.0
# One that stays this rough, far above the noise, would hide weaker ones. It is met again later.
_TOO_ROUGH = 1e-3
# Once so many kinks were lifted, that share must run through the whole domain.
_ENOUGH_TRIED, _LEAST_CONFIRMED = 12, 0.3


@dataclass
class Tally:
    lifted: int = 0
    confirmed: int = 0

    @property
    def hopeless(self) -> bool:
        return self.lifted >= _ENOUGH_TRIED and self.confirmed < _LEAST_CONFIRMED * self.lifted


class Rounds:
    def __init__(self, run: Run, target: Target, settings: Settings, noise: float) -> None:
        self.run, self.target, self.domain, self.settings = run, target, target.domain, settings
        self.measured = Neurons.none(self.domain.dim, target.width)  # each by itself
        self.tally, self.count, self.notes = Tally(), 0, set[str]()
        self.allowance = int(np.clip(30 * self.domain.dim, _LEAST_ALLOWANCE, _MOST_ALLOWANCE))
        self.pool = Pool(self.measured.normals, self.measured.gains)
        with run.stage("lines"):
            self._survey_the_domain(noise)
            self._refit()
        self.noisy = self.blank.noise > LEAST_NOISE * self.blank.size
        self.n_lines = _FIRST_LINES_IF_NOISY if self.noisy else _FIRST_LINES

    def _name(self, kind: str) -> str:
        self.count += 1
        return f"kinks{self.count}-{kind}"

    def _values(self, kind: str, points: Array) -> Array:
        return values_at(self.run, self._name(kind), self.target, points).reshape(len(points), -1)

    def _draw(self, n: int) -> Array:
        """Uniform points, every other one moved out toward the rim, where a rare neuron shows."""
        points = self.domain.sample(self.run.rng("pool", self.count), n)
        points[::2] = 0.9 * self.domain.extreme(unit_rows(points[::2])) + 0.1 * points[::2]
        return points

    def _survey_the_domain(self, noise: float) -> None:
        """The ladder's noise is that near the centre, and rounding grows with the inputs."""
        points = self._draw(N_POOL)
        values, self.spread = self._values("pool", points), float(rms(points[1::2]))
        size = float(rms(values)) or 1.0
        self.blank = Residual(self.target, self.measured, max(noise, 2**-51 * size), size)
        self._add(points, values)
        self._fill_the_pool()
        some = np.argsort(self.target.blur(self.pool.values), kind="stable")[:N_JITTERED]
        steps = JITTER * self.domain.sample(self.run.rng("jitter"), len(some))
        around = (1 - JITTER) * self.pool.points[some] + np.multiply.outer([-1, 0, 1], steps)
        table = self._values("noise", np.vstack(around)).reshape(3, len(some), -1)
        bends = rms(np.diff(table, 2, axis=0)[0], axis=1) / 6**0.5
        self.stands_still = bool(np.mean(table[0] == table[2]) > 0.9)
        noise = max(self.blank.noise, float(np.quantile(bends, 0.8)) / 1.28)
        self.blank = replace(self.blank, noise=noise)

    def _add(self, points: Array, values: Array) -> None:
        """With points on the borders between the classes, if f is saturated at most of these."""
        before, self.pool = len(self.pool), self.pool.joined(points, values, self.blank)
        if 2 * (len(self.pool) - before) < len(points):
            limit, name = USABLE * self.blank.noise / 2, self._name("ties")
            ties = toward_ties(self.run, name, self.target, points, values, limit)
            self.pool = self.pool.joined(*ties, self.blank)

    def _fill_the_pool(self) -> None:
        unknowns = len(self.measured) + self.domain.dim + 1
        for _ in range(_PATIENCE):
            if (lacking := 2 * unknowns + N_JITTERED - len(self.pool)) <= 0:
                return
            points = self._draw(lacking + N_POOL // 4)
            self._add(points, self._values("pool", points))
        if len(self.pool) < unknowns + N_JITTERED:
            raise Unidentifiable(
                "Saturated: f's probabilities are too near 0 or 1 to show their logits at nearly "
                "all points. Choose a domain in which f is less certain, or give its logits."
            )

    def _refit(self) -> None:
        self._fill_the_pool()
        self.fit = self.pool.fit(replace(self.blank, neurons=self.measured))

    def _residual(self) -> Residual:
        return replace(self.blank, neurons=self.fit.neurons)

    def _lines(self) -> tuple[Lines, Pieces]:
        """From the points that are explained worst to any others."""
        name, dim, p = self._name("lines"), self.domain.dim, self.target.width
        rng, n = self.run.rng(name), self.n_lines
        worst = np.argsort(-self.fit.misses, kind="stable")
        worst = np.resize(worst[: min(n, max(1, int(np.sum(self.fit.misses > 4))))], n)
        others = (worst + rng.integers(1, len(self.pool), n)) % len(self.pool)
        ends = self.pool.points[np.column_stack([worst, others])]
        steps = unit_rows(rng.standard_normal((N_STEPS, dim)))
        lines = Lines(self._residual(), ends, steps, self.spread, self.allowance)
        searches = Searches(lines.search, n, row_width(self.allowance, p), self.allowance, 16)
        rows, used = run_searches(
            self.run, name, searches, lines.residual, ends, *lines.residual.inputs
        )
        pieces = Pieces.of(rows, p)
        if rows[:, 0].mean() < 0.5:
            self.n_lines = min(2 * n, _MOST_LINES)
            self.allowance = int(np.clip(used.max(), _LEAST_ALLOWANCE, _MOST_ALLOWANCE))
        elif len(pieces.line) > n:  # cut short by many kinks, and not by curves or jumps
            self.n_lines = min(n * (1 + (self.allowance == _MOST_ALLOWANCE)), _MOST_LINES)
            self.allowance = min(3 * self.allowance, _MOST_ALLOWANCE)
        return lines, pieces

    def _round(self) -> int:
        """Returns the number of neurons that it adds."""
        with self.run.stage("lines"):
            lines, pieces = self._lines()
            seen = normals.Sightings.of(pieces, self.domain.dim)
            chosen = seen.chosen(seen.clusters(lines.residual), 1.0 if self.noisy else _NEARLY_BEST)
        with self.run.stage("normals"):
            lifted = normals.lift(self.run, self._name("normals"), lines, pieces, seen, chosen)
            new, n_known = normals.new_ones(lifted, self.measured), len(self.measured)
        self.tally.lifted += len(new)
        if not len(new):
            return 0
        self._keep(self.measured.joined(new), self.fit.neurons.joined(new))
        self._refine(np.arange(len(self.measured)) >= n_known, _GOAL)
        with self.run.stage("normals"):
            shown, found = self._surveyed(np.arange(n_known, len(self.measured)), corrects=False)
            known, fitted = self.measured[:n_known], self.fit.neurons[:n_known]
            self.tally.confirmed += len(found)
            if self.settings.refine and not self.notes:
                found = found[(found.errors < _TOO_ROUGH) | ~found.unsettled(self.blank.noise)]
            found = normals.new_ones(found, known)
            self._keep(known.joined(found), fitted.joined(found))
            self._refit()
        return len(found)

    def _keep(self, measured: Neurons, fitted: Neurons) -> None:
        self.measured, self.fit = measured, replace(self.fit, neurons=fitted)

    def _surveyed(self, some: Array, corrects: bool) -> tuple[Array, Neurons]:
        """Those that showed their kink, and what is now known of them."""
        name, residual = self._name("corrections" if corrects else "checks"), self._residual()
        shown, found = hyperplanes.survey(self.run, name, residual, some, self.spread, corrects)
        return shown, self.measured[shown].updated(found)

    def _refine(self, wanted: Array, goal: float) -> None:
        """Correct those hyperplanes while they are above the goal, and that gains enough."""
        most = hyperplanes.most_cost(self.domain.dim, True, self.target.link is not None)
        with self.run.stage("refine"):
            for _ in range(_MOST_CORRECTIONS * self.settings.refine):
                known, noise = self.measured, self.blank.noise
                rough = (known.errors > _ROUGH) & (
                    known.sizes * known.offsets > _IMPROVABLE * noise
                )
                some = np.flatnonzero(
                    wanted & (known.errors > goal) & (known.unsettled(noise) | rough)
                )
                if not len(some):
                    break
                paid = self.run.journal.booked(f"kinks{self.count + 1}-corrections")
                if not (
                    paid
                    or self.run.limits.can_afford(len(some) * most + by_values.cost(len(known)))
                ):
                    self.notes.add(
                        "The budget ended the refinement early; a larger one resumes it."
                    )
                    break
                shown, better = self._surveyed(some, corrects=True)
                gained = better.offsets < known.offsets[shown]
                measured = known.replaced(shown[gained], better[gained])
                fitted = self.fit.neurons
                self._keep(
                    measured,
                    measured.with_gains_of(fitted, fitted.gain_errors < measured.gain_errors),
                )
                wanted = wanted & (measured.offsets < known.offsets / 2)

    def look_at(self, points: Array) -> None:
        with self.run.stage("lines"):
            self.pool = self.pool.joined(points, self._values("pool", points), self.blank)
            self._refit()

    def go_on(self) -> None:
        """Until the pool is explained, or more lines do not help."""
        idle, looked_along = 0, 0
        for _ in range(_MOST_ROUNDS):
            if self.fit.explains and len(self.measured) > looked_along:
                new, looked_along = self.measured.normals[looked_along:], len(self.measured)
                self.look_at(outer_points(self.domain, self.run.rng("outer", self.count), new))
            if self.fit.explains or self.tally.hopeless or idle == _PATIENCE:
                return
            idle = 0 if self._round() else idle + 1
            if idle and self.stands_still and not len(self.measured):
                return
            if idle == 1 and len(self.measured):  # a weak neuron may hide in the others' errors
                self._refine(np.ones(len(self.measured), bool), 0.0)
                self._refit()
