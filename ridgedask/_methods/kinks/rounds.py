"""Rounds of lines, each on what the neurons found before leave of f, until nothing is left."""

from dataclasses import replace

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._methods.continuation import CAUTION
from ridgedask._methods.kinks import hyperplanes, normals
from ridgedask._methods.kinks.gains import PEAK
from ridgedask._methods.kinks.lines import N_STEPS, Lines, Pieces, row_width
from ridgedask._methods.kinks.neurons import Neurons
from ridgedask._methods.kinks.pool import Pool
from ridgedask._probe.facts import Facts
from ridgedask._probe.lines import Shape
from ridgedask._runtime.run import Run
from ridgedask._sampling.lockstep import Searches, run_searches
from ridgedask._sampling.stencil import outer_points
from ridgedask._targets.target import Target
from ridgedask._verdict import judge

# Without noise a sighting serves if its error is within this factor of its cluster's best. Under
# noise it pays to choose the best of many.
_NEARLY_BEST = 4.0
FIRST_LINES, FIRST_LINES_IF_NOISY, _MOST_LINES = 4, 12, 128
# Queries of a line. At first it may take about as many as lifting the kinks that it can resolve.
_LEAST_ALLOWANCE, _MOST_ALLOWANCE, _ALLOWANCE_AN_INPUT = 300, 2000, 30
# Rounds in a row that may find nothing, and rounds in all.
_PATIENCE, _MOST_ROUNDS = 3, 40
_NEARLY = 100.0  # times what the errors explain: a kink that leaves more is plain to the lines
# A neuron is corrected while its error is above the goal and shows above the noise; or while it is
# rough, and leaves that many times the noise, which a correction lowers to about three.
_GOAL, _ROUGH, _IMPROVABLE, _MOST_CORRECTIONS = 1e-9, 1e-4, 8.0, 5
# An error that the verdict would refuse. For so many neurons, one correction may be spent on such.
_LOOSE, _AVERAGED = 0.8 * judge.LARGEST_ERROR / CAUTION, 2
# One that stays this rough, far above the noise, would hide weaker ones. It is met again later.
_TOO_ROUGH = 1e-3
# Once so many kinks were lifted, that share of them must run through the whole domain.
_ENOUGH_TRIED, _LEAST_CONFIRMED = 12, 0.3


class Rounds:
    def __init__(self, run: Run, target: Target, facts: Facts, refines: bool) -> None:
        self.run, self.target, self.domain, self.refines = run, target, target.domain, refines
        self.measured = Neurons.none(self.domain.dim, target.width)  # each by itself
        self.n_lifted = self.n_confirmed = self._n_jobs = self._n_looked_along = 0
        self.short_of_budget, self._noisy = False, facts.noisy
        self.smooth = facts.shape is Shape.SMOOTH
        with run.stage("lines"):
            self.pool = Pool(run, target, facts.noise)
            self.fit = self.pool.fit(self.measured)
        self._n_lines = FIRST_LINES_IF_NOISY if self._noisy else FIRST_LINES
        self._allow(_ALLOWANCE_AN_INPUT * self.domain.dim)

    @property
    def deeper(self) -> bool:
        """Whether most kinks fail to run through the domain, as with more than one layer."""
        return (
            self.n_lifted >= _ENOUGH_TRIED and self.n_confirmed < _LEAST_CONFIRMED * self.n_lifted
        )

    def _allow(self, queries: float) -> None:
        self._allowance = int(np.clip(queries, _LEAST_ALLOWANCE, _MOST_ALLOWANCE))

    def _name(self, kind: str) -> str:
        self._n_jobs += 1
        return f"{kind}-{self._n_jobs}"

    def _keep(self, measured: Neurons, fitted: Neurons) -> None:
        self.measured, self.fit = measured, replace(self.fit, neurons=fitted)

    def _lines(self) -> tuple[Lines, Pieces]:
        """From the points that are explained worst to any others."""
        name, n, misses = self._name("lines"), self._n_lines, self.fit.misses
        rng, p = self.run.rng(name), self.target.width
        n_suspects = max(1, min(n, int(np.sum(misses > PEAK))))
        worst = np.resize(np.argsort(-misses, kind="stable")[:n_suspects], n)
        others = (worst + rng.integers(1, len(misses), n)) % len(misses)
        ends = self.pool.points[np.column_stack([worst, others])]
        steps = unit_rows(rng.standard_normal((N_STEPS, self.domain.dim)))
        residual, allowance = self.pool.residual(self.fit.neurons), self._allowance
        lines = Lines(residual, ends, steps, self.pool.spread, allowance)
        searches = Searches(lines.search, n, row_width(allowance, p), allowance, usual_call=16)
        rows, used = run_searches(self.run, name, searches, residual, ends, *residual.inputs)
        pieces, cut_short = Pieces.of(rows, p), rows[:, 0].mean() >= 0.5
        if not cut_short:
            self._n_lines = min(2 * n, _MOST_LINES)
            self._allow(used.max())
        elif len(pieces.line) > n:  # by many kinks, and not by curves or jumps
            self._n_lines = min(2 * n, _MOST_LINES) if allowance == _MOST_ALLOWANCE else n
            self._allow(3 * allowance)
        return lines, pieces

    def _surveyed(self, some: Array, corrects: bool) -> tuple[Array, Neurons]:
        """Those that showed their kink, and what is now known of them."""
        name = self._name("corrections" if corrects else "checks")
        residual = self.pool.residual(self.fit.neurons)
        shown, found = hyperplanes.survey(
            self.run, name, residual, some, self.pool.spread, corrects
        )
        return shown, self.measured[shown].updated(found)

    def _can_correct(self, count: int) -> bool:
        each = hyperplanes.most_cost(self.domain.dim, True, self.target.link is not None)
        paid = self.run.journal.booked(f"corrections-{self._n_jobs + 1}")
        needed = count * each + judge.cost(len(self.measured))
        self.short_of_budget |= not (paid or self.run.limits.can_afford(needed))
        return not self.short_of_budget

    def _refine(self, wanted: Array, goal: float) -> None:
        """Correct those hyperplanes while they are above the goal, and that gains enough."""
        for _ in range(_MOST_CORRECTIONS * self.refines):
            known, fitted, noise = self.measured, self.fit.neurons, self.pool.noise
            rough = (known.errors > _ROUGH) & (known.sizes * known.offsets > _IMPROVABLE * noise)
            some = np.flatnonzero(wanted & (known.errors > goal) & (known.unsettled(noise) | rough))
            if not (len(some) and self._can_correct(len(some))):
                break
            shown, better = self._surveyed(some, corrects=True)
            gained = better.offsets < known.offsets[shown]
            now = known.replaced(shown[gained], better[gained])
            self._keep(now, now.with_gains_of(fitted, fitted.gain_errors < now.gain_errors))
            wanted = wanted & (now.offsets < 0.7 * known.offsets)

    def _average(self, wanted: Array) -> None:
        """A neuron that is too weak for one correction to pin it down gets several."""
        spare = len(self.measured) * self.refines // _AVERAGED
        while True:
            known, fitted = self.measured, self.fit.neurons
            some = np.flatnonzero(wanted & (known.errors > _LOOSE))
            if not (0 < len(some) <= spare and self._can_correct(len(some))):
                return
            shown, again = self._surveyed(some, corrects=True)
            now = known.replaced(shown, known[shown].pooled(again))
            self._keep(now, now.with_gains_of(fitted, fitted.gain_errors < now.gain_errors))
            wanted, spare = np.isin(np.arange(len(now)), shown), spare - len(some)

    def _round(self) -> int:
        """Returns the number of neurons that it adds."""
        with self.run.stage("lines"):
            lines, pieces = self._lines()
            seen = normals.Sightings.of(pieces, self.domain.dim)
            chosen = seen.chosen(lines.residual, 1.0 if self._noisy else _NEARLY_BEST)
        with self.run.stage("normals"):
            lifted = normals.lift(self.run, self._name("normals"), lines, pieces, seen, chosen)
        return self._adopt(lifted)

    def _faint(self) -> int:
        pool, residual = self.pool, self.pool.residual(self.fit.neurons)
        with self.run.stage("normals"):
            found = normals.faint(self.run, self._name("faint"), residual, pool.points, pool.values)
        return self._adopt(found)

    def _adopt(self, lifted: Neurons) -> int:
        """Those that are new, and that readings along their hyperplanes confirm."""
        known, fitted, pool = self.measured, self.fit.neurons, self.pool
        if not len(new := lifted.new_beside(known)):
            return 0
        self._keep(known.joined(new), fitted.joined(new))
        is_new = np.arange(len(self.measured)) >= len(known)
        with self.run.stage("refine"):
            self._refine(is_new, _GOAL)
            self._average(is_new & (rms(self.fit.misses) < _NEARLY))
        with self.run.stage("normals"):
            found = self._surveyed(np.flatnonzero(is_new), corrects=False)[1]
            self.n_lifted, self.n_confirmed = (
                self.n_lifted + len(new),
                self.n_confirmed + len(found),
            )
            if self.refines and not self.short_of_budget:
                found = found[(found.errors < _TOO_ROUGH) | ~found.unsettled(pool.noise)]
            self.measured = known.joined(found.new_beside(known))
            self.fit = pool.fit(self.measured)
        return len(self.measured) - len(known)

    def look_at(self, points: Array) -> None:
        with self.run.stage("lines"):
            self.pool.extend(points)
            self.fit = self.pool.fit(self.measured)

    def go_on(self) -> None:
        """Until f is explained, out to the ends of every ridge, or more lines do not help."""
        idle = 0
        for _ in range(_MOST_ROUNDS):
            if self.fit.explains and len(new := self.measured.normals[self._n_looked_along :]):
                self._n_looked_along = len(self.measured)
                self.look_at(outer_points(self.domain, self.run.rng("outer", self._n_jobs), new))
            if self.fit.explains or self.deeper or idle == _PATIENCE:
                return
            all_but_explained = idle == 1 and rms(self.fit.misses) < _NEARLY and len(self.measured)
            idle = 0 if self._round() or (all_but_explained and self._faint()) else idle + 1
            if idle == 1 and len(self.measured):  # a weak neuron may hide in the others' errors
                with self.run.stage("refine"):
                    self._refine(np.ones(len(self.measured), bool), 0.0)
                    self.fit = self.pool.fit(self.measured)
