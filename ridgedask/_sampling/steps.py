"""Finite-difference steps from the measured noise, and the errors that they leave.

Differences are never divided by their steps, so that noise is the same in every entry. The
factors in the truncation terms are Taylor's, times the size of a mixed derivative relative to a
pure one along random directions (√(3/15) for the third order, √(15/105) for the fourth).
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ridgedask._linalg import Array

# Forward Hessians serve while their relative error stays below this.
_FORWARD_LIMIT = 1e-3
# In units of the domain: two such steps leave most of it to the base points.
LONGEST_STEP = 0.2


@dataclass(frozen=True)
class Step:
    length: float
    error: float  # RMS error of an entry
    shared: float = 0.0  # the part of it that all entries of one sample share

    def floor(self, n_rows: int, n_columns: int) -> float:
        """The spectral norm to expect of the errors in a matrix of such entries."""
        independent = self.error * (math.sqrt(n_rows) + math.sqrt(n_columns))
        return independent + self.shared * math.sqrt(n_rows * n_columns)


@dataclass(frozen=True)
class Probe:
    """f in scaled coordinates, along random unit directions."""

    noise: float
    gradient_noise: float | None  # of one component; None without an oracle
    magnitude: float  # RMS of f
    second: float  # RMS derivatives
    third: float
    fourth: float
    spread: float  # 2-norm of a typical point of the domain's surface

    def within(self, k: int, dim: int) -> "Probe":
        """The same along random directions of a k-dimensional subspace that holds the ridges."""
        gain = math.sqrt(dim / k)
        return replace(
            self,
            second=self.second * gain**2,
            third=self.third * gain**3,
            fourth=self.fourth * gain**4,
        )

    @property
    def length_scale(self) -> float:
        """The distance over which the curvature changes."""
        return self.second / max(self.third, math.sqrt(self.second * self.fourth), 1e-300)

    def _balance(self, noise: float, derivative: float, order: int) -> float:
        return min(LONGEST_STEP, (noise / max(derivative, 1e-300)) ** (1 / order))

    @property
    def jitter(self) -> float:
        """The size of a random step that draws f's noise afresh, yet is too short to bend f."""
        return self._balance(self.noise, self.second, 2) / (4 * self.spread)

    def gradient_step(self, central: bool) -> Step:
        """For differences of values; the entries are h·∂f."""
        if central:
            h = self._balance(3 * self.noise, self.third, 3)
            return Step(h, math.hypot(h**3 * self.third / 6, self.noise / math.sqrt(2)))
        # Centring the gradients removes the truncation error that all points have in common.
        varying = min(self.second, self.third)
        h = self._balance(9 * self.noise, self.second, 2)
        return Step(h, math.hypot(h**2 * varying / 2, self.noise), self.noise)

    def hessian_step(self, central: bool) -> Step:
        """The entries are h²·∂∂f, from the oracle if there is one."""
        if (noise := self.gradient_noise) is not None:
            if central:
                h = self._balance(10 * noise, self.fourth, 3)
                return Step(h, h * math.hypot(0.063 * h**3 * self.fourth, noise / math.sqrt(2)))
            h = self._balance(7 * noise, self.third, 2)
            return Step(h, h * math.hypot(0.22 * h**2 * self.third, noise * math.sqrt(2)))
        if central:
            h = self._balance(8 * self.noise, self.fourth, 4)
            return Step(h, math.hypot(0.09 * h**4 * self.fourth, self.noise / 2))
        # Longer than the optimum for one entry: the noise of f(x) enters all of them at once.
        h = self._balance(40 * self.noise, self.third, 3)
        return Step(h, math.hypot(0.32 * h**3 * self.third, 2 * self.noise), self.noise)

    @property
    def rough(self) -> bool:
        """Whether noise calls for central differences, and for more samples than the fewest."""
        step = self.hessian_step(central=False)
        return step.error > _FORWARD_LIMIT * step.length**2 * self.second

    def shrink(self, rng: np.random.Generator, n: int, gain: float = 1.0) -> Array:
        """(n, 1) factors for sample points, which reach ``gain`` times as far along the ridges
        as uniform ones. They are 1 unless the domain is so large that most neurons are saturated
        at most points; then they range down to f's own length scale."""
        return min(1.0, 6 * self.length_scale / (gain * self.spread)) ** rng.random((n, 1))
