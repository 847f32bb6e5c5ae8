"""From the working sample to all rows, by Gauss–Newton steps of one pass each."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ridgedask._linalg import Array
from ridgedask._methods.fit.penalised_splines import SplineModel, smooth
from ridgedask._methods.fit.sample_frame import SampleFrame, remainder_sums
from ridgedask._methods.fit.survey import Survey
from ridgedask._methods.fit.variable_projection import Linearisation, normal_matrix
from ridgedask._model.ridge_sum import RidgeSum
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._sampling.rows import Rows

_MAX_PASSES = 6
# A step this short, in radians, leaves an error of about its square: no further pass checks it.
_SHORT_STEP = 2e-3
# Profiles take over the linear term only where their directions are this far from dependent;
# otherwise they would carry large slopes that cancel.
_INDEPENDENT = 0.05


@dataclass(frozen=True)
class _Normal:
    matrix: Array


def _linearise(run: Run, rows: Rows, frame: SampleFrame, model: SplineModel) -> Linearisation:
    def compute() -> _Normal:
        return _Normal(rows.total(run, remainder_sums(frame, partial(normal_matrix, model))))

    name = f"normal-{digest(model.directions, model.coefficients)}"
    return Linearisation.at(
        model, run.steps.remember(name, _Normal, compute, model.directions).matrix
    )


def polish(run: Run, rows: Rows, survey: Survey, directions: Array, turn: bool) -> SplineModel:
    """The model for all rows. Unless ``turn``, the directions stay and only the profiles move."""
    with run.stage("polish"):
        model = smooth(survey.z, survey.remainder, directions)
        if len(survey.z) == rows.count:
            return model
        if not len(directions):  # the frame holds the linear fit to all rows
            return replace(model, coefficients=np.zeros_like(model.coefficients))
        best = _linearise(run, rows, survey.frame, model)
        damping = 0.0
        for _ in range(_MAX_PASSES - 1 if turn and directions.shape[1] > 1 else 0):
            trial = best.step(damping)[0]
            if np.linalg.norm(trial.directions - best.model.directions, axis=1).max() < _SHORT_STEP:
                return trial
            there = _linearise(run, rows, survey.frame, trial)
            if there.objective < best.objective:
                best, damping = there, damping / 10
            else:
                damping = max(10 * damping, 0.1)
        return best.refitted()


def as_ridge_sum(model: SplineModel, frame: SampleFrame) -> RidgeSum:
    """In the user's coordinates. Each profile is zero at the inputs' mean, and carries its share
    of the linear term."""
    beta = frame.unit * model.coefficients
    offset, slope = frame.level + beta[0], frame.slope + beta[1 : model.n_affine]
    shares = np.linalg.lstsq(model.directions.T, slope, rcond=_INDEPENDENT)[0]
    profiles = []
    for i, basis in enumerate(model.bases):
        profile = basis.profile(beta[model.columns(i)], shares[i])
        height = profile(0.0)
        profile.c -= height
        offset += height
        profiles.append(profile)
    linear = frame.whitening @ (slope - shares @ model.directions)
    standard = RidgeSum(
        model.directions @ frame.whitening.T, tuple(profiles), linear, float(offset)
    )
    return standard.unscaled(frame.center, frame.scale)
