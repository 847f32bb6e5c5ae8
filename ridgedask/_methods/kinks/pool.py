"""Values of f all over the domain. They give the gains and the affine term by least squares, and
show where a neuron is still missing."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.linalg

from ridgedask._linalg import Array, rms
from ridgedask._methods.kinks.neurons import Neurons, Residual
from ridgedask._targets.link import USABLE

# Neither the RMS nor any one point may pass these multiples of what the errors explain.
_RMS, _PEAK = 2.0, 6.0


@dataclass(frozen=True)
class Fit:
    neurons: Neurons  # with the gains that the pool and their own measurements give together
    affine: Array  # (d + 1, p)
    misses: Array  # (n,) of each point, over what the errors explain there

    @property
    def explains(self) -> bool:
        return bool(rms(self.misses) < _RMS and self.misses.max() < _PEAK)


@dataclass(frozen=True)
class Pool:
    points: Array  # (n, d), at none of which f is saturated
    values: Array  # (n, p)

    def __len__(self) -> int:
        return len(self.points)

    def joined(self, points: Array, values: Array, residual: Residual) -> Self:
        usable = residual.noise_of(values) <= USABLE * residual.noise
        points, values = points[usable], values[usable]
        return type(self)(np.vstack([self.points, points]), np.vstack([self.values, values]))

    def fit(self, residual: Residual) -> Fit:
        """A missing neuron counts as noise, so the gains stay as measured until none is missing."""
        known, n = residual.neurons, len(self)
        scales = np.hypot(residual.noise_of(self.values), np.linalg.norm(known.steps) / 2)[:, None]
        kinks = np.abs(known.distances(self.points)) / 2
        table = np.column_stack([self.points, np.ones(n), kinks, self.values - kinks @ known.gains])
        k, m = self.points.shape[1] + 1, len(known)
        r = scipy.linalg.qr(table / scales, mode="raw", check_finite=False)[1]
        left = np.linalg.norm(r[k + m :, k + m :]) / ((n - k - m) * self.values.shape[1]) ** 0.5
        rows = r[k : k + m, k:] / max(1.0, float(left))
        prior = np.pad(np.diag(1 / known.gain_errors), ((0, 0), (0, self.values.shape[1])))
        both = np.linalg.qr(np.vstack([rows, prior]), mode="r")[:m]
        inverse = np.linalg.inv(both[:, :m])
        change = inverse @ both[:, m:]
        affine = scipy.linalg.solve_triangular(
            r[:k, :k], r[:k, k + m :] - r[:k, k : k + m] @ change
        )
        fitted = replace(
            known, gains=known.gains + change, gain_errors=np.linalg.norm(inverse, axis=1)
        )
        misses = rms(table[:, k + m :] - table[:, :k] @ affine - kinks @ change, axis=1)
        return Fit(fitted, affine, misses / scales[:, 0])
