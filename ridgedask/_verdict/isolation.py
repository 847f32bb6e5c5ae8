"""How far a step can isolate one ridge from the others, for the verdict's mixed differences."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ridgedask._linalg import Array
from ridgedask._linalg.directions import dual_basis


@dataclass(frozen=True)
class Isolation:
    axes: Callable[[Array], Array]  # to step along, from the directions
    expected: Callable[[Callable[[], Array]], Array | float]  # the model's mixed differences
    # Each direction's variance for a unit misfit, from the mean squares of the changes of its
    # slope, of what a parabola leaves of those, and from d.
    softness: Callable[[Array, Array, int], Array]
    excuse: str  # for a direction of an exact f that is not pinned down


def _pair_softness(total: Array, beyond: Array, dim: int) -> Array:
    """An error along âⱼ can hide behind one of âⱼ along âᵢ as far as both profiles are quadratic:
    two quadratic ridges can be turned without changing f. So against ridge j, the rest counts."""
    pairs = 1 / (beyond[:, None] + np.outer(total - beyond, beyond / total).clip(0))
    np.fill_diagonal(pairs, 0)
    return pairs.sum(axis=1) + (dim - len(total)) / total


# A step along a dual vector moves no other ridge, so the model's mixed difference is zero.
BY_DUAL_BASIS = Isolation(
    dual_basis,
    lambda _: 0.0,
    _pair_softness,
    "the directions are not unique, as with quadratic profiles, or a ridge is too weak",
)
# Without a dual basis, the Hessians' rank has ruled quadratic pairs out.
BY_SUBTRACTION = Isolation(
    lambda directions: directions,
    lambda modelled: modelled(),
    lambda total, _, dim: (dim - 1) / total,
    "their ridges are too weak to be checked beside the misfit of all the other profiles. They "
    "may still be right",
)
