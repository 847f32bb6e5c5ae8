"""The verdict on a fit: is the held-out misfit noise, and are the directions identified?

A high R² shows neither. Two parabolas fit as well along many other pairs of directions, and a
few ridges approximate any smooth function.
"""

from collections.abc import Iterator

import numpy as np

from ridgedask._linalg import Array
from ridgedask._linalg.directions import direction_errors, unit_rows
from ridgedask._methods.fit.penalised_splines import cancelling, contributions, leading, smooth
from ridgedask._methods.fit.residual_structure import residual_structure
from ridgedask._methods.fit.ridge_count import RESOLUTION, Trial, rows_needed
from ridgedask._methods.fit.survey import N_FOLDS, Survey
from ridgedask._methods.fit.variable_projection import ReducedProblem, normal_matrix
from ridgedask._model.accuracy import accuracy
from ridgedask._model.verdict import Verdict
from ridgedask._verdict.limits import WORST_ERROR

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
# Resampled directions that stay this close have stayed in one minimum, and there the error falls
# as the root of the number of rows.
_ONE_MINIMUM = 0.2


def _standard_errors(
    directions: Array, folds: Array, covariances: Array, change: Array, share: float
) -> Array:
    """(m,) estimates of min ‖â ± a‖ for the unit vectors along ``directions @ change``.

    The larger of two estimates. The jackknife over ``folds`` (K, m, k), each fitted without a
    K-th of the rows, sees rival minima and uneven noise. The least-squares ``covariances``
    (m, k, k) see flat valleys, along which no fold would move. Both come from this ``share`` of
    the rows that the final directions use.
    """
    weights = directions @ change
    moves = np.array([direction_errors(fold @ change, weights) for fold in folds])
    jackknife = (len(folds) - 1) * np.mean(moves**2, axis=0)
    spread, unit = change.T @ covariances @ change, unit_rows(weights)
    across = np.trace(spread, axis1=1, axis2=2) - np.einsum("mi,mij,mj->m", unit, spread, unit)
    errors = np.sqrt(np.maximum(jackknife, across / np.sum(weights**2, axis=1)))
    return np.minimum(errors * np.where(errors < _ONE_MINIMUM, np.sqrt(share), 1), WORST_ERROR)


def dependent(directions: Array, errors: Array) -> bool:
    """Whether the unit ``directions`` may be linearly dependent, given their ``errors``."""
    m, d = directions.shape
    return m > d or bool(np.linalg.svd(directions, compute_uv=False)[-1] < 2 * errors.max())


class _Evidence:
    """What the working sample shows of the ``pooled`` directions of a trial."""

    def __init__(self, survey: Survey, trial: Trial, pooled: Array) -> None:
        z, y, frame = survey.z, survey.remainder, survey.frame
        (n, k), m = z.shape, len(pooled)
        model = smooth(z, y, pooled)
        residual = y - model.predict(z)
        variance = np.sum(residual**2) / max(n - model.freedom - m * (k - 1), 1)
        significance, shared = residual_structure(z, pooled, leading(residual))
        # Whether the residuals are still a function of the inputs.
        self.structured = not trial.exact and significance > _CLEAR_STRUCTURE
        self.noise = frame.unit * float(np.sqrt(max(variance - self.structured * shared, 0)))
        # (m,) Profiles that cannot be told from a line, or else from a parabola.
        chance = max(_CHANCE_GAIN * (k + _PROFILE_UNKNOWNS) * variance, n * RESOLUTION**2)
        self.straight, parabolic = contributions(model, z, y) < chance
        self.parabolic, self.merging = parabolic & ~self.straight, cancelling(model, z)
        # (2, m) Errors with inputs of unit variance and in the user's units, and the maps from z.
        self.errors = errors = np.zeros((2, m))
        self.changes = frame.whitening.T, frame.whitening.T / frame.scale
        if m and k > 1:
            covariances = ReducedProblem.at(model, normal_matrix(model, z, y)).covariances()
            folds, share = trial.directions, n / survey.n_rows
            errors[:] = [
                _standard_errors(pooled, folds, covariances, c, share) for c in self.changes
            ]
        standard = unit_rows(pooled @ frame.whitening.T)
        self.dependent = m > 1 and errors[0].max() <= STABLE and dependent(standard, errors[0])
        parabolas = self.parabolic & (self.parabolic.sum() > 1)
        errors[:, self.straight | self.merging | parabolas] = WORST_ERROR


def _without_ridges(survey: Survey, trials: list[Trial], evidence: _Evidence) -> str:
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


def _doubts(survey: Survey, trials: list[Trial], m: int, evidence: _Evidence) -> Iterator[str]:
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
    elif evidence.merging.any():
        yield (
            "Two ridges have nearly one direction and opposite profiles: they imitate a "
            "product of inputs, which is no sum of ridges, or are too close to be told apart."
        )
    elif evidence.dependent and trials[m - 1].misfit < _CLIFF * trial.misfit:
        yield (
            "The directions are linearly dependent, and such ridges approximate any smooth "
            "function of their span. These rows do not show that y is more than that."
        )
    elif (errors := evidence.errors[0]).max(initial=0) > STABLE:
        yield (
            f"The directions are not stable under resampling: {np.sum(errors > STABLE)} of "
            f"{len(errors)} have an error above {STABLE}, and the worst {errors.max():.2g}."
        )


def _verdict(survey: Survey, trial: Trial, evidence: _Evidence, doubts: list[str]) -> Verdict:
    frame, predicted = survey.frame, survey.y
    if frame.unit:
        predicted = frame.linear_fit(survey.z) + frame.restored(survey.remainder - trial.residual)
    elif len(survey.z) <= survey.z.shape[1] + 1:  # a plane goes through any such rows
        predicted = np.broadcast_to(survey.y.mean(axis=0), survey.y.shape).copy()
    held_out, said = accuracy(survey.y, predicted), doubts.copy()
    standard, own = evidence.errors.max(axis=1, initial=0)
    if not doubts:
        said.append(
            f"The held-out misfit, {held_out['misfit']:.2g}, shows no structure that another ridge "
            "or the neighbouring rows would explain, and the directions are stable to "
            f"{standard:.1g} under resampling."
        )
    if not doubts and own > STABLE:
        said.append(
            "That holds for inputs of unit variance. In the inputs' own units the weights of "
            f"narrow inputs dominate, and the error is up to {own:.2g}."
        )
    if survey.constant_inputs:
        said.append(f"Constant inputs get weight 0: {', '.join(survey.constant_inputs)}.")
    return Verdict(
        verified=not doubts,
        reason=" ".join(said),
        direction_errors=evidence.errors[1],
        noise=evidence.noise,
        detection_floor=max(held_out["misfit"], frame.unit * RESOLUTION),
        **held_out,
    )


def judge_axes(survey: Survey, trial: Trial) -> Verdict:
    doubt = (
        "A profile for each of some inputs predicts better than any directions that these rows "
        "can find. So the directions are the inputs' own axes: they were assumed, and not found."
    )
    evidence = _Evidence(survey, trial, trial.directions[0])
    evidence.errors[:] = WORST_ERROR
    return _verdict(survey, trial, evidence, [doubt])


def judge(survey: Survey, trials: list[Trial], pooled: Array, plain: Array | None) -> Verdict:
    """On the ``pooled`` directions, or on the ``plain`` estimate of them."""
    trial = trials[m := len(pooled)]
    evidence, doubts = _Evidence(survey, trial, pooled), []
    if not m:
        return _verdict(survey, trial, evidence, [_without_ridges(survey, trials, evidence)])
    if plain is not None:  # its errors are at most its distances from the pooled, plus theirs
        moves = [direction_errors(pooled @ change, plain @ change) for change in evidence.changes]
        evidence.errors = np.minimum(moves + evidence.errors.max(1, keepdims=True), WORST_ERROR)
        trial = Trial.of(survey, np.stack([plain] * N_FOLDS))
        if len(plain) < m:
            doubts = [f"The plain estimate's searches found {len(plain)} of {m} ridges."]
        elif trials[m].lead_over(trial) > _CLEAR_LEAD:
            doubts = ["The plain estimate fits the held-out rows worse than the polished one."]
    return _verdict(survey, trial, evidence, [*_doubts(survey, trials, m, evidence), *doubts])
