"""A layer's profiles as neurons of a given activation, and how well they determine those."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._model.activations import LEAKY, RESCALED, Activation
from ridgedask._model.layer import Layer
from ridgedask._model.neuron_fit import Samples, fit_neurons

_NODES = np.linspace(-1, 1, 96)
_BEND = 8.0  # an activation bends within this distance of 0


def _arguments(layer: Layer) -> Array:
    """(m, n) rising: all over each range, and again where a bend may hide between two of those."""
    ranges = layer.ranges
    bends = ranges if layer.curves.name is None else np.clip([-_BEND, _BEND], *ranges.T[..., None])
    spans = ((ranges, _NODES), (bends, 0.99 * _NODES[::2]))
    return np.sort(np.hstack([a.mean(1)[:, None] + np.diff(a) / 2 * nodes for a, nodes in spans]))


def _lengths(layer: Layer) -> Array:
    """(m,) by which a neuron's curve is multiplied, over all outputs."""
    unit = np.abs(layer.outer).max(initial=1e-300)
    gates = np.linalg.norm(layer.inner[1:, :, :-1], axis=2).prod(axis=0)
    return unit * np.linalg.norm(layer.outer / unit, axis=1) * gates


def _read_off(own: str | None, g: Activation) -> tuple[float, float] | None:
    """(c, γ) such that own(u) is γ·g(c·u), up to an affine term."""
    if (own, g.name) == ("relu", LEAKY):
        return 1.0, 1 / float(g(np.array([-1.0, 1.0])).sum())  # the same jump of the slope
    for name, (other, factor) in RESCALED.items():
        if {own, g.name} == {name, other}:
            factor = 1 / factor if own == name else factor
            return factor, factor if name == "tanh" else 1 / factor
    return (1.0, 1.0) if own is not None and own == g.name else None


@dataclass(frozen=True)
class Neurons:
    layer: Layer
    bends: Array  # (m,) RMS of each ridge's nonlinear part, over its range and all outputs
    residuals: Array  # (m,) and of what its neuron leaves of that

    @classmethod
    def of(cls, layer: Layer, g: Activation) -> Self:
        """The affine term takes what the neurons leave of the profiles' own. Behind a gate only a
        constant can go there: a slope would be a quadratic term."""
        u, free = _arguments(layer), 1 if layer.gated else 2
        middle, half = layer.ranges.mean(axis=1), np.diff(layer.ranges)[:, 0] / 2
        y, values = (u - middle[:, None]) / half[:, None], layer.curves(u.T).T
        unit = np.abs(values).max(axis=1, keepdims=True) + 1e-300
        samples = Samples(y[..., None], (values / unit)[..., None], 0, free)
        if known := _read_off(layer.curves.name, g):
            scales, gains = np.outer(known, np.ones(len(layer)))
            shifts = np.zeros(len(layer))
        else:
            fit = fit_neurons(g, samples)
            scales, gains = fit.inner[:, 0] / half, (fit.linear * unit)[:, 0]
            shifts = fit.inner[:, 1] - scales * middle
        rest = values - gains[:, None] * g(scales[:, None] * u + shifts[:, None])
        centred = u - u.mean(axis=1, keepdims=True)
        slopes = (free - 1) * np.vecdot(rest, centred) / np.vecdot(centred, centred)
        constants = np.mean(rest - slopes[:, None] * u, axis=1)
        one = np.eye(1, layer.dim + 1, layer.dim)
        rows = slopes[:, None] * layer.inner[0]
        rows += constants[:, None] * (layer.inner[1] if layer.gated else one)
        inner = layer.inner.copy()
        inner[0] = scales[:, None] * inner[0] + shifts[:, None] * one
        ranges = np.sort(scales[:, None] * layer.ranges + shifts[:, None])
        affine = layer.affine + rows.T @ layer.outer
        bends, residuals = (
            rms(samples.without_free((table / unit)[..., None]), axis=(1, 2)) * unit[:, 0]
            for table in (values, rest)
        )
        neurons = Layer(inner, gains[:, None] * layer.outer, g, affine, ranges)
        # A sharp neuron can bend between all those samples.
        u = ((_arguments(neurons) - shifts[:, None]) / scales[:, None]).clip(
            *layer.ranges.T[..., None]
        )
        rest = layer.curves(u.T).T - gains[:, None] * g(scales[:, None] * u + shifts[:, None])
        residuals = np.maximum(
            residuals, rms(rest - slopes[:, None] * u - constants[:, None], axis=1)
        )
        return cls(neurons, bends * _lengths(layer), residuals * _lengths(layer))


def normalised(layer: Layer) -> Layer:
    """With unit rows wherever their length is free: for gates, and for ReLU and its like."""
    inner, outer, ranges = layer.inner.copy(), layer.outer, layer.ranges
    if degree := layer.curves.degree:
        lengths = np.linalg.norm(inner[0, :, :-1], axis=1, keepdims=True)
        inner[0], outer, ranges = inner[0] / lengths, outer * lengths**degree, ranges / lengths
    if layer.gated:
        inner[1] = layer.multipliers
        outer = outer * np.vecdot(layer.inner[1, :, :-1], inner[1, :, :-1])[:, None]
    return replace(layer, inner=inner, outer=outer, covered=ranges)


def leverage(layer: Layer) -> Array:
    """(m,) how far an error of RMS 1 in a ridge can move its neuron: the largest change of the
    logarithms of its weights and of its outer weights, and of its bias."""
    u = _arguments(layer)
    values, slopes = layer.curves.derivatives(u, 2)
    by_scale = slopes * (u - layer.inner[0, :, -1:])
    columns = [np.ones_like(u), u, slopes, values, *[by_scale] * (not layer.curves.degree)]
    weights = np.sqrt(np.gradient(u, axis=1) / np.diff(layer.ranges))[..., None]
    jacobians = np.nan_to_num(np.stack(columns, axis=2), posinf=0, neginf=0) * weights
    least = np.linalg.svdvals(np.asarray(np.linalg.qr(jacobians, mode="r"))[:, 2:, 2:])[:, -1]
    return 1 / np.maximum(least * _lengths(layer), 1e-300)
