"""With the hyperplanes known, f is linear in the gains and the affine term: least squares."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from ridgedask._linalg import Array, rms
from ridgedask._methods.kinks.neurons import Neurons, Residual

# Neither the RMS nor any one point may pass these multiples of what the errors explain.
_RMS, PEAK = 2.0, 6.0


@dataclass(frozen=True)
class Fit:
    neurons: Neurons  # with the gains that the values and their own measurements give together
    affine: Array  # (d + 1, p)
    misses: Array  # (n,) of each point, over what the errors explain there

    @property
    def explains(self) -> bool:
        return bool(rms(self.misses) < _RMS and self.misses.max() < PEAK)


def _triangle(table: Array) -> Array:
    return scipy.linalg.qr(table, overwrite_a=True, mode="raw", check_finite=False)[1]


def fit_gains(residual: Residual, points: Array, values: Array) -> Fit:
    """A missing neuron counts as noise, so the gains stay as measured until none is missing."""
    known, (n, p), k = residual.neurons, values.shape, points.shape[1] + 1
    m, kinks = len(known), np.abs(known.distances(points)) / 2
    scales = np.hypot(residual.noise_of(values), np.linalg.norm(known.steps) / 2)
    table = np.column_stack([points, np.ones(n), kinks, values - kinks @ known.gains])
    r = _triangle(np.divide(table, scales[:, None], order="F"))
    excess = float(np.linalg.norm(r[k + m :, k + m :])) / ((n - k - m) * p) ** 0.5
    prior = np.pad(np.diag(1 / known.gain_errors), ((0, 0), (0, p)))
    both = _triangle(np.vstack([r[k : k + m, k:] / max(1.0, excess), prior]))[:m] if m else prior
    inverse = np.linalg.inv(both[:, :m])
    change = inverse @ both[:, m:]
    affine = scipy.linalg.solve_triangular(r[:k, :k], r[:k, k + m :] - r[:k, k : k + m] @ change)
    fitted = replace(known, gains=known.gains + change, gain_errors=np.linalg.norm(inverse, axis=1))
    misses = rms(table[:, k + m :] - table[:, :k] @ affine - kinks @ change, axis=1)
    return Fit(fitted, affine, misses / scales)
