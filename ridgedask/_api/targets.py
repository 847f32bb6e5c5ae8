"""The user's f and gradient, each a function or the name of a target."""

from typing import Any

from ridgedask._errors import UsageError
from ridgedask._targets.loaders import load_target
from ridgedask._targets.target import Function


def functions_of(
    f: Function | str,
    gradient: Function | str | None,
    dim: int,
    output: str | int | None,
    names: Any,
) -> tuple[Function, Function | None, Any]:
    """With the inputs' ``names``, or else those that a model gives them."""
    if isinstance(gradient, str) and not isinstance(f, str):
        gradient = load_target(gradient, dim=dim).function
    if isinstance(f, str):
        named = gradient if isinstance(gradient, str) else None
        loaded = load_target(
            f, gradient=named, output=None if output is None else str(output), dim=dim
        )
        f, gradient = loaded.function, gradient if callable(gradient) else loaded.gradient
        names = loaded.input_names if names is None else names
    elif output is not None:
        raise UsageError("output applies to ONNX and UM-Bridge. Use lambda x: f(x)[:, j] instead.")
    if not callable(f) or not (gradient is None or callable(gradient)):
        raise UsageError(f"f and gradient must be functions, not {f!r:.60} and {gradient!r:.60}.")
    return f, gradient, names
