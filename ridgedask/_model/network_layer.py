"""Fit a whole hidden layer: each neuron by itself, then the linear term that they share.

A profile is known only up to an affine term, which the other profiles or the model's linear part
can make up for. So each neuron is fitted with a free slope first. If the slopes that are left
cancel, f has no skip connection, and holding them fixed makes a second fit much better conditioned.
"""

from dataclasses import dataclass, replace

import numpy as np

from ridgedask._linalg import Array
from ridgedask._model.network_fit import (
    AFFINE,
    CONSTANT,
    NODES,
    Activation,
    Arcs,
    fit_arcs,
    polish,
    rms,
    sensitivity,
    without,
)
from ridgedask._model.network_signs import choose_subset, reflection_slope, row_equations
from ridgedask._model.profile import support
from ridgedask._model.ridge_sum import RidgeSum
from ridgedask._model.verdict import Verdict

# A residual within this factor of the expected error is put down to that error.
_MARGIN = 10.0
# The splines' own approximation error, as a share of a profile's nonlinear part, stays below this.
_SPLINE_ERROR = 1e-7
# However noisy a profile is, a neuron that misses this share of its nonlinear part does not fit.
_WORST_FIT = 0.1
_ROUNDING = 1e-14  # the least error of a curve whose values reach 1


@dataclass(frozen=True)
class Layer:
    weights: Array
    biases: Array
    outer: Array
    offset: float
    linear: Array
    misfit: Array
    error_estimates: Array
    fits: Array  # (m,) whether the misfit is down at the profile's own error
    skips: bool  # whether the linear term is more than the errors can explain
    oriented: bool  # false if neurons may face the wrong way


@dataclass(frozen=True)
class _Profiles:
    """The model as Σ curvesᵢ(sᵢ) + linear·x, with sᵢ = axesᵢ·x + originᵢ between −1 and 1."""

    curves: Array  # (m, nodes)
    axes: Array  # (m, d)
    origin: Array  # (m,)
    linear: Array  # (d,)

    def remainders(self, g: Activation, arcs: Arcs) -> tuple[Array, Array]:
        """The constant and the slope in s that each neuron leaves of its curve."""
        rest = self.curves - arcs.gain[:, None] * g(arcs.arguments())
        return rest.mean(axis=1), rest @ NODES / (NODES @ NODES)

    def leftover(self, g: Activation, arcs: Arcs) -> Array:
        """(d,) the linear term beside the neurons."""
        return self.linear + self.remainders(g, arcs)[1] @ self.axes


def fit_layer(model: RidgeSum, g: Activation, verdict: Verdict) -> Layer:
    if not model.profiles:
        none = np.empty(0)
        weights, linear = model.directions.copy(), model.linear.copy()
        return Layer(
            weights,
            none,
            none,
            model.offset,
            linear,
            none,
            none,
            none > 0,
            bool(linear.any()),
            True,
        )
    lower, upper = np.transpose([support(profile) for profile in model.profiles])
    middle, half = (upper + lower) / 2, (upper - lower) / 2
    points = middle[:, None] + half[:, None] * NODES
    curves = np.array([profile(t) for profile, t in zip(model.profiles, points, strict=True)])
    unit = float(np.abs(curves).max()) or 1.0  # keeps squares in range, whatever the scale of f
    profiles = _Profiles(
        curves / unit, model.directions / half[:, None], -middle / half, model.linear / unit
    )
    bend = rms(without(AFFINE, profiles.curves))
    # The verdict's misfit is that of the whole sum. A wrong direction bends its profile too.
    measured = max(verdict.misfit, verdict.noise) / unit
    expected = measured + (_SPLINE_ERROR + np.minimum(verdict.direction_errors, 1)) * bend

    reflection = reflection_slope(g)
    arcs = fit_arcs(g, profiles.curves, (1, -1) if reflection is None else (1,))
    fits = arcs.residual <= np.minimum(_MARGIN * expected, _WORST_FIT * bend)
    if reflection:
        gains = (reflection * arcs.gain * arcs.scale)[:, None] * profiles.axes
        signs = np.where(choose_subset(gains, -profiles.leftover(g, arcs)), -1, 1)
        arcs = replace(arcs, scale=signs * arcs.scale, shift=signs * arcs.shift)

    # Errors that a neuron can mimic leave no residual, so a lucky fit does not count as exact.
    errors = np.maximum(arcs.residual, max(np.median(arcs.residual), _ROUNDING))
    # With free slopes, even if they are then fixed: a skip connection may hide in the errors.
    leverage = sensitivity(g, arcs, profiles.origin)
    tied = False
    if fits.all():
        candidate = _cancel_slopes(g, profiles, arcs, errors, leverage)
        # The second fit has one unknown fewer. It must stay near the first, and at f's own error.
        near = _MARGIN * errors + _SPLINE_ERROR * bend
        tied = bool(np.all(candidate.residual <= np.minimum(near, 2 * (errors + expected))))
        arcs = candidate if tied else arcs
    constants, slopes = profiles.remainders(g, arcs)
    errors = np.maximum(np.maximum(errors, arcs.residual), measured / np.sqrt(len(curves)))
    weights, linear = arcs.scale[:, None] * profiles.axes, profiles.leftover(g, arcs)
    # What the errors of the neurons' own slopes can add up to.
    blur = np.linalg.norm((expected + errors)[:, None] * profiles.axes)
    return Layer(
        weights=weights,
        biases=arcs.shift + arcs.scale * profiles.origin,
        outer=arcs.gain * unit,
        offset=model.offset + unit * float(constants.sum() + slopes @ profiles.origin),
        linear=linear * unit,
        misfit=arcs.residual / np.maximum(bend, _ROUNDING),
        error_estimates=errors * leverage + verdict.direction_errors,
        fits=fits,
        skips=bool(np.linalg.norm(linear) > _MARGIN * blur),
        oriented=tied or not reflection,
    )


def _cancel_slopes(
    g: Activation, profiles: _Profiles, arcs: Arcs, errors: Array, leverage: Array
) -> Arcs:
    """The neurons fitted again, with slopes that leave no linear term along the directions."""
    basis, wanted = row_equations(profiles.axes, -profiles.leftover(g, arcs))
    if basis.shape[1] == len(basis):
        change = basis @ wanted
    else:  # of the many changes that would do, the smallest against each slope's uncertainty
        doubt = errors + np.minimum(1, errors * leverage) * np.abs(arcs.gain * arcs.scale)
        change = doubt * np.linalg.lstsq(basis.T * doubt, wanted)[0]
    slopes = profiles.remainders(g, arcs)[1] + change
    return polish(g, CONSTANT, profiles.curves - slopes[:, None] * NODES, arcs.scale, arcs.shift)
