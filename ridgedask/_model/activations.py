"""Common activations, each as the pair (g, g′). They keep float32 in float32."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import expit, ndtr

from ridgedask._linalg import Array

Curve = Callable[[Array], Array]

# Hendrycks and Gimpel's approximation of GELU is t·(1 + tanh(GELU_LINEAR·t + GELU_CUBIC·t³))/2.
GELU_LINEAR = math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR


def _tanh_slope(t: Array) -> Array:
    slope = np.tanh(t)
    slope *= -slope
    slope += 1
    return slope


def _logistic_slope(t: Array) -> Array:
    return _tanh_slope(t / 2) / 4


def _softplus(t: Array) -> Array:
    return np.logaddexp(0, t)


def _relu(t: Array) -> Array:
    return np.maximum(t, 0)


def _relu_slope(t: Array) -> Array:
    return (t > 0).astype(t.dtype)


def _gelu(t: Array) -> Array:
    values = ndtr(t)
    values *= t
    return values


def _gelu_slope(t: Array) -> Array:
    slope = t * -0.5
    slope *= t
    np.exp(slope, out=slope)
    slope *= t
    slope *= (2 * math.pi) ** -0.5
    slope += ndtr(t)
    return slope


def _cubic(t: Array) -> Array:
    """The argument of the tanh in GELU's approximation."""
    u = t * GELU_CUBIC
    u *= t
    u += GELU_LINEAR
    u *= t
    return u


def _gated(t: Array, u: Array) -> Array:
    """t·(1 + tanh u)/2, in the place of u. NumPy's tanh is vectorised and cannot overflow."""
    np.tanh(u, out=u)
    u += 1
    u *= t
    u *= 0.5
    return u


def _gated_slope(u: Array, growth: Array) -> Array:
    """The slope of `_gated`, given growth = t·u′(t), in the place of both."""
    np.tanh(u, out=u)
    growth *= 1 - u
    growth += 1
    u += 1
    u *= growth
    u *= 0.5
    return u


def _gelu_tanh(t: Array) -> Array:
    return _gated(t, _cubic(t))


def _gelu_tanh_slope(t: Array) -> Array:
    u = _cubic(t)
    growth = u * 3
    growth -= 2 * GELU_LINEAR * t
    return _gated_slope(u, growth)


def _silu(t: Array) -> Array:
    return _gated(t, t * 0.5)


def _silu_slope(t: Array) -> Array:
    return _gated_slope(t * 0.5, t * 0.5)


ACTIVATIONS: dict[str, tuple[Curve, Curve]] = {
    "tanh": (np.tanh, _tanh_slope),
    "logistic": (expit, _logistic_slope),
    "softplus": (_softplus, expit),
    "gelu": (_gelu, _gelu_slope),
    "silu": (_silu, _silu_slope),
    "relu": (_relu, _relu_slope),
    "gelu_tanh": (_gelu_tanh, _gelu_tanh_slope),
}
