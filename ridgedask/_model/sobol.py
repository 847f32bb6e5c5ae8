"""Sobol′ indices and Shapley effects of a model, by Saltelli's and Jansen's estimators.

A *player* is an input or a group of them. ``players[i]`` is that of input i.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, permutations

import numpy as np
from scipy.stats import qmc
from scipy.stats import t as student

from ridgedask._linalg import Array, rms
from ridgedask._model.law import Law

Function = Callable[[Array], Array]

# Independent scramblings, whose spread shows the error of the quadrature.
REPLICATES = 8
MOST_INPUTS = 1000
# Up to so many players, Shapley effects are means over all their orders. Beyond, a replicate takes
# a random order and its reverse, which is exact for all that happens within pairs.
_ALL_ORDERS = 4


@dataclass(frozen=True)
class Sensitivity:
    """Shares of the output's variance: (inputs,), or (inputs, p) for several outputs.

    Intervals have a last axis of two. They hold the errors of the quadrature and of a table's
    distributions and correlation, at 95%, and all that the model's held-out error could change.
    """

    first: Array  # Var E[y | xᵢ]: what is learnt from an input alone
    total: Array  # E Var[y | all but xᵢ]: what stays unknown without it
    first_interval: Array
    total_interval: Array
    input_names: list[str]
    shapley: Array  # an input's fair part of the variance. They add up to 1
    shapley_interval: Array


def _orders(count: int, seed: int, pairs: int) -> list[tuple[int, ...]]:
    if count <= _ALL_ORDERS:
        return list(permutations(range(count)))
    some = np.random.default_rng(seed).permuted(np.tile(np.arange(count), (pairs, 1)), axis=1)
    return [tuple(order[::way]) for order in some.tolist() for way in (1, -1)]


def _replicate(
    predict: Function, law: Law, players: Array, seed: int, n_points: int
) -> tuple[Array, Array]:
    """(3, players, p) the first and total indices and the effects, and (p,) the variance."""

    def at(scores: Array) -> Array:
        return predict(law.points(scores)).reshape(n_points, -1)

    a, b = map(law.scores, np.hsplit(qmc.Sobol(2 * len(players), seed=seed).random(n_points), 2))
    at_a, at_b, count = at(a), at(b), players.max() + 1
    level, variance = np.mean([at_a, at_b], (0, 1)), np.var([at_a, at_b], (0, 1))
    first, total, shapley = shares = np.zeros((3, count, len(level)))

    @cache
    def unknown(without: frozenset[int]) -> Array:
        """The variance that stays if all but those players are known."""
        if len(without) < 2:
            return total[list(without)].sum(axis=0)
        return np.mean((at(law.given(~np.isin(players, list(without)), a, b)) - at_a) ** 2, 0) / 2

    for i in range(count):
        change = at(law.given(players != i, a, b)) - at_a
        total[i] = np.mean(change**2, axis=0) / 2
        if not law.is_independent:
            change = at(law.given(players == i, b, a)) - at_a
        first[i] = np.mean((at_b - level) * change, axis=0)
    for order in (orders := _orders(count, seed, 1 if law.is_independent else 3)):
        steps = [unknown(frozenset(order[:k])) for k in range(count + 1)]
        for i, (before, after) in zip(order, pairwise(steps), strict=True):
            shapley[i] += (after - before) / len(orders)
    varies = variance > (1e-13 * level) ** 2  # by more than rounding
    return shares / np.where(varies, variance, np.inf), variance


def _angles(shares: Array) -> Array:
    return np.arcsin(np.sqrt(np.clip(shares, 0, 1)))


def sobol_indices(
    predict: Function,
    law: Law,
    resampled: list[Law],
    players: Array,
    names: list[str],
    misfits: Array,
    n_points: int,
) -> Sensitivity:
    """If the law is a table's, those of its ``resampled`` rows show how well it is known.

    An index is the squared sine of an angle between the model and a subspace of functions. The same
    angle of f differs by no more than the one between f and the model, which ``misfits`` (p,) give.
    """
    found = [_replicate(predict, law, players, seed, n_points) for seed in range(REPLICATES)]
    shares, variances = map(np.array, zip(*found, strict=True))
    indices, quantile = shares.mean(axis=0).clip(0, 1), student.ppf(0.975, REPLICATES - 1)
    for_all = student.ppf(1 - 0.025 / (3 * len(names)), REPLICATES - 1)
    error, sides = for_all * shares.std(axis=0, ddof=1) / REPLICATES**0.5, np.array([-1.0, 1.0])
    if law.is_independent:
        indices[0] = np.minimum(indices[0], indices[1])
    indices[2] /= indices[2].sum(axis=0) + 1e-300
    angles = _angles(indices[..., None] + error[..., None] * sides)
    turn = np.arcsin(misfits / np.maximum(np.sqrt(variances.mean(axis=0)), misfits + 1e-300))
    moves = [
        np.subtract(
            *(
                _angles(_replicate(predict, one, players, seed, n_points // 4)[0])
                for one in (other, law)
            )
        )
        for seed, other in enumerate(resampled)
    ]
    turn = turn + quantile * rms(np.array(moves), 0) if moves else turn
    intervals = np.sin(np.clip(angles + turn[..., None] * sides, 0, np.pi / 2)) ** 2
    if len(misfits) == 1:
        indices, intervals = indices[:, :, 0], intervals[:, :, 0]
    first, total, shapley = indices
    return Sensitivity(first, total, intervals[0], intervals[1], names, shapley, intervals[2])
