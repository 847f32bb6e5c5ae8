"""Common activations, each as the pair (g, g′). They keep float32 in float32."""

import math
from collections.abc import Callable
from functools import cache, wraps

import numpy as np
from scipy.special import expit, ndtr

from ridgedask._linalg import Array

Curve = Callable[[Array], Array]

# Hendrycks and Gimpel's approximation of GELU is t·(1 + tanh(GELU_LINEAR·t + GELU_CUBIC·t³))/2.
GELU_LINEAR = math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR
# Entries of one piece: its temporaries fit the second-level cache, and NumPy's overhead is small.
_PIECE = 16_000
# Beyond the table Φ is within 1e-18 of 0 or 1. With this many nodes in a unit, Taylor's remainder
# is below rounding: after the cubic term in float64, and after the linear term in float32.
_TABLE_END, _TABLE_DENSITY = 9, 2048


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


def _in_pieces(curve: Curve) -> Curve:
    """``curve`` on a few rows at a time, so that its many passes stay in the cache."""

    @wraps(curve)
    def whole(t: Array) -> Array:
        t = np.asarray(t, np.result_type(t, np.float32))
        if t.size <= _PIECE:
            return curve(t.ravel()).reshape(t.shape)
        if t.flags.f_contiguous and not t.flags.c_contiguous:
            return whole(t.T).T
        rows = t.reshape(-1, 1) if t.flags.c_contiguous else t
        values, step = np.empty(rows.shape, t.dtype), max(1, _PIECE * len(rows) // t.size)
        for start in range(0, len(rows), step):
            piece = rows[start : start + step]
            values[start : start + step] = curve(piece.ravel()).reshape(piece.shape)
        return values.reshape(t.shape)

    return whole


@cache
def _normal_table(dtype: np.dtype) -> tuple[Array, Array]:
    nodes = (
        np.arange(-_TABLE_END * _TABLE_DENSITY, _TABLE_END * _TABLE_DENSITY + 1) / _TABLE_DENSITY
    )
    cdf, density = ndtr(nodes), np.exp(-0.5 * nodes * nodes) / math.sqrt(2 * math.pi)
    cdf[0] = density[0] = 0
    return cdf.astype(dtype), density.astype(dtype)


def _normal_cdf(t: Array) -> Array:
    """Φ(t) by Taylor's formula about the nearest node of a table: faster than SciPy's."""
    cdf, density = _normal_table(t.dtype)
    h = t.clip(-_TABLE_END, _TABLE_END)
    node = h * _TABLE_DENSITY
    np.rint(node, out=node)
    with np.errstate(invalid="ignore"):  # a NaN gets some node, and stays in h
        index = node.astype(np.intp)
    index += _TABLE_END * _TABLE_DENSITY
    node *= 1 / _TABLE_DENSITY
    h -= node
    if t.dtype != np.float32:  # h·(1 − s/2 + (s² − h²)/6), with s = node·h
        node *= h
        series = node - 3
        series *= node
        series -= np.multiply(h, h, out=node)
        series *= 1 / 6
        series += 1
        h *= series
    h *= density.take(index, mode="clip", out=node)
    h += cdf.take(index, mode="clip", out=node)
    return h


@_in_pieces
def _gelu(t: Array) -> Array:
    values = _normal_cdf(t)
    values *= t
    return values


@_in_pieces
def _gelu_slope(t: Array) -> Array:
    slope = t * -0.5
    slope *= t
    np.exp(slope, out=slope)
    slope *= t
    slope *= (2 * math.pi) ** -0.5
    slope += _normal_cdf(t)
    return slope


def _cubic(t: Array) -> Array:
    """GELU's approximation is t/(1 + exp(u)) with this u."""
    u = t * (-2 * GELU_CUBIC)
    u *= t
    u -= 2 * GELU_LINEAR
    u *= t
    return u


def _one_plus_exp(u: Array) -> Array:
    """In the place of u. NumPy's exp is faster than its tanh and than SciPy's expit."""
    with np.errstate(over="ignore"):  # infinity is the right divisor
        np.exp(u, out=u)
    u += 1
    return u


def _quotient_slope(u: Array, growth: Array) -> Array:
    """The slope of t/(1 + exp(u)), given growth = −t·u′(t), in the place of both."""
    share = np.reciprocal(_one_plus_exp(u), out=u)
    growth *= 1 - share
    growth += 1
    growth *= share
    return growth


@_in_pieces
def _gelu_tanh(t: Array) -> Array:
    u = _cubic(t)
    return np.divide(t, _one_plus_exp(u), out=u)


@_in_pieces
def _gelu_tanh_slope(t: Array) -> Array:
    u = _cubic(t)
    growth = u * -3
    growth -= 4 * GELU_LINEAR * t
    return _quotient_slope(u, growth)


@_in_pieces
def _silu(t: Array) -> Array:
    u = -t
    return np.divide(t, _one_plus_exp(u), out=u)


@_in_pieces
def _silu_slope(t: Array) -> Array:
    return _quotient_slope(-t, t.copy())


ACTIVATIONS: dict[str, tuple[Curve, Curve]] = {
    "tanh": (np.tanh, _tanh_slope),
    "logistic": (expit, _logistic_slope),
    "softplus": (_softplus, expit),
    "gelu": (_gelu, _gelu_slope),
    "silu": (_silu, _silu_slope),
    "relu": (_relu, _relu_slope),
    "gelu_tanh": (_gelu_tanh, _gelu_tanh_slope),
}
