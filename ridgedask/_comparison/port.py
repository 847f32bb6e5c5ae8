"""A reference as it may have been ported, and what is said of each change."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ridgedask._linalg import Array
from ridgedask._model.model import Model


@dataclass(frozen=True, eq=False)
class Finding:
    """One way in which f differs from the reference. As a string it is a sentence."""

    kind: str
    sentence: str
    neurons: list[int] | None = None  # positions in the reference

    def __str__(self) -> str:
        return self.sentence


@dataclass(frozen=True)
class Port(Model):
    """With its inputs and outputs perhaps in another order."""

    reads: Array | None = None  # input j of the model is x[reads[j]]
    writes: Array | None = None  # output j is the model's output writes[j]

    def ordered(self, x: Array) -> Array:
        return x if self.reads is None else x[:, self.reads]

    def written(self, values: Array) -> Array:
        return values if self.writes is None else values[:, self.writes]

    def __call__(self, x: Array) -> Array:
        return self.written(super().__call__(self.ordered(x)))

    def with_layer(self, **members: Any) -> Self:
        return replace(self, layer=replace(self.layer, **members))

    def with_inner(self, place: Any, values: Array | float) -> Self:
        inner = self.layer.inner.copy()
        inner[place] = values
        return self.with_layer(inner=inner)

    def with_offset(self, offset: Array) -> Self:
        return self.with_layer(affine=np.vstack([self.layer.affine[:-1], offset]))


@dataclass(frozen=True, eq=False)
class Change:
    """Of two with the same ``slot``, a port has at most one."""

    slot: str
    apply: Callable[[Port], Port]
    findings: tuple[Finding, ...]

    @classmethod
    def of(cls, kind: str, slot: str, sentence: str, apply: Callable[[Port], Port]) -> Self:
        return cls(f"{kind} {slot}", apply, (Finding(kind, sentence),))
