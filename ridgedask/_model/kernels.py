"""Covariances of a surrogate's Gaussian process, as sums of terms, on inputs within about ±1.

A term is a name and a flat array of parameters. Beside its matrix K it gives a *contraction*,
M ↦ Σ_b M_ab ∂K_ab/∂θ, (n, n) -> (n, parameters). That is all that the likelihood needs of the
derivatives, which are never formed: for 1,000 rows and 100 parameters they would take 800 MB.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit, exprel

from ridgedask._linalg import Array

Contraction = Callable[[Array], Array]
_Expanded = tuple[Array, Callable[[], Contraction]]

# Of a row's variance, on the diagonal: enough that any machine can factorise the matrix.
JITTER = 1e-13
# Further out a warp would overflow, and the process has long gone back to its mean.
_FARTHEST = 8.0
_STEP = 1e-5  # of a central difference, which is then right to about 1e-10
_DEGREES = {"": 1, "squared": 2}


def _smooth(squares: Array) -> tuple[Array, Callable[[], Array]]:
    values = np.exp(np.maximum(-0.5 * squares, -100))  # subnormal numbers are slow
    return values, lambda: -values


def _twice(squares: Array) -> tuple[Array, Callable[[], Array]]:
    r = np.sqrt(5 * squares)
    decay = np.exp(np.maximum(-r, -100))
    return (1 + r + 5 / 3 * squares) * decay, lambda: -5 / 3 * (1 + r) * decay


def _once(squares: Array) -> tuple[Array, Callable[[], Array]]:
    r = np.sqrt(3 * squares)
    decay = np.exp(np.maximum(-r, -100))
    return (1 + r) * decay, lambda: -3 * decay


def _kinked(squares: Array) -> tuple[Array, Callable[[], Array]]:
    r = np.sqrt(squares)
    decay = np.exp(np.maximum(-r, -100))
    return decay, lambda: -decay / (r + 1e-12) * (r > 0)


# By how often a draw can be differentiated: Gauss's curve, and Matérn's for ν = 5/2, 3/2 and 1/2.
# Each maps r² to φ(r), and to what computes φ′(r)/r.
SHAPES = {"smooth": _smooth, "twice": _twice, "once": _once, "kinked": _kinked}


def _stretched(z: Array, log_rates: Array, warps: Array) -> Array:
    """Each input times its rate, after a warp that widens one of its ends."""
    z = z.clip(-_FARTHEST, _FARTHEST)
    return np.exp(log_rates) * z * exprel(warps * z)


def _by_warp(z: Array, log_rates: Array, warps: Array) -> Array:
    ahead, behind = (_stretched(z, log_rates, warps + side * _STEP) for side in (1, -1))
    return (ahead - behind) / (2 * _STEP)


def _along(weighted: Array, moves: Array) -> Array:
    """Σ_b weighted_ab (moves_a − moves_b)"""
    return moves * weighted.sum(axis=1)[:, None] - weighted @ moves


def _distance(shape: str, theta: Array, left: Array, right: Array) -> _Expanded:
    """v φ(‖t − t′‖), with a length for each input. θ is log v, the log rates and the warps."""
    size, (log_rates, warps) = np.exp(theta[0]), theta[1:].reshape(2, -1)
    t = _stretched(left, log_rates, warps)
    values, slopes = SHAPES[shape](cdist(t, _stretched(right, log_rates, warps), "sqeuclidean"))

    def prepare() -> Contraction:
        pulls, both = slopes(), np.hstack([t, t])
        moves = np.hstack([t, _by_warp(left, log_rates, warps)])

        def contract(m: Array) -> Array:
            weighted = m * pulls
            rest = both * _along(weighted, moves) - moves * (weighted @ both)
            rest += weighted @ (both * moves)
            return size * np.column_stack([np.vecdot(m, values), rest])

        return contract

    return size * values, prepare


def _axes(shape: str, theta: Array, left: Array, right: Array) -> _Expanded:
    """v Π (1 − sⱼ + sⱼ φ(tⱼ − tⱼ′)): with small shares s a sum over the axes, with large ones a
    product. θ is log v, the log rates, the warps and the logits of the shares."""
    log_rates, warps, logits = theta[1:].reshape(3, -1)
    t, other, shares = *(_stretched(z, log_rates, warps).T for z in (left, right)), expit(logits)

    def factor(j: int) -> tuple[Array, Array, Callable[[], Array]]:
        gaps = np.subtract.outer(t[j], other[j])
        values, slopes = SHAPES[shape](gaps * gaps)
        return shares[j] * values + expit(-logits[j]), gaps, slopes

    product = np.full((len(left), len(right)), np.exp(theta[0]))
    for j in range(len(t)):
        product *= factor(j)[0]

    def prepare() -> Contraction:
        moves = np.stack([t, _by_warp(left, log_rates, warps).T], axis=2)

        def contract(m: Array) -> Array:
            whole = m * product
            total, parts = whole.sum(axis=-1), np.empty((len(left), 3, len(t)))
            for j in range(len(t)):
                values, gaps, slopes = factor(j)
                others = whole / values
                parts[:, 2, j] = expit(-logits[j]) * (total - others.sum(axis=-1))
                others *= gaps
                others *= slopes()
                parts[:, :2, j] = shares[j] * _along(others, moves[j])
            return np.column_stack([total, parts.reshape(len(left), -1)])

        return contract

    return product, prepare


def _ridge(shape: str, theta: Array, left: Array, right: Array) -> _Expanded:
    """v φ(a·(z − z′)). θ is log v and a, whose length is the rate."""
    size, gaps = np.exp(theta[0]), np.subtract.outer(left @ theta[1:], right @ theta[1:])
    values, slopes = SHAPES[shape](gaps * gaps)

    def prepare() -> Contraction:
        pulls = slopes() * gaps
        return lambda m: size * np.column_stack([np.vecdot(m, values), _along(m * pulls, left)])

    return size * values, prepare


def _linear(shape: str, theta: Array, left: Array, right: Array) -> _Expanded:
    """v (1 + z·z′), or with that squared for a quadratic response surface. θ is log v."""
    values = np.exp(theta[0]) * (1 + left @ right.T) ** _DEGREES[shape]
    return values, lambda: lambda m: np.vecdot(m, values)[:, None]


_KINDS = {"distance": _distance, "axes": _axes, "ridge": _ridge, "linear": _linear}


@dataclass(frozen=True)
class Term:
    kind: str
    shape: str
    theta: Array

    def expand(self, left: Array, right: Array) -> _Expanded:
        """The matrix, and what prepares its contraction if both sides are the same."""
        return _KINDS[self.kind](self.shape, self.theta, left, right)

    def variances(self, z: Array) -> Array:
        degree = _DEGREES[self.shape] if self.kind == "linear" else 0
        return np.exp(self.theta[0]) * (1 + np.vecdot(z, z)) ** degree


def covariance(terms: Sequence[Term], left: Array, right: Array) -> Array:
    total: Any = 0.0
    for term in terms:
        total += term.expand(left, right)[0]
    return total


def variances(terms: Sequence[Term], z: Array) -> Array:
    return np.sum([term.variances(z) for term in terms], axis=0)
