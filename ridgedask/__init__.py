"""Recover the directions aᵢ and profiles gᵢ of f(x) = Σ gᵢ(aᵢ·x).

The names in ``__all__`` are the public interface. Every module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ridgedask._errors import RidgeDaskError

if TYPE_CHECKING:
    from ridgedask._api.active_subspace import active_subspace
    from ridgedask._api.approximate import approximate
    from ridgedask._api.compare import compare
    from ridgedask._api.fit import fit
    from ridgedask._api.identify import identify
    from ridgedask._api.result import Result, load
    from ridgedask._linalg.directions import direction_errors
    from ridgedask._sklearn import RidgeSumRegressor as RidgeSumRegressor
    from ridgedask._targets.random_networks import random_network

# RidgeSumRegressor is public too, but scikit-learn is slow to import, so `import *` leaves it out.
__all__ = [
    "Result",
    "RidgeDaskError",
    "active_subspace",
    "approximate",
    "compare",
    "direction_errors",
    "fit",
    "identify",
    "load",
    "random_network",
]

# Dask and SciPy take seconds to import, which `ridgedask --help` should not pay.
_HOMES = {
    "Result": "_api.result",
    "RidgeSumRegressor": "_sklearn",
    "active_subspace": "_api.active_subspace",
    "approximate": "_api.approximate",
    "compare": "_api.compare",
    "direction_errors": "_linalg.directions",
    "fit": "_api.fit",
    "identify": "_api.identify",
    "load": "_api.result",
    "random_network": "_targets.random_networks",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ridgedask' has no attribute {name!r}")
    return getattr(import_module(f"ridgedask.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
