"""From the text that names a target to a function that can travel to workers.

A loaded function pickles as little more than its name. Each worker process imports the file or
starts the runtime once, when the function is first called there.
"""

import time
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ridgedask._errors import UsageError
from ridgedask._targets.domain import Domain
from ridgedask._targets.loading import agreed_dim
from ridgedask._targets.onnx_model import OnnxModel
from ridgedask._targets.python_function import PythonFunction
from ridgedask._targets.target import Function, Target
from ridgedask._targets.torch_module import TorchFunction, batching_of, is_module
from ridgedask._targets.umbridge_model import RemoteModel


@dataclass(frozen=True)
class LoadedTarget:
    function: Function
    gradient: Function | None
    dim: int
    input_names: list[str] | None = None  # if the model has its own
    # What chooses among the functions of one file or server. Never a name or a text that f may
    # change when it is mended, nor an address.
    source: dict[str, str | None] = field(default_factory=dict)

    def on(self, domain: Domain, vectorized: bool) -> Target:
        return Target(self.function, self.gradient, domain, vectorized, source=self.source)


def load_target(
    spec: str,
    *,
    gradient: str | None = None,
    output: str | int | None = None,
    dim: int | None = None,
) -> LoadedTarget:
    """Load ``file.py:name``, ``package.module:name``, ``model.onnx`` or a UM-Bridge URL.

    ``gradient`` is named in the same ways, and replaces a server's own. ``output`` picks one of
    several outputs, or one of an ONNX file's tensors; without it, all are used. ``dim`` is needed
    unless the model declares it, and is checked if it does.
    """
    output = None if output is None else str(output)
    function: Function
    slope: Function | None = None
    names, source, loading = None, {"output": output}, time.time_ns()
    if _is_url(spec):
        remote = RemoteModel.open(spec, dim)
        function, dim = remote.vectors, remote.dim
        source |= {"model": remote.name, "config": remote.server.config_digest}
        if output is not None or sum(remote.output_sizes) == 1:
            entry = remote.entry(output)
            source["output"] = "output{}[{}]".format(*entry)
            function = partial(remote.values, entry)
            slope = partial(remote.gradients, entry) if remote.has_gradient else None
    elif _is_onnx(spec):
        model = OnnxModel.open(spec, dim)
        function, dim, names = model.function(output), model.dim, model.column_names
    else:
        named = PythonFunction.open(*_split(spec), loading, output)
        function = named.for_inputs(dim := agreed_dim(spec, None, dim))
    slope = slope if gradient is None else _gradient(gradient, dim, loading)
    return LoadedTarget(function, slope, dim, names, source)


def functions_of(
    f: Function | str,
    gradient: Function | str | None,
    dim: int,
    output: str | int | None,
    names: Any,
) -> tuple[LoadedTarget, Any]:
    """Each is a function or the name of one. With the inputs' ``names``, or else the model's."""
    if isinstance(f, str):
        named = gradient if isinstance(gradient, str) else None
        loaded = load_target(f, gradient=named, output=output, dim=dim)
        loaded = replace(loaded, gradient=gradient) if callable(gradient) else loaded
    elif output is not None:
        raise UsageError("output applies to ONNX and UM-Bridge. Use lambda x: f(x)[:, j] instead.")
    else:
        slope = load_target(gradient, dim=dim).function if isinstance(gradient, str) else gradient
        if is_module(f):
            f = TorchFunction(f, batching_of(f, dim))
        loaded = LoadedTarget(f, slope, dim)
    if not callable(loaded.function) or not (loaded.gradient is None or callable(loaded.gradient)):
        raise UsageError(f"f and gradient must be functions, not {f!r:.60} and {gradient!r:.60}.")
    return loaded, loaded.input_names if names is None else names


def named_object(spec: str) -> Any:
    return PythonFunction.open(*_split(spec), time.time_ns()).resolve()


def _gradient(spec: str, dim: int, loading: int) -> Function:
    if _is_url(spec):
        return RemoteModel.open(spec, dim).vectors
    if _is_onnx(spec):
        return OnnxModel.open(spec, dim).vector()
    return PythonFunction.open(*_split(spec), loading)


def _is_url(spec: str) -> bool:
    return spec.lower().startswith(("http://", "https://"))


def _is_onnx(spec: str) -> bool:
    # In file.py:name.onnx, the ending is an attribute.
    return spec.lower().endswith(".onnx") and ".py:" not in spec


def _split(spec: str) -> tuple[str, str]:
    source, _, attribute = spec.rpartition(":")
    if not (_is_dotted_name(attribute) and (source.endswith(".py") or _is_dotted_name(source))):
        advice = f" Add the function's name, as in {spec}:f." if spec.endswith(".py") else ""
        raise UsageError(
            "A target is file.py:name, package.module:name, model.onnx or a UM-Bridge URL such "
            f"as http://localhost:4242, not {spec!r}.{advice}"
        )
    return source, attribute


def _is_dotted_name(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))
