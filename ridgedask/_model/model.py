"""The one model: back(layer(front(x)))."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ridgedask._errors import StoreError, UsageError
from ridgedask._linalg import Array
from ridgedask._model.layer import Layer
from ridgedask._model.links import LINKS

# One of the `LINKS`, or a surrogate's `Logarithms` and their undoing. None does nothing.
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

    def __call__(self, x: Array) -> Array:
        """(n, d) -> (n, p)"""
        values = self.layer(x if self.front is None else self.front(x))
        return values if self.back is None else self.back(values)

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
        return cls(Layer.from_fields(fields), back=LINKS.get(link))
