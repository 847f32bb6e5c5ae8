"""What a floating-point format does to a right port."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.special import erf, expit

from ridgedask._comparison.port import Port
from ridgedask._linalg import Array
from ridgedask._linalg.formats import FORMATS, rounded
from ridgedask._model.activations import ACTIVATIONS, GELU_CUBIC, GELU_LINEAR, Activation
from ridgedask._model.layer import with_ones
from ridgedask._model.norms import Norm

Rounding = Callable[[Array], Array]
_NODES, _FINE = np.linspace(-8, 8, 129), np.linspace(-1, 1, 257) / 16
_NEURONS_AT_ONCE = 2048


def holds(name: str, port: Port) -> bool:
    """Whether that format holds the weights, by a few of them."""
    few = (port.layer.inner[:, :8], port.layer.outer[:8])
    return all(np.array_equal(rounded(rows, name), rows) for rows in few)


def with_rounded_weights(port: Port, name: str) -> Port:
    if name == "float64":
        return port

    def end(norm: Any) -> Any:
        if not isinstance(norm, Norm) or norm.gain is None or norm.bias is None:
            return norm
        return replace(norm, gain=rounded(norm.gain, name), bias=rounded(norm.bias, name))

    arrays = {key: rounded(getattr(port.layer, key), name) for key in ("inner", "outer", "affine")}
    return replace(port.with_layer(**arrays), front=end(port.front), back=end(port.back))


def _emulated(port: Port, x: Array, cut: Rounding, at_the_end: Rounding) -> Array:
    """With sums in float32, and the result of each step ``cut`` to a format."""
    layer, x = port.layer, port.ordered(x)
    z = with_ones(cut(cut(port.inputs(x)))).astype("f4")
    values = z @ cut(layer.affine).astype("f4")
    for top in range(0, len(layer), _NEURONS_AT_ONCE):
        some = layer[top : top + _NEURONS_AT_ONCE]
        t, *gates = cut(z @ cut(some.inner).astype("f4").mT).astype("f4")
        hidden = cut(some.curves(t))
        hidden = cut(hidden * gates[0]) if gates else hidden
        values += hidden.astype("f4") @ cut(some.outer).astype("f4")
    values = cut(values) + port.skip * x if port.skip else cut(values)
    return port.written(at_the_end(replace(port, skip=0).finished(x, at_the_end(values))))


def rounding_errors(port: Port, x: Array, exact: Array, name: str, returned: str) -> Array:
    """(n, p) that the port has if it computes in the format ``name``, and ends in ``returned``."""
    if name == "float64":
        single = rounding_errors(port, x, exact, "float32", "float32")
        return single * FORMATS[name] / FORMATS["float32"]
    ending = partial(rounded, name=max(returned, "float32", key=FORMATS.__getitem__))
    errors = _emulated(port, x, partial(rounded, name=name), ending) - exact
    return np.nan_to_num(errors, posinf=0, neginf=0)


def _written_out(name: str | None, t: Array, r: Rounding) -> Array | None:
    """As libraries write it where they have no kernel for it, with a rounding at each operation."""
    if name == "gelu":
        return r(t / 2 * r(1 + r(erf(r(t / 2**0.5)))))
    if name == "gelu_tanh":
        inside = r(GELU_LINEAR * r(t + r(GELU_CUBIC / GELU_LINEAR * r(r(t * t) * t))))
        return r(t / 2 * r(1 + r(np.tanh(inside))))
    return r(t * r(expit(t))) if name == "silu" else None


def _interpolated(table: Array, t: Array) -> Iterator[Array]:
    places = (t.clip(-8, 8 - 1e-5) - _NODES[0]) / (_NODES[1] - _NODES[0])
    yield table[below := places.astype(int)] + (places - below) * np.diff(table)[below]


@cache
def activation_biases(activation: str | None, name: str) -> list[Activation]:
    """The mean errors of an activation in that format, as a kernel and written out. In half
    precision they are as large as the difference between GELU's two forms."""
    if activation not in ACTIVATIONS:
        return []
    g, cut = ACTIVATIONS[activation], partial(rounded, name=name)
    t = cut(_NODES[:, None] + _FINE)
    forms = [form for form in (cut(g(t)), _written_out(activation, t, cut)) if form is not None]
    return [Activation(None, partial(_interpolated, (form - g(t)).mean(axis=1))) for form in forms]
