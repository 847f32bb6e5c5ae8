"""The recovered model: f(x) = offset + linear·x + Σ wᵢ gᵢ(aᵢ·x)(uᵢ·x + cᵢ).

With one output there are no wᵢ, and only a gated block has the last factor.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ridgedask._linalg import Array
from ridgedask._linalg.directions import canonical_form
from ridgedask._model.activations import ACTIVATIONS
from ridgedask._model.profile import (
    Profile,
    activation_of,
    arc_table,
    evaluate,
    profiles_from_fields,
    profiles_to_fields,
    substitute,
)

# Entries of the (m, points) table of projections that one pass of `predict` holds.
_BATCH_ENTRIES = 2**22
_OPTIONAL = ("outer", "multipliers", "multiplier_biases")


@dataclass(frozen=True)
class RidgeSum:
    directions: Array  # (m, d), unit rows aᵢ
    profiles: tuple[Profile, ...]  # all splines, or all arcs of one activation
    linear: Array  # (d,), or (p, d) for several outputs
    offset: Any  # a float, or (p,)
    outer: Array | None = None  # (m, p), unit rows wᵢ; None for one output
    multipliers: Array | None = None  # (m, d), unit rows uᵢ; None unless gated
    multiplier_biases: Array | None = None  # (m,) cᵢ

    @classmethod
    def affine(cls, linear: Array, offset: float | Array) -> Self:
        outer = np.empty((0, len(linear))) if linear.ndim == 2 else None
        return cls(np.empty((0, linear.shape[-1])), (), linear, offset, outer)

    @property
    def n_outputs(self) -> int:
        return 1 if self.outer is None else self.outer.shape[1]

    @property
    def activation(self) -> str | None:
        """The activation of which the profiles are arcs; None for splines."""
        return activation_of(self.profiles)

    def predict(self, x: Array) -> Array:
        """(n, d) -> (n,), or (n, p)"""
        y = self.offset + x @ self.linear.T
        batch, curves = _BATCH_ENTRIES // max(1, len(self.profiles)), self._curves()
        for start in range(0, len(x), batch):
            rows = slice(start, start + batch)
            terms = curves(self.directions @ x[rows].T).T
            if self.multipliers is not None:
                terms *= (self.multipliers @ x[rows].T).T + self.multiplier_biases
            y[rows] += terms.sum(axis=1) if self.outer is None else terms @ self.outer
        return y

    def _curves(self) -> Callable[[Array], Array]:
        """The function that turns projections (m, n) into the profiles' values, in their place."""

        def splines(t: Array) -> Array:
            for profile, row in zip(self.profiles, t, strict=True):
                row[:] = evaluate(profile, row)
            return t

        if self.activation is None:
            return splines
        g = ACTIVATIONS[self.activation][0]
        gain, scale, shift = arc_table(self.profiles)[:3, :, None]

        def arcs(t: Array) -> Array:
            t *= scale
            t += shift
            return np.multiply(g(t), gain, out=t)

        return arcs

    def unscaled(self, center: Array, scale: Array) -> Self:
        """This model of z, as a model of x = center + scale·z."""
        directions, lengths = _stretched(self.directions, scale)
        multipliers, biases, gains = None, None, np.ones(len(lengths))
        if self.multipliers is not None:
            multipliers, gains = _stretched(self.multipliers, scale)
            biases = np.asarray(self.multiplier_biases) / gains - multipliers @ center
        profiles = map(substitute, self.profiles, 1 / lengths, directions @ center, gains)
        linear = self.linear / scale
        offset = self.offset - (linear @ center if linear.ndim == 2 else float(linear @ center))
        return type(self)(
            directions, tuple(profiles), linear, offset, self.outer, multipliers, biases
        )

    def times(self, units: Array) -> Self:
        """This model with each output multiplied by its entry of ``units`` (p,)."""
        largest, outer, gains = float(units.max()), None, np.ones(len(self.profiles))
        if self.outer is None:
            linear, offset = self.linear * largest, self.offset * largest
        else:
            outer, gains = _stretched(self.outer, largest / units)
            linear, offset = self.linear * units[:, None], self.offset * units
        profiles = tuple(
            substitute(g, 1.0, 0.0, gain * largest)
            for g, gain in zip(self.profiles, gains, strict=True)
        )
        return replace(self, profiles=profiles, linear=linear, offset=offset, outer=outer)

    def canonical(self) -> tuple[Self, Array]:
        """The same function with canonical signs and order, and that order."""
        order, signs = canonical_form(self.directions)
        turned: dict[str, Any] = {"directions": (signs[:, None] * self.directions)[order]}
        gains = np.ones(len(order))
        if self.outer is not None:
            gains = canonical_form(self.outer)[1]
            turned["outer"] = (gains[:, None] * self.outer)[order]
        if self.multipliers is not None:
            flips = canonical_form(self.multipliers)[1]
            turned["multipliers"] = (flips[:, None] * self.multipliers)[order]
            turned["multiplier_biases"] = (flips * self.multiplier_biases)[order]
            gains = gains * flips
        profiles = tuple(substitute(self.profiles[i], signs[i], 0.0, gains[i]) for i in order)
        return replace(self, profiles=profiles, **turned), order

    def to_fields(self) -> dict[str, Any]:
        """Plain arrays and values for a store."""
        names = ("directions", "linear", "offset", *_OPTIONAL)
        fields = {name: value for name in names if (value := getattr(self, name)) is not None}
        return fields | profiles_to_fields(self.profiles)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        profiles, optional = profiles_from_fields(fields), map(fields.get, _OPTIONAL)
        return cls(fields["directions"], profiles, fields["linear"], fields["offset"], *optional)


def _stretched(rows: Array, scale: Array) -> tuple[Array, Array]:
    """``rows / scale`` as unit rows and their lengths."""
    weights = rows / scale
    lengths = np.linalg.norm(weights, axis=1)
    return weights / lengths[:, None], lengths
