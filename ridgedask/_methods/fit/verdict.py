"""The verdict on a fit: is the held-out misfit noise, and are the directions identified?

A high R² shows neither. Two parabolas fit as well along many other pairs of directions, and a
few ridges approximate any smooth function.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import direction_errors, unit_rows
from ridgedask._methods.fit.penalised_splines import contributions, leading, smooth
from ridgedask._methods.fit.residual_structure import residual_structure
from ridgedask._methods.fit.ridge_count import RESOLUTION, Trial, rows_needed
from ridgedask._methods.fit.sample_frame import SampleFrame
from ridgedask._methods.fit.stability import FARTHEST, cancelling, dependent, standard_errors
from ridgedask._methods.fit.survey import Survey
from ridgedask._methods.fit.variable_projection import Linearisation, normal_matrix
from ridgedask._model.verdict import Verdict

# The largest standard error of a verified direction, about 3°, with inputs of unit variance.
STABLE = 0.05
# In standard errors: a ridge that lowers the held-out error by this much is not chance.
_CLEAR_LEAD = 2.0
# Noise passes this in about one of a thousand fits, over all the tests for structure.
_CLEAR_STRUCTURE = 4.0
# A ridge fitted to noise lowers the sum of squares by up to this many variances for each of its
# unknowns: the k of its direction, and a few for its profile.
_CHANCE_GAIN, _PROFILE_UNKNOWNS = 4, 10
# Enough ridges in one plane approximate any smooth function of it, each a few times better than
# the one before. Only a last ridge that lowers the misfit by this factor shows an exact sum.
_CLIFF = 20
_SHOWN_ROWS = 2000


@dataclass(frozen=True)
class Evidence:
    errors: Array  # (m,) of the directions, with inputs of unit variance
    user_errors: Array  # (m,) in the user's units
    straight: Array  # (m,) profiles that cannot be told from a line
    parabolic: Array  # (m,) or from a parabola
    merging: bool  # two ridges imitate a product
    dependent: bool  # the directions span fewer than m dimensions
    structured: bool  # the residuals are still a function of the inputs
    noise: float  # as a share of the frame's unit


def _changes(frame: SampleFrame) -> tuple[Array, Array]:
    """From directions in z to directions in standardised inputs, and in the user's."""
    return frame.whitening.T, frame.whitening.T / frame.scale


def gather_evidence(survey: Survey, trial: Trial, pooled: Array) -> Evidence:
    z, y = survey.z, survey.remainder
    (n, k), m = z.shape, len(pooled)
    model = smooth(z, y, pooled)
    residual = y - model.predict(z)
    variance = np.sum(residual**2) / max(n - model.freedom - m * (k - 1), 1)
    structure = residual_structure(z, pooled, leading(residual))
    structured = not trial.exact and structure.significance > _CLEAR_STRUCTURE
    noise = float(np.sqrt(max(variance - structured * structure.variance, 0)))
    chance = max(_CHANCE_GAIN * (k + _PROFILE_UNKNOWNS) * variance, n * RESOLUTION**2)
    straight, parabolic = contributions(model, z, y) < chance
    errors = np.zeros((2, m))
    if m and k > 1:
        covariances = Linearisation.at(model, normal_matrix(model, z, y)).covariances()
        for row, change in zip(errors, _changes(survey.frame), strict=True):
            row[:] = standard_errors(
                pooled, trial.directions, covariances, change, n / survey.n_rows
            )
    standard = unit_rows(pooled @ survey.frame.whitening.T)
    merged = cancelling(model, z)
    flat = m > 1 and errors[0].max() <= STABLE and dependent(standard, errors[0])
    curved = parabolic & ~straight
    errors[:, straight | merged | (curved & (curved.sum() > 1))] = FARTHEST
    return Evidence(
        errors[0], errors[1], straight, curved, bool(merged.any()), flat, structured, noise
    )


def for_plain(evidence: Evidence, frame: SampleFrame, polished: Array, plain: Array) -> Evidence:
    """The plain directions' errors are at most their distances from the polished, plus theirs."""
    errors, user_errors = (
        np.minimum(
            direction_errors(polished @ change, plain @ change) + known.max(initial=0), FARTHEST
        )
        for change, known in zip(
            _changes(frame), (evidence.errors, evidence.user_errors), strict=True
        )
    )
    return replace(evidence, errors=errors, user_errors=user_errors)


def _without_ridges(survey: Survey, trials: list[Trial], evidence: Evidence) -> str:
    if survey.constant_output:
        return "y is constant, so it has no direction."
    if len(survey.z) < rows_needed(survey.z.shape[1], 0):
        return f"Too few rows: {len(survey.z):,} cannot test even a linear model."
    if not survey.frame.unit:
        return "y is a linear function of the inputs: without curvature, no ridge is identified."
    if len(trials) == 1:
        return (
            f"Too few rows: {len(survey.z):,} support a linear model only. One ridge in "
            f"{survey.z.shape[1]} inputs takes {rows_needed(survey.z.shape[1], 1)}."
        )
    if evidence.structured:
        return (
            "No ridge lowers the held-out error of a linear fit, yet its residuals are not noise."
        )
    return (
        "No ridge lowers the held-out error. What a linear fit leaves of y may be random, or may "
        "have more detail than these rows can show."
    )


def _doubts(survey: Survey, trials: list[Trial], m: int, evidence: Evidence) -> Iterator[str]:
    trial = trials[m]
    if survey.z.shape[1] < len(survey.frame.center) - len(survey.constant_inputs):
        yield "Some inputs are linear combinations of others, so the directions are not unique."
    if any(more.lead_over(trial) > _CLEAR_LEAD for more in trials[m + 1 :]):
        yield f"Too few ridges: more than {m} fit the held-out rows better."
    elif evidence.structured:
        yield (
            "The residuals still depend on the inputs: y is not a sum of ridges, or a profile has "
            "kinks or detail that the splines miss."
        )
    elif len(trials) == m + 1 and not trial.exact and survey.z.shape[1] > 1:
        yield f"More than {m} ridges were not tried, for want of rows or at the search's limit."
    if doubted := evidence.straight.any() or trial.lead_over(trials[m - 1]) < _CLEAR_LEAD:
        yield (
            "Not every ridge has a curvature that stands clear of the noise, so not every "
            "direction is identified."
        )
    if evidence.parabolic.sum() > 1:
        yield (
            f"{evidence.parabolic.sum()} profiles cannot be told from parabolas, whose "
            "directions are not unique."
        )
    elif doubted:
        return
    elif evidence.merging:
        yield (
            "Two ridges have nearly one direction and opposite profiles: they imitate a "
            "product of inputs, which is no sum of ridges, or are too close to be told apart."
        )
    elif evidence.dependent and trials[m - 1].misfit < _CLIFF * trial.misfit:
        yield (
            "The directions are linearly dependent, and such ridges approximate any smooth "
            "function of their span. These rows do not show that y is more than that."
        )
    elif evidence.errors.max(initial=0) > STABLE:
        yield (
            f"The directions are not stable under resampling: {np.sum(evidence.errors > STABLE)} "
            f"of {len(evidence.errors)} have an error above {STABLE}, and the worst "
            f"{evidence.errors.max():.2g}."
        )


def _remarks(survey: Survey, evidence: Evidence, verified: bool) -> Iterator[str]:
    if verified and evidence.user_errors.max() > STABLE:
        yield (
            "That holds for inputs of unit variance. In the inputs' own units the weights of "
            f"narrow inputs dominate, and the error is up to {evidence.user_errors.max():.2g}."
        )
    if survey.constant_inputs:
        yield f"Constant inputs get weight 0: {', '.join(survey.constant_inputs)}."


def accuracy(observed: Array, predicted: Array) -> dict[str, Any]:
    """The fields of a verdict that held-out predictions give. R² is the mean over the outputs."""
    errors, variances = np.atleast_1d(rms(observed - predicted, 0), observed.var(axis=0))
    varies = np.ptp(observed, axis=0).ravel() > 0
    return {
        "misfit": float(rms(errors)),
        "observed": observed.ravel()[:_SHOWN_ROWS],
        "predicted": predicted.ravel()[:_SHOWN_ROWS],
        "r2": 1 - float(np.mean(errors[varies] ** 2 / variances[varies])) if varies.any() else 1.0,
    }


def _verdict(survey: Survey, trial: Trial, evidence: Evidence, doubts: list[str]) -> Verdict:
    frame, predicted = survey.frame, survey.y
    if frame.unit:
        predicted = frame.linear_fit(survey.z) + frame.restored(survey.remainder - trial.residual)
    elif len(survey.z) <= survey.z.shape[1] + 1:  # a plane goes through any such rows
        predicted = np.broadcast_to(survey.y.mean(axis=0), survey.y.shape).copy()
    held_out = accuracy(survey.y, predicted)
    reasons = doubts or [
        f"The held-out misfit, {held_out['misfit']:.2g}, shows no structure that another ridge or "
        "the neighbouring rows would explain, and the directions are stable to "
        f"{evidence.errors.max():.1g} under resampling."
    ]
    return Verdict(
        verified=not doubts,
        reason=" ".join([*reasons, *_remarks(survey, evidence, not doubts)]),
        direction_errors=evidence.user_errors,
        noise=frame.unit * evidence.noise,
        detection_floor=max(held_out["misfit"], frame.unit * RESOLUTION),
        **held_out,
    )


def judge_axes(survey: Survey, trial: Trial, evidence: Evidence) -> Verdict:
    doubt = (
        "A profile for each of some inputs predicts better than any directions that these rows "
        "can find. So the directions are the inputs' own axes: they were assumed, and not found."
    )
    unknown = np.full_like(evidence.errors, FARTHEST)
    return _verdict(survey, trial, replace(evidence, errors=unknown, user_errors=unknown), [doubt])


def judge(
    survey: Survey, trials: list[Trial], m: int, evidence: Evidence, plain: Trial | None = None
) -> Verdict:
    """On the polished model with ``m`` ridges, or on the ``plain`` estimate of it."""
    doubts = (
        list(_doubts(survey, trials, m, evidence))
        if m
        else [_without_ridges(survey, trials, evidence)]
    )
    if len(evidence.errors) < m:
        doubts.append(f"The plain estimate's searches found {len(evidence.errors)} of {m} ridges.")
    elif plain is not None and trials[m].lead_over(plain) > _CLEAR_LEAD:
        doubts.append("The plain estimate fits the held-out rows worse than the polished one.")
    return _verdict(survey, plain or trials[m], evidence, doubts)
