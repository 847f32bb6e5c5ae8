"""From a model's values to what f returns."""

import numpy as np
from scipy.special import expit, softmax

from ridgedask._errors import StoreError
from ridgedask._linalg import Array


def through(link: str, values: Array) -> Array:
    """(n,) or (n, p): probabilities from their logits, unless the link is the identity."""
    match link:
        case "identity":
            return np.asarray(values)
        case "softmax":
            return softmax(values, axis=-1)
        case "logistic":
            return expit(values)
    raise StoreError(
        f"The stored model has the link {link!r}, which this release does not know. Open the store "
        "with the release that wrote it."
    )
