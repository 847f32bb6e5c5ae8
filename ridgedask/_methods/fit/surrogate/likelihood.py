"""A kernel's parameters of greatest posterior density, by damped Newton steps.

The curvature is the average information of Gilmour, Thompson and Cullis, ½ (∂K α)ᵀ K⁻¹ (∂K α) with
α = K⁻¹y, which costs no more than the gradient. It converges in about twenty steps even where a
ridge's direction is known a million times better than a length.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve, lapack, solve_triangular

from ridgedask._linalg import Array
from ridgedask._model.kernels import JITTER, Term, variances
from ridgedask._model.process import Process

# Centres and deviations of the normal priors, for inputs within ±1 and outputs of unit variance.
# They only keep parameters finite that the data leave open.
_SIZE, _NOISE = (0, 5), (-15, 10)  # logarithms of variances
_RATE, _WARP, _SHARE, _WEIGHT = (-0.7, 3), (0, 0.5), (0, 4), (0, 2)  # one for each input
_PRIORS = {
    "linear": (),
    "ridge": (_WEIGHT,),
    "distance": (_RATE, _WARP),
    "axes": (_RATE, _WARP, _SHARE),
}
_LONGEST_STEP, _TRIES = 2.0, 8
# Two steps in a row that gain less than this for each row end the search.
_NEGLIGIBLE = 1e-3


@dataclass(frozen=True)
class Covariance:
    terms: tuple[Term, ...]
    log_noise: float

    @property
    def theta(self) -> Array:
        return np.concatenate([*(term.theta for term in self.terms), [self.log_noise]])

    @property
    def offsets(self) -> Array:
        return np.cumsum([0, *(len(term.theta) for term in self.terms)])

    def moved(self, step: Array) -> "Covariance":
        *parts, last = np.split(self.theta + step, self.offsets[1:])
        pairs = zip(self.terms, parts, strict=True)
        return Covariance(tuple(replace(term, theta=part) for term, part in pairs), float(last[0]))

    def process(self, z: Array, y: Array) -> Process:
        noise = float(np.exp(self.log_noise))
        return Process(self.terms, z, y, noise, noise)

    def prior(self, dim: int) -> Array:
        """(2, parameters) centres and deviations."""
        each = ([_SIZE, *(p for p in _PRIORS[t.kind] for _ in range(dim))] for t in self.terms)
        return np.array([*(pair for term in each for pair in term), _NOISE], float).T


def first_guess(kind: str, shape: str, dim: int, log_size: float = 0.0) -> Term:
    """A term that varies about once over the inputs' range."""
    rest: dict[str, Sequence[float]] = {
        "linear": (),
        "distance": (np.log(1.5 / dim**0.5), 0),
        "axes": (0, 0, np.log(2 / dim)),
    }
    return Term(kind, shape, np.append(log_size, np.repeat(rest[kind], dim)))


class Posterior:
    """For rows ``z`` (n, d) and values ``y`` (n, q), whose variances add up to about 1."""

    def __init__(self, covariance: Covariance, z: Array, y: Array, tunable: bool = True) -> None:
        self.covariance, self.z, self.y = covariance, z, y
        matrix, self._prepare = np.zeros((len(z), len(z))), []
        for term in covariance.terms:
            part, prepare = term.expand(z, z)
            matrix += part
            self._prepare += [prepare] * tunable  # which keeps several matrices alive
        self.noise = np.exp(covariance.log_noise) + JITTER * variances(covariance.terms, z)
        matrix[np.diag_indices(len(z))] += self.noise
        self.factor, failed = lapack.dpotrf(matrix.T, lower=True, clean=True, overwrite_a=True)
        self.cost = np.inf
        if not failed:
            centre, deviation = covariance.prior(z.shape[1])
            self.weights = cho_solve((self.factor, True), y, check_finite=False)
            fit = np.sum(y * self.weights) + np.sum(((covariance.theta - centre) / deviation) ** 2)
            self.cost = fit / 2 + np.log(self.factor.diagonal()).sum()

    @cached_property
    def inverse(self) -> Array:
        lower = lapack.dpotri(self.factor, lower=True)[0]
        return lower + np.tril(lower, -1).T

    def left_out(self) -> tuple[Array, Array]:
        """Each row's residual (n, q) and deviation (n,), if all other rows are known."""
        precision = self.inverse.diagonal()
        return self.weights / precision[:, None], precision**-0.5

    def slope_and_curvature(self) -> tuple[Array, Array]:
        covariance, contractions = self.covariance, [prepare() for prepare in self._prepare]

        def contracted(m: Array) -> Array:
            noise = np.exp(covariance.log_noise) * m.diagonal()
            table = np.column_stack([*(contract(m) for contract in contractions), noise])
            for term, size in zip(covariance.terms, covariance.offsets, strict=False):
                table[:, size] += JITTER * term.variances(self.z) * m.diagonal()
            return table

        centre, deviation = covariance.prior(self.z.shape[1])
        slope = (
            contracted(self.inverse).sum(axis=0) / 2 + (covariance.theta - centre) / deviation**2
        )
        curvature = np.diag(deviation**-2.0)
        for weights in self.weights.T:
            moves = contracted(np.broadcast_to(weights, self.factor.shape))
            white = solve_triangular(self.factor, moves, lower=True, check_finite=False)
            slope -= weights @ moves / 2
            curvature += white.T @ white / 2
        return slope, curvature


def tune(start: Covariance, z: Array, y: Array, max_steps: int) -> Covariance:
    here, damping, idle = Posterior(start, z, y), 1.0, 0
    for _ in range(max_steps if np.isfinite(here.cost) else 0):
        slope, curvature = here.slope_and_curvature()
        values, vectors = np.linalg.eigh(curvature)
        values, along = np.maximum(values, 0), -slope @ vectors
        for _ in range(_TRIES):
            while np.abs(step := vectors @ (along / (values + damping))).max() > _LONGEST_STEP:
                damping *= 2
            if (there := Posterior(here.covariance.moved(step), z, y)).cost < here.cost:
                break
            damping = max(5 * damping, 0.5)
        else:
            break
        gain, promised = here.cost - there.cost, -step @ (slope + curvature @ step / 2)
        damping *= 0.25 if gain > 0.6 * promised else 2 if gain < 0.25 * promised else 1
        here, idle = there, idle + 1 if gain < _NEGLIGIBLE * len(z) else 0
        if idle == 2:
            break
    return here.covariance
