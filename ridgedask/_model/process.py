"""A Gaussian process whose kernel is known. scikit-learn conditions it, and predicts."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Kernel

from ridgedask._linalg import Array
from ridgedask._model.kernels import JITTER, Term, covariance, variances


class _Sum(Kernel):
    def __init__(self, terms: tuple[Term, ...]) -> None:
        self.terms = terms

    def __call__(self, X: Array, Y: Array | None = None, eval_gradient: bool = False) -> Array:
        return covariance(self.terms, X, X if Y is None else Y)

    def diag(self, X: Array) -> Array:
        return variances(self.terms, X)

    def is_stationary(self) -> bool:
        return False


@dataclass(frozen=True)
class Process:
    terms: tuple[Term, ...]
    centres: Array  # (n, d)
    values: Array  # (n, p) there
    nugget: float  # the variance of the errors of ``values``
    noise: float  # and of a new run

    @cached_property
    def _regressor(self) -> GaussianProcessRegressor:
        alpha = self.nugget + JITTER * variances(self.terms, self.centres)
        regressor = GaussianProcessRegressor(_Sum(self.terms), alpha=alpha, optimizer=None)
        return regressor.fit(self.centres, self.values)

    def mean(self, z: Array) -> Array:
        """(n, d) -> (n, p)"""
        return self._regressor.predict(z).reshape(len(z), -1)

    def deviation(self, z: Array) -> Array:
        """(n, d) -> (n,), of a new run about the mean."""
        with warnings.catch_warnings():  # rounding, at the centres themselves
            warnings.filterwarnings("ignore", "Predicted variances smaller than 0")
            spread = self._regressor.predict(z, return_std=True)[1].reshape(len(z), -1)[:, 0]
        return np.sqrt(spread**2 + self.noise + JITTER * variances(self.terms, z))

    def to_fields(self) -> dict[str, Any]:
        return {
            "terms": [[term.kind, term.shape, term.theta.tolist()] for term in self.terms],
            **{name: getattr(self, name) for name in ("centres", "values", "nugget", "noise")},
        }

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        terms = tuple(Term(kind, shape, np.array(theta)) for kind, shape, theta in fields["terms"])
        return cls(terms, *(fields[name] for name in ("centres", "values", "nugget", "noise")))
