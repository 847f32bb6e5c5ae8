"""From a smooth method's claim to the whole domain, by way of the activation.

A spline holds only where it was measured, which may be a small part of the domain if f's
probabilities saturate. An activation holds everywhere, and can be fitted to values everywhere.
"""

import math
from dataclasses import replace

import numpy as np

from ridgedask._linalg import rms
from ridgedask._linalg.formats import is_half
from ridgedask._methods.method import Claims, Problem
from ridgedask._model.layer import Layer
from ridgedask._profiles.activation import as_neurons
from ridgedask._refinement.data import Refined
from ridgedask._refinement.repairs import complete
from ridgedask._refinement.value_fit import ValueFit
from ridgedask._runtime.run import Run
from ridgedask._targets.domain import Domain
from ridgedask._verdict.claim import Claim
from ridgedask._verdict.judge import LARGEST_ERROR, SPLINE_ERROR
from ridgedask._verdict.limits import Bends

# Standard errors take the residual for noise. Where it is not, they fall short by about this.
CAUTION = 4.0
# Verdicts that may meet a neuron which the fit's own points have missed.
_VERDICTS = 3


def bends_of(run: Run, domain: Domain, layer: Layer) -> Bends:
    return Bends.of(layer, domain.sample(run.rng("bends"), Bends.N_POINTS))


def fitted_claims(
    run: Run, problem: Problem, fit: ValueFit, best: Refined, remarks: tuple[str, ...] = ()
) -> Claims:
    """If a fit that explains its own values is not verified, the verdict's points join those."""
    for _ in range(_VERDICTS):
        # If only noise is left, the errors show how far the layer may be off where values were few.
        drift = bends_of(run, fit.domain, best.layer).drift(best.errors) * fit.explains(best)
        slack = max(CAUTION * fit.goal, drift / best.layer.n_outputs**0.5)
        coarse = is_half(problem.facts.precision)  # then what is left is surely noise
        caution = CAUTION / (1 + (coarse and fit.explains(best)))
        claim = Claim(best.layer, caution * best.errors, slack, (), remarks)
        if fit.domain is not problem.whole.domain:
            yield from continued(run, problem, claim)
            return
        points = yield claim
        # A few more points pin down no loose neuron where noise is that large.
        loose = claim.errors.max() > LARGEST_ERROR and coarse
        if loose or not (fit.explains(best) and best.layer.curves.name):
            return
        fit.add("tested", points)
        best = complete(fit, best.layer)


def _named(run: Run, problem: Problem, claim: Claim, confined: bool) -> Layer | None:
    """The neurons that the splines are. If those are ``confined``, the likeliest."""
    if problem.settings.as_in_the_paper or claim.doubts:
        return None
    points = problem.target.domain.sample(run.rng("bends"), Bends.N_POINTS)
    rounding = SPLINE_ERROR * Bends.of(claim.layer, points).nonlinear
    error = math.hypot(claim.slack or 0, problem.facts.noise, rounding)
    with run.stage("profiles"):
        neurons = as_neurons(run, claim.layer, np.inf if confined else error)
    if neurons is None or confined or rms(neurons(points) - claim.layer(points)) < 1.5 * error:
        return neurons
    return None


def continued(run: Run, problem: Problem, claim: Claim) -> Claims:
    part, whole = problem.target.domain, problem.whole.domain
    layer = (
        claim.layer if claim.layer.curves.name else _named(run, problem, claim, part is not whole)
    )
    if part is whole:
        if layer is not None and layer is not claim.layer:  # with the splines' own error
            slack = (
                claim.slack and claim.slack + SPLINE_ERROR * bends_of(run, part, layer).nonlinear
            )
            yield replace(claim, layer=layer, slack=slack)
        yield claim
        return
    center, scale = (part.center - whole.center) / whole.scale, part.scale / whole.scale
    seen: tuple[str, ...] = (
        f"Differences were taken only within {scale[0]:.2g} times the domain's size, since f's "
        "probabilities saturate elsewhere.",
    )
    if layer is None:
        seen += ("No activation continues the profiles from there.",)
        yield replace(
            claim, layer=claim.layer.unscaled(center, scale), remarks=claim.remarks + seen
        )
        return
    layer = layer.unscaled(center, scale)
    with run.apart(f"{run.journal.scope}whole-"):
        fit = ValueFit(run, problem.whole, problem.facts, layer, center)
        yield from fitted_claims(run, problem, fit, complete(fit, layer), seen)
