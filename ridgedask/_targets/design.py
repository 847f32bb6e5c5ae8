"""Where `approximate` runs f: a scrambled Sobol′ sequence, which a larger budget continues."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.stats import qmc

from ridgedask._linalg import Array

# Any surrogate errs most near the faces of the box. This share of the arcsine law, by which
# Chebyshev's nodes are spread, moves the points toward them.
_OUTWARD = 0.5
# Whole numbers repeat, so this many times the points are drawn to choose from.
_SPARE = 16


@dataclass(frozen=True)
class InputBox:
    lower: Array
    upper: Array
    log: Array  # (d,) whether an input is log-uniform
    integer: Array  # or takes whole numbers only

    @classmethod
    def of(cls, settings: dict[str, Any]) -> Self:
        lower, upper = np.array(settings["bounds"])
        kinds = (np.isin(np.arange(len(lower)), settings.get(k, ())) for k in ("log", "integer"))
        return cls(lower, upper, *kinds)

    def quantiles(self, u: Array) -> Array:
        """(n, d) within [0, 1] -> the inputs."""
        ends = np.stack([self.lower - self.integer / 2, self.upper + self.integer / 2])
        low, high = np.where(self.log, np.log(np.where(self.log, ends, 1)), ends)
        x = low + u * (high - low)
        x = np.where(self.log, np.exp(np.where(self.log, x, 0)), x)
        return np.clip(np.where(self.integer, np.round(x) + 0.0, x), self.lower, self.upper)

    def design(self, rng: np.random.Generator, n: int) -> Array:
        """(≤ n, d) different points: fewer only if all inputs are whole numbers."""
        wanted = n * _SPARE if self.integer.all() else n
        u = qmc.Sobol(len(self.lower), seed=rng).random_base2(math.ceil(math.log2(wanted)))
        x = self.quantiles(u + _OUTWARD * ~self.integer * (np.sin(np.pi / 2 * u) ** 2 - u))
        return x[np.sort(np.unique(x, axis=0, return_index=True)[1])[:n]]
