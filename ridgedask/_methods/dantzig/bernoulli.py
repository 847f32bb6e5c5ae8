"""A matrix of random signs, held and multiplied at one bit an entry.

A byte holds eight signs, so its product with eight entries of a vector takes one of 256 values.
Tabulating those and looking them up reads a 64th of the memory that float64 signs would.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ridgedask._linalg import Array

# Entries that one pass unpacks or looks up: few enough to stay in the cache.
_BATCH_ENTRIES = 2**16


def unpack_signs(packed: Array, n_columns: int) -> Array:
    """(n, ⌈n_columns / 8⌉) bytes -> (n, n_columns) signs, +1 for a bit that is set."""
    return 2.0 * np.unpackbits(packed, axis=1, count=n_columns) - 1


_PATTERNS = unpack_signs(np.arange(256, dtype=np.uint8)[:, None], 8).T


def _combine(codes: Array, weights: Array, length: int) -> Array:
    """Σₖ weights[k]·(sign vector k), where codes[g] holds vectors 8g to 8g + 7, bit by bit."""
    groups = np.pad(weights, (0, -len(weights) % 8)).reshape(-1, 8)
    batch = max(1, min(256, _BATCH_ENTRIES // length))
    offsets = 256 * np.arange(batch)[:, None]
    total = np.zeros(length)
    for start in range(0, len(groups), batch):
        tables = groups[start : start + batch] @ _PATTERNS
        places = codes[start : start + batch] + offsets[: len(tables)]
        total += tables.take(places, mode="wrap").sum(axis=0)  # "wrap" skips the bounds check
    return total


@dataclass(frozen=True)
class Bernoulli:
    """TC's Φ: ``n_rows`` measurements of a vector, with entries ±1/√n_rows."""

    n_rows: int
    n_columns: int
    column_codes: Array  # (⌈n_columns / 8⌉, n_rows): eight columns to a byte
    row_codes: Array  # (⌈n_rows / 8⌉, n_columns): eight rows to a byte

    @classmethod
    def from_packed(cls, packed: Array, n_columns: int) -> Self:
        """From rows of signs as `unpack_signs` reads them."""
        row_codes = np.empty((-(-len(packed) // 8), n_columns), np.uint8)
        bits = (128 >> np.arange(8, dtype=np.uint8))[:, None]
        for group, codes in enumerate(row_codes):
            rows = np.unpackbits(packed[8 * group : 8 * group + 8], axis=1, count=n_columns)
            np.sum(rows * bits[: len(rows)], axis=0, out=codes, dtype=np.uint8)
        return cls(len(packed), n_columns, np.ascontiguousarray(packed.T), row_codes)

    def apply(self, x: Array) -> Array:
        """Φx: (n_columns,) -> (n_rows,)"""
        return _combine(self.column_codes, x, self.n_rows) / np.sqrt(self.n_rows)

    def adjoint(self, y: Array) -> Array:
        """Φᵀy: (n_rows,) -> (n_columns,)"""
        return _combine(self.row_codes, y, self.n_columns) / np.sqrt(self.n_rows)
