"""Floating-point formats, by name."""

import ml_dtypes
import numpy as np

from ridgedask._linalg import Array

# Unit roundoffs, coarsest first.
FORMATS = {"bfloat16": 2.0**-8, "float16": 2.0**-11, "float32": 2.0**-24, "float64": 2.0**-53}
_MOST_DECIMALS = 12
# Fewer different values, such as labels, fit any format by chance.
_TELLING = 5


def is_half(name: str | None) -> bool:
    return name in ("float16", "bfloat16")


def rounded(values: Array, name: str) -> Array:
    """To the nearest number of that format, as float64."""
    with np.errstate(over="ignore"):
        return values.astype(ml_dtypes.bfloat16 if name == "bfloat16" else name).astype(float)


def format_of(values: Array) -> str:
    """The coarsest that holds them all."""
    if len(np.unique(values)) < _TELLING:
        return "float64"
    return next(name for name in FORMATS if np.array_equal(rounded(values, name), values))


def grain_of_decimals(values: Array) -> float:
    """The power of ten to which all were rounded, or 0."""
    exact = (k for k in range(1, _MOST_DECIMALS) if np.array_equal(values.round(k), values))
    return 10.0 ** -next(exact, np.inf)
