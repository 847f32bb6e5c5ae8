"""Sobol′ indices of a model, by the estimators of Saltelli and Jansen on Sobol′ points."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.stats import qmc, rankdata
from scipy.stats import t as student

from ridgedask._linalg import Array, rms

Function = Callable[[Array], Array]

# Independent scramblings, whose spread shows the error of the quadrature.
_REPLICATES = 8
MOST_INPUTS = 1000
# A rank correlation counts from here, if it is also this many standard errors from none.
_DEPENDENT, _CLEAR = 0.2, 4.5


@dataclass(frozen=True)
class Sensitivity:
    """Shares of the output's variance: (inputs,), or (inputs, p) for several outputs.

    Intervals have a last axis of two. They hold the errors of the quadrature and of a table's
    distributions, at 95%, and all that the model's held-out error could change.
    """

    first: Array  # what an input explains by itself
    total: Array  # and with all its interactions
    first_interval: Array
    total_interval: Array
    input_names: list[str]


def _replicate(
    predict: Function, groups: Array, quantiles: Function, seed: int, n_points: int
) -> tuple[Array, Array]:
    """(2, inputs, p) the first and total indices, and (p,) the variance."""
    points = qmc.Sobol(2 * (groups.max() + 1), seed=seed).random(n_points)
    a, b = map(quantiles, np.hsplit(points, 2))
    at_a, at_b = (predict(x).reshape(len(x), -1) for x in (a, b))
    both, parts = np.vstack([at_a, at_b]), []
    for group in np.unique(groups):
        change = predict(np.where(groups == group, b, a)).reshape(at_a.shape) - at_a
        parts.append([np.mean((at_b - both.mean(axis=0)) * change, 0), np.mean(change**2, 0) / 2])
    variance = both.var(axis=0)
    return np.swapaxes(parts, 0, 1) / np.where(variance > 0, variance, np.inf), variance


def _own_quantiles(sample: Array, groups: Array) -> Function:
    """Each input as it is spread in the rows of ``sample``, whatever the others are."""
    ordered = sample.copy()
    for group in np.unique(groups):
        columns = sample[:, groups == group]
        ordered[:, groups == group] = columns[np.lexsort(columns.T)]
    return lambda u: np.take_along_axis(ordered, (u[:, groups] * len(sample)).astype(int), axis=0)


def _angles(shares: Array) -> Array:
    return np.arcsin(np.sqrt(np.clip(shares, 0, 1)))


def _table_error(predict: Function, groups: Array, sample: Array, n_points: int) -> Array:
    """(2, inputs, p) the standard error that the angles have from the choice of a table's rows."""
    moves = []
    for seed in range(_REPLICATES):
        tables = sample, np.random.default_rng(seed).choice(sample, len(sample))
        own, resampled = (
            _replicate(predict, groups, _own_quantiles(table, groups), seed, n_points)[0]
            for table in tables
        )
        moves.append(_angles(resampled) - _angles(own))
    return rms(np.array(moves), 0)


def sobol_indices(
    predict: Function,
    inputs: Function | Array,
    groups: Array,
    names: list[str],
    misfits: Array,
    n_points: int,
) -> Sensitivity:
    """``inputs`` is a table of points, or maps uniform (n, inputs) to points. Their column j
    belongs to ``groups[j]``.

    An index is the squared sine of an angle between the model and a subspace of functions. The same
    angle of f differs by no more than the one between f and the model, which ``misfits`` (p,) give.
    """
    quantiles = inputs if callable(inputs) else _own_quantiles(inputs, groups)
    found = [_replicate(predict, groups, quantiles, seed, n_points) for seed in range(_REPLICATES)]
    shares, variances = map(np.array, zip(*found, strict=True))
    mean, quantile = shares.mean(axis=0), student.ppf(0.975, _REPLICATES - 1)
    error = quantile * shares.std(axis=0, ddof=1) / _REPLICATES**0.5
    indices, sides = np.clip([np.minimum(*mean), mean[1]], 0, 1), np.array([-1.0, 1.0])
    angles = _angles(indices[..., None] + error[..., None] * sides)
    turn = np.arcsin(misfits / np.maximum(np.sqrt(variances.mean(axis=0)), misfits + 1e-300))
    if not callable(inputs):
        turn = turn + quantile * _table_error(predict, groups, inputs, n_points // 4)
    intervals = np.sin(np.clip(angles + turn[..., None] * sides, 0, np.pi / 2)) ** 2
    if len(misfits) == 1:
        indices, intervals = indices[:, :, 0], intervals[:, :, 0]
    return Sensitivity(indices[0], indices[1], intervals[0], intervals[1], names)


def dependent_pair(sample: Array, groups: Array) -> tuple[int, int, float] | None:
    """The two inputs that depend most on each other, if any do, and their rank correlation. That of
    the distances from the median counts too, and shows a bowl or a funnel."""
    ranks = rankdata(sample, axis=0) - (len(sample) + 1) / 2
    table, owners = (
        np.hstack([ranks, np.abs(ranks) - np.abs(ranks).mean(axis=0)]),
        np.tile(groups, 2),
    )
    table /= np.linalg.norm(table, axis=0) + 1e-9
    correlations = np.abs(table.T @ table) * (owners[:, None] != owners)
    i, j = np.unravel_index(correlations.argmax(), correlations.shape)
    if correlations[i, j] < max(_DEPENDENT, _CLEAR / len(sample) ** 0.5):
        return None
    return int(owners[i]), int(owners[j]), float(correlations[i, j])
