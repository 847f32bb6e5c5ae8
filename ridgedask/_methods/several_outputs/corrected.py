"""From a correction to claims, with what can be mended in single neurons if one is refused."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import replace

import numpy as np

from ridgedask._linalg import Array
from ridgedask._methods.continuation import CAUTION, bends_of
from ridgedask._methods.method import Problem
from ridgedask._methods.several_outputs.correction import LOST
from ridgedask._model.layer import Layer, with_ones
from ridgedask._model.model import Model
from ridgedask._profiles.affine import with_affine_part
from ridgedask._refinement.far_ends import with_far_weights
from ridgedask._refinement.neuron_lines import FEW_STUCK, afresh
from ridgedask._refinement.value_fit import ValueFit
from ridgedask._runtime.run import Run
from ridgedask._verdict.claim import Claim
from ridgedask._verdict.judge import predictions

# An error above this is not the rounding of an f that is exact enough to be corrected.
_UNSETTLED, _RESTARTS = 1e-4, 3
_STRAY = 100.0  # times the usual error: the neuron's few samples may have fitted a wrong arc

Corrected = tuple[Layer, Array]  # with its errors
# None for an activation that it cannot correct.
Correct = Callable[[Layer], Corrected | None]


def _again(fit: ValueFit, correct: Correct, layer: Layer, stuck: Array) -> Corrected | None:
    """With a fresh start for those neurons, of which only the directions are of use. None if lines
    cannot give them one."""
    if stuck.mean() > (0 if layer.gated else FEW_STUCK):
        return None
    if stuck.any():
        layer = replace(layer, outer=layer.outer * np.where(stuck, 1e-30, 1)[:, None])
        layer = layer[~stuck].joined(afresh(fit, layer, stuck)[0])
    return correct(layer)


def _corrected(fit: ValueFit, correct: Correct, rough: Layer) -> Corrected | None:
    """A correction keeps its first linearisation, so from far off it is begun again."""
    found = correct(rough)
    for _ in range(_RESTARTS):
        if found is None or found[1].max() < _UNSETTLED:
            break
        again = _again(fit, correct, found[0], found[1] > LOST)
        if again is None or np.median(again[1]) > np.median(found[1]) / 2:
            return min(found, again or found, key=lambda end: end[1].max())
        found = again
    return found


def _claim(run: Run, problem: Problem, layer: Layer, errors: Array) -> Claim:
    with run.stage("profiles"):
        if problem.facts.paid is None:
            layer = with_affine_part(run, problem.target, layer)
        else:
            points, values = problem.facts.paid
            left = values - predictions(run, problem.target, Model(layer), points)
            layer = replace(layer, affine=np.linalg.lstsq(with_ones(points), left)[0])
    drift = bends_of(run, problem.target.domain, layer).drift(errors := CAUTION * errors)
    return Claim(layer, errors, drift / layer.n_outputs**0.5)


def corrected_claims(
    run: Run, problem: Problem, fit: ValueFit, correct: Correct, rough: Iterable[Layer]
) -> Generator[Claim, Array, Corrected | None]:
    """Returns the layer whose activation has proved right, if it is not verified all the same."""
    for layer, errors in filter(None, (_corrected(fit, correct, layer) for layer in rough)):
        yield (claim := _claim(run, problem, layer, errors))
        if errors.max() > _UNSETTLED:
            continue
        strays = errors > _STRAY * np.median(errors)
        if strays.any() and (again := _again(fit, correct, layer, strays)):
            layer, errors = again
            yield (claim := _claim(run, problem, layer, errors))
        if better := with_far_weights(run, problem.target, claim.layer, claim.slack or 0):
            layer, errors = better[0], np.hypot(errors, better[1])
            yield _claim(run, problem, layer, errors)
        return layer, errors
    return None
