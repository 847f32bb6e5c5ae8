"""An ONNX file as a function of points, run by onnxruntime."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ridgedask._errors import TargetError, UsageError
from ridgedask._linalg import Array
from ridgedask._targets.batching import Axes, Batching, choose_batching
from ridgedask._targets.loading import PinnedFile, agreed_dim, choose_output, import_extra, listing
from ridgedask._targets.onnx_files import model_files, with_float32_ends, without_links

_REAL_TYPES = {
    "tensor(float16)": "float16",
    "tensor(float)": "float32",
    "tensor(double)": "float64",
}
# A classifier's probabilities from ZipMap: a dictionary for each row, in the order of the classes.
_MAP_TYPES = ("seq(map(int64,tensor(float)))", "seq(map(string,tensor(float)))")
_FATAL_ONLY = 4  # onnxruntime raises what it would log
# Up to version 1.26, this one turns SiLU into an operator that lacks float64.
_UNFIT_OPTIMISERS = ["QuickGeluFusion"]
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"


def _start_session(path: Path) -> Any:
    # Official builds report usage to their maker unless this is set before they start.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # tasks are the parallelism
    options.log_severity_level = _FATAL_ONLY
    start = partial(
        runtime.InferenceSession,
        sess_options=options,
        providers=["CPUExecutionProvider"],
        disabled_optimizers=_UNFIT_OPTIMISERS,
    )
    try:
        try:
            session = start(str(path))
            ends = [*session.get_inputs(), *session.get_outputs()]
            if all(end.type != "tensor(bfloat16)" for end in ends):
                return session
        except Exception:  # from version 1.24 on, it may refuse to follow a link to weights
            if all(file == file.resolve() for file in model_files(path)[1:]):
                raise
        graph, folder = without_links(path)
        options.add_session_config_entry(_WEIGHTS_FOLDER, folder)
        return start(with_float32_ends(graph))
    except Exception as error:  # onnxruntime's errors have no base class of their own
        raise UsageError(f"onnxruntime cannot load {path} as an ONNX model: {error}") from error


def _describe(nodes: list[Any]) -> str:
    return listing([f"{node.name!r} ({node.type}, shape {node.shape})" for node in nodes]) or "none"


def _input_shape(path: Path, inputs: list[Any]) -> list[Any]:
    """Of the only input, or of the table whose columns the inputs are."""
    columns = len(inputs) > 1 and all(node.shape[1:] == [1] for node in inputs)
    if columns and (others := [node for node in inputs if node.type not in _REAL_TYPES]):
        raise UsageError(
            f"{path} has columns that are not floating-point: {_describe(others)}. Export it from "
            "a data frame of floats, or fix those columns in a Python function (file.py:name)."
        )
    if columns:
        return [inputs[0].shape[0], len(inputs)]
    if len(inputs) != 1 or inputs[0].type not in _REAL_TYPES or len(inputs[0].shape) > 3:
        raise UsageError(
            f"{path} does not map vectors to numbers: it must have one floating-point input of "
            "shape (batch, dim), (batch, sequence, dim) or (dim,), or one of shape (batch, 1) for "
            f"each column, and has {_describe(inputs)}. Wrap it in a Python function, and give "
            "that as file.py:name."
        )
    return inputs[0].shape or [None, None]  # a model that declares no shape has an empty one


@dataclass(frozen=True)
class OnnxModel:
    """What feeding a model takes. Its session stays behind when this travels to a worker."""

    file: PinnedFile
    inputs: dict[str, str]  # names and dtypes: of the only one, or of the columns
    dim: int
    axes: Axes  # of the input, before dim

    @classmethod
    def open(cls, path: str, dim: int | None) -> "OnnxModel":
        file = PinnedFile.at(path, model_files)
        inputs = file.loaded(_start_session).get_inputs()
        # A free axis is a name or None.
        shape = _input_shape(file.path, inputs)
        *axes, size = (n if isinstance(n, int) and n > 0 else None for n in shape)
        dtypes = {node.name: _REAL_TYPES[node.type] for node in inputs}
        return cls(file, dtypes, agreed_dim(str(file.path), size, dim), tuple(axes))

    @property
    def column_names(self) -> list[str] | None:
        return list(self.inputs) if len(self.inputs) > 1 else None

    def run(self, output_name: str, tensor: Array) -> Array:
        parts = zip(self.inputs.items(), np.split(tensor, len(self.inputs), -1), strict=True)
        feed = {name: np.ascontiguousarray(part, dtype) for (name, dtype), part in parts}
        values = self.file.loaded(_start_session).run([output_name], feed)[0]
        if isinstance(values, list):
            return np.array([list(row.values()) for row in values], "float32")
        return values

    def outputs(self) -> dict[str, Batching]:
        """Those that hold real numbers for a point, by trial: declared shapes are often wrong.
        One that pools the batch, as a loss does, counts only if there is no other."""
        nodes = self.file.loaded(_start_session).get_outputs()
        tensors = [node.name for node in nodes if node.type in _REAL_TYPES]
        found = {}
        for name in tensors or [node.name for node in nodes if node.type in _MAP_TYPES]:
            try:
                batching = choose_batching(partial(self.run, name), self.dim, [self.axes])
            except TargetError as error:
                raise TargetError(f"{self.file.path} {error}") from error
            if batching.width:
                found[name] = batching
        if not found:
            raise UsageError(
                f"{self.file.path} does not map vectors to numbers: no output has floating-point "
                f"values. It has {_describe(nodes)}."
            )
        return {name: batching for name, batching in found.items() if not batching.pooled} or found

    def function(self, output: str | None) -> "OnnxFunction":
        """A whole tensor, if it is named or the only one, or else one entry."""
        outputs = self.outputs()
        widths = {name: batching.width for name, batching in outputs.items()}
        whole = next(iter(widths)) if output is None and len(widths) == 1 else output
        position = output is not None and output.isdecimal() and int(output) < sum(widths.values())
        if whole in widths and widths[whole] > 1 and not position:
            return OnnxFunction(self, whole, outputs[whole])
        entries = [(name, j) for name, width in widths.items() for j in range(width)]
        labels = [name if widths[name] == 1 else f"{name}[{j}]" for name, j in entries]
        tensors = [name for name, width in widths.items() if width > 1]
        name, column = entries[choose_output(str(self.file.path), labels, output, tensors)]
        return OnnxFunction(self, name, outputs[name], column)

    def vector(self) -> "OnnxFunction":
        """The output that holds a gradient."""
        outputs = self.outputs()
        names = [name for name, batching in outputs.items() if batching.width == self.dim]
        if len(names) != 1:
            raise UsageError(
                f"As a gradient, {self.file.path} must have exactly one output of {self.dim} "
                f"numbers for each point, and has {len(names)}."
            )
        return OnnxFunction(self, names[0], outputs[names[0]])


@dataclass(frozen=True)
class OnnxFunction:
    model: OnnxModel
    output_name: str
    batching: Batching
    column: int | None = None  # None: all

    def __call__(self, x: Array) -> Array:
        """(n, d) -> (n,) or (n, p); one point (d,) works too."""
        values = self.batching.values(partial(self.model.run, self.output_name), np.atleast_2d(x))
        values = values if self.column is None else values[:, self.column]
        return values if np.ndim(x) == 2 else values[0]
