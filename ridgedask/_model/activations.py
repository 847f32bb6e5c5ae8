"""Common activations. They keep float32 in float32.

Each is a generator that yields its values and then its slopes. So the two share their work, and
slopes that nobody asks for cost nothing.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
from scipy.special import ndtr

from ridgedask._errors import UsageError
from ridgedask._linalg import Array, rms

# Hendrycks and Gimpel's approximations of GELU are t·(1 + tanh(GELU_LINEAR·t + GELU_CUBIC·t³))/2,
# and t·σ(QUICK·t).
GELU_LINEAR = math.sqrt(2 / math.pi)
GELU_CUBIC, QUICK = 0.044715 * GELU_LINEAR, 1.702
# Entries of one piece: its temporaries fit the second-level cache, and NumPy's overhead is small.
_PIECE = 16_000
# Beyond the table Φ is within 1e-18 of 0 or 1. With this many nodes in a unit, Taylor's remainder
# is below rounding: after the cubic term in float64, and after the linear term in float32.
_TABLE_END, _TABLE_DENSITY = 9, 2048
_DIFFERENCE_STEP = 1e-5  # balances truncation against rounding, at about 1e-10
_TRIAL = np.linspace(-4, 4, 129)  # activations bend within this range
_EXACT = 1e-6  # a symmetry holds to rounding, which may be a callable's own float32


@dataclass(frozen=True)
class Symmetry:
    """g(u) = sign·g(−u) + constant + slope·u"""

    sign: float
    constant: float
    slope: float


@dataclass(frozen=True)
class Activation:
    name: str | None  # None for a user's function
    kernel: Callable[[Array], Iterator[Array]]

    def derivatives(self, t: Array, count: int) -> list[Array]:
        """The values, and with a count of 2 the slopes too."""
        t = np.asarray(t, np.result_type(t, np.float32))
        if t.flags.f_contiguous and not t.flags.c_contiguous:
            return [table.T for table in self.derivatives(t.T, count)]
        flat, tables = t.ravel(), np.empty((count, t.size), t.dtype)
        for start in range(0, t.size, _PIECE):
            piece = slice(start, start + _PIECE)
            for table, values in zip(tables, self.kernel(flat[piece]), strict=False):
                table[piece] = values
        return [table.reshape(t.shape) for table in tables]

    def __call__(self, t: Array, nu: int = 0) -> Array:
        """The derivative of order ``nu``, up to the second."""
        if nu == 2:
            h = 10 * _DIFFERENCE_STEP
            return (self(t + h, 1) - self(t - h, 1)) / (2 * h)
        return self.derivatives(t, nu + 1)[nu]

    def derivative(self) -> "Activation":
        return Activation(None, partial(_slopes, self))

    def __getitem__(self, neurons: object) -> "Activation":
        """All neurons have the same one."""
        return self

    @cached_property
    def degree(self) -> int:
        """n if g(cu) = cⁿ·g(u) for c > 0, which leaves a neuron's scale free; and else 0."""
        return next((n for n in (1, 2) if np.array_equal(self(2 * _TRIAL), 2**n * self(_TRIAL))), 0)

    @cached_property
    def symmetry(self) -> Symmetry | None:
        ahead, behind = self(_TRIAL), self(-_TRIAL)
        odd, even, tolerance = ahead - behind, ahead + behind, _EXACT * float(rms(ahead))
        if even.std() <= tolerance:
            return Symmetry(-1, float(even.mean()) * (abs(even.mean()) > tolerance), 0)
        slope = float(odd @ _TRIAL / (_TRIAL @ _TRIAL))
        if rms(odd - slope * _TRIAL) <= tolerance:
            return Symmetry(1, 0, slope * (abs(slope) > tolerance))
        return None


@cache
def _normal_table(dtype: np.dtype) -> tuple[Array, Array]:
    last = _TABLE_END * _TABLE_DENSITY
    nodes = np.arange(-last, last + 1) / _TABLE_DENSITY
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


def _falling(u: Array) -> Array:
    """1/(1 + exp(u)) in the place of u. NumPy's exp is faster than its tanh and SciPy's expit."""
    with np.errstate(over="ignore"):  # infinity is the right divisor
        np.exp(u, out=u)
    u += 1
    return np.reciprocal(u, out=u)


def _tanh(t: Array) -> Iterator[Array]:
    yield (values := np.tanh(t))
    yield 1 - values * values


def _logistic(t: Array) -> Iterator[Array]:
    yield (values := _falling(-t))
    yield values * (1 - values)


def _softplus(t: Array) -> Iterator[Array]:
    yield np.maximum(t, 0) + np.log1p(np.exp(-np.abs(t)))
    yield _falling(-t)


def _gelu(t: Array) -> Iterator[Array]:
    yield t * (share := _normal_cdf(t))
    yield share + np.exp(-0.5 * t * t) * t * (2 * math.pi) ** -0.5


def _gelu_tanh(t: Array) -> Iterator[Array]:
    square = t * t
    yield t * (share := _falling((-2 * GELU_CUBIC * square - 2 * GELU_LINEAR) * t))
    yield share * (1 + (1 - share) * (6 * GELU_CUBIC * square + 2 * GELU_LINEAR) * t)


def _swish(rate: float, t: Array) -> Iterator[Array]:
    yield t * (share := _falling(-rate * t))
    yield share * (1 + (1 - share) * rate * t)


def _hardswish(t: Array) -> Iterator[Array]:
    yield t * (share := (t / 6 + 0.5).clip(0, 1))
    yield share + (np.abs(t) < 3) * t / 6


def _elu(t: Array) -> Iterator[Array]:
    yield np.maximum(t, 0) + (below := np.expm1(np.minimum(t, 0)))
    yield below + 1


def _relu(t: Array) -> Iterator[Array]:
    yield np.maximum(t, 0)
    yield t > 0


def _squared_relu(t: Array) -> Iterator[Array]:
    yield (above := np.maximum(t, 0)) * above
    yield 2 * above


def _leaky_relu(slope: float, t: Array) -> Iterator[Array]:
    yield np.maximum(t, slope * t)
    yield np.where(t > 0, 1, slope)


def _slopes(g: Activation, t: Array) -> Iterator[Array]:
    yield g(t, 1)
    yield g(t.astype(float), 2)


def _by_differences(function: Callable[[Array], Array], t: Array) -> Iterator[Array]:
    def values(u: Array) -> Array:
        try:
            with np.errstate(all="ignore"):  # a fit's starts stray into overflow, and are dropped
                return np.asarray(function(u.astype(float)), float).reshape(u.shape)
        except Exception as error:
            raise UsageError(
                "The activation must map a NumPy array to one of the same shape, entry by entry, "
                f"but that raised {type(error).__name__}: {error}"
            ) from error

    yield values(t)
    yield (values(t + _DIFFERENCE_STEP) - values(t - _DIFFERENCE_STEP)) / (2 * _DIFFERENCE_STEP)


_KERNELS: dict[str, Callable[[Array], Iterator[Array]]] = {
    "tanh": _tanh,
    "logistic": _logistic,
    "softplus": _softplus,
    "gelu": _gelu,
    "silu": partial(_swish, 1.0),
    "relu": _relu,
    "gelu_tanh": _gelu_tanh,
    "quick_gelu": partial(_swish, QUICK),
    "relu2": _squared_relu,
    "elu": _elu,
    "hardswish": _hardswish,
}
ACTIVATIONS = {name: Activation(name, kernel) for name, kernel in _KERNELS.items()}
LEAKY = "leaky_relu"
# name -> (other, c), where other(u) is a multiple of name(c·u), up to a constant. No fit can tell
# the two apart, so only the first is ever detected.
RESCALED = {"tanh": ("logistic", 0.5), "silu": ("quick_gelu", QUICK)}
DETECTED = [g for name, g in ACTIVATIONS.items() if name not in dict(RESCALED.values())]
# Hugging Face's names.
ALIASES = {
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_accurate": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_python_tanh": "gelu_tanh",
    "sigmoid": "logistic",
    "swish": "silu",
}


def activation_from(given: object, slope: float | None = None) -> Activation:
    """From a name, or from a user's function. ``slope`` is that of a leaky ReLU."""
    if callable(given):
        g = Activation(None, partial(_by_differences, given))
        if not rms(np.diff(g(_TRIAL)[::16], 2)) > _EXACT * rms(g(_TRIAL)):
            raise UsageError("The activation must be finite and nonlinear between -4 and 4.")
        return g
    if isinstance(given, str) and given == LEAKY:
        return Activation(LEAKY, partial(_leaky_relu, slope or 0.0))
    if not isinstance(given, str) or ALIASES.get(given, given) not in ACTIVATIONS:
        names = ", ".join([*ACTIVATIONS, LEAKY])
        raise UsageError(f"activation must be a function or one of {names}, not {given!r}.")
    return ACTIVATIONS[ALIASES.get(given, given)]
