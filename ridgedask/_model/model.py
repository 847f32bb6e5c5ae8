"""The one model: back(skip·x + layer(front(x)))."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ridgedask._errors import StoreError, UsageError
from ridgedask._linalg import Array
from ridgedask._model.layer import Layer
from ridgedask._model.links import LINKS
from ridgedask._model.norms import Norm

# A `Norm`, or behind the layer one of the `LINKS`. None does nothing.
End = Callable[[Array], Array] | None


def checked_points(x: Any, dim: int) -> Array:
    try:
        points = np.asarray(x, dtype=float)
    except (TypeError, ValueError) as error:
        raise UsageError(f"x must be an array of numbers: {error}") from error
    if points.ndim != 2 or points.shape[1] != dim:
        raise UsageError(f"x must have shape (n, {dim}), not {points.shape}.")
    return points


@dataclass(frozen=True)
class Model:
    layer: Layer
    front: End = None
    back: End = None
    skip: int = 0  # 1 if a skip connection goes round the front. Any other is in the layer

    def inputs(self, x: Array) -> Array:
        """Those of the layer."""
        return x if self.front is None else self.front(x)

    def finished(self, x: Array, values: Array) -> Array:
        """From the layer's ``values`` for these x."""
        values = values + self.skip * x if self.skip else values
        return values if self.back is None else self.back(values)

    def __call__(self, x: Array) -> Array:
        """(n, d) -> (n, p)"""
        return self.finished(x, self.layer(self.inputs(x)))

    @property
    def norms(self) -> dict[str, Norm | None]:
        ends = {"norm_before": self.front, "norm_after": self.back}
        return {name: end if isinstance(end, Norm) else None for name, end in ends.items()}

    def ends_as_fields(self) -> dict[str, Any]:
        """But for a link."""
        fields = {"skip": self.skip} if self.skip else {}
        for name, norm in self.norms.items():
            fields |= norm.to_fields(name) if norm else {}
        return fields

    def predict(self, x: Array) -> Array:
        """As users see it: one output has no axis."""
        return self(x) if self.layer.n_outputs > 1 else self(x)[:, 0]

    @classmethod
    def from_fields(cls, fields: dict[str, Any], link: str = "identity") -> Self:
        if link != "identity" and link not in LINKS:
            raise StoreError(
                f"The stored model has the link {link!r}, which this release does not know. Open "
                "the store with the release that wrote it."
            )
        front, back = (Norm.from_fields(fields, name) for name in ("norm_before", "norm_after"))
        return cls(Layer.from_fields(fields), front, back or LINKS.get(link), fields.get("skip", 0))
