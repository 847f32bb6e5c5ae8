"""The weights of a PyTorch module that is a block, from what it does and not from its names.

It is run in float64, and its matrix products are noted with their operands. What lies between those
is found by trial: the norms, the activation, the gate and the biases.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations, product
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ridgedask._errors import UsageError
from ridgedask._linalg import Array, rms
from ridgedask._model.activations import ACTIVATIONS, Activation
from ridgedask._model.layer import Layer
from ridgedask._model.model import Model
from ridgedask._model.norms import KINDS, Norm
from ridgedask._targets.torch_module import evaluating, first_tensor

# The RMS of the inputs: so long that no epsilon shows, usual, and so short that one does.
_N_LONG, _N_USUAL = 12, 8
_SIZES = np.r_[[1e7] * _N_LONG, [1.0] * _N_USUAL, np.geomspace(1e-1, 1e-8, 8)]
_USUAL = slice(_N_LONG, _N_LONG + _N_USUAL)
_AGREES = 1e-5  # a part of the module may compute in float32


@dataclass(frozen=True)
class _Product:
    inputs: Array  # (n, rows)
    matrix: Array  # (rows, columns)
    bias: Array | None


class _Products(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.seen: list[_Product] = []

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket in (torch.ops.aten.mm, torch.ops.aten.addmm, torch.ops.aten.bmm):
            *bias, inputs, matrix = (tensor.numpy(force=True) for tensor in args[:3])
            rows = inputs.reshape(-1, inputs.shape[-1]).copy()
            self.seen.append(_Product(rows, matrix[(0,) * (matrix.ndim - 2)], *bias or [None]))
        return func(*args, **kwargs or {})


def _agree(one: Array, other: Array) -> bool:
    """Row by row."""
    return one.shape == other.shape and bool(
        np.all(rms(one - other, axis=1) <= _AGREES * rms(other, axis=1) + 1e-9 * rms(other[_USUAL]))
    )


def _trace(module: Any) -> tuple[Array, list[_Product], Array, list[Array]]:
    """Inputs, the products, the outputs, and the module's vectors."""
    named = {**dict(module.named_parameters()), **dict(module.named_buffers())}
    named = {
        k: t.detach().to("cpu", torch.float64) for k, t in named.items() if t.is_floating_point()
    }
    vectors = [tensor.numpy() for tensor in named.values() if tensor.ndim == 1]
    widths, failure = sorted({n for t in named.values() if t.ndim == 2 for n in t.shape}), "none"
    for dim, axes in product(widths, [(-1,), (-1, 1)]):
        x = _SIZES[:, None] * np.random.default_rng(0).normal(0.2, 1, (len(_SIZES), dim))
        try:
            with evaluating(module), _Products() as products:
                y = torch.func.functional_call(module, named, torch.tensor(x.reshape(*axes, dim)))
            return x, products.seen, first_tensor(y).reshape(len(x), -1), vectors
        except Exception as error:  # a module may raise anything
            failure = f"{type(error).__name__}: {error}"
    raise UsageError(
        f"The reference {type(module).__name__} is no block. Its matrices have the widths "
        f"{widths}, and it runs on no such input alone. The last error was: {failure}"
    )


def _norms(before: Array, after: Array) -> Iterator[Norm | None]:
    """Those that take the one to the other."""
    if _agree(before, after):
        yield None
    for kind in KINDS if before.shape == after.shape else ():
        plain = Norm(kind)
        u, v = plain(before[:_N_LONG]), after[:_N_LONG]
        gain = np.vecdot((u - u.mean(axis=0)).T, v.T) / (_N_LONG * u.var(axis=0))
        bias = np.mean(v - gain * u, axis=0)
        bias = bias * (rms(bias) > _AGREES * rms(gain))
        unit, squares = gain * plain(before), np.mean(plain.centred(before) ** 2, axis=1)
        shrinks = np.vecdot(unit, after - bias) / np.vecdot(unit, unit)
        row = np.argmin(np.abs(shrinks - 0.6))
        epsilon = float(f"{squares[row] * (shrinks[row] ** -2 - 1):.5g}")
        if _agree((norm := Norm(kind, max(epsilon, 0), gain, bias))(before), after):
            yield norm


def _biases(given: Array | None, width: int, vectors: list[Array]) -> list[Array]:
    own = [] if given is None else [np.broadcast_to(given, (1, width))[0]]
    return [*own, np.zeros(width), *(v for v in vectors if len(v) == width)]


def _rows(part: _Product, m: int, vectors: list[Array]) -> list[list[tuple[Array, Array]]]:
    """The ways in which a product may hold one or two sets of m rows, each with its biases."""
    width, ways = part.matrix.shape[1], []
    cuts = [(slice(m), slice(m, None)), (slice(0, None, 2), slice(1, None, 2))]
    for bias in _biases(part.bias, width, vectors):
        for cut in [(slice(None),)] if width == m else cuts * (width == 2 * m):
            ways.append([(part.matrix[:, columns], bias[columns]) for columns in cut])
    return ways


def _hidden(
    parts: tuple[_Product, ...], hidden: Array, vectors: list[Array]
) -> tuple[Array, Activation] | None:
    """The inner rows and the activation by which these products give the ``hidden`` values."""
    z = parts[0].inputs[_USUAL]
    for ways in product(*(_rows(part, hidden.shape[1], vectors) for part in parts)):
        for sets in permutations(every := [rows for way in ways for rows in way]):
            t, *gates = (z @ matrix + bias for matrix, bias in sets)
            misses = {
                name: float(rms(g(t) * np.prod(gates, axis=0) - hidden[_USUAL]))
                for name, g in ACTIVATIONS.items()
            }
            best = min(misses, key=misses.__getitem__)  # small weights hardly tell some apart
            if len(every) <= 2 and misses[best] <= _AGREES * rms(hidden[_USUAL]):
                return np.array([np.column_stack([a.T, b]) for a, b in sets]), ACTIVATIONS[best]
    return None


def _models(x: Array, seen: list[_Product], y: Array, vectors: list[Array]) -> Iterator[Model]:
    z, p = seen[0].inputs, y.shape[1]
    first = [part for part in seen if np.array_equal(part.inputs, z)]
    if len(seen) != len(first) + 1 or len(first) > 3 or len(z) != len(x):
        return
    last = next(part for part in seen if not np.array_equal(part.inputs, z))
    # The last of the first products may be a linear term beside the neurons.
    for inner, linear in ((first, None), (first[:-1], first[-1].matrix)):
        linear = np.zeros((z.shape[1], p)) if linear is None else linear
        found = (
            inner
            and linear.shape[1] == p == last.matrix.shape[1]
            and _hidden(tuple(inner), last.inputs, vectors)
        )
        if not found:
            continue
        branch = last.inputs @ last.matrix + z @ linear
        for offset, skip in product(
            _biases(last.bias, p, vectors), range(1 + (x.shape == y.shape))
        ):
            layer = Layer(
                found[0], np.ascontiguousarray(last.matrix), found[1], np.vstack([linear, offset])
            )
            for front, back in product(
                _norms(x, z), _norms(branch + offset + (x if skip else 0), y)
            ):
                yield Model(layer, front, back, skip)


def read_module(module: Any) -> Model:
    x, seen, y, vectors = _trace(module)
    with np.errstate(all="ignore"):  # a wrong trial may overflow
        for model in _models(x, seen, y, vectors) if seen else ():
            if _agree(model(x), y):
                return model
    shapes = ", ".join("{} to {}".format(*part.matrix.shape) for part in seen[:8]) or "none"
    raise UsageError(
        f"The reference {type(module).__name__} is no block of one hidden layer with a known "
        f"activation, at most a gate, norms and a skip connection. It makes {len(seen)} matrix "
        f"products: {shapes}."
    )
