"""One more ridge: where to start it, and which of the starts to keep."""

import numpy as np

from ridgedask._linalg import Array
from ridgedask._linalg.directions import unit_rows
from ridgedask._methods.fit.penalised_splines import contributions, leading, score, smooth
from ridgedask._methods.fit.variable_projection import optimise

_RANDOM_STARTS = 8
_ROUGH_STEPS = 8
_ROUGH_DEGREE = 5
# Rough searches that end with a larger cosine have found the same direction.
_SAME = 0.95
# Directions with a larger cosine would fall back into the same minimum.
_UNMOVED = 0.999
_KEPT = 2
# Rounds of variable projection: for each start that is kept, and then for the best.
_FIRST_ROUNDS, _FINAL_ROUNDS = 1, 6


def _rough_search(z: Array, residual: Array, starts: Array) -> tuple[Array, Array]:
    """Move all ``starts`` (c, k) at once, each toward a single ridge that explains ``residual``.

    Profiles are polynomials in tanh(t/2), which far-out rows cannot dominate, and the normal
    matrix of a direction is taken as a multiple of the identity, as it nearly is for white z.
    Returns the directions and the sum of squares that each explains.
    """
    directions, n = unit_rows(starts), len(z)
    powers = np.ones((len(starts), _ROUGH_DEGREE + 2, n))
    for step in range(_ROUGH_STEPS + 1):
        powers[:, -1] = t = directions @ z.T
        u = np.tanh(t / 2)
        for degree in range(1, _ROUGH_DEGREE + 1):
            np.multiply(powers[:, degree - 1], u, out=powers[:, degree])
        gram = powers @ powers.transpose(0, 2, 1) + 1e-6 * n * np.eye(_ROUGH_DEGREE + 2)
        weights = np.linalg.solve(gram, (powers @ residual)[..., None]).transpose(0, 2, 1)
        fitted = (weights @ powers)[:, 0]
        if step == _ROUGH_STEPS:
            break
        derivative = weights[..., 1:-1] * np.arange(1, _ROUGH_DEGREE + 1)
        slopes = (derivative @ powers[:, :-2])[:, 0] * (1 - u**2) / 2
        slopes -= slopes.mean(axis=1, keepdims=True)  # the model's linear term takes the mean
        stiffness = np.sum(slopes**2, axis=1, keepdims=True) + np.finfo(float).tiny
        move = (slopes * (residual - fitted)) @ z / stiffness
        move -= np.sum(move * directions, axis=1, keepdims=True) * directions
        move /= np.maximum(np.linalg.norm(move, axis=1, keepdims=True), 1)
        directions = unit_rows(directions + move)
    return directions, fitted @ residual


def _starts(z: Array, residual: Array, known: Array, rng: np.random.Generator) -> Array:
    """The residual's principal Hessian directions, its skewness, and random ones, of which half
    lie in the span of the ``known`` rows: one ridge may stand in for two that are close."""
    values, vectors = np.linalg.eigh((z.T * residual) @ z)
    curved = vectors.T[np.argsort(-np.abs(values))[:3]]
    skewed = (residual * np.sum(z**2, axis=1)) @ z
    anywhere = rng.standard_normal((_RANDOM_STARTS, z.shape[1]))
    nearby = rng.standard_normal((_RANDOM_STARTS, len(known))) @ known
    starts = np.vstack([curved, skewed, anywhere, nearby + 0.1 * unit_rows(anywhere)])
    return starts[starts.any(axis=1)]


def best_of(z: Array, y: Array, starts: list[Array]) -> Array:
    """The directions (m, k) at the end of the most promising of several starts."""
    begun = [optimise(z, y, start, _FIRST_ROUNDS) for start in starts]
    best = min(begun, key=lambda model: score(model, z, y))
    return optimise(z, y, best.directions, _FINAL_ROUNDS).directions


def grow(
    z: Array,
    y: Array,
    directions: Array,
    hints: Array,
    rivals: list[Array],
    rng: np.random.Generator,
) -> Array:
    """From m − 1 ``directions`` to m, all optimised.

    ``hints`` (h, k) are single directions worth trying, and ``rivals`` whole starts of m rows.
    """
    residual = leading(y - smooth(z, y, directions).predict(z))
    hints = unit_rows(hints[hints.any(axis=1)])
    starts = np.vstack([hints, _starts(z, residual, np.vstack([directions, hints]), rng)])
    ends, gains = _rough_search(z, residual, starts)
    kept: list[Array] = []
    for end in ends[np.argsort(-gains)]:
        if len(kept) < _KEPT and all(abs(end @ other) < _SAME for other in kept):
            kept.append(end)
    return best_of(z, y, [np.vstack([directions, end]) for end in kept] + rivals)


def prune(z: Array, y: Array, grown: Array, before: Array) -> Array:
    """The better of ``before`` (m − 1, k), and of ``grown`` (m, k) less its least useful row.

    A search that was stuck often comes free with a spare ridge, which it then no longer needs.
    """
    if not len(before):
        return before
    fewer = np.delete(grown, np.argmin(contributions(smooth(z, y, grown), z, y)[0]), axis=0)
    if np.abs(fewer @ before.T).max(axis=1).min() > _UNMOVED:
        return before
    rival = optimise(z, y, fewer, _FINAL_ROUNDS)
    return rival.directions if score(rival, z, y) < score(smooth(z, y, before), z, y) else before
