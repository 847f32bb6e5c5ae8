"""The density p of the samples, as the base of the test functions (FVD Remark 4(ii)).

Test functions are φ = ψ·q·p. The window q falls to zero, with its slope, at the edge of p's
support, so that integration by parts leaves no boundary term. A density is thus known through q
and the derivatives of log(q·p). All are functions of the white coordinates z.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Protocol, Self

import numpy as np
from scipy.special import gammaln

from ridgedask._errors import UsageError
from ridgedask._linalg import Array

# In deviations of the inputs. Second differences of a log density are then good to about 1e-7.
_STEP = 1e-3


@dataclass(frozen=True)
class Weight:
    """What the test functions need of q·p, at some rows."""

    window: Array  # (n,) q
    score: Array  # (n, k) first derivatives of log(q·p) along the rows of a basis
    curvature: Array | float  # (n, k, k) or (k, k) second derivatives; may be 0 unless asked for


class Density(Protocol):
    def weight(self, z: Array, basis: Array, second: bool) -> Weight: ...


def _inverse(slack: Array) -> Array:
    """1/slack inside the support. Outside, the window is zero, and any finite number will do."""
    return 1 / np.where(slack > 0, slack, 1)


@dataclass(frozen=True)
class UniformBall:
    """Uniform on |z| ≤ radius, which is any ellipsoid in x, with q = (1 − |z|²/radius²)²."""

    radius: float

    @classmethod
    def around(cls, z: Array) -> Self:
        return cls(float(np.linalg.norm(z, axis=1).max()))

    def log_volume(self, k: int) -> float:
        return k * np.log(np.sqrt(np.pi) * self.radius) - gammaln(k / 2 + 1)

    def weight(self, z: Array, basis: Array, second: bool) -> Weight:
        slack = self.radius**2 - np.sum(z**2, axis=1)
        pull = -4 * _inverse(slack)[:, None]
        score = pull * (z @ basis.T)
        window = (np.maximum(slack, 0) / self.radius**2) ** 2
        if not second:
            return Weight(window, score, 0.0)
        outer = score[:, :, None] * score[:, None, :]
        return Weight(window, score, pull[:, None] * (basis @ basis.T) - outer / 2)


@dataclass(frozen=True)
class UniformBox:
    """Uniform where every entry of u = z @ matrix + shift is within ±1, with q = Π (1 − uⱼᵖ)².

    The power p grows with the dimension: at p = 2 the window would keep only a share of 0.7ᵈ of
    the rows.
    """

    matrix: Array  # (k, d)
    shift: Array  # (d,)

    @classmethod
    def around(cls, z: Array, colouring: Array) -> Self:
        """The smallest box with sides along the columns of ``z @ colouring`` that vary."""
        x = z @ colouring
        half, middle = np.ptp(x, axis=0) / 2, (x.max(axis=0) + x.min(axis=0)) / 2
        varies = half > 0
        return cls(colouring[:, varies] / half[varies], -middle[varies] / half[varies])

    def log_volume(self) -> float:
        return len(self.matrix) * np.log(2) - np.linalg.slogdet(self.matrix @ self.matrix.T)[1] / 2

    def weight(self, z: Array, basis: Array, second: bool) -> Weight:
        u = np.clip(z @ self.matrix + self.shift, -1, 1)
        half_power = max(1, len(self.shift) // 4)
        power, lower = 2 * half_power, (u * u) ** (half_power - 1)
        slack = 1 - lower * u * u
        inverse, edges = _inverse(slack), basis @ self.matrix
        first = -2 * power * lower * u * inverse
        window = np.prod(slack, axis=1) ** 2
        if not second:
            return Weight(window, first @ edges.T, 0.0)
        bend = -2 * power * (power - 1) * lower * inverse - first**2 / 2
        curvature = np.tensordot(bend, edges.T[:, :, None] * edges.T[:, None, :], axes=1)
        return Weight(window, first @ edges.T, curvature)


@dataclass(frozen=True)
class Supplied:
    """The user's log density of x = center + z @ colouring, by central differences."""

    log_density: Callable[[Array], Array]
    center: Array
    colouring: Array
    box: UniformBox | None = None  # its window, for a density that ends abruptly

    def values(self, z: Array) -> Array:
        try:
            values = np.asarray(self.log_density(self.center + z @ self.colouring), dtype=float)
        except Exception as error:
            raise UsageError(f"density raised {type(error).__name__}: {error}") from error
        if values.size != len(z) or np.isnan(values).any() or (values == np.inf).any():
            raise UsageError(
                f"density must return one log density for each of {len(z)} rows, with -inf "
                f"outside its support and no NaN; it returned {values!r:.80} of shape "
                f"{values.shape}."
            )
        return values.ravel()

    def weight(self, z: Array, basis: Array, second: bool) -> Weight:
        steps, k = _STEP * basis, len(basis)
        curvature = np.zeros((len(z), k, k) if second else (len(z), 1, 1))
        here = self.values(z)
        with np.errstate(invalid="ignore"):  # ∞ − ∞, within a step of the support's edge
            score = np.column_stack([self.values(z + h) - self.values(z - h) for h in steps])
            score /= 2 * _STEP
            for i, j in combinations_with_replacement(range(k if second else 0), 2):
                h, g = steps[i] + steps[j], steps[i] - steps[j]
                across = 2 * here if i == j else self.values(z + g) + self.values(z - g)
                difference = self.values(z + h) + self.values(z - h) - across
                curvature[:, i, j] = curvature[:, j, i] = difference / (2 * _STEP) ** 2
        inside = np.isfinite(score).all(axis=1) & np.isfinite(curvature).all(axis=(1, 2))
        score[~inside] = curvature[~inside] = 0
        edge = Weight(np.ones(len(z)), np.zeros(k), 0.0)
        if self.box is not None:
            edge = self.box.weight(z, basis, second)
        return Weight(inside * edge.window, score + edge.score, curvature + edge.curvature)
