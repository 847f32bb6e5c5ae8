"""The random networks of FVD §9, for trying ridgedask on a known answer."""

from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
from scipy.optimize import brentq

from ridgedask._errors import UsageError
from ridgedask._linalg import Array
from ridgedask._linalg.directions import unit_rows
from ridgedask._model.activations import ACTIVATIONS

# §9 writes N(1, 1/5) and N(0, 1/5); the 1/5 is read as a standard deviation.
_DEVIATION = 0.2
_EPSILON_TOLERANCE = 1e-3
_LARGEST_SPREAD = 32.0
_MOST_WEIGHTS = 10**9  # 8 GB, of which drawing them holds several copies


@dataclass(frozen=True)
class Network:
    """f(x) = Σ outerᵢ · g(weightsᵢ·x + biasesᵢ), computed in the precision of its weights."""

    weights: Array  # (m, dim)
    biases: Array  # (m,)
    outer: Array  # (m,)
    activation: str = "tanh"

    @property
    def directions(self) -> Array:
        return unit_rows(self.weights.astype(float))

    def _inputs(self, x: Array) -> Array:
        t = np.asarray(x, dtype=self.weights.dtype) @ self.weights.T
        t += self.biases
        return t

    def __call__(self, x: Array) -> Array:
        return ACTIVATIONS[self.activation](self._inputs(x)) @ self.outer

    def gradient(self, x: Array) -> Array:
        slopes = ACTIVATIONS[self.activation](self._inputs(x), 1)
        slopes *= self.outer
        return slopes @ self.weights


def _haar_rows(rng: np.random.Generator, m: int, dim: int) -> Array:
    q, r = np.linalg.qr(rng.standard_normal((dim, m)))
    return (q * np.sign(np.diag(r))).T


def _nearly_orthonormal(rng: np.random.Generator, m: int, dim: int, epsilon: float) -> Array:
    """Unit rows with 𝒮 = epsilon. The singular values are perturbed by factors exp(s·z): the
    paper's additive noise often cannot reach epsilon = 3 at m = 20."""
    left, right, z = _haar_rows(rng, m, m), _haar_rows(rng, m, dim), rng.standard_normal(m)

    z /= z.std() or 1

    def rows(spread: float) -> Array:
        return unit_rows(left * np.exp(spread * (z - z.max())))

    def excess(spread: float) -> float:
        square = rows(spread)
        singular = np.sqrt(np.maximum(np.linalg.eigvalsh(square @ square.T), 0))
        return float(np.linalg.norm(singular - 1)) - epsilon

    if m == 1 or epsilon < _EPSILON_TOLERANCE:
        return left @ right
    high = 1.5 * epsilon / np.sqrt(m)
    while excess(high) < 0:
        high *= 2
        if high > _LARGEST_SPREAD:
            limit = np.sqrt(2 * m - 2 * np.sqrt(m))
            raise UsageError(
                f"epsilon = {epsilon} is out of reach for {m} ridges: parallel directions have "
                f"{limit:.3g}."
            )
    return rows(brentq(excess, 0, high, xtol=_EPSILON_TOLERANCE / (10 * m))) @ right


def random_network(
    n_ridges: int,
    dim: int | None = None,
    *,
    epsilon: float | None = 1.0,
    activation: str = "tanh",
    seed: int = 0,
) -> Network:
    """A random shallow network with unit weights, as in §9 of Fornasier, Vybíral and Daubechies.

    ``epsilon`` is the distance of the weights from an orthonormal set (their Definition 5.1).
    With ``epsilon=None``, or more ridges than inputs, the weights are normalised Gaussians.
    The network is callable, and has ``gradient``, ``directions``, ``weights``, ``biases`` and
    ``outer``.
    """
    dim = n_ridges if dim is None else dim
    if not all(isinstance(n, Integral) and n >= 1 for n in (n_ridges, dim)):
        raise UsageError(f"n_ridges and dim must be positive integers, not {n_ridges} and {dim}.")
    if int(n_ridges) * int(dim) > _MOST_WEIGHTS:
        raise UsageError(
            f"{n_ridges:,} ridges in {dim:,} inputs are beyond the limit of {_MOST_WEIGHTS:,} "
            "weights."
        )
    if epsilon is not None and not (isinstance(epsilon, Real) and 0 <= epsilon < np.inf):
        raise UsageError(f"epsilon must be None or a number of at least 0, not {epsilon!r}.")
    if activation not in ACTIVATIONS:
        raise UsageError(f"activation must be one of {', '.join(ACTIVATIONS)}, not {activation!r}.")
    rng = np.random.default_rng(seed)
    if epsilon is None or n_ridges > dim:
        weights = unit_rows(rng.standard_normal((n_ridges, dim)))
    else:
        weights = _nearly_orthonormal(rng, n_ridges, dim, epsilon)
    biases, outer = rng.normal([[0], [1]], _DEVIATION, (2, n_ridges))
    return Network(weights, biases, outer, activation)
