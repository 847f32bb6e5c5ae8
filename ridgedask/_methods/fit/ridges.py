"""From a surveyed table to its sum of ridges and the verdict on it."""

from dataclasses import dataclass, replace

import numpy as np

from ridgedask._linalg import Array
from ridgedask._methods.fit import ridge_count
from ridgedask._methods.fit.passive import PlainEstimate
from ridgedask._methods.fit.penalised_splines import smooth
from ridgedask._methods.fit.polish import as_layer, polish
from ridgedask._methods.fit.request import FitRequest
from ridgedask._methods.fit.survey import Survey
from ridgedask._methods.fit.verdict import judge, judge_axes
from ridgedask._model.layer import Layer
from ridgedask._model.verdict import Verdict
from ridgedask._runtime.run import Run
from ridgedask._sampling.rows import Rows


@dataclass(frozen=True)
class RidgeFit:
    model: Layer
    verdict: Verdict
    rows: Rows
    survey: Survey
    by_fold: Array  # (folds, m, k) directions

    def without(self, fold: int) -> Layer:
        """The model of the working sample's other folds."""
        survey, kept = self.survey, self.survey.folds != fold
        model = smooth(survey.z[kept], survey.remainder[..., kept], self.by_fold[fold])
        return as_layer(model, survey.frame, self.verdict.misfit)[0]


def find_ridges(run: Run, request: FitRequest, survey: Survey) -> RidgeFit:
    rows, (n, k) = request.rows, survey.z.shape
    wanted = ridge_count.MOST_SEARCHED if request.n_ridges is None else request.n_ridges + 1
    most = ridge_count.most_ridges(n, k, wanted) if survey.frame.unit else 0
    n_ridges = request.n_ridges and min(request.n_ridges, most)

    start = np.empty((0, k))
    if most:
        plain = PlainEstimate(run, rows, survey, request.density)
        start = plain.directions(n_ridges or min(max(plain.rank, 1), most))

    m, trials = ridge_count.cross_validate(run, survey, start, n_ridges, most)
    trial, free = trials[m], most and request.polish and request.n_ridges is None
    if free and (axes := ridge_count.along_axes(run, survey, trial)):
        trial, directions = axes, axes.directions[0]
        with run.stage("verdict"):
            verdict = judge_axes(survey, axes)
    else:
        directions = pooled = ridge_count.pool(run, survey, trial)
        if m and not request.polish:
            directions = start if len(start) == m else plain.directions(m)
        with run.stage("verdict"):
            verdict = judge(survey, trials, pooled, None if request.polish else directions)

    polished = polish(run, rows, survey, directions, turn=request.polish and trial is trials[m])
    model, owners = as_layer(polished, survey.frame, verdict.misfit)
    order = model.canonical_order
    verdict = replace(verdict, direction_errors=verdict.direction_errors[owners][order])
    return RidgeFit(model[order], verdict, rows, survey, trial.directions)
