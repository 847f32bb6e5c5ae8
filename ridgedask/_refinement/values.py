"""Where to take the values for a joint refinement, and how to find a neuron that it lacks."""

import math
from collections.abc import Callable

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._model.layer import Layer
from ridgedask._refinement.data import TWIN_ANGLE, Data, Residual, twins
from ridgedask._targets.domain import Domain

# Equations for each unknown. With fewer, conjugate gradients need more steps than points cost.
_OVERSAMPLING = 3
# A value tells a neuron one number about its d inner weights, and only where the neuron bends.
_POINTS_AN_INPUT = 8
_INFORMED = 2
# A neuron with a larger error estimate may be fitting what the others leave. So may one whose
# error is that many times the usual one.
_LOOSE, _STRAY = 0.03, 1e6


def n_points(m: int, size: int, dim: int, q: int) -> int:
    """For m neurons with ``size`` vectors each, whose outer weights span q dimensions."""
    unknowns = m * (size * (dim + 1) + q) + q * (dim + 1)
    return (
        max(
            math.ceil(_OVERSAMPLING * unknowns / q),
            _POINTS_AN_INPUT * size * (dim + 1),
            2 * (m + dim),
        )
        + 50
    )


def memory(n: int, m: int, size: int, dim: int, p: int) -> int:
    """Bytes of all the workers together: the data, the neurons' values and slopes, and the factors
    of two Gram matrices."""
    return 4 * n * m * (size + 1) + n * (12 * dim + 20 * p) + 4 * m * m * (2 + size**2)


def rarely_bent(layer: Layer, data: Data) -> Array:
    """(m,) whether a neuron's slope differs from its usual value at too few of the points."""
    some = data.rows(data.x, np.arange(min(len(data), 2048)))
    slopes = layer.curves(some @ layer.inner[0].T, 1)
    squares = (slopes - np.median(slopes[:201], axis=0)) ** 2
    informed = squares.sum(axis=0) / (squares.max(axis=0) + 1e-300) * len(data) / len(some)
    return informed < _INFORMED * some.shape[1]


def _column_squares(table: Array) -> Array:
    return np.vecdot(table.T, table.T)


def never_bent(layer: Layer, domain: Domain, least: float) -> Array:
    """(m,) Which neurons bend by less than that across the whole domain. Such a one takes no step,
    so its standard error says nothing."""
    if layer.gated or layer.curves.name is None:
        return np.zeros(len(layer), bool)
    rows, across = layer.inner[0], np.linspace(-1, 1, 33)[:, None]
    reaches = np.linalg.norm(rows[:, :-1], axis=1) * domain.reach(layer.directions)
    bends = np.abs(np.diff(layer.curves(rows[:, -1] + across * reaches), 2, axis=0)).sum(axis=0)
    return len(across) * bends * rms(layer.outer, axis=1) < least


def spare_neurons(layer: Layer, data: Data, errors: Array, misfit: float) -> Array:
    """(m,) Which are not pinned down, and add no more than the misfit or than a stronger twin."""
    spare = (errors > _STRAY * np.median(errors)) & (errors <= _LOOSE)
    if len(loose := np.flatnonzero(errors > _LOOSE)):
        crew, few = data.crew, layer[loose]
        bent = data.without_affine([crew.do(few.hidden, x) for x in data.x]).parts
        (squares,) = crew.get(crew.total([crew.do(_column_squares, part) for part in bent]))
        lengths = rms(layer.outer, axis=1)
        sizes = np.sqrt(squares / len(data)) * lengths[loose]
        inner, outer = unit_rows(layer.inner[0]), unit_rows(layer.outer + 1e-300)
        twins = np.abs((inner[loose] @ inner.T) * (outer[loose] @ outer.T)) > 0.99
        scaled = lengths * np.linalg.norm(layer.inner[0], axis=1)
        spare[loose] = (sizes < 2 * misfit) | (twins & (scaled > scaled[loose, None])).any(axis=1)
    return spare


def between_twins(domain: Domain, rng: np.random.Generator, layer: Layer) -> Array:
    """Points near the kinks that nearly coincide. Only those between them tell the kinks apart."""
    alike = twins(layer)
    rows = layer.inner[0, alike.any(axis=1) & ~alike.any(axis=0)]
    draws = (aimed_points(domain, rng, rows[:, :-1], rows[:, -1], TWIN_ANGLE) for _ in range(3))
    return np.vstack(list(draws))


def aimed_points(
    domain: Domain, rng: np.random.Generator, rows: Array, shifts: Array, width: float = 0.5
) -> Array:
    """Points of the domain about the hyperplanes rows·z + shifts = 0, several of them at once. They
    are up to ``width`` times as far from them as uniform points are from one through the centre."""
    lengths = np.linalg.norm(rows, axis=1)
    directions = rows / lengths[:, None]
    reaches = domain.reach(directions)
    shares, n = np.clip(-shifts / lengths / reaches, -0.9, 0.9), 2 * _INFORMED * (domain.dim + 1)
    groups: list[list[int]] = []
    for i in np.argsort(np.abs(shares)):
        group = [*groups[-1], i] if groups else []
        if (
            1 < len(group) <= domain.dim // 8
            and domain.norm(_through(domain, directions[group], (shares * reaches)[group][None]))[0]
            < 0.6
        ):
            groups[-1] = group
        else:
            groups.append([i])
    points = []
    for group in groups:
        spread = min(0.09, width / math.sqrt(domain.dim)) * rng.uniform(-1, 1, (n, len(group)))
        centers = _through(domain, directions[group], (shares[group] + spread) * reaches[group])
        centers /= np.maximum(1, domain.norm(centers) / 0.99)[:, None]
        steps, basis = domain.sample(rng, n), np.linalg.qr(directions[group].T)[0]
        steps -= steps @ basis @ basis.T
        points.append(
            centers + steps * np.minimum(1, domain.room(centers, steps + 1e-100))[:, None]
        )
    return np.vstack([np.empty((0, domain.dim)), *points])


def _through(domain: Domain, directions: Array, t: Array) -> Array:
    """For each row of ``t``, a short point with those projections on the directions."""
    ends = domain.extreme(directions)
    return np.linalg.lstsq(directions @ ends.T, t.T, rcond=1e-2)[0].T @ ends


def missed_ridges(
    residual_at: Callable[[Array], Array], points: Array, length: float
) -> tuple[Array, Array, Array]:
    """Directions (n, d), outer weights (n, p) and points (n, d) of ridges that the model lacks.

    Where one of those is what the residual holds, the residual's Jacobian has rank 1.
    """
    dim = points.shape[1]
    steps = length * np.vstack([np.eye(dim), -np.eye(dim)])
    table = residual_at((points[:, None] + steps).reshape(-1, dim))
    ahead, behind = np.split(table.reshape(len(points), 2 * dim, -1), 2, axis=1)
    left, sizes, right = np.linalg.svd(ahead - behind, full_matrices=False)
    directions, outer = left[:, :, 0], right[:, 0]
    same = np.abs((directions @ directions.T) * (outer @ outer.T)) > 0.9
    # Even noise leaves a flat spectrum, above which a ridge stands all the same.
    clear = sizes[:, 0] > 2 * sizes[:, 1:].max(axis=1, initial=0)
    kept = clear & ~np.tril(same & clear, -1).any(axis=1)
    return directions[kept], outer[kept], points[kept]


def worst_rows(data: Data, residual: Residual, most: int) -> Array:
    """Those with the largest residuals, but only one of any that point the same way."""
    order = np.argsort(-residual.squares)[: 50 * most]
    ways = unit_rows(data.rows(residual.parts, order) + 1e-300)
    return order[~np.tril(np.abs(ways @ ways.T) > 0.99, -1).any(axis=1)][:most]
