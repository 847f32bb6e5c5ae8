"""A process on more rows than it can be conditioned on.

Its mean is sought among the kernel's translates to a fixed number of centres (the subset of
regressors). That is a ridge regression, whose normal equations add up over blocks of rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular

from ridgedask._linalg import Array
from ridgedask._methods.fit.surrogate.likelihood import Covariance
from ridgedask._model.kernels import JITTER, covariance, variances
from ridgedask._model.process import Process

_TILE_ROWS = 512
# Of the trace: above the rounding of a Gram matrix.
_ROUNDING = 1e-15


@dataclass(frozen=True)
class Regression:
    kernel: Covariance
    centres: Array
    factor: Array  # lower, of the centres' covariance

    @classmethod
    def on(cls, kernel: Covariance, centres: Array) -> "Regression":
        matrix = covariance(kernel.terms, centres, centres)
        matrix[np.diag_indices(len(centres))] += JITTER * variances(kernel.terms, centres)
        return cls(kernel, centres, np.linalg.cholesky(matrix))

    def _features(self, z: Array) -> Array:
        """(centres, n), whose weights are independent and of unit variance beforehand."""
        cross = covariance(self.kernel.terms, z, self.centres).T
        return solve_triangular(self.factor, cross, lower=True, check_finite=False)

    def sums(self, z: Array, y: Array) -> Array:
        """(centres, centres + p) the normal equations of these rows."""
        n = len(self.centres)
        total = np.zeros((n, n + y.shape[1]))
        for top in range(0, len(z), _TILE_ROWS):
            features = self._features(z[top : top + _TILE_ROWS])
            total[:, :n] += features @ features.T
            total[:, n:] += features @ y[top : top + _TILE_ROWS]
        return total

    def process(self, sums: Array) -> Process:
        gram, moments = np.hsplit(sums, [len(sums)])
        noise = float(np.exp(self.kernel.log_noise))
        penalty = max(noise, _ROUNDING * np.trace(gram))
        weights = cho_solve(cho_factor(gram + penalty * np.eye(len(gram))), moments)
        return Process(self.kernel.terms, self.centres, self.factor @ weights, 0.0, noise)
