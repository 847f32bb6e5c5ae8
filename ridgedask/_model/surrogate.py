"""A model of any function: logarithms, and between them a blend of Gaussian processes.

A process has the ridges among its kernel's terms, or models what the ridges leave, or does without.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from ridgedask._linalg import Array
from ridgedask._model.kernels import JITTER, Term, covariance, variances
from ridgedask._model.layer import Layer

_BATCH = 256  # rows, whose covariances with the centres then stay in the cache
_CONDITIONING = ("centres", "values", "nugget", "noise")
# The exponential of more overflows once it is squared.
_LARGEST = 350.0


@dataclass(frozen=True)
class Logarithms:
    """Of some columns. Each has the sign that makes it positive, or 0 if it stays as it is."""

    signs: Array

    @property
    def taken(self) -> Array:
        return self.signs != 0

    def __call__(self, table: Array) -> Array:
        """NaN or −∞ where a value has the wrong sign."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.where(self.taken, np.log(np.where(self.taken, self.signs * table, 1)), table)

    def undone(self, table: Array) -> Array:
        return np.where(self.taken, self.signs * np.exp(np.minimum(table, _LARGEST)), table)

    def stretch(self, table: Array) -> Array:
        """By how much a small error grows when the logarithm is undone, at these plain values."""
        return np.where(self.taken, np.abs(table), 1.0)

    def labels(self, names: list[str]) -> list[str]:
        forms = {0: "{}", 1: "log({})", -1: "log(−{})"}
        return [forms[int(s)].format(name) for s, name in zip(self.signs, names, strict=True)]


@dataclass(frozen=True)
class Scaling:
    """From the transformed inputs to ±1 if evenly spread, and from outputs to unit variance."""

    center: Array  # (d,)
    width: Array
    level: Array  # (p,)
    unit: Array

    @classmethod
    def of(cls, t: Array, u: Array) -> Self:
        u = u.reshape(len(u), -1)
        width, unit = (np.where(np.ptp(a, axis=0) > 0, a.std(axis=0), 1.0) for a in (t, u))
        return cls(t.mean(axis=0), 3**0.5 * width, u.mean(axis=0), unit)

    def inputs(self, t: Array) -> Array:
        return (t - self.center) / self.width

    def outputs(self, u: Array) -> Array:
        return (u.reshape(len(u), -1) - self.level) / self.unit


@dataclass(frozen=True)
class Process:
    """A Gaussian process whose kernel is known, conditioned on its values at some centres."""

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


@dataclass(frozen=True)
class Member:
    process: Process
    after_ridges: bool
    share: float


@dataclass(frozen=True)
class Surrogate:
    inputs: Logarithms
    outputs: Logarithms
    ridges: Layer  # between the two
    scaling: Scaling
    members: tuple[Member, ...]
    widening: Array  # (p,) of the deviations, so that intervals held on held-out rows

    def _batches(self, x: Array) -> list[Array]:
        return [self.inputs(x[top : top + _BATCH]) for top in range(0, len(x), _BATCH)]

    def _mean(self, t: Array) -> Array:
        z, total = self.scaling.inputs(t), np.zeros((len(t), len(self.widening)))
        for member in self.members:
            total += member.share * member.process.mean(z)
            if member.after_ridges:
                total += member.share * self.scaling.outputs(self.ridges(t))
        return self.outputs.undone(self.scaling.level + self.scaling.unit * total)

    def _deviation(self, t: Array) -> Array:
        z = self.scaling.inputs(t)
        return np.sum([m.share * m.process.deviation(z) for m in self.members], axis=0)

    def predict(self, x: Array) -> Array:
        """(n, d) -> (n,), or (n, p)"""
        mean = np.vstack([np.empty((0, len(self.widening))), *map(self._mean, self._batches(x))])
        return mean if len(self.widening) > 1 else mean[:, 0]

    def deviations(self, x: Array, mean: Array) -> Array:
        """Of the ``mean`` that `predict` gave, in its shape."""
        spread = np.concatenate([[], *map(self._deviation, self._batches(x))])
        spread = np.outer(spread, self.scaling.unit * self.widening).reshape(mean.shape)
        return spread * self.outputs.stretch(mean)

    def to_fields(self) -> dict[str, Any]:
        """Plain arrays and values for a store, without the ridges."""
        fields = vars(self.scaling) | {
            "log_inputs": self.inputs.signs,
            "log_outputs": self.outputs.signs,
            "widening": self.widening,
            "members": [[member.after_ridges, member.share] for member in self.members],
        }
        for i, member in enumerate(self.members):
            terms = member.process.terms
            fields[f"{i}-terms"] = [[term.kind, term.shape, term.theta.tolist()] for term in terms]
            fields |= {f"{i}-{name}": getattr(member.process, name) for name in _CONDITIONING}
        return fields

    @classmethod
    def from_fields(cls, fields: dict[str, Any], ridges: Layer) -> Self:
        members = []
        for i, rest in enumerate(fields["members"]):
            terms = tuple(Term(k, shape, np.array(v)) for k, shape, v in fields[f"{i}-terms"])
            process = Process(terms, *(fields[f"{i}-{name}"] for name in _CONDITIONING))
            members.append(Member(process, *rest))
        scaling = Scaling(*(fields[name] for name in ("center", "width", "level", "unit")))
        logarithms = Logarithms(fields["log_inputs"]), Logarithms(fields["log_outputs"])
        return cls(*logarithms, ridges, scaling, tuple(members), fields["widening"])
