"""Fit a whole hidden layer: each neuron by itself, then the linear term that they share.

A profile is known only up to an affine term, which the other profiles or the model's linear part
can make up for. So each neuron is fitted with a free slope first. If the slopes that are left
cancel, f has no skip connection, and holding them fixed makes a second fit much better conditioned.
Profiles that are arcs of the activation already need no fit.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ridgedask._linalg import Array
from ridgedask._model.network_curves import MARGIN, ROUNDING, Curves, fit_errors
from ridgedask._model.network_fit import (
    CONSTANT,
    NODES,
    Activation,
    Arcs,
    fit_arcs,
    is_homogeneous,
    polish,
    sensitivity,
    sensitivity_at_bends,
)
from ridgedask._model.network_signs import (
    RankOneTerms,
    choose_subset,
    reflection_slope,
    row_equations,
)
from ridgedask._model.ridge_sum import RidgeSum
from ridgedask._model.verdict import Verdict


@dataclass(frozen=True)
class Layer:
    weights: Array
    biases: Array
    outer: Array
    offset: Any
    linear: Array
    misfit: Array
    error_estimates: Array
    fits: Array  # (m,) whether the misfit is down at the profile's own error
    skips: bool  # whether the linear term is more than the errors can explain
    open_signs: int  # how many neurons may face the wrong way


@dataclass(frozen=True)
class _Neurons:
    arcs: Arcs
    fits: Array
    errors: Array  # (m,) of the curves
    leverage: Array  # (m,) from a curve's error to its neuron's
    open_signs: int


def fit_layer(model: RidgeSum, g: Activation, name: object, verdict: Verdict) -> Layer:
    """``name`` is what the user called the activation ``g``."""
    if not model.profiles:
        none = np.empty(0)
        outer, linear = none if model.outer is None else model.outer.copy(), model.linear.copy()
        weights, skips = model.directions.copy(), bool(linear.any())
        return Layer(weights, none, outer, model.offset, linear, none, none, none > 0, skips, 0)
    curves, reflection = Curves.of(model, verdict), reflection_slope(g)
    known = curves.read_off(g, name)
    arcs = known or fit_arcs(g, curves.values, (1, -1) if reflection is None else (1,))
    if is_homogeneous(g):
        arcs = curves.with_unit_weights(arcs)
    if known is None and model.outer is None and model.multipliers is None:
        neurons = _of_one_output(g, curves, arcs, reflection)
    else:
        neurons = _of_a_block(g, curves, arcs, reflection, known is None, verdict)
    arcs, unit = neurons.arcs, curves.unit
    errors, (linear, offset) = _worst_errors(curves, arcs, neurons.errors), curves.leftover(g, arcs)
    # What the errors of the neurons' own slopes can add up to.
    blur = np.linalg.norm((curves.expected + errors) / curves.half)
    return Layer(
        weights=arcs.scale[:, None] * curves.axes,
        biases=arcs.shift + arcs.scale * curves.origin,
        outer=arcs.gain * unit
        if model.outer is None
        else (arcs.gain * unit)[:, None] * model.outer,
        offset=float(offset * unit) if model.outer is None else offset * unit,
        linear=linear * unit,
        misfit=arcs.residual / np.maximum(curves.bend, ROUNDING),
        error_estimates=errors * neurons.leverage + verdict.direction_errors,
        fits=neurons.fits,
        skips=bool(np.linalg.norm(linear) > MARGIN * blur),
        open_signs=neurons.open_signs,
    )


def _worst_errors(curves: Curves, arcs: Arcs, errors: Array) -> Array:
    return np.maximum(np.maximum(errors, arcs.residual), curves.measured / np.sqrt(len(errors)))


def _turned(arcs: Arcs, which: Array, odd: bool = False) -> Arcs:
    signs = np.where(which, -1, 1)
    gain = signs * arcs.gain if odd else arcs.gain
    return replace(arcs, scale=signs * arcs.scale, shift=signs * arcs.shift, gain=gain)


def _of_one_output(g: Activation, curves: Curves, arcs: Arcs, reflection: float | None) -> _Neurons:
    fits = curves.fits(arcs)
    if reflection:
        gains = (reflection * arcs.gain * arcs.scale)[:, None] * curves.axes
        arcs = _turned(arcs, choose_subset(gains, -curves.leftover(g, arcs)[0]))
    # With free slopes, even if they are then fixed: a skip connection may hide in the errors.
    errors, leverage = fit_errors(arcs), sensitivity(g, arcs, curves.origin)
    tied = False
    if fits.all():
        candidate = _cancel_slopes(g, curves, arcs, errors, leverage)
        tied = curves.allows(candidate, errors)
        arcs = candidate if tied else arcs
    return _Neurons(arcs, fits, errors, leverage, 0 if tied or not reflection else len(fits))


def _cancel_slopes(
    g: Activation, curves: Curves, arcs: Arcs, errors: Array, leverage: Array
) -> Arcs:
    """The neurons fitted again, with slopes that leave no linear term along the directions."""
    basis, wanted = row_equations(curves.axes, -curves.leftover(g, arcs)[0])
    if basis.shape[1] == len(basis):
        change = basis @ wanted
    else:  # of the many changes that would do, the smallest against each slope's uncertainty
        doubt = errors + np.minimum(1, errors * leverage) * np.abs(arcs.gain * arcs.scale)
        change = doubt * np.linalg.lstsq(basis.T * doubt, wanted)[0]
    slopes = curves.remainders(g, arcs)[1] + change
    return polish(g, CONSTANT, curves.values - slopes[:, None] * NODES, arcs.scale, arcs.shift)


def _without_slopes(g: Activation, values: Array, arcs: Arcs, reflection: float | None) -> Arcs:
    """The neurons fitted again up to a constant, which also tells which way each one faces."""
    ways = np.array([1, -1] if reflection else [1])
    starts = np.outer(arcs.scale, ways), np.outer(arcs.shift, ways)
    return polish(g, CONSTANT, values, *starts, len(ways))


def _of_a_block(
    g: Activation,
    curves: Curves,
    arcs: Arcs,
    reflection: float | None,
    fitted: bool,
    verdict: Verdict,
) -> _Neurons:
    """Several outputs, a gate, or neurons that were read off."""
    model, gated = curves.model, curves.model.multipliers is not None
    outer = np.ones((len(arcs.gain), 1)) if model.outer is None else model.outer
    terms = RankOneTerms(
        outer, model.directions if model.multipliers is None else model.multipliers
    )
    if reflection == 0 and not fitted:
        arcs = _turned(arcs, arcs.scale < 0, odd=True)
    if fitted and gated:
        arcs = _without_slopes(g, curves.values, arcs, reflection)
    fits, errors = curves.fits(arcs), fit_errors(arcs)
    leverage = (sensitivity if fitted else sensitivity_at_bends)(g, arcs, curves.origin)
    if fitted and not gated and fits.all():
        slopes = terms.cancelling(model.linear / curves.unit)
        if slopes is not None:
            values = curves.values - (slopes * curves.half)[:, None] * NODES
            candidate = _without_slopes(g, values, arcs, reflection)
            arcs = candidate if curves.allows(candidate, errors) else arcs

    # Turning neuron i round adds changesᵢ times term i to the linear term. Behind a gate that is
    # so only where g(u) + g(−u) is a constant; any other difference is quadratic, and has shown.
    if gated:
        at_zero, ahead, behind = g(np.array([0.0, 1.0, -1.0]))
        odd = reflection == 0 and not np.isclose(ahead, behind)
        changes = 2 * odd * at_zero * arcs.gain
    else:
        changes = (reflection or 0) * arcs.gain * arcs.scale / curves.half
    if not changes.any():
        return _Neurons(arcs, fits, errors, leverage, 0)
    # The linear term is in doubt by the errors of all the terms, and of the curves' slopes.
    spread = np.abs(changes) * np.minimum(verdict.direction_errors + errors * leverage, 1)
    blur = np.linalg.norm(spread + _worst_errors(curves, arcs, errors) / curves.half)
    turn, settled = terms.choose(changes, curves.leftover(g, arcs)[0], MARGIN * float(blur))
    return _Neurons(_turned(arcs, turn, odd=gated), fits, errors, leverage, int(np.sum(~settled)))
