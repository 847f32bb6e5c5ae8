"""`fit`: a sum of ridges from fixed samples."""

import functools
from dataclasses import dataclass

import numpy as np

from ridgedask._errors import StoreError
from ridgedask._methods.fit import ridge_count
from ridgedask._methods.fit.passive import (
    choose_density,
    plain_directions,
    supplied_tag,
    weak_gradients,
)
from ridgedask._methods.fit.polish import as_ridge_sum, polish
from ridgedask._methods.fit.request import FitRequest
from ridgedask._methods.fit.survey import N_FOLDS, Survey, take_survey
from ridgedask._methods.fit.verdict import for_plain, gather_evidence, judge
from ridgedask._runtime.run import Run


@dataclass(frozen=True)
class _Origin:
    fingerprint: str


def survey_rows(run: Run, request: FitRequest) -> Survey:
    """Also binds the store to these samples, and to a supplied density's values on them."""
    survey = take_survey(run, request.rows, request.labels, request.search_rows)
    fingerprint = survey.fingerprint
    if callable(request.density):
        fingerprint += supplied_tag(request.density, survey)
    if (
        run.steps.remember("origin", _Origin, lambda: _Origin(fingerprint)).fingerprint
        != fingerprint
    ):
        raise StoreError(
            f"{run.store.path} holds a fit to other data, or with another density, and was left "
            "untouched. Choose another store."
        )
    return survey


def fit_stages(run: Run, request: FitRequest, survey: Survey) -> None:
    rows, (n, k) = request.rows, survey.z.shape
    wanted = ridge_count.MOST_SEARCHED if request.n_ridges is None else request.n_ridges + 1
    most = ridge_count.most_ridges(n, k, wanted) if survey.frame.unit else 0
    n_ridges = request.n_ridges and min(request.n_ridges, most)

    start = np.empty((0, k))
    if most:
        density = choose_density(run, survey, request.density)
        gradients = weak_gradients(run, rows, survey, density)
        plain_for = functools.partial(plain_directions, run, rows, survey, density, gradients)
        start = plain_for(n_ridges or min(max(gradients.rank, 1), most))

    m, trials = ridge_count.cross_validate(run, survey, start, n_ridges, most)
    directions = pooled = ridge_count.pool(run, survey, trials[m])
    if m and not request.polish:
        directions = start if len(start) == m else plain_for(m)
    model = polish(run, rows, survey, directions, turn=request.polish)

    with run.stage("verdict"):
        evidence, plain = gather_evidence(survey, trials[m], pooled), None
        if m and not request.polish:
            evidence = for_plain(evidence, survey.frame, pooled, directions)
            plain = ridge_count.Trial.of(survey, np.stack([directions] * N_FOLDS))
        verdict = judge(survey, trials, m, evidence, plain)
        ridge_sum, order = as_ridge_sum(model, survey.frame).canonical()
        run.outcome.publish("model", ridge_sum.to_fields())
        run.outcome.publish(
            "verdict", vars(verdict) | {"direction_errors": verdict.direction_errors[order]}
        )
