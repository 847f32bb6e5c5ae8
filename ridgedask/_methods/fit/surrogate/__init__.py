"""The processes of a surrogate: try several kinds, blend the best, and condition them on all rows.

Errors are always those of rows that tuned nothing: neither the ridges nor the kernel.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ridgedask._linalg import Array
from ridgedask._methods.fit.ridges import Ridges
from ridgedask._methods.fit.surrogate import blend
from ridgedask._methods.fit.surrogate.all_rows import Regression
from ridgedask._methods.fit.surrogate.candidates import (
    MOST_CENTRES,
    RECIPES,
    Outcome,
    Recipe,
    Sample,
    attempt,
    finish,
)
from ridgedask._methods.fit.surrogate.likelihood import Covariance
from ridgedask._methods.fit.surrogate.logarithms import scaling_of, typical_error
from ridgedask._methods.fit.survey import N_FOLDS, Survey
from ridgedask._model.process import Process
from ridgedask._model.surrogate import Member, Surrogate
from ridgedask._model.transforms import Logarithms
from ridgedask._runtime.run import Run
from ridgedask._sampling.rows import Rows

# Folds are held out in turn until so many rows have been.
_ENOUGH_HELD = 300
# Candidates stay in the race if their error is within this factor of the best, up to so many.
_CONTENDER, _FINALISTS = 2.0, 3
_EXACT = 1e-9  # smaller errors differ by rounding, which says nothing about the other folds


@dataclass(frozen=True)
class _HeldOut:
    """Of one process, at some rows of the working sample."""

    rows: Array
    residuals: Array  # (n, p), scaled
    deviations: Array  # (n,)


class _Builder:
    def __init__(
        self, run: Run, rows: Rows, survey: Survey, ridges: Ridges, outputs: Logarithms
    ) -> None:
        self.run, self.rows, self.survey, self.ridges = run, rows, survey, ridges
        self.outputs, self.scaling = outputs, scaling_of(survey.x, survey.y)
        self.z, self.y = self.scaling.inputs(survey.x), self.scaling.outputs(survey.y)
        self.observed = outputs.undone(survey.y.reshape(len(self.y), -1))
        self.unit = scaling_of(survey.x, self.observed).unit

    def predicted(self, held: _HeldOut) -> Array:
        scaled = self.y[held.rows] - held.residuals
        return self.outputs.undone(self.scaling.level + self.scaling.unit * scaled)

    def errors(self, held: _HeldOut) -> Array:
        """On the user's scale, as shares of each output's deviation."""
        return np.clip((self.observed[held.rows] - self.predicted(held)) / self.unit, -1e99, 1e99)

    def split(self, fold: int) -> tuple[Array, Sample]:
        """The rows that this fold holds out, and a sample that ends with them."""
        held = np.flatnonzero(self.survey.folds == fold)[: MOST_CENTRES // N_FOLDS + 1]
        rows = np.append(
            np.flatnonzero(self.survey.folds != fold)[: MOST_CENTRES - len(held)], held
        )
        model = self.ridges.without(fold)
        fitted = self.scaling.outputs(model(self.survey.x[rows]))
        directions = np.unique(model.directions, axis=0) * self.scaling.width
        return held, Sample(self.z[rows], self.y[rows], fitted, directions, len(held))

    def race(self) -> dict[Recipe, tuple[Covariance, _HeldOut]]:
        """All candidates meet the first fold, and the best of them the others."""
        held, sample = self.split(0)
        recipes = [recipe for recipe in RECIPES if len(sample.directions) or not recipe.ridges]
        first = dict(
            zip(recipes, self.run.map(partial(attempt, sample=sample), recipes), strict=True)
        )

        def tested(rows: Array, outcome: Outcome) -> _HeldOut:
            return _HeldOut(rows, outcome.residuals[-len(rows) :], outcome.deviations[-len(rows) :])

        parts = {recipe: [tested(held, outcome)] for recipe, outcome in first.items()}
        errors = {recipe: typical_error(self.errors(part)) for recipe, (part,) in parts.items()}
        best = sorted(recipes, key=errors.__getitem__)[:_FINALISTS]
        # The ridges err in other places than the kernels do, which a blend gains from. And on a
        # long table, only they have learnt from all rows so far.
        best += [recipe for recipe in recipes if recipe.after_ridges and recipe not in best]
        long, limit = self.rows.count > MOST_CENTRES, _CONTENDER * max(errors[best[0]], _EXACT)
        best = [r for r in best if errors[r] <= limit or (long and r.after_ridges)]
        splits = [
            self.split(fold) for fold in range(1, min(N_FOLDS, -(-_ENOUGH_HELD // len(held))))
        ]
        heats = [(recipe, *split) for recipe in best for split in splits]
        outcomes = self.run.map(_attempt, heats) if heats else []
        for (recipe, rows, _), outcome in zip(heats, outcomes, strict=True):
            parts[recipe].append(tested(rows, outcome))
        return {recipe: (first[recipe].covariance, _joined(parts[recipe])) for recipe in best}

    def on_all_rows(
        self, recipe: Recipe, kernel: Covariance, sample: Sample
    ) -> tuple[Process, _HeldOut]:
        """A fold is held out by taking its share off the normal equations."""
        scaling, ridges = self.scaling, self.ridges.model

        def target(t: Array, u: Array) -> Array:
            return scaling.outputs(u) - (scaling.outputs(ridges(t)) if recipe.after_ridges else 0)

        regression, held = Regression.on(kernel, sample.z), np.flatnonzero(self.survey.folds == 0)
        sums = self.rows.total(
            self.run, lambda _, t, u: regression.sums(scaling.inputs(t), target(t, u))
        )
        z, y = self.z[held], target(self.survey.x[held], self.survey.y[held])
        without = regression.process(sums - regression.sums(z, y))
        return regression.process(sums), _HeldOut(held, y - without.mean(z), without.deviation(z))

    def finalists(self) -> dict[Recipe, tuple[Process, _HeldOut]]:
        raced, large = self.race(), self.rows.count > MOST_CENTRES
        if not large:
            shares = blend.shares_of(np.array([self.errors(held) for _, held in raced.values()]))
            raced = {r: raced[r] for r, share in zip(raced, shares, strict=True) if share}
        rows = np.flatnonzero((self.survey.folds != 0) | (not large))[:MOST_CENTRES]
        fitted = self.scaling.outputs(self.ridges.model(self.survey.x[rows]))
        sample = Sample(self.z[rows], self.y[rows], fitted, self.z[:0])
        kernels = self.run.map(_finish, [(r, start, sample) for r, (start, _) in raced.items()])
        found = {}
        for (recipe, (_, held)), kernel in zip(raced.items(), kernels, strict=True):
            noise = float(np.exp(kernel.log_noise))
            exact = Process(kernel.terms, sample.z, sample.target(recipe), noise, noise)
            found[recipe] = self.on_all_rows(recipe, kernel, sample) if large else (exact, held)
        return found


def _attempt(heat: tuple[Recipe, Array, Sample]) -> Outcome:
    return attempt(heat[0], heat[2])


def _finish(arguments: tuple[Recipe, Covariance, Sample]) -> Covariance:
    return finish(*arguments)


def _joined(parts: list[_HeldOut]) -> _HeldOut:
    return _HeldOut(
        *map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True))
    )


def build(
    run: Run, rows: Rows, survey: Survey, ridges: Ridges, inputs: Logarithms, outputs: Logarithms
) -> tuple[Surrogate, Array, Array]:
    """From transformed rows. Also returns observed and predicted values of held-out rows."""
    with run.stage("process"):
        builder = _Builder(run, rows, survey, ridges, outputs)
        found = builder.finalists()
    tests = [held for _, held in found.values()]
    shares = blend.shares_of(np.array([builder.errors(held) for held in tests]))
    held = replace(
        tests[0],
        residuals=np.tensordot(shares, [test.residuals for test in tests], 1),
        deviations=shares @ [test.deviations for test in tests],
    )
    observed, predicted = builder.observed[held.rows], builder.predicted(held)
    deviations = np.outer(held.deviations, builder.scaling.unit) * outputs.stretch(predicted)
    members = tuple(
        Member(process, recipe.after_ridges, float(share))
        for (recipe, (process, _)), share in zip(found.items(), shares, strict=True)
        if share
    )
    widening = blend.widening(observed - predicted, deviations)
    model = Surrogate(inputs, outputs, ridges.model, builder.scaling, members, widening)
    return model, observed, predicted
