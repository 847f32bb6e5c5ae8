"""`fit`: a sum of ridges from fixed samples, or a surrogate that is built on one."""

from dataclasses import dataclass, replace

import numpy as np

from ridgedask._errors import StoreError
from ridgedask._methods.fit.passive import supplied_tag
from ridgedask._methods.fit.request import FitRequest
from ridgedask._methods.fit.ridge_count import RESOLUTION
from ridgedask._methods.fit.ridges import RidgeFit, find_ridges
from ridgedask._methods.fit.surrogate import Builder, logarithms
from ridgedask._methods.fit.survey import Survey, take_survey
from ridgedask._methods.fit.verdict import accuracy
from ridgedask._model.verdict import Verdict
from ridgedask._runtime.run import Run

# Rows of x that are stored, as the inputs' distributions.
_STORED_ROWS, _STORED_ENTRIES = 4096, 2**20
# What the ridges leave is no noise if a surrogate's error is this many times smaller.
_FAR_BETTER = 2.0


@dataclass(frozen=True)
class _Origin:
    fingerprint: str


def survey_rows(run: Run, request: FitRequest) -> Survey:
    """Also binds the store to these samples, and to a supplied density's values on them."""
    survey = take_survey(run, request.rows, request.labels, request.search_rows)
    fingerprint = survey.fingerprint
    if callable(request.density):
        fingerprint += supplied_tag(request.density, survey)
    origin = _Origin(fingerprint)
    if run.steps.remember("origin", _Origin, lambda: origin) != origin:
        raise StoreError(
            f"{run.store.path} holds a fit to other data, or with another density, and was left "
            "untouched. Choose another store."
        )
    return survey


def _with_surrogate(run: Run, request: FitRequest, survey: Survey) -> tuple[RidgeFit, Verdict]:
    inputs, outputs = logarithms.choose(run, survey)
    rows = request.rows.mapped(inputs, outputs)
    survey = take_survey(run, rows, request.labels, request.search_rows)
    ridges = find_ridges(run, request, rows, survey)
    model, observed, predicted = Builder(run, rows, ridges, outputs).build(inputs)
    run.outcome.publish("surrogate", model.to_fields())

    held_out, stretch = accuracy(observed, predicted), np.abs(outputs.stretch(observed)).mean()
    share = np.sqrt(1 - held_out["r2"])
    verdict = ridges.verdict
    expected = max(_FAR_BETTER * held_out["misfit"] / stretch, RESOLUTION * survey.frame.unit)
    if verdict.verified and verdict.noise > expected:
        doubt = "The processes predict much of what the ridges leave, so y is not their sum."
        verdict = replace(verdict, verified=False, reason=doubt)
    reason = (
        f"Predictions: at {len(observed):,} held-out rows the error is {held_out['misfit']:.2g} "
        f"(RMS), or {100 * share:.2g}% of the output's deviation. Directions: "
        f"{'identified' if verdict.verified else 'not identified'}. {verdict.reason}"
    )
    noise = min(stretch * verdict.noise, held_out["misfit"])
    floor = stretch * verdict.detection_floor
    return ridges, replace(verdict, reason=reason, noise=noise, detection_floor=floor, **held_out)


def fit_stages(run: Run, request: FitRequest, survey: Survey) -> None:
    dim = request.rows.dim
    sample = survey.x[: min(_STORED_ROWS, _STORED_ENTRIES // dim)]
    run.outcome.publish("inputs", {"sample": sample, "ranges": survey.ranges[:, :dim]})
    if request.surrogate:
        ridges, verdict = _with_surrogate(run, request, survey)
    else:
        ridges = find_ridges(run, request, request.rows, survey)
        verdict = ridges.verdict
    if request.failures:
        run.outcome.publish("failures", request.failures)
    if count := run.outcome.records.get("failures", {}).get("count"):
        total = f"{count:,} of {count + request.rows.count:,}"
        remark = f"{total} runs failed and were left out: the model is a guess where they cluster."
        verdict = replace(verdict, reason=f"{verdict.reason} {remark}")
    run.outcome.publish("model", ridges.model.to_fields())
    run.outcome.publish("verdict", vars(verdict))
