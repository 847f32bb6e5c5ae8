"""From rough terms to a claim: as neurons of a known activation, or else with splines."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import tee

import numpy as np

from ridgedask._errors import TooFewOutputs, Unidentifiable
from ridgedask._linalg import Array
from ridgedask._linalg.directions import unit_rows
from ridgedask._linalg.formats import is_half
from ridgedask._methods.continuation import fitted_claims
from ridgedask._methods.method import Claims, Problem
from ridgedask._methods.several_outputs.corrected import Correct, corrected_claims
from ridgedask._model.activations import ACTIVATIONS
from ridgedask._model.layer import Layer
from ridgedask._probe.lines import Shape
from ridgedask._profiles.activation import Ridges, rough_layers
from ridgedask._refinement.data import Refined
from ridgedask._refinement.neuron_lines import mended
from ridgedask._refinement.repairs import complete, with_splines
from ridgedask._refinement.value_fit import ValueFit
from ridgedask._runtime.run import Run

# A fit that leaves this many times less than the one before may be bettered by the next.
_PROGRESS = 2.0
# One whose errors are this many times those of its start has been spoiled.
_SPOILED = 30.0


def _fits(
    problem: Problem, shape: Layer, layers: Iterable[tuple[Layer, Array]], fit: ValueFit
) -> Iterator[Refined]:
    named, bar = False, np.inf
    for layer, errors in layers:
        named, refined = True, complete(fit, layer)
        # A term of another kind pulls a joint fit off directions that the sketch had got right.
        if not fit.explains(refined) and np.median(refined.errors) > _SPOILED * np.median(errors):
            yield fit.unrefined(Refined(layer, np.inf, errors))
            bar = _SPOILED * float(np.median(errors))
            break
        yield refined
    stepped = named and problem.facts.shape is Shape.KINKED
    if not (shape.gated or stepped or problem.target.normed):
        before = np.inf
        for refined in with_splines(fit, unit_rows(shape.inner[0, :, :-1]), shape.outer):
            if np.median(refined.errors) <= bar:
                yield refined
            if _PROGRESS * refined.misfit > before:
                break
            before = refined.misfit


def finish(
    run: Run,
    problem: Problem,
    ridges: Ridges,
    n_lost: int,
    remarks: tuple[str, ...] = (),
    correct: Correct | None = None,
) -> Claims:
    """``n_lost`` more terms show in the spectrum than the searches have found. Where the joint fit
    is dear, it takes only what ``correct`` leaves unverified."""
    planes = np.pad(ridges.planes, ((0, 0), (0, 0), (0, 1))).swapaxes(0, 1)
    shape, tried = Layer.of(planes, ridges.outer, ACTIVATIONS["relu"]), []
    fit = ValueFit(run, problem.target, problem.facts, shape)
    if is_half(problem.facts.precision):
        ridges = replace(ridges, samples=ridges.samples.averaged())
    first, layers = tee(mended(fit, *rough) for rough in rough_layers(run, ridges))
    del ridges  # whose samples are a quarter as large as the sketch
    if correct is not None and not fit.cheap and problem.target.domain is problem.whole.domain:
        settled = yield from corrected_claims(run, problem, fit, correct, (a for a, _ in first))
        layers = iter([settled]) if settled else layers
    for refined in _fits(problem, shape, layers, fit):
        tried.append(refined)
        if fit.explains(refined) or is_half(problem.facts.precision):  # it has tried all names
            break
    if not tried and not shape.gated:
        raise Unidentifiable("f has a norm, and no known activation fits the layer inside it.")
    if not tried:
        raise TooFewOutputs(
            "The terms come in pairs that share their outer weights, as in a gated block, but no "
            "known activation fits their gates."
        )
    best = min(tried, key=lambda refined: refined.misfit)
    if (lacking := n_lost + len(shape) - len(best.layer)) > 0 and n_lost:
        found = len(best.layer)
        remarks += (f"The searches found {found:,} of {found + lacking:,} ridges.",)
    if best.layer.curves.name is None:
        remarks += ("Splines fit the profiles better than any known activation.",)
    yield from fitted_claims(run, problem, fit, best, remarks)
