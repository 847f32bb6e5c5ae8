"""The one model: back(skip·x + layer(front(x)))."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ridgedask._errors import StoreError, UsageError
from ridgedask._linalg import Array
from ridgedask._model.layer import Layer
from ridgedask._model.links import LINKS
from ridgedask._model.norm import Norm

# A `Norm`, one of the `LINKS`, or a surrogate's `Logarithms` and their undoing. None does nothing.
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
    skip: int = 0  # 1 if x goes round a front. Without one, a skip connection is a linear term

    def inside(self, x: Array) -> Array:
        """(n, d) -> (n, p) what the back is given."""
        values = self.layer(x if self.front is None else self.front(x))
        return values + x if self.skip else values

    def __call__(self, x: Array) -> Array:
        """(n, d) -> (n, p)"""
        return self.inside(x) if self.back is None else self.back(self.inside(x))

    def predict(self, x: Array) -> Array:
        """As users see it: one output has no axis."""
        return self(x) if self.layer.n_outputs > 1 else self(x)[:, 0]

    def to_fields(self) -> dict[str, Any]:
        """Plain arrays and values for a store. A link and logarithms have records of their own."""
        fields = self.layer.to_fields()
        if isinstance(front := self.front, Norm):
            fields |= {"norm_before": [front.kind, front.epsilon], "skip": self.skip}
        if isinstance(back := self.back, Norm):
            fields |= {
                "norm_after": [back.kind, back.epsilon],
                "gain": back.gain,
                "bias": back.bias,
            }
        return fields

    @classmethod
    def from_fields(cls, fields: dict[str, Any], link: str = "identity") -> Self:
        if link != "identity" and link not in LINKS:
            raise StoreError(
                f"The stored model has the link {link!r}, which this release does not know. Open "
                "the store with the release that wrote it."
            )
        front, back = None, LINKS.get(link)
        if "norm_before" in fields:
            front = Norm(*fields["norm_before"])
        if "norm_after" in fields:
            kind, epsilon = fields["norm_after"]
            back = Norm(kind, epsilon, fields["gain"], fields["bias"])
        return cls(Layer.from_fields(fields), front, back, fields.get("skip", 0))
