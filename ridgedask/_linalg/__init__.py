"""Dense helpers that several steps use.

"FVD" is Fornasier, Vybíral and Daubechies; "TC" is Tyagi and Cevher. Throughout, d is the number
of inputs, k the dimension of the active subspace and m the number of ridges. Directions are rows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def rms(values: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    return np.sqrt(np.mean(np.square(values), axis=axis))
