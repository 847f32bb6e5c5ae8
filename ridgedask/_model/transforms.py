"""The logarithms that a surrogate takes of its inputs and outputs."""

from dataclasses import dataclass

import numpy as np

from ridgedask._linalg import Array

# The exponential of more overflows once it is squared.
_LARGEST = 350.0


@dataclass(frozen=True)
class Logarithms:
    """Of some columns. Each has the sign that makes it positive, or 0 if it stays as it is."""

    signs: Array

    @property
    def taken(self) -> Array:
        return self.signs != 0

    def __call__(self, table: Array) -> Array:
        """NaN or −∞ where a value has the wrong sign."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.where(self.taken, np.log(np.where(self.taken, self.signs * table, 1)), table)

    def undone(self, table: Array) -> Array:
        return np.where(self.taken, self.signs * np.exp(np.minimum(table, _LARGEST)), table)

    def stretch(self, table: Array) -> Array:
        """By how much a small error grows when the logarithm is undone, at these plain values."""
        return np.where(self.taken, np.abs(table), 1.0)

    def labels(self, names: list[str]) -> list[str]:
        forms = {0: "{}", 1: "log({})", -1: "log(−{})"}
        return [forms[int(s)].format(name) for s, name in zip(self.signs, names, strict=True)]
