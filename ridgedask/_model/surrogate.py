"""A model of any function: logarithms, and between them a blend of Gaussian processes.

A process has the ridges among its kernel's terms, or models what the ridges leave, or does without.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ridgedask._linalg import Array
from ridgedask._model.layer import Layer
from ridgedask._model.process import Process
from ridgedask._model.transforms import Logarithms

_BATCH = 256  # rows, whose covariances with the centres then stay in the cache


@dataclass(frozen=True)
class Scaling:
    """From the transformed inputs to about ±1, and from the outputs to unit variance."""

    center: Array  # (d,)
    width: Array
    level: Array  # (p,)
    unit: Array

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
class Surrogate:
    inputs: Logarithms
    outputs: Logarithms
    ridges: Layer  # between the two
    scaling: Scaling
    members: tuple[Member, ...]
    widening: Array  # (p,) of the deviations, so that intervals held on held-out rows

    def _batches(self, x: Array) -> list[Array]:
        return [self.inputs(x[top : top + _BATCH]) for top in range(0, len(x), _BATCH)]

    def _mean(self, t: Array) -> Array:
        z, total = self.scaling.inputs(t), np.zeros((len(t), len(self.widening)))
        for member in self.members:
            total += member.share * member.process.mean(z)
            if member.after_ridges:
                total += member.share * self.scaling.outputs(self.ridges(t))
        return self.outputs.undone(self.scaling.level + self.scaling.unit * total)

    def _deviation(self, t: Array) -> Array:
        z = self.scaling.inputs(t)
        return np.sum([m.share * m.process.deviation(z) for m in self.members], axis=0)

    def predict(self, x: Array) -> Array:
        """(n, d) -> (n,), or (n, p)"""
        mean = np.vstack([np.empty((0, len(self.widening))), *map(self._mean, self._batches(x))])
        return mean if len(self.widening) > 1 else mean[:, 0]

    def deviations(self, x: Array, mean: Array) -> Array:
        """Of the ``mean`` that `predict` gave, in its shape."""
        spread = np.concatenate([[], *map(self._deviation, self._batches(x))])
        spread = np.outer(spread, self.scaling.unit * self.widening).reshape(mean.shape)
        return spread * self.outputs.stretch(mean)

    def to_fields(self) -> dict[str, Any]:
        """Plain arrays and values for a store, without the ridges."""
        fields = vars(self.scaling) | {
            "log_inputs": self.inputs.signs,
            "log_outputs": self.outputs.signs,
            "widening": self.widening,
            "members": [[member.after_ridges, member.share] for member in self.members],
        }
        for i, member in enumerate(self.members):
            fields |= {f"{i}-{name}": value for name, value in member.process.to_fields().items()}
        return fields

    @classmethod
    def from_fields(cls, fields: dict[str, Any], ridges: Layer) -> Self:
        def process(prefix: str) -> Process:
            own = {k.removeprefix(prefix): v for k, v in fields.items() if k.startswith(prefix)}
            return Process.from_fields(own)

        members = (Member(process(f"{i}-"), *rest) for i, rest in enumerate(fields["members"]))
        scaling = Scaling(*(fields[name] for name in ("center", "width", "level", "unit")))
        logarithms = Logarithms(fields["log_inputs"]), Logarithms(fields["log_outputs"])
        return cls(*logarithms, ridges, scaling, tuple(members), fields["widening"])
