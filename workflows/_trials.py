"""What the studies of accuracy share: seeds, and the baseline's search made cheap to repeat."""

import zlib
from typing import Any

import numpy as np

from ridgedask import random_network
from workflows import baseline
from workflows.baseline import Array

# An iterate that moves less than this in a step cannot move a fiftieth of δ in all that remain.
_SETTLED = baseline.DELTA / baseline.N_STEPS / 50
# An eigenpair from power steps is kept if its residual is far below that.
_RESIDUAL = _SETTLED / 100


def trial_rng(*key: object) -> np.random.Generator:
    """Randomness from what a trial is, so that a resumed study gives the same table."""
    return np.random.default_rng([zlib.crc32(str(part).encode()) for part in key])


def trial_network(m: int, epsilon: float | None, trial: int) -> Any:
    """The network of FVD section 9 that every study and method uses in this trial."""
    return random_network(m, epsilon=epsilon, seed=trial)


def sampled_space(network: Any, n_hessians: int, rng: np.random.Generator) -> Array:
    points = baseline.sphere_points(rng, n_hessians, network.directions.shape[1])
    return baseline.hessian_space(baseline.sample_hessians(network, points))


def _updated_pairs(x: Array, u: Array) -> tuple[Array, Array]:
    """`baseline.leading_pairs`, by power steps from ``u`` wherever those converge."""
    power = np.linalg.matrix_power(x, 8)
    for _ in range(4):
        u = (power @ u[:, :, None])[:, :, 0]
        u /= np.sqrt(np.vecdot(u, u))[:, None]
    image = (x @ u[:, :, None])[:, :, 0]
    value = np.vecdot(u, image)
    unsure = np.linalg.norm(image - value[:, None] * u, axis=1) > _RESIDUAL
    if unsure.any():
        value[unsure], u[unsure] = baseline.leading_pairs(x[unsure])
    return value, u


def settled_search(space: Array, starts: Array) -> Array:
    """The vectors of `baseline.search`, without the steps that no longer change them."""
    coefficients, moving = starts, np.arange(len(starts))
    x = baseline.elements(space, coefficients)
    value, u = baseline.leading_pairs(x)
    found = u.copy()
    for _ in range(baseline.N_STEPS):
        previous, coefficients = coefficients, baseline.ascend(space, x, value, u)
        going = np.linalg.norm(coefficients - previous, axis=1) > _SETTLED
        if not going.any():
            break
        moving, coefficients = moving[going], coefficients[going]
        x = baseline.elements(space, coefficients)
        value, u = _updated_pairs(x, u[going])
        found[moving] = u
    return found
