"""A layer of m ridges: offset + linear·z + Σ wᵢ gᵢ(aᵢ·z + bᵢ), times (uᵢ·z + cᵢ) if gated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.interpolate import BSpline

from ridgedask._errors import StoreError
from ridgedask._linalg import Array
from ridgedask._linalg.directions import canonical_form, unit_rows
from ridgedask._model.activations import ACTIVATIONS, Activation
from ridgedask._model.splines import Splines

# Of the (points, m) table of hidden values that one pass holds.
PASS_ENTRIES = 2**20
_BEND_STEP = 1e-7  # which leaves seven digits of a second derivative


def with_ones(z: Array) -> Array:
    """(n, d) -> (n, d + 1), on which rows with their biases act."""
    return np.column_stack([z, np.ones(len(z), z.dtype)])


def _canonical_rows(rows: Array) -> Array:
    """Of unit length, with the largest entry positive."""
    rows = unit_rows(np.where(rows.any(axis=1, keepdims=True), rows, 1.0))
    return rows * canonical_form(rows)[1][:, None]


@dataclass(frozen=True)
class Layer:
    """Rows have any length and sign. The properties give the unit vectors that users see."""

    inner: Array  # (K, m, d + 1) the rows (aᵢ, bᵢ), and if K = 2 the gates (uᵢ, cᵢ)
    outer: Array  # (m, p), also for one output
    curves: Activation | Splines
    affine: Array  # (d + 1, p) the linear term, then the offset
    covered: Array | None = None  # (m, 2) the range of an activation's arguments in the domain

    @classmethod
    def of(cls, inner: Array, outer: Array, curves: Activation | Splines) -> Self:
        """Without an affine term."""
        return cls(inner, outer, curves, np.broadcast_to(0.0, (inner.shape[2], outer.shape[1])))

    @classmethod
    def of_splines(
        cls, directions: Array, splines: Sequence[BSpline], outer: Array | None = None
    ) -> Self:
        outer = np.ones((len(directions), 1)) if outer is None else outer
        return cls.of(np.pad(directions, ((0, 0), (0, 1)))[None], outer, Splines(tuple(splines)))

    @classmethod
    def flat(cls, affine: Array) -> Self:
        """Without ridges."""
        return cls(np.empty((1, 0, len(affine))), affine[:0], Splines(()), affine)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the cached vectors, which are as large as the rest."""
        return type(self), (self.inner, self.outer, self.curves, self.affine, self.covered)

    def __len__(self) -> int:
        return len(self.outer)

    def __getitem__(self, neurons: Array | slice) -> Self:
        covered = None if self.covered is None else self.covered[neurons]
        inner, outer = self.inner[:, neurons], self.outer[neurons]
        return type(self)(inner, outer, self.curves[neurons], self.affine, covered)

    def joined(self, more: Self) -> Self:
        """With further neurons of the same activation."""
        inner = np.concatenate([self.inner, more.inner], axis=1)
        return type(self)(inner, np.vstack([self.outer, more.outer]), self.curves, self.affine)

    @property
    def dim(self) -> int:
        return self.inner.shape[2] - 1

    @property
    def n_outputs(self) -> int:
        return self.outer.shape[1]

    @property
    def gated(self) -> bool:
        return len(self.inner) == 2

    @property
    def ranges(self) -> Array:
        """(m, 2) the arguments between which each curve was measured."""
        if isinstance(self.curves, Splines):
            return self.curves.ranges
        assert self.covered is not None
        return self.covered

    def passes(self, n: int) -> Iterator[slice]:
        """Of n points, as many at a time as keep the table of hidden values small."""
        height = max(256, PASS_ENTRIES // max(1, len(self)))
        return (slice(top, top + height) for top in range(0, n, height))

    def hidden(self, x: Array) -> Array:
        """(n, d + 1) -> (n, m)"""
        values = self.curves(x @ self.inner[0].T)
        if self.gated:
            values *= x @ self.inner[1].T
        return values

    def with_slopes(self, x: Array) -> tuple[Array, Array]:
        """`hidden`, and (n, K·m) its derivatives by each of a neuron's arguments."""
        values, slopes = self.curves.derivatives(x @ self.inner[0].T, 2)
        if not self.gated:
            return values, slopes
        gates = x @ self.inner[1].T
        return values * gates, np.hstack([slopes * gates, values])

    def arguments(self, x: Array) -> Array:
        """(n, d + 1) -> (n, K, m)"""
        return (x @ self.inner.reshape(-1, self.dim + 1).T).reshape(len(x), len(self.inner), -1)

    def slopes_and_bends(self, t: Array) -> tuple[Array, Array]:
        """(n, K, m) and (n, K, K, m) the first two derivatives of `hidden` by these `arguments`."""
        values, slopes = self.curves.derivatives(t[:, 0], 2)
        own = (self.curves(t[:, 0] + _BEND_STEP, 1) - slopes) / _BEND_STEP
        if not self.gated:
            return slopes[:, None], own[:, None, None]
        bends = np.moveaxis(np.array([[own * t[:, 1], slopes], [slopes, 0 * own]]), 2, 0)
        return np.stack([slopes * t[:, 1], values], axis=1), bends

    def __call__(self, z: Array) -> Array:
        """(n, d) -> (n, p)"""
        values = np.empty((len(z), self.n_outputs))
        for rows in self.passes(len(z)):
            x = with_ones(z[rows])
            values[rows] = self.hidden(x) @ self.outer + x @ self.affine
        return values

    def unscaled(self, center: Array | float, scale: Array | float) -> Self:
        """This layer of z, as a layer of x = center + scale·z."""

        def moved(rows: Array) -> Array:
            weights = rows[..., :-1] / scale
            biases = rows[..., -1:] - np.sum(weights * center, axis=-1, keepdims=True)
            return np.concatenate([weights, biases], axis=-1)

        return replace(self, inner=moved(self.inner), affine=moved(self.affine.T).T)

    def times(self, units: Array | float) -> Self:
        """With each output multiplied by its entry of ``units``."""
        return replace(self, outer=self.outer * units, affine=self.affine * units)

    def turned(self, which: Array) -> Self:
        """The same function with those neurons turned round, by the activation's symmetry."""
        assert isinstance(self.curves, Activation)
        if (symmetry := self.curves.symmetry) is None:
            return self
        inner, outer, ranges = self.inner.copy(), self.outer.copy(), self.ranges.copy()
        factors = inner[1, which] if self.gated else np.eye(1, self.dim + 1, self.dim)
        changes = symmetry.constant * factors + symmetry.slope * inner[0, which]
        affine = self.affine + changes.T @ outer[which]
        inner[0, which] *= -1
        outer[which] *= symmetry.sign
        ranges[which] = -ranges[which, ::-1]
        return type(self)(inner, outer, self.curves, affine, ranges)

    @cached_property
    def directions(self) -> Array:
        """(m, d)"""
        return _canonical_rows(self.inner[0, :, :-1])

    @cached_property
    def outer_directions(self) -> Array:
        """(m, p)"""
        return _canonical_rows(self.outer / np.abs(self.outer).max(initial=1e-300))

    @cached_property
    def multipliers(self) -> Array:
        """(m, d + 1) the gates, scaled like the directions."""
        rows = _canonical_rows(self.inner[1, :, :-1])
        return self.inner[1] / np.vecdot(rows, self.inner[1, :, :-1])[:, None]

    @cached_property
    def _arcs(self) -> Array:
        """(3, m) Profile i is gain·curve(scale·t + shift), at t = directionᵢ·z."""
        gains = np.vecdot(self.outer, self.outer_directions)
        if self.gated:
            gains = gains * np.vecdot(self.inner[1, :, :-1], self.multipliers[:, :-1])
        rows, shifts = self.inner[0, :, :-1], self.inner[0, :, -1]
        return np.array([gains, np.vecdot(rows, self.directions), shifts])

    @property
    def supports(self) -> Array:
        """(m, 2) `ranges` as values of t."""
        _, scales, shifts = self._arcs[..., None]
        return np.sort((self.ranges - shifts) / scales, axis=1)

    def profiles(self, t: Array, nu: int = 0) -> Array:
        """(n, m) -> (n, m) the gᵢ that go with the unit vectors, or their derivatives."""
        gains, scales, shifts = self._arcs
        return gains * scales**nu * self.curves(scales * t + shifts, nu)

    @property
    def canonical_order(self) -> Array:
        return canonical_form(self.directions)[0]

    def to_fields(self) -> dict[str, Any]:
        """Plain arrays and values, as users and stores see them: one output has no axis."""
        linear, offset = self.affine[:-1].T, self.affine[-1]
        fields = {"directions": self.directions, "linear": linear[0], "offset": float(offset[0])}
        if self.n_outputs > 1:
            fields |= {"linear": linear, "offset": offset, "outer": self.outer_directions}
        if self.gated:
            gates = self.multipliers
            fields |= {"multipliers": gates[:, :-1], "multiplier_biases": gates[:, -1]}
        if isinstance(self.curves, Splines):
            return fields | self.curves.to_fields(*self._arcs)
        arcs = np.vstack([self._arcs, self.supports.T])
        return fields | {"activation": self.curves.name, "arcs": arcs}

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        directions = fields["directions"]
        outer = fields.get("outer", np.ones((len(directions), 1)))
        affine = np.vstack([np.atleast_2d(fields["linear"]).T, fields["offset"]])
        if not (name := fields.get("activation")):
            layer = cls.of_splines(directions, Splines.from_fields(fields).splines, outer)
            return replace(layer, affine=affine)
        if name not in ACTIVATIONS:
            raise StoreError(
                f"The stored model has the activation {name!r}, which this release does not know. "
                "Open the store with the release that wrote it."
            )
        gains, scales, shifts, *ends = fields["arcs"][..., None]
        inner = [np.hstack([scales * directions, shifts])]
        if "multipliers" in fields:
            inner.append(np.column_stack([fields["multipliers"], fields["multiplier_biases"]]))
        ranges = np.sort(scales * np.hstack(ends) + shifts, axis=1)
        return cls(np.array(inner), gains * outer, ACTIVATIONS[name], affine, ranges)
