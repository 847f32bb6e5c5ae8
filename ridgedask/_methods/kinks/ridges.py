"""From neurons to ridges. Parallel kinks, as those of a clipped profile, make one ridge."""

from dataclasses import replace

import numpy as np
from scipy.interpolate import make_interp_spline

from ridgedask._linalg import Array
from ridgedask._linalg.directions import distance_up_to_sign, unit_rows
from ridgedask._methods.kinks.gains import Fit
from ridgedask._methods.kinks.neurons import SAME, Neurons, leaders
from ridgedask._model.activations import ACTIVATIONS
from ridgedask._model.layer import Layer
from ridgedask._targets.domain import Domain


def as_layer(fit: Fit) -> Layer:
    """|u|/2 is ReLU(u) − u/2."""
    found = fit.neurons
    rows = np.column_stack([found.normals, found.shifts])
    return Layer(
        rows[None], found.gains, ACTIVATIONS["relu"], fit.affine - rows.T @ found.gains / 2
    )


def heads(found: Neurons) -> Array:
    """(m,) for each kink, the best known one that has its direction and its outer weights."""
    ways = unit_rows(found.gains)
    doubts = found.gain_errors * ways.shape[1] ** 0.5 / found.sizes

    def like(i: int) -> Array:
        turns = distance_up_to_sign(found.normals, found.normals[i]) / (
            found.errors + found.errors[i]
        )
        return np.maximum(turns, distance_up_to_sign(ways, ways[i]) / (doubts + doubts[i])) <= SAME

    return leaders(found.errors, like)


def tied(found: Neurons, heads: Array) -> Neurons:
    """The kinks of one ridge, exactly parallel. Each turns about its anchor."""
    signs = np.sign(np.vecdot(found.normals, found.normals[heads]))
    turns = found.normals[heads] - signs[:, None] * found.normals
    shifts = signs * found.shifts - np.vecdot(turns, found.anchors)
    errors = np.maximum(found.errors, np.linalg.norm(turns, axis=1) / 2)
    offsets = found.offsets * errors / found.errors
    return replace(
        found, normals=found.normals[heads], shifts=shifts, errors=errors, offsets=offsets
    )


def gathered(domain: Domain, layer: Layer, heads: Array) -> Layer:
    """With one broken line for all the kinks of a ridge."""
    kept, splines = np.unique(heads), []
    normals, outer = layer.inner[0, kept, :-1], unit_rows(layer.outer[kept])
    for head, reach, way in zip(kept, domain.reach(normals), outer, strict=True):
        shifts, gains = layer.inner[0, heads == head, -1], layer.outer[heads == head] @ way
        t = np.unique(np.clip([-reach, reach, *-shifts], -reach, reach))
        splines.append(make_interp_spline(t, layer.curves(t[:, None] + shifts) @ gains, k=1))
    return replace(Layer.of_splines(normals, splines, outer), affine=layer.affine)
