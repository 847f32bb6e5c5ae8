"""The R factor of a tall matrix that arrives in bands."""

from collections.abc import Iterable

import numpy as np
from scipy.linalg.lapack import dtpqrt

from ridgedask._linalg import Array

_PANEL = 64


def r_factor(bands: Iterable[Array], n: int) -> Array:
    """The (n, n) upper triangle R with RᵀR = YᵀY, by Householder reflections that are not kept.

    R has the singular values and right singular vectors of Y. A Gram matrix would too, but
    squares the condition number, and with it loses the small singular values that show the gap.
    """
    r = np.zeros((n, n), order="F")
    for band in bands:
        r, *_ = dtpqrt(0, min(_PANEL, n), r, np.array(band, order="F"), True, True)
    return r
