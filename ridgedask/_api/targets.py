"""The user's f and gradient, each a function or the name of a target."""

from dataclasses import replace
from typing import Any

from ridgedask._errors import UsageError
from ridgedask._targets.loaders import LoadedTarget, load_target
from ridgedask._targets.target import Function


def functions_of(
    f: Function | str,
    gradient: Function | str | None,
    dim: int,
    output: str | int | None,
    names: Any,
) -> tuple[LoadedTarget, Any]:
    """With the inputs' ``names``, or else those that a model gives them."""
    if isinstance(f, str):
        named = gradient if isinstance(gradient, str) else None
        loaded = load_target(f, gradient=named, output=output, dim=dim)
        loaded = replace(loaded, gradient=gradient) if callable(gradient) else loaded
    elif output is not None:
        raise UsageError("output applies to ONNX and UM-Bridge. Use lambda x: f(x)[:, j] instead.")
    else:
        slope = load_target(gradient, dim=dim).function if isinstance(gradient, str) else gradient
        loaded = LoadedTarget(f, slope, dim)
    if not callable(loaded.function) or not (loaded.gradient is None or callable(loaded.gradient)):
        raise UsageError(f"f and gradient must be functions, not {f!r:.60} and {gradient!r:.60}.")
    return loaded, loaded.input_names if names is None else names
