"""From neurons to ridges. Parallel kinks, as those of a clipped profile, make one ridge."""

from dataclasses import replace

import numpy as np
from scipy.interpolate import make_interp_spline

from ridgedask._linalg import Array
from ridgedask._linalg.directions import distance_up_to_sign, unit_rows
from ridgedask._methods.kinks.gains import Fit
from ridgedask._methods.kinks.neurons import SAME, Neurons, leaders
from ridgedask._model.profile import Arc, evaluate
from ridgedask._model.ridge_sum import RidgeSum
from ridgedask._model.verdict import Verdict
from ridgedask._targets.domain import Domain


def as_model(domain: Domain, fit: Fit) -> RidgeSum:
    """|u|/2 is ReLU(u) − u/2."""
    found = fit.neurons
    affine = fit.affine - np.column_stack([found.normals, found.shifts]).T @ found.gains / 2
    several = found.gains.shape[1] > 1
    rows = zip(found.sizes if several else found.gains[:, 0], found.shifts, strict=True)
    arcs = tuple(
        Arc("relu", float(gain), 1.0, float(shift), -float(reach), float(reach))
        for (gain, shift), reach in zip(rows, domain.reach(found.normals), strict=True)
    )
    if several:
        return RidgeSum(found.normals, arcs, affine[:-1].T, affine[-1], unit_rows(found.gains))
    return RidgeSum(found.normals, arcs, affine[:-1, 0], float(affine[-1, 0]))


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


def gathered(model: RidgeSum, verdict: Verdict, heads: Array) -> tuple[RidgeSum, Verdict]:
    """With one broken line for all the kinks of a ridge."""
    outer, kept, profiles = model.outer, np.unique(heads), []
    shares = np.ones(len(heads)) if outer is None else np.vecdot(outer, outer[heads])
    for head in kept:
        arcs = [(shares[i], model.profiles[i]) for i in np.flatnonzero(heads == head)]
        ends = model.profiles[head].lower, model.profiles[head].upper
        t = np.unique(np.clip([*ends, *(-arc.shift for _, arc in arcs)], *ends))
        profiles.append(make_interp_spline(t, sum(s * evaluate(arc, t) for s, arc in arcs), k=1))
    errors = np.array([verdict.direction_errors[heads == head].max() for head in kept])
    model = replace(model, directions=model.directions[kept], profiles=tuple(profiles))
    model = replace(model, outer=None if outer is None else outer[kept])
    return model, replace(verdict, direction_errors=errors)
