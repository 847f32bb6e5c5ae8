"""A Gaussian process whose kernel is known, conditioned on its values at some centres."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from ridgedask._linalg import Array
from ridgedask._model.kernels import JITTER, Term, covariance, variances

_CONDITIONING = ("centres", "values", "nugget", "noise")


@dataclass(frozen=True)
class Process:
    terms: tuple[Term, ...]
    centres: Array  # (n, d)
    values: Array  # (n, p) there
    nugget: float  # the variance of the errors of ``values``
    noise: float  # and of a new run

    @cached_property
    def factor(self) -> Array:
        """Lower, of the centres' covariance."""
        errors = self.nugget + JITTER * variances(self.terms, self.centres)
        matrix = covariance(self.terms, self.centres, self.centres) + np.diag(errors)
        return np.linalg.cholesky(matrix)

    @cached_property
    def _weights(self) -> Array:
        return cho_solve((self.factor, True), self.values)

    def features(self, z: Array) -> Array:
        """(centres, n), whose weights are independent and of unit variance beforehand."""
        cross = covariance(self.terms, z, self.centres).T
        return solve_triangular(self.factor, cross, lower=True, check_finite=False)

    def mean(self, z: Array) -> Array:
        """(n, d) -> (n, p)"""
        return covariance(self.terms, z, self.centres) @ self._weights

    def deviation(self, z: Array) -> Array:
        """(n, d) -> (n,), of a new run about the mean."""
        prior = variances(self.terms, z)
        left = np.maximum(prior - np.sum(self.features(z) ** 2, axis=0), 0)
        return np.sqrt(left + self.noise + JITTER * prior)

    def to_fields(self) -> dict[str, Any]:
        terms = [[term.kind, term.shape, term.theta.tolist()] for term in self.terms]
        return {"terms": terms} | {name: getattr(self, name) for name in _CONDITIONING}

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        terms = tuple(Term(kind, shape, np.array(theta)) for kind, shape, theta in fields["terms"])
        return cls(terms, *(fields[name] for name in _CONDITIONING))
