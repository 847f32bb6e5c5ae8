"""Arrays from another worker, made fit for BLAS.

Dask leaves an array where it lay in its message. NumPy would copy one that is not aligned for every
product, and a transposed one at many times the product's cost.
"""

from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np


def aligned(value: Any) -> Any:
    """An array, or a tuple or dataclass of them. What is aligned already is not copied."""
    if isinstance(value, np.ndarray):
        return np.require(value, requirements="A")
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(aligned, value))
    if is_dataclass(value) and not isinstance(value, type):
        old = {field.name: getattr(value, field.name) for field in fields(value)}
        moved = {name: new for name, part in old.items() if (new := aligned(part)) is not part}
        return replace(value, **moved) if moved else value
    return value
