"""Single neurons, from what a layer leaves of f along a line: stuck ones, and missing ones."""

from functools import partial

import numpy as np

from ridgedask._linalg import Array
from ridgedask._model.activations import Activation
from ridgedask._model.layer import Layer
from ridgedask._model.neuron_fit import Samples, fit_neurons
from ridgedask._profiles.activation import Ridges
from ridgedask._refinement import values
from ridgedask._refinement.data import Refined
from ridgedask._refinement.value_fit import LAGGING, ValueFit
from ridgedask._runtime.steps import digest
from ridgedask._sampling.stencil import table_at
from ridgedask._targets.domain import Sphere

# How many neurons a repair looks at, and how closely.
SUSPECTS, _LINE_POINTS = 8, 97
_STUCK = 1e-4  # a share of its samples that no neuron need miss
FEW_STUCK = 0.1  # of the neurons: more would disturb each other's lines
# Shares of its samples that a neuron misses: if it is sure, if it is stuck, and if it is none.
_CLEAN, _UNFIT, _NOISE = 0.05, 0.5, 0.8


def _residual_at(fit: ValueFit, layer: Layer, z: Array) -> Array:
    table = table_at(fit.run, f"missed-{digest(z)}", fit.target, z)
    if fit.data.loose:
        layer, table = fit.unrefined(Refined(layer, 0, z)).layer, table + fit.shift
        table *= (np.vecdot(table, layer(z)) / np.vecdot(table, table))[:, None]
    return table - fit.target.as_seen(layer(fit.domain.onto(z)))


def _along_lines(fit: ValueFit, layer: Layer, found: Layer, points: Array) -> tuple[Layer, Array]:
    """Each of the ``found`` neurons with what ``layer`` leaves of f along its direction, as one
    neuron; and how well that fits. The lines run through the points and the whole domain."""
    assert isinstance(layer.curves, Activation)
    length, directions, outer = fit.facts.step, found.directions, found.outer_directions

    def differences(lines: Array) -> Array:
        ends = lines + np.multiply.outer([length, -length], directions)[:, :, None]
        table = _residual_at(fit, layer, ends.reshape(-1, layer.dim))
        changes = np.subtract(*table.reshape(*ends.shape[:3], -1)) @ outer[..., None]
        return changes / (np.subtract(*fit.domain.onto(ends)) @ directions[..., None])

    def slopes_on(lines: Array) -> tuple[Array, Array]:
        t, slopes = lines @ directions[..., None], differences(lines)
        # A linear term bends on a circle, and back on its image.
        if isinstance(fit.domain, Sphere):
            slopes = (slopes + differences(2 * t * directions[:, None] - lines)) / 2
        return t, slopes + found.profiles(t[..., 0].T, 1).T[..., None]

    coarse = slopes_on(lines := fit.domain.lines(points, directions, length, _LINE_POINTS))
    # A sharp neuron bends between two of those points.
    steepest, own = np.abs(np.diff(coarse[1][..., 0])).argmax(axis=1), np.arange(len(lines))
    first, last = (lines[own, (steepest + shift).clip(0, _LINE_POINTS - 1)] for shift in (-1, 2))
    close = slopes_on(fit.domain.onto(np.linspace(first, last, _LINE_POINTS // 3, axis=1)))
    t, slopes = map(np.hstack, zip(coarse, close, strict=True))
    samples = Samples(fit.spread * t, slopes / fit.spread)
    arcs = fit_neurons(layer.curves, samples)
    ridges = Ridges(fit.spread * directions[:, None], outer, samples)
    return ridges.layer(layer.curves, arcs), arcs.misfit


def afresh(fit: ValueFit, layer: Layer, stuck: Array) -> tuple[Layer, Array]:
    """Those neurons from lines through the centre, and the shares of those that they miss."""
    with fit.run.stage("refine"):
        return _along_lines(fit, layer, layer[stuck], np.zeros((stuck.sum(), layer.dim)))


def mended(fit: ValueFit, layer: Layer, misses: Array) -> tuple[Layer, Array]:
    """With a fresh start for the few neurons that miss far more of their own samples than the
    others: one is enough to stall the joint fit. What then still fits nothing was noise."""
    usual = float(np.median(misses))
    stuck = misses > max(min(LAGGING**2 * usual, _UNFIT / 2), 3 * usual, _STUCK)
    stuck &= layer.curves.degree != 1 or misses > _UNFIT
    if layer.gated or not 0 < stuck.mean() < FEW_STUCK:
        return layer, misses
    fresh, left = afresh(fit, layer, stuck)
    real = (misses[stuck] < _NOISE) | (left < _CLEAN)
    return layer[~stuck].joined(fresh[real]), np.append(misses[~stuck], left[real])


def widened(fit: ValueFit, layer: Layer) -> Layer | None:
    """With neurons that explain the largest residuals."""
    data, length, residual_at = fit.data, fit.facts.step, partial(_residual_at, fit, layer)
    with fit.run.stage("refine"):
        suspects = values.worst_rows(data, data.residual(fit.on_data(layer)), SUSPECTS)
        worst = (1 - 2 * length) * data.rows(data.x, suspects)[:, :-1] / fit.spread
        rows, outer, points = values.missed_ridges(residual_at, worst, length)
        if not len(points):
            return None
        faint = Layer.of(np.pad(rows, ((0, 0), (0, 1)))[None], 1e-100 * outer, layer.curves)
        new, misfit = _along_lines(fit, layer, faint, points)
    return layer.joined(new[misfit < _UNFIT]) if np.any(misfit < _UNFIT) else None
