"""From the working sample to all rows, by Gauss–Newton steps of one pass each."""

from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
from scipy.interpolate import BSpline

from ridgedask._linalg import Array
from ridgedask._methods.fit.penalised_splines import SplineModel, smooth
from ridgedask._methods.fit.sample_frame import SampleFrame
from ridgedask._methods.fit.survey import Survey, stored, summed
from ridgedask._methods.fit.variable_projection import ReducedProblem, normal_matrix
from ridgedask._model.layer import Layer
from ridgedask._model.splines import support
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._sampling.rows import Rows

_MAX_PASSES = 6
# A step this short, in radians, leaves an error of about its square: no further pass checks it.
_SHORT_STEP = 2e-3
# Profiles take over the linear term only where their directions are this far from dependent;
# otherwise they would carry large slopes that cancel.
_INDEPENDENT = 0.05
# Shapes of a ridge's profiles are dropped below this share of the misfit, or of y.
_UNSEEN, _ROUNDING, _NODES = 0.1, 1e-7, 101


def _linearise(run: Run, rows: Rows, frame: SampleFrame, model: SplineModel) -> ReducedProblem:
    name = f"normal-{digest(model.directions, model.coefficients)}"
    compute = partial(summed, run, rows, frame, partial(normal_matrix, model))
    return ReducedProblem.at(model, stored(run, name, compute, model.directions))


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


def _terms(profiles: BSpline, spreads: Array, least: float) -> list[tuple[BSpline, Array]]:
    """A ridge's profiles for all outputs, as a few profiles that each have unit outer weights."""
    values = profiles(np.linspace(*support(profiles), _NODES)) / spreads
    _, sizes, patterns = np.linalg.svd(values / _NODES**0.5, full_matrices=False)
    terms = []
    for pattern in patterns[: max(1, np.sum(sizes > least))]:
        length = np.linalg.norm(outer := pattern * spreads)
        coefficients = profiles.c @ (pattern / spreads) * length
        terms.append((BSpline.construct_fast(profiles.t, coefficients, profiles.k), outer / length))
    return terms


def as_layer(model: SplineModel, frame: SampleFrame, misfit: float) -> tuple[Layer, Array]:
    """In the user's coordinates, and which of the model's directions each of its terms has.

    Each profile is zero at the inputs' mean, and carries its share of the linear term. Where the
    outputs need profiles of several shapes along one direction, that direction is repeated.
    """
    beta = frame.restored(model.coefficients).T
    offset, slope = frame.level + beta[..., 0], frame.slope + beta[..., 1 : model.n_affine]
    shares = np.linalg.lstsq(model.directions.T, slope.T, rcond=_INDEPENDENT)[0]
    profiles, owners, outer = [], np.arange(len(model.bases)), None
    for i, basis in enumerate(model.bases):
        profile = basis.profile(beta[..., model.columns(i)], shares[i][..., None])
        height = profile(0.0)
        profile.c -= height
        offset = offset + height
        profiles.append(profile)
    if beta.ndim == 2:
        least = max(_UNSEEN * misfit, _ROUNDING * frame.unit)
        terms = [_terms(profile, frame.spreads, least) for profile in profiles]
        owners, pairs = np.repeat(owners, [len(t) for t in terms]), list(chain(*terms))
        profiles = [profile for profile, _ in pairs]
        outer = np.reshape([weights for _, weights in pairs], (-1, len(beta)))
    linear = (slope - shares.T @ model.directions) @ frame.whitening.T
    directions = model.directions[owners] @ frame.whitening.T
    affine = np.vstack([np.atleast_2d(linear).T, offset])
    standard = replace(Layer.of_splines(directions, profiles, outer), affine=affine)
    return standard.unscaled(frame.center, frame.scale), owners
