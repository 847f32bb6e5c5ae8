"""From logits to what a classifier returns."""

from collections.abc import Callable
from functools import partial

from scipy.special import expit, log_softmax, softmax

from ridgedask._linalg import Array

LINKS: dict[str, Callable[[Array], Array]] = {
    "softmax": partial(softmax, axis=-1),
    "log_softmax": partial(log_softmax, axis=-1),
    "logistic": expit,
}
