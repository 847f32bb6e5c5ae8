"""`fit`: a sum of ridges from fixed samples, or a surrogate that is built on one."""

from dataclasses import dataclass, replace

import numpy as np

from ridgedask._errors import StoreError
from ridgedask._linalg import Array
from ridgedask._methods.fit.passive import supplied_tag
from ridgedask._methods.fit.request import FitRequest
from ridgedask._methods.fit.ridge_count import RESOLUTION
from ridgedask._methods.fit.ridges import RidgeFit, find_ridges
from ridgedask._methods.fit.surrogate import Builder, families, logarithms
from ridgedask._methods.fit.survey import Survey
from ridgedask._model.accuracy import accuracy, effective_count
from ridgedask._model.surrogate import Logarithms, Surrogate, Surrogates
from ridgedask._model.verdict import Verdict
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._targets.marginals import Distributions

# Rows of x that are stored, as the inputs' distributions.
_STORED_ROWS, _STORED_ENTRIES = 4096, 2**20
# What the ridges leave is no noise if a surrogate's error is this many times smaller.
_FAR_BETTER = 2.0
_MISSED = 0.05  # the chance that the runs miss a region of the stated size


@dataclass(frozen=True)
class _Origin:
    fingerprint: str


def survey_rows(run: Run, request: FitRequest) -> Survey:
    """Also binds the store to these samples, and to a supplied density's values on them."""
    survey = request.survey(run)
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


def _ridges(run: Run, request: FitRequest, inputs: Logarithms, outputs: Logarithms) -> RidgeFit:
    request = replace(request, rows=request.rows.mapped(inputs, outputs))
    return find_ridges(run, request, request.survey(run))


def _part(run: Run, request: FitRequest, survey: Survey) -> tuple[RidgeFit, Surrogate, Array]:
    """With its predictions of the working sample, and NaN in the rows that were not held out."""
    inputs, outputs = logarithms.choose(run, survey)
    ridges = _ridges(run, request, inputs, outputs)
    model, held, values = Builder(run, ridges, outputs).build(inputs)
    (predicted := np.full((len(survey.x), values.shape[1]), np.nan))[held] = values
    return ridges, model, predicted


def _parts(run: Run, request: FitRequest, survey: Survey) -> tuple[RidgeFit, Surrogates, Array]:
    """Outputs that are not alike are modelled apart. The ridges are those of all together."""
    if len(columns := families.parts_of(survey.x, survey.y)) == 1:
        ridges, model, predicted = _part(run, request, survey)
        return ridges, Surrogates((model,), tuple(columns)), predicted
    found = []
    for some in columns:
        own = replace(request, rows=request.rows.with_outputs(some))
        with run.apart(f"outputs-{digest(np.array(some))}-"):
            found.append(_part(run, own, own.survey(run)))
    models = Surrogates(tuple(part for _, part, _ in found), tuple(columns))
    predicted = models.side_by_side([values for _, _, values in found])
    return _ridges(run, request, *models.logarithms), models, predicted


def _with_surrogate(run: Run, request: FitRequest, survey: Survey) -> tuple[RidgeFit, Verdict]:
    ridges, models, predicted = _parts(run, request, survey)
    run.outcome.publish("surrogate", models.to_fields())
    weights = request.design.weights(survey.x) if request.design else np.ones(len(survey.x))
    held = ~np.isnan(predicted).any(axis=1)
    observed = survey.y.reshape(predicted.shape)[held]
    held_out = accuracy(observed, predicted[held], weights[held])
    stretch = np.abs(models.logarithms[1].stretch(observed)).mean()
    unseen = 1 - _MISSED ** (len(weights) / survey.n_rows / effective_count(weights))
    share = np.sqrt(1 - held_out["r2"])
    verdict = ridges.verdict
    expected = max(
        _FAR_BETTER * held_out["misfit"] / stretch, RESOLUTION * ridges.survey.frame.unit
    )
    if verdict.verified and verdict.noise > expected:
        doubt = "The processes predict much of what the ridges leave, so y is not their sum."
        verdict = replace(verdict, verified=False, reason=doubt)
    error = f"the error is {held_out['misfit']:.2g} (RMS), or {100 * share:.2g}% of the output's"
    if len(each := 100 * np.sqrt(1 - held_out["r2_by_output"])) > 1:
        error = f"the RMS error of an output is {each.min():.2g}% to {each.max():.2g}% of its"
    reason = (
        f"Predictions: at {len(observed):,} held-out rows {error} deviation. The runs may have "
        f"missed a region of {100 * unseen:.2g}% of the domain, where f may do anything. "
        f"Directions: {'identified' if verdict.verified else 'not identified'}. {verdict.reason}"
    )
    held_out["unseen_share"] = unseen
    noise = min(stretch * verdict.noise, held_out["misfit"])
    floor = stretch * verdict.detection_floor
    return ridges, replace(verdict, reason=reason, noise=noise, detection_floor=floor, **held_out)


def fit_stages(run: Run, request: FitRequest, survey: Survey) -> None:
    dim = request.rows.dim
    sample = survey.x[: min(_STORED_ROWS, _STORED_ENTRIES // dim)]
    inputs = {"sample": sample, "ranges": survey.ranges[:, :dim]}
    if request.design and isinstance(request.design.marginals, Distributions):
        inputs["quantiles"] = request.design.marginals.table
    run.outcome.publish("inputs", inputs)
    if request.surrogate:
        ridges, verdict = _with_surrogate(run, request, survey)
    else:
        ridges = find_ridges(run, request, survey)
        verdict = ridges.verdict
    if request.failures:
        run.outcome.publish("failures", request.failures)
    if count := run.outcome.records.get("failures", {}).get("count"):
        total = f"{count:,} of {count + request.rows.count:,}"
        remark = f"{total} runs failed and were left out: the model is a guess where they cluster."
        verdict = replace(verdict, reason=f"{verdict.reason} {remark}")
    run.outcome.publish("model", ridges.model.to_fields())
    run.outcome.publish("verdict", vars(verdict))
