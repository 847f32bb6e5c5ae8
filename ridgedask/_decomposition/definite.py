"""A positive definite matrix in a space of symmetric matrices (FVD §8).

Any positive definite G = Σ λᵢ aᵢ⊗aᵢ whitens: the vectors √λᵢ G^(-1/2) aᵢ are orthonormal.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ridgedask._linalg import Array


@dataclass(frozen=True)
class Definite:
    """The best matrix found for program (8.5), and bounds on the program's value."""

    matrix: Array  # (k, k), in the space, of unit Frobenius norm
    smallest: float  # its smallest eigenvalue: positive if it is positive definite
    bound: float  # no unit matrix of the space has a larger smallest eigenvalue
    steps: int

    @property
    def found(self) -> bool:
        return self.smallest > 0


def most_definite(
    project: Callable[[Array], Array], k: int, max_steps: int = 500, accuracy: float = 1e-3
) -> Definite:
    """Maximise λ_min(G) over G in the range of the projection P, with ‖G‖_F = 1: (8.5), (8.6).

    Up to scale this is min ‖G‖² subject to G ⪰ I, whose dual is max tr Z − ‖PZ‖²/2 over Z ⪰ 0,
    with G = PZ. Accelerated projected gradient solves the dual from Z = I, so the first candidate
    is P(I). Every Z gives the bound ‖PZ‖/tr Z, which tends to zero if no G is positive definite.
    Stops once ``smallest`` ≥ (1 − accuracy)·bound; ``accuracy=1`` takes the first definite G.
    """
    identity = np.eye(k)
    dual = ahead = identity
    image = image_ahead = project(identity)
    best, smallest, bound = image, -np.inf, np.inf
    for step in range(1, max_steps + 1):
        size = float(np.linalg.norm(image))
        bound = min(bound, size / np.trace(dual))
        if size > 0 and (candidate := np.linalg.eigvalsh(image)[0] / size) > smallest:
            best, smallest = image / size, candidate
        hopeless = bound < np.finfo(float).eps ** 0.75
        if hopeless or smallest > (1 - accuracy) * bound or step == max_steps:
            break
        values, vectors = np.linalg.eigh(ahead + identity - image_ahead)
        new_dual = (vectors * np.maximum(values, 0)) @ vectors.T
        new_image = project(new_dual)
        momentum = (step - 1) / (step + 2)
        ahead = new_dual + momentum * (new_dual - dual)
        image_ahead = new_image + momentum * (new_image - image)
        dual, image = new_dual, new_image
    return Definite(best, max(float(smallest), -1.0), float(bound), step)


def whitening_matrix(definite: Array) -> Array:
    """W = D^(-1/2) Uᵀ for G = U D Uᵀ, so that W G Wᵀ = I (FVD Theorem 8.3)."""
    values, vectors = np.linalg.eigh(definite)
    return vectors.T / np.sqrt(values)[:, None]
