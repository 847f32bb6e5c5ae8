"""The coordinates in which samples are fitted: white inputs z, and y less its linear fit."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import canonical_form

# A column that varies by less than this share of its size varies by rounding alone.
_ROUNDING = 8 * np.finfo(float).eps
# Eigenvalues of a correlation matrix are sums of squares, and are lost in rounding below this.
_COLLINEAR = 1e-12
# A linear fit from moments is good to about this share of the terms that it adds up.
_LINEAR = 1e-14
# Principal components of several outputs: each costs as much as an output of its own, and those
# below this share of the first are below the splines' error.
_MOST_PATTERNS, _FAINT = 16, 1e-5


@dataclass(frozen=True)
class Moments:
    """Of the columns of a table. Those of its blocks add up without cancellation."""

    count: int
    mean: Array
    scatter: Array  # Σ (row − mean)⊗(row − mean)
    lower: Array
    upper: Array

    @classmethod
    def of(cls, table: Array) -> Self:
        mean = table[0] + (table - table[0]).mean(axis=0)
        centred = table - mean
        return cls(len(table), mean, centred.T @ centred, table.min(axis=0), table.max(axis=0))

    def __add__(self, other: Self) -> Self:
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / count
        return type(self)(
            count,
            self.mean + share * gap,
            self.scatter + other.scatter + self.count * share * np.outer(gap, gap),
            np.minimum(self.lower, other.lower),
            np.maximum(self.upper, other.upper),
        )

    @property
    def size(self) -> Array:
        return np.maximum(-self.lower, self.upper)

    @property
    def varies(self) -> Array:
        return self.upper - self.lower > _ROUNDING * self.size


@dataclass(frozen=True)
class SampleFrame:
    """z = ((x − center) / scale) @ whitening, and y = level + slope·z + unit · remainder.

    Constant and linearly dependent inputs leave z with k < d entries. Several outputs are each
    scaled to one spread, and the remainder is their q leading principal components.
    """

    center: Array  # (d,)
    scale: Array  # (d,)
    whitening: Array  # (d, k); the rows of constant inputs are zero
    level: Array  # () or (p,)
    slope: Array  # (k,) or (p, k)
    spreads: Array  # (p,) of the outputs, relative to one another
    unit: float = 1.0
    patterns: Array | None = None  # (q, p) orthonormal rows, for several outputs

    @classmethod
    def of(cls, moments: Moments, d: int) -> Self:
        """From the moments of the columns [x, y]."""
        covariance, varies = moments.scatter / moments.count, moments.varies[:d]
        deviations = np.where(moments.varies, np.sqrt(np.diag(covariance)), 0.0)
        scale, spreads = np.where(varies, deviations[:d], 1.0), deviations[d:]
        spreads = np.where(spreads > 0, spreads / (rms(spreads) or 1), 1.0) * len(spreads) ** 0.5
        correlation = covariance[:d, :d] / np.outer(scale, scale)
        values, vectors = np.linalg.eigh(correlation[np.ix_(varies, varies)])
        kept = values > _COLLINEAR * values[-1]
        root = vectors[:, kept] / np.sqrt(values[kept])
        whitening = np.zeros((len(scale), kept.sum()))
        # The symmetric root does not depend on how `eigh` turns nearly equal eigenvalues.
        whitening[varies] = root @ vectors.T if kept.all() else root
        outputs: Any = d if len(spreads) == 1 else slice(d, None)
        slope = covariance[outputs, :d] / scale @ whitening
        return cls(moments.mean[:d], scale, whitening, moments.mean[outputs], slope, spreads)

    def inputs(self, x: Array) -> Array:
        return (x - self.center) / self.scale @ self.whitening

    def remainder(self, z: Array, y: Array) -> Array:
        """(n,) -> (n,), or (n, p) -> (q, n)"""
        rest = (y - self.linear_fit(z)) / (self.unit * self.spreads)
        return rest if self.patterns is None else self.patterns @ rest.T

    def linear_fit(self, z: Array) -> Array:
        return self.level + z @ self.slope.T

    def restored(self, remainder: Array) -> Array:
        """What `remainder` is in the units of y."""
        if self.patterns is None:
            return self.unit * remainder
        return self.unit * remainder.T @ self.patterns * self.spreads

    @property
    def leading(self) -> Self:
        """With the first component alone."""
        return self if self.patterns is None else replace(self, patterns=self.patterns[0])

    @property
    def colouring(self) -> Array:
        """(k, d) with x = center + z @ colouring."""
        varies = self.whitening.any(axis=1)
        return np.linalg.pinv(self.whitening) * self.scale * varies

    def with_unit(self, x: Array, y: Array) -> Self:
        """With remainders of RMS 1 on these rows; with a unit of 0 if y is linear in x."""
        rest = self.remainder(self.inputs(x), y)
        size, patterns = float(np.linalg.norm(np.std(rest, axis=0))), None
        weights = self.slope @ self.whitening.T / self.scale
        terms = (np.abs(y).max(axis=0) + np.abs(weights) @ np.abs(x).max(axis=0)) / self.spreads
        if rest.ndim == 2:
            values, vectors = np.linalg.eigh(rest.T @ rest)
            count = np.clip(np.sum(values > _FAINT**2 * values[-1]), 1, _MOST_PATTERNS)
            patterns = vectors.T[::-1][:count]
            patterns = patterns * canonical_form(patterns)[1][:, None]
        unit = size if size > _LINEAR * np.linalg.norm(terms) else 0.0
        return replace(self, unit=unit, patterns=patterns)
