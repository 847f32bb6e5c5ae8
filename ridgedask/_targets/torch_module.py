"""A PyTorch module as a function of points. PyTorch is loaded only if the user has loaded it."""

import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from ridgedask._errors import TargetError
from ridgedask._linalg import Array
from ridgedask._targets.batching import Batching, choose_batching

_LOCK, _RESTORE, _users = threading.Lock(), ExitStack(), 0


def is_module(f: Any) -> bool:
    return isinstance(f, getattr(sys.modules.get("torch.nn"), "Module", ()))


def from_tensor(values: Any) -> Any:
    """A tensor as an array. Anything else stays as it is."""
    if not isinstance(values, getattr(sys.modules.get("torch"), "Tensor", ())):
        return values
    tensor: Any = values
    return (tensor.double() if tensor.is_floating_point() else tensor).numpy(force=True)


def first_tensor(values: Any) -> Array:
    """Of what a module returns."""
    while isinstance(values, tuple | list | Mapping):
        values = next(iter(values.values() if isinstance(values, Mapping) else values))
    return from_tensor(values)


@contextmanager
def evaluating(module: Any) -> Iterator[None]:
    """Without gradients or dropout, and on one thread, since tasks are the parallelism. The last
    caller to leave puts everything back."""
    import torch

    global _users
    with _LOCK:
        if not _users:
            _RESTORE.callback(torch.set_num_threads, torch.get_num_threads())
        _users += 1
        torch.set_num_threads(1)
        for part in module.modules():
            if part.training:
                _RESTORE.callback(setattr, part, "training", True)
                part.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        with _LOCK:
            _users -= 1
            if not _users:
                _RESTORE.close()


def run_module(module: Any, x: Array) -> Array:
    """In the dtype and on the device of its first weights."""
    import torch

    weights = (t for t in chain(module.parameters(), module.buffers()) if t.is_floating_point())
    like = next(weights, torch.empty(0, dtype=torch.float64))
    with evaluating(module):
        return first_tensor(module(torch.tensor(x).to(like.device, like.dtype)))


def batching_of(module: Any, dim: int) -> Batching:
    try:
        return choose_batching(partial(run_module, module), dim)
    except TargetError as error:
        raise TargetError(
            f"The module {type(module).__name__} {error}\nIs dim = {dim} right? If it takes "
            "further arguments, wrap it in a module that gives them."
        ) from error


@dataclass(frozen=True)
class TorchFunction:
    module: Any
    batching: Batching

    def __call__(self, x: Array) -> Array:
        """(n, d) -> (n, p); one point (d,) works too."""
        values = self.batching.values(partial(run_module, self.module), np.atleast_2d(x))
        return values if np.ndim(x) == 2 else values[0]
