"""Profiles that were measured and have no name: a B-spline for each ridge."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.interpolate import BSpline

from ridgedask._linalg import Array


def support(spline: BSpline) -> tuple[float, float]:
    """The range on which a spline was measured."""
    return float(spline.t[spline.k]), float(spline.t[-spline.k - 1])


def continued(spline: BSpline, t: Array, nu: int = 0) -> Array:
    """The spline, or its derivative. Its end pieces run wild, so beyond them it is a tangent."""
    inside = t.clip(*support(spline))
    values = spline(inside, nu)
    if not nu and (beyond := inside != t).any():
        values[beyond] += (spline(inside[beyond], 1).T * (t - inside)[beyond]).T
    return values


@dataclass(frozen=True)
class Splines:
    """All the profiles of a layer as one function of their arguments (n, m)."""

    splines: tuple[BSpline, ...]
    order: int = 0  # of the derivative that stands for the profile

    name: ClassVar[None] = None
    degree: ClassVar[int] = 0  # they are not homogeneous

    def __call__(self, t: Array, nu: int = 0) -> Array:
        values = np.empty_like(t, order="F")
        for spline, arguments, column in zip(self.splines, t.T, values.T, strict=True):
            column[:] = continued(spline, arguments, self.order + nu)
        return values

    def derivatives(self, t: Array, count: int) -> list[Array]:
        return [self(t, nu) for nu in range(count)]

    def derivative(self) -> Self:
        return type(self)(self.splines, self.order + 1)

    def __getitem__(self, neurons: Array | slice) -> Self:
        chosen = np.arange(len(self.splines))[neurons]
        return type(self)(tuple(self.splines[i] for i in chosen), self.order)

    @property
    def ranges(self) -> Array:
        return np.reshape([support(spline) for spline in self.splines], (-1, 2))

    def to_fields(self, gains: Array, scales: Array, shifts: Array) -> dict[str, Any]:
        """Of gain·spline(scale·t + shift). Knots and coefficients stand end to end."""
        knots, coefficients = [], []
        for spline, gain, scale, shift in zip(self.splines, gains, scales, shifts, strict=True):
            way = 1 if scale > 0 else -1
            knots.append(((spline.t - shift) / scale)[::way])
            coefficients.append(gain * spline.c[: len(spline.t) - spline.k - 1][::way])
        return {
            "degrees": np.array([spline.k for spline in self.splines], dtype=float),
            "sizes": np.array([len(row) for row in coefficients], dtype=float),
            "knots": np.concatenate([[], *knots]),
            "coefficients": np.concatenate([[], *coefficients]),
        }

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        degrees, sizes = fields["degrees"].astype(int), fields["sizes"].astype(int)
        knots = np.split(fields["knots"], np.cumsum(sizes + degrees + 1))
        coefficients = np.split(fields["coefficients"], np.cumsum(sizes))
        return cls(tuple(map(BSpline, knots, coefficients, degrees)))
