"""The processes of a surrogate: try several kinds, blend the best, and condition them on all rows.

Errors are those of rows that tuned neither the kernel nor, unless the table is long, the ridges.
"""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from ridgedask._linalg import Array, rms
from ridgedask._methods.fit.ridge_count import unknowns
from ridgedask._methods.fit.ridges import RidgeFit
from ridgedask._methods.fit.surrogate import blend
from ridgedask._methods.fit.surrogate.candidates import (
    CANDIDATES,
    Candidate,
    Sample,
    finish,
    try_out,
    typical_error,
)
from ridgedask._methods.fit.surrogate.likelihood import Covariance
from ridgedask._methods.fit.survey import N_FOLDS
from ridgedask._model.process import Process
from ridgedask._model.surrogate import Logarithms, Member, Scaling, Surrogate
from ridgedask._runtime.run import Run

# A process is conditioned on at most so many rows, whose matrices take 18 MB each.
_MOST_CENTRES, _TILE_ROWS = 1500, 512
# Folds are held out in turn until so many rows have been.
_ENOUGH_HELD = 300
# Candidates go on to further folds if their error is within this factor of the best, up to so many.
_NEAR_BEST, _MOST_KEPT = 2.0, 3
_LARGE = 0.2  # an error, as a share of the deviation
_EXACT = 1e-9  # smaller errors differ by rounding, which says nothing about the other folds
_ROUNDING = 1e-15  # of the trace: above the rounding of a Gram matrix


@dataclass(frozen=True)
class _HeldOut:
    """Of one process, at some rows of the working sample."""

    rows: Array
    residuals: Array  # (n, p), scaled
    deviations: Array  # (n,)

    def __add__(self, other: "_HeldOut") -> "_HeldOut":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return _HeldOut(*map(np.concatenate, pairs))


def _normal_equations(process: Process, z: Array, y: Array) -> Array:
    """(centres, centres + p) of the regression of these rows on the process's features."""
    total = np.zeros((len(process.centres), len(process.centres) + y.shape[1]))
    for top in range(0, len(z), _TILE_ROWS):
        features = process.features(z[top : top + _TILE_ROWS])
        total += np.hstack([features @ features.T, features @ y[top : top + _TILE_ROWS]])
    return total


def _regressed(process: Process, equations: Array) -> Process:
    gram, moments = np.hsplit(equations, [len(equations)])
    penalty = max(process.noise, _ROUNDING * np.trace(gram))
    weights = cho_solve(cho_factor(gram + penalty * np.eye(len(gram))), moments)
    return replace(process, values=process.factor @ weights)


class Builder:
    """From the ridges that were fitted to the transformed rows."""

    def __init__(self, run: Run, ridges: RidgeFit, outputs: Logarithms) -> None:
        survey = self.survey = ridges.survey
        self.run, self.rows, self.ridges = run, ridges.rows, ridges
        self.outputs, self.scaling = outputs, Scaling.of(survey.x, survey.y)
        self.z, self.y = self.scaling.inputs(survey.x), self.scaling.outputs(survey.y)
        self.observed = outputs.undone(survey.y.reshape(len(self.y), -1))
        self.unit = Scaling.of(survey.x, self.observed).unit
        self.long = self.rows.count > _MOST_CENTRES

    def _predicted(self, held: _HeldOut) -> Array:
        scaled = self.y[held.rows] - held.residuals
        return self.outputs.undone(self.scaling.level + self.scaling.unit * scaled)

    def _errors(self, held: _HeldOut) -> Array:
        """On the user's scale, as shares of each output's deviation."""
        return np.clip((self.observed[held.rows] - self._predicted(held)) / self.unit, -1e99, 1e99)

    def _split(self, fold: int) -> tuple[Array, Sample]:
        """The rows that this fold holds out, and a sample that ends with them."""
        held = np.flatnonzero(self.survey.folds == fold)[: _MOST_CENTRES // N_FOLDS + 1]
        rows = np.r_[np.flatnonzero(self.survey.folds != fold)[: _MOST_CENTRES - len(held)], held]
        model = self.ridges.without(fold)
        fitted = self.scaling.outputs(model(self.survey.x[rows]))
        directions = np.unique(model.directions, axis=0) * self.scaling.width
        return held, Sample(self.z[rows], self.y[rows], fitted, directions, len(held))

    def _shortlist(self) -> tuple[dict[Candidate, Covariance], dict[Candidate, _HeldOut]]:
        """All candidates meet the first fold, and the best of them the others."""
        held, sample = self._split(0)
        kinds = [c for c in CANDIDATES if len(sample.directions) or not c.ridges]
        first = dict(zip(kinds, self.run.map(lambda c: try_out(c, sample), kinds), strict=True))
        tests = {c: _HeldOut(held, *first[c][1:]) for c in kinds}
        errors = {c: typical_error(self._errors(tests[c])) for c in kinds}
        best = sorted(kinds, key=errors.__getitem__)[:_MOST_KEPT]
        # The ridges err in other places than the kernels do, which a blend gains from. And on a
        # long table, only they have learnt from all rows so far.
        best += [c for c in kinds if c.after_ridges and c not in best]
        limit = _NEAR_BEST * max(errors[best[0]], _EXACT)
        best = [c for c in best if errors[c] <= limit or (self.long and c.after_ridges)]
        splits = map(self._split, range(1, min(N_FOLDS, -(-_ENOUGH_HELD // len(held)))))
        if jobs := [(c, part, rows) for rows, part in splits for c in best]:
            found = self.run.map(lambda job: try_out(job[0], job[1])[1:], jobs)
            for (c, _, rows), test in zip(jobs, found, strict=True):
                tests[c] += _HeldOut(rows, *test)
        return {c: first[c][0] for c in best}, tests

    def _on_all_rows(self, process: Process, after_ridges: bool) -> tuple[Process, _HeldOut]:
        """For more rows than a process can be conditioned on.

        Its mean is sought among the kernel's translates to its centres (the subset of regressors).
        That is a ridge regression, whose normal equations add up over blocks of rows. A fold is
        held out by taking its share off them. The ridges have seen it, so its residuals are raised
        by their mean leverage, as in generalised cross-validation.
        """
        scaling, ridges, process = self.scaling, self.ridges.model, replace(process, nugget=0.0)

        def scaled(t: Array, u: Array) -> tuple[Array, Array]:
            fitted = scaling.outputs(ridges(t)) if after_ridges else 0
            return scaling.inputs(t), scaling.outputs(u) - fitted

        held = np.flatnonzero(self.survey.folds == 0)
        z, y = scaled(self.survey.x[held], self.survey.y[held])
        share = _normal_equations(process, z, y)
        sums = self.rows.total(self.run, lambda _, t, u: _normal_equations(process, *scaled(t, u)))
        without = _regressed(process, sums - share)
        spent = (unknowns(z.shape[1], len(ridges)) - unknowns(z.shape[1], 0)) * after_ridges
        residuals = (y - without.mean(z)) / max(0.5, 1 - spent / (self.rows.count * y.shape[1]))
        return _regressed(process, sums), _HeldOut(held, residuals, without.deviation(z))

    def _members(self) -> tuple[list[Member], _HeldOut]:
        starts, tests = self._shortlist()
        kinds = list(starts)
        if not self.long:
            errors = np.array([self._errors(tests[c]) for c in kinds])
            kinds = list(compress(kinds, blend.shares_of(errors)))
        rows = np.flatnonzero((self.survey.folds != 0) | (not self.long))[:_MOST_CENTRES]
        fitted = self.scaling.outputs(self.ridges.model(self.survey.x[rows]))
        sample, processes = Sample(self.z[rows], self.y[rows], fitted, self.z[:0]), {}
        kernels = self.run.map(lambda c: finish(c, starts[c], sample), kinds)
        for c, kernel in zip(kinds, kernels, strict=True):
            processes[c] = kernel.process(sample.z, sample.target(c))
            if self.long:
                processes[c], tests[c] = self._on_all_rows(processes[c], c.after_ridges)
        parts = [tests[c] for c in kinds]
        errors = np.array([self._errors(part) for part in parts])
        shares, crossed = blend.shares_of(errors), blend.crossed_shares(errors)
        residuals = np.einsum("kn,knp->np", crossed, [part.residuals for part in parts])
        deviations = np.sum(crossed * [part.deviations for part in parts], axis=0)
        held = _HeldOut(parts[0].rows, residuals, deviations)
        pairs = zip(kinds, shares.tolist(), strict=True)
        members = [Member(processes[c], c.after_ridges, share) for c, share in pairs if share]
        return (members if self.long else self._as_unsure(members, held)), held

    def _as_unsure(self, members: list[Member], held: _HeldOut) -> list[Member]:
        """As where they were tested. A process that takes noise for detail is surer between its
        rows than at one that is left out, and only large errors can be such noise."""
        between = (0.9 * self.z + 0.1 * np.roll(self.z, 1, axis=0))[:_ENOUGH_HELD]
        there = np.sum([m.share * m.process.deviation(between) for m in members], axis=0)
        lacking = max(0.0, float(np.mean(held.deviations**2) - np.mean(there**2)))
        lacking *= min(1.0, float(rms(held.residuals)) / _LARGE)
        return [
            replace(m, process=replace(m.process, noise=m.process.noise + lacking)) for m in members
        ]

    def build(self, inputs: Logarithms) -> tuple[Surrogate, Array, Array]:
        """Also returns the held-out rows of the working sample, and what is predicted there."""
        with self.run.stage("process"):
            members, held = self._members()
            scaled, sizes = self.y[held.rows] - held.residuals, rms(held.residuals, 1)
            uneven, factors = blend.unevenness(self.z[held.rows], scaled, sizes / held.deviations)
        ranges = self.survey.ranges[:, self.z.shape[1] :]
        limits = np.sort(self.outputs.undone(blend.limits(ranges, rms(held.residuals, 0))), axis=0)
        predicted = self._predicted(held).clip(*limits)
        deviations = np.outer(factors * held.deviations, self.scaling.unit)
        errors = self.observed[held.rows] - predicted
        widening = blend.widening(errors, deviations * self.outputs.stretch(predicted))
        parts = self.ridges.model, self.scaling, tuple(members), widening, limits, uneven
        return Surrogate(inputs, self.outputs, *parts), held.rows, predicted
