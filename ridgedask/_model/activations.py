"""Common activations, each as the pair (g, g′)."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, ndtr

from ridgedask._linalg import Array

Curve = Callable[[Array], Array]


def _tanh_slope(t: Array) -> Array:
    slope = np.tanh(t)
    slope *= -slope
    slope += 1
    return slope


def _logistic_slope(t: Array) -> Array:
    return _tanh_slope(t / 2) / 4


def _softplus(t: Array) -> Array:
    return np.logaddexp(0, t)


def _gelu(t: Array) -> Array:
    return t * ndtr(t)


def _gelu_slope(t: Array) -> Array:
    return ndtr(t) + t * np.exp(-0.5 * t * t) / (2 * np.pi) ** 0.5


def _silu(t: Array) -> Array:
    return t * expit(t)


def _silu_slope(t: Array) -> Array:
    return expit(t) + t * _logistic_slope(t)


ACTIVATIONS: dict[str, tuple[Curve, Curve]] = {
    "tanh": (np.tanh, _tanh_slope),
    "logistic": (expit, _logistic_slope),
    "softplus": (_softplus, expit),
    "gelu": (_gelu, _gelu_slope),
    "silu": (_silu, _silu_slope),
}
