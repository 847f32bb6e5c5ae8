"""What to add to a layer or drop from it, until its joint fit explains the values."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._model.layer import Layer
from ridgedask._profiles.lines import Lines
from ridgedask._refinement import values
from ridgedask._refinement.arcs import with_new_arcs
from ridgedask._refinement.data import Refined
from ridgedask._refinement.neuron_lines import SUSPECTS, afresh, widened
from ridgedask._refinement.small_layer import with_best_neuron
from ridgedask._refinement.value_fit import ValueFit
from ridgedask._sampling.stencil import outer_points

_REPAIRS = 6  # rounds of looking for neurons that are missing
_ALTERNATIONS, MOST_GROWN, _STALLS = 3, 24, 30
_HOPELESS = 0.1  # a median error at which repairs of a few neurons among many cannot help
_NEARLY = 5.0  # times the misfit that is noise: rare neurons can keep a fit that far above it
# Coefficients below this share are cut off. Slowly falling ones add up to hundreds of times that.
_RESOLVED = 1e-11
_STANDS_OUT = 5.0  # times the usual point's misfit


def _restarted(fit: ValueFit, start: Layer, refined: Refined) -> Refined:
    """With a fresh start for the neurons that are likeliest to be stuck in a local minimum:
    the loosest, and those that bend furthest out, where the first samples were few."""
    remoteness = np.abs(start.inner[0, :, -1]) / rms(start.inner[0, :, :-1], axis=1)
    n, stuck = max(SUSPECTS, len(start) // 32), np.zeros(len(start), bool)
    stuck[np.argsort([-refined.errors, -remoteness])[:, :n]] = True
    mended = start[~stuck].joined(afresh(fit, start, stuck)[0])
    with fit.run.stage("refine"):
        before, after = (fit.data.residual(fit.on_data(a)).misfit for a in (start, mended))
    if after > before / 2 and not fit.cheap:
        return refined
    return min(refined, fit.refine(mended), key=lambda attempt: attempt.misfit)


def _pruned(fit: ValueFit, refined: Refined) -> Refined:
    """Without the neurons that f can do without. They would stall the others."""
    misfit, layer = max(refined.misfit, fit.goal), refined.layer
    with fit.run.stage("refine"):
        # Many values show a neuron that is far below the noise of each.
        least = misfit / 30 if fit.coarse else misfit
        spare = values.spare_neurons(fit.on_data(layer), fit.data, refined.errors, least)
        spare |= fit.coarse & (refined.errors > 3 * _HOPELESS)
    if not 0 < spare.sum() < len(spare):
        return refined
    fewer = fit.refine(layer[~spare])
    return _pruned(fit, fewer) if fewer.misfit <= 1.2 * misfit else refined


def grown(fit: ValueFit, start: Layer) -> Refined:
    """With one random neuron after another, each the best of many for what the others leave.
    That needs no directions, but only a small layer can pay for it. In a local minimum the
    neurons that are least pinned down make way."""
    layer, rng, stalls = start, fit.run.rng("grown", len(start)), 0
    best = Refined(layer, np.inf, np.empty(0))
    while stalls < _STALLS and len(layer) < len(start) + MOST_GROWN and not fit.explains(best):
        with fit.run.stage("refine"):
            wider = with_best_neuron(*fit.data.whole(), fit.on_data(layer), rng)
        layer = (last := fit.refine(fit.off_data(wider))).layer
        if last.misfit > 0.9 * best.misfit:
            stalls += 1
            layer = layer[last.errors <= 2 * np.median(last.errors)]
        best = min(best, last, key=lambda attempt: attempt.misfit)
    return _pruned(fit, best)


def _with_more_values(fit: ValueFit, best: Refined) -> Refined:
    """For half precision, whose long steps have blurred the neurons' first arcs."""
    fit.multiply_values()
    for _ in range(_ALTERNATIONS if best.layer.curves.name else 0):
        with fit.run.stage("refine"):
            layer = with_new_arcs(fit.data, fit.on_data(best.layer))
        if fit.explains(best := fit.refine(fit.off_data(layer))):
            break
    return best


def _unstuck(fit: ValueFit, start: Layer, best: Refined) -> Refined:
    for first in [True, False][: 1 + fit.cheap]:
        if not (fit.explains(best) or start.gated or start.curves.degree == 1):
            best = _restarted(fit, start if first else best.layer, best)
    return best


def _is_done(fit: ValueFit, refined: Refined) -> bool:
    """In half precision a neuron that seldom fires hides in the misfit, until it fires."""
    if not (fit.explains(refined) and fit.coarse):
        return fit.explains(refined)
    with fit.run.stage("refine"):
        squares = fit.data.residual(fit.on_data(refined.layer)).squares
    return squares.max() < _STANDS_OUT**2 * np.median(squares)


def complete(fit: ValueFit, layer: Layer) -> Refined:
    """Refined, with the neurons that it lacks and without those that it does not need."""
    fit.aim(layer)
    if layer.curves.degree == 1 and not fit.cheap:
        fit.add("twins", values.between_twins(fit.domain, fit.run.rng("twins"), layer))
    best = fit.refine(layer)
    if np.median(best.errors) > _HOPELESS and len(layer) > 2 * SUSPECTS:
        return best
    best = _with_more_values(fit, best) if fit.coarse else _unstuck(fit, layer, best)
    best = _pruned(fit, best)
    repairs = 1 if fit.coarse and not fit.few else _REPAIRS
    for _ in range(0 if layer.gated else repairs):
        if _is_done(fit, best) or (wider := widened(fit, best.layer)) is None:
            break
        share = 0.995 if fit.explains(best) else 0.9
        if fit.aim(wider):
            best = fit.unrefined(best)
        if (attempt := _pruned(fit, fit.refine(wider))).misfit > share * best.misfit:
            break
        best = attempt
    near = replace(best, misfit=best.misfit / _NEARLY)
    if fit.explains(near) and fit.aim(best.layer, best.errors):
        best = fit.refine(best.layer)
    return best


def with_splines(fit: ValueFit, directions: Array, outer: Array) -> Iterator[Refined]:
    """The profiles from lines through the centre and the joint fit, in turn."""
    with fit.run.stage("profiles"):
        lines = Lines.sample(fit.run, fit.target, fit.facts.noise, directions, outer, _RESOLVED)
    # A profile may bend only where uniform points are rare.
    fit.add("ends", outer_points(fit.domain, fit.run.rng("ends"), np.vstack(4 * [directions])))
    for _ in range(_ALTERNATIONS):
        with fit.run.stage("profiles"):
            splines = lines.profiles(fit.run, directions, outer)
        yield (refined := fit.refine(Layer.of_splines(directions, splines, outer)))
        directions, outer = map(unit_rows, (refined.layer.inner[0, :, :-1], refined.layer.outer))
