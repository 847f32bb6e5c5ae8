"""FVD as printed, in NumPy and in memory, with the parameters of its section 9.

The algorithms are the paper's, step for step. The code is not handicapped: f is called on whole
batches, each mixed difference is taken once, and all starts advance together, so that a
projection is a matrix product. Directions are rows, and m = d throughout.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans2

Array = NDArray[np.float64]
Function = Callable[[Array], Array]

STEP = 1e-3  # of the finite differences
GAMMA = 2.0
N_STEPS = 100  # of Algorithm 6.2
DELTA = 0.05  # a direction counts as found within this distance

# Bounds on the entries of one batch of query points, and of one batch of iterates.
_QUERY_ENTRIES, _ITERATE_ENTRIES = 2**18, 2**23


def sphere_points(rng: np.random.Generator, n: int, dim: int) -> Array:
    points = rng.standard_normal((n, dim))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def stencil(dim: int, step: float = STEP) -> Array:
    """The (dim + 1)(dim + 2)/2 offsets of one Hessian: 0, each εeⱼ, each ε(eⱼ + eₖ) for j ≤ k."""
    steps = step * np.eye(dim)
    j, k = np.triu_indices(dim)
    return np.vstack([np.zeros(dim), steps, steps[j] + steps[k]])


def sample_hessians(f: Function, points: Array, step: float = STEP) -> Array:
    """(n, m, m) forward differences Δ[f] of section 4.1, at ``points`` (n, m)."""
    n, m = points.shape
    offsets = stencil(m, step)
    batches = np.array_split(offsets, math.ceil(offsets.size / _QUERY_ENTRIES))
    j, k = np.triu_indices(m)
    hessians = np.empty((n, m, m))
    for hessian, x in zip(hessians, points, strict=True):
        values = np.concatenate([f(x + batch) for batch in batches])
        centre, single, double = values[0], values[1 : m + 1], values[m + 1 :]
        hessian[j, k] = hessian[k, j] = (double - single[j] - single[k] + centre) / step**2
    return hessians


def hessian_space(hessians: Array) -> Array:
    """Algorithm 4.1: orthonormal rows (at most m, m²) for the principal Hessian subspace."""
    n, m, _ = hessians.shape
    left = np.linalg.svd(hessians.reshape(n, m * m).T, full_matrices=False)[0]
    return np.ascontiguousarray(left[:, :m].T)


def leading_pairs(matrices: Array) -> tuple[Array, Array]:
    """For each symmetric matrix, the eigenvalue of largest size and its eigenvector."""
    values, vectors = np.linalg.eigh(matrices)
    rows, end = np.arange(len(values)), np.where(-values[:, 0] > values[:, -1], 0, -1)
    return values[rows, end], vectors[rows, :, end]


def elements(space: Array, coefficients: Array) -> Array:
    """The (n, m, m) matrices that have these coefficients in the basis ``space``."""
    m = math.isqrt(space.shape[1])
    return (coefficients @ space).reshape(-1, m, m)


def ascend(space: Array, x: Array, value: Array, u: Array) -> Array:
    """The coefficients of P Π_γ(X) for each X of ``x``, whose leading pair is given."""
    raised = x + ((GAMMA - 1) * value[:, None] * u)[:, :, None] * u[:, None, :]
    raised = raised.reshape(len(x), -1)
    return raised @ space.T / np.sqrt(np.vecdot(raised, raised))[:, None]


def search(space: Array, starts: Array) -> Array:
    """Algorithm 6.2 from each row of coefficients in ``starts``: (n, m) unit vectors."""
    found = []
    n_batches = math.ceil(len(starts) * space.shape[1] / _ITERATE_ENTRIES)
    for batch in np.array_split(starts, n_batches):
        x = elements(space, batch)
        for _ in range(N_STEPS):
            x = elements(space, ascend(space, x, *leading_pairs(x)))
        found.append(leading_pairs(x)[1])
    return np.concatenate(found)


def coupon_starts(m: int) -> float:
    """(9.1): the mean number of starts that finds all m directions, if each is equally likely."""
    return m * math.log(m) + np.euler_gamma * m + 0.5


def distances(found: Array, true: Array) -> Array:
    """(n, m) min ‖v ± a‖ between unit rows. It cannot see below 1e-8, which is far below δ."""
    return np.sqrt(np.maximum(2 - 2 * np.abs(found @ true.T), 0))


def cluster(found: Array, m: int) -> Array:
    """k-means up to sign (section 9.4): at most m unit rows.

    It is seeded with the m most distant vectors, and drops a seed within δ of an earlier one,
    which would only split a cluster.
    """
    seeds = found[:1]
    while len(seeds) < m and (gaps := distances(found, seeds).min(axis=1)).max() > DELTA:
        seeds = np.vstack([seeds, found[gaps.argmax()]])
    nearest = seeds[distances(found, seeds).argmin(axis=1)]
    aligned = found * np.sign(np.sum(found * nearest, axis=1, keepdims=True))
    centres = kmeans2(aligned, seeds, minit="matrix")[0]
    return centres / np.linalg.norm(centres, axis=1, keepdims=True)


def identify(
    f: Function,
    m: int,
    rng: np.random.Generator,
    n_hessians: int | None = None,
    n_starts: int | None = None,
) -> Array:
    """The directions of f, from m Hessians and the starts of (9.1) unless told otherwise.

    (9.1) is a mean, so with that many starts a direction is often missing from the answer.
    """
    space = hessian_space(sample_hessians(f, sphere_points(rng, n_hessians or m, m)))
    starts = sphere_points(rng, n_starts or math.ceil(coupon_starts(m)), len(space))
    return cluster(search(space, starts), m)
