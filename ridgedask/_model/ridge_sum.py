"""The recovered model: f(x) = offset + linear·x + Σ gᵢ(aᵢ·x)."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.interpolate import BSpline

from ridgedask._linalg import Array
from ridgedask._linalg.directions import canonical_form

# Entries of the (m, points) table of projections that one pass of `predict` holds.
_BATCH_ENTRIES = 2**22


def support(profile: BSpline) -> tuple[float, float]:
    """The range of t on which a profile was measured."""
    return float(profile.t[profile.k]), float(profile.t[-profile.k - 1])


def evaluate(profile: BSpline, t: Array) -> Array:
    """g(t), continued by its tangents: a spline's end pieces run wild outside its range."""
    lowest, highest = support(profile)
    inside = t.clip(lowest, highest)
    values = profile(inside)
    beyond = inside != t
    if beyond.any():
        values[beyond] += profile(inside[beyond], nu=1) * (t - inside)[beyond]
    return values


def _substitute(profile: BSpline, factor: float, shift: float) -> BSpline:
    """The same curve as a function of s = factor·t + shift."""
    step = 1 if factor > 0 else -1
    n = len(profile.t) - profile.k - 1
    knots, coefficients = (factor * profile.t + shift)[::step], profile.c[:n][::step]
    return BSpline.construct_fast(knots.copy(), coefficients.copy(), profile.k)


@dataclass(frozen=True)
class RidgeSum:
    directions: Array  # (m, d), unit rows
    profiles: tuple[BSpline, ...]
    linear: Array  # (d,)
    offset: float

    @classmethod
    def affine(cls, linear: Array, offset: float) -> Self:
        return cls(np.empty((0, len(linear))), (), linear, offset)

    def predict(self, x: Array) -> Array:
        """(n, d) -> (n,)"""
        y = self.offset + x @ self.linear
        batch = _BATCH_ENTRIES // max(1, len(self.profiles))
        for start in range(0, len(x), batch):
            rows = slice(start, start + batch)
            for profile, t in zip(self.profiles, self.directions @ x[rows].T, strict=True):
                y[rows] += evaluate(profile, t)
        return y

    def unscaled(self, center: Array, scale: Array) -> Self:
        """This model of z, as a model of x = center + scale·z."""
        weights = self.directions / scale
        lengths = np.linalg.norm(weights, axis=1)
        directions = weights / lengths[:, None]
        profiles = map(_substitute, self.profiles, 1 / lengths, directions @ center)
        linear = self.linear / scale
        return type(self)(directions, tuple(profiles), linear, self.offset - float(linear @ center))

    def canonical(self) -> tuple[Self, Array]:
        """The same function with canonical signs and order, and that order."""
        order, signs = canonical_form(self.directions)
        profiles = tuple(_substitute(self.profiles[i], signs[i], 0.0) for i in order)
        directions = (signs[:, None] * self.directions)[order]
        return replace(self, directions=directions, profiles=profiles), order

    def to_fields(self) -> dict[str, Any]:
        """Plain arrays for a store. The splines' knots and coefficients stand end to end."""
        sizes = [len(g.t) - g.k - 1 for g in self.profiles]
        coefficients = [g.c[:n] for g, n in zip(self.profiles, sizes, strict=True)]
        return {
            "directions": self.directions,
            "linear": self.linear,
            "offset": self.offset,
            "degrees": np.array([g.k for g in self.profiles], dtype=float),
            "sizes": np.array(sizes, dtype=float),
            "knots": np.concatenate([[], *(g.t for g in self.profiles)]),
            "coefficients": np.concatenate([[], *coefficients]),
        }

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        degrees, sizes = fields["degrees"].astype(int), fields["sizes"].astype(int)
        knots = np.split(fields["knots"], np.cumsum(sizes + degrees + 1))
        coefficients = np.split(fields["coefficients"], np.cumsum(sizes))
        profiles = tuple(map(BSpline, knots, coefficients, degrees))
        return cls(fields["directions"], profiles, fields["linear"], fields["offset"])
