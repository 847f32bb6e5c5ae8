"""A model of any function: logarithms, and between them a blend of Gaussian processes.

A process has the ridges among its kernel's terms, or models what the ridges leave, or does without.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ridgedask._linalg import Array
from ridgedask._model.layer import Layer
from ridgedask._model.process import Process

_BATCH = 256  # rows, whose covariances with the centres then stay in the cache
# The exponential of more overflows once it is squared.
_LARGEST = 350.0


@dataclass(frozen=True)
class Logarithms:
    """Of some columns. Each has the sign that makes it positive, or 0 if it stays as it is."""

    signs: Array
    floors: Array | float = 0.0  # below a positive one, the logarithm goes on along its tangent

    @property
    def taken(self) -> Array:
        return self.signs != 0

    def __call__(self, table: Array) -> Array:
        sizes = np.where(self.taken, self.signs * table, 1)
        above = np.maximum(sizes, np.maximum(self.floors, 1e-300))
        return np.where(self.taken, np.log(above) + (sizes / above - 1).clip(-_LARGEST), table)

    def undone(self, table: Array) -> Array:
        return np.where(self.taken, self.signs * np.exp(np.minimum(table, _LARGEST)), table)

    def stretch(self, table: Array) -> Array:
        """By how much a small error grows when the logarithm is undone, at these plain values."""
        return np.where(self.taken, np.abs(table), 1.0)

    def labels(self, names: list[str]) -> list[str]:
        forms = {0: "{}", 1: "log({})", -1: "log(−{})"}
        return [forms[int(s)].format(name) for s, name in zip(self.signs, names, strict=True)]


@dataclass(frozen=True)
class Scaling:
    """From the transformed inputs to ±1 if evenly spread, and from outputs to unit variance."""

    center: Array  # (d,)
    width: Array
    level: Array  # (p,)
    unit: Array

    @classmethod
    def of(cls, t: Array, u: Array) -> Self:
        u = u.reshape(len(u), -1)
        width, unit = (np.where(np.ptp(a, axis=0) > 0, a.std(axis=0), 1.0) for a in (t, u))
        return cls(t.mean(axis=0), 3**0.5 * width, u.mean(axis=0), unit)

    def inputs(self, t: Array) -> Array:
        return (t - self.center) / self.width

    def outputs(self, u: Array) -> Array:
        return (u.reshape(len(u), -1) - self.level) / self.unit


@dataclass(frozen=True)
class Member:
    process: Process
    after_ridges: bool
    share: float


@dataclass(frozen=True)
class Unevenness:
    """How the errors' size varies beyond what the processes expect, as with uneven noise."""

    process: Process  # of the root of that size, at the scaled inputs and their prediction
    scale: list[float]  # the level and the unit of its values, and the least and the largest root

    def __call__(self, z: Array, scaled: Array) -> Array:
        level, unit, least, largest = self.scale
        roots = self.process.mean(np.column_stack([z, scaled.mean(axis=1)]))[:, 0]
        return np.clip(level + unit * roots, least, largest) ** 2


@dataclass(frozen=True)
class Surrogate:
    """Of one output, or of several that are alike."""

    inputs: Logarithms
    outputs: Logarithms
    ridges: Layer  # between the two
    scaling: Scaling
    members: tuple[Member, ...]
    widening: Array  # (p,) of the deviations, so that intervals held on held-out rows
    limits: Array | None = None  # (2, p) of the predictions
    unevenness: Unevenness | None = None

    def _batches(self, x: Array) -> list[Array]:
        return [self.inputs(x[top : top + _BATCH]) for top in range(0, max(1, len(x)), _BATCH)]

    def _scaled(self, t: Array) -> Array:
        z, total = self.scaling.inputs(t), np.zeros((len(t), len(self.widening)))
        for member in self.members:
            total += member.share * member.process.mean(z)
            if member.after_ridges and len(t):
                total += member.share * self.scaling.outputs(self.ridges(t))
        return total

    def _deviation(self, t: Array) -> Array:
        z = self.scaling.inputs(t)
        spread = np.sum([m.share * m.process.deviation(z) for m in self.members], axis=0)
        return spread * self.unevenness(z, self._scaled(t)) if self.unevenness else spread

    def predict(self, x: Array) -> Array:
        """(n, d) -> (n, p)"""
        scaled = np.vstack([*map(self._scaled, self._batches(x))])
        mean = self.outputs.undone(self.scaling.level + self.scaling.unit * scaled)
        return mean if self.limits is None else mean.clip(*self.limits)

    def deviations(self, x: Array, mean: Array) -> Array:
        """Of the ``mean`` that `predict` gave."""
        spread = np.concatenate([*map(self._deviation, self._batches(x))])
        spread = np.outer(spread, self.scaling.unit * self.widening) * self.outputs.stretch(mean)
        return spread if self.limits is None else np.minimum(spread, np.ptp(self.limits, axis=0))

    def to_fields(self) -> dict[str, Any]:
        """Plain arrays and values for a store, without the ridges."""
        fields = vars(self.scaling) | {
            "log_inputs": self.inputs.signs,
            "log_outputs": self.outputs.signs,
            "widening": self.widening,
            "limits": self.limits,
            "members": [[member.after_ridges, member.share] for member in self.members],
        }
        for i, member in enumerate(self.members):
            fields |= _named(f"{i}-", member.process.to_fields())
        if self.unevenness:
            own = self.unevenness.process.to_fields() | {"scale": self.unevenness.scale}
            fields |= _named("uneven-", own)
        return fields

    @classmethod
    def from_fields(cls, fields: dict[str, Any], ridges: Layer, floors: Array) -> Self:
        members = tuple(
            Member(Process.from_fields(_those(f"{i}-", fields)), *rest)
            for i, rest in enumerate(fields["members"])
        )
        scaling = Scaling(*(fields[name] for name in ("center", "width", "level", "unit")))
        ends = Logarithms(fields["log_inputs"], floors), Logarithms(fields["log_outputs"])
        own = _those("uneven-", fields)
        uneven = Unevenness(Process.from_fields(own), own["scale"]) if own else None
        return cls(
            *ends, ridges, scaling, members, fields["widening"], fields.get("limits"), uneven
        )


@dataclass(frozen=True)
class Surrogates:
    """Of all outputs. A single part has the run's own ridges, and each of several has its own."""

    parts: tuple[Surrogate, ...]
    columns: tuple[list[int], ...]  # the outputs of each

    def side_by_side(self, tables: list[Array]) -> Array:
        """From one for each part."""
        return np.hstack(tables)[..., np.argsort(np.concatenate(self.columns))]

    def predict(self, x: Array) -> Array:
        """(n, d) -> (n,), or (n, p)"""
        mean = self.side_by_side([part.predict(x) for part in self.parts])
        return mean if mean.shape[1] > 1 else mean[:, 0]

    def deviations(self, x: Array, mean: Array) -> Array:
        table, pairs = np.column_stack([mean]), zip(self.parts, self.columns, strict=True)
        spreads = [part.deviations(x, table[:, own]) for part, own in pairs]
        return self.side_by_side(spreads).reshape(mean.shape)

    @property
    def logarithms(self) -> tuple[Logarithms, Logarithms]:
        """Of the inputs, those that most outputs have; and of each output."""
        inputs = self.side_by_side([np.outer(p.inputs.signs, p.widening**0) for p in self.parts])
        outputs = self.side_by_side([part.outputs.signs for part in self.parts])
        floors = self.parts[0].inputs.floors
        return Logarithms(1.0 * (inputs.mean(axis=1) > 0.5), floors), Logarithms(outputs)

    def to_fields(self) -> dict[str, Any]:
        if len(self.parts) == 1:
            return self.parts[0].to_fields()
        fields: dict[str, Any] = {"columns": self.columns}
        for i, part in enumerate(self.parts):
            own = part.to_fields() | _named("ridges-", part.ridges.to_fields())
            fields |= _named(f"part{i}-", own)
        return fields

    @classmethod
    def from_fields(cls, fields: dict[str, Any], ridges: Layer, floors: Array) -> Self:
        if "columns" not in fields:
            every = list(range(ridges.n_outputs))
            return cls((Surrogate.from_fields(fields, ridges, floors),), (every,))
        parts = (
            Surrogate.from_fields(own, Layer.from_fields(_those("ridges-", own)), floors)
            for own in (_those(f"part{i}-", fields) for i in range(len(fields["columns"])))
        )
        return cls(tuple(parts), tuple(fields["columns"]))


def _named(prefix: str, fields: dict[str, Any]) -> dict[str, Any]:
    return {prefix + name: value for name, value in fields.items()}


def _those(prefix: str, fields: dict[str, Any]) -> dict[str, Any]:
    return {k.removeprefix(prefix): value for k, value in fields.items() if k.startswith(prefix)}
