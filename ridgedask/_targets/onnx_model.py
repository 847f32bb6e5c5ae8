"""An ONNX file as a function of points, run by onnxruntime."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ridgedask._errors import TargetError, UsageError
from ridgedask._linalg import Array
from ridgedask._targets.loading import PinnedFile, agreed_dim, choose_output, import_extra, listing
from ridgedask._targets.onnx_files import model_files

_REAL_TYPES = {
    "tensor(float16)": "float16",
    "tensor(float)": "float32",
    "tensor(double)": "float64",
}
# A classifier's probabilities from ZipMap: a dictionary for each row, in the order of the classes.
_MAP_TYPES = ("seq(map(int64,tensor(float)))", "seq(map(string,tensor(float)))")
# Rows of the trial batch. With more than one, an output that pools the batch gives itself away.
_TRIAL_ROWS = 7
# Two runs on one point differ by their rounding alone, and so agree in this share of their digits.
_AGREEING_DIGITS = 2 / 3
# Points in a sequence of free length, where the batch is fixed: enough for matrix products.
_PACKED_LENGTH = 128
_FATAL_ONLY = 4  # onnxruntime raises what it would log


def _start_session(path: Path) -> Any:
    # Official builds report usage to their maker unless this is set before they start.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # tasks are the parallelism
    options.log_severity_level = _FATAL_ONLY
    try:
        return runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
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
    batch: int | None  # rows that each run must have; None: any number
    flat: bool  # the input is one vector, with no batch axis
    sequence: int | None = None  # the length of the sequence axis, if there is one
    packed: bool = False  # each position holds a point of its own, and not a copy of the first

    @classmethod
    def open(cls, path: str, dim: int | None) -> "OnnxModel":
        file = PinnedFile.at(path, model_files)
        inputs = file.loaded(_start_session).get_inputs()
        # A free axis is a name or None.
        shape = _input_shape(file.path, inputs)
        sizes = [n if isinstance(n, int) and n > 0 else None for n in shape]
        flat = len(sizes) == 1
        dim = agreed_dim(str(file.path), sizes[-1], dim)
        dtypes = {node.name: _REAL_TYPES[node.type] for node in inputs}
        model = cls(file, dtypes, dim, 1 if flat else sizes[0], flat)
        return model._with_sequence(sizes[1]) if len(sizes) == 3 else model

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*self.inputs.values())

    @property
    def column_names(self) -> list[str] | None:
        return list(self.inputs) if len(self.inputs) > 1 else None

    def _with_sequence(self, length: int | None) -> "OnnxModel":
        """The quickest way to feed (batch, sequence, dim) in which no point disturbs another."""
        safe = replace(self, sequence=length or 1)
        packed = replace(
            self, sequence=length or (_PACKED_LENGTH if self.batch else 1), packed=True
        )
        names = list(safe.widths())
        for model in (packed, safe):
            if all(model._agrees_with(safe, name) for name in names):
                return model
        if (self.batch or 1) > 1:
            raise UsageError(
                f"{self.file.path} does not map vectors to numbers: its values at one point depend "
                f"on the others in its fixed batch of {self.batch}. Leave that axis free."
            )
        return replace(safe, batch=1)

    def _agrees_with(self, safe: "OnnxModel", name: str) -> bool:
        """Whether points have the same values in company as ``safe`` gives each one by itself."""
        n = self.run_size(_TRIAL_ROWS * (self.sequence or 1))
        points = np.random.default_rng(0).uniform(size=(n, self.dim)).astype(self.dtype)
        picked, copies = [0, n // 2, n - 1], safe.run_size(_TRIAL_ROWS)
        try:
            together = self.run(name, points).reshape(n, -1)[picked]
            runs = [safe.run(name, points[[i] * copies]) for i in picked]
            alone = np.array([values.reshape(copies, -1)[0] for values in runs])
        except Exception:  # whatever fails here is not a way to feed the model
            return False
        rounding = np.finfo(self.dtype).eps ** _AGREEING_DIGITS * np.abs(alone).max()
        # One number for each position looks like a vector while a point fills the sequence.
        return bool(np.all(np.abs(together - alone[:, : together.shape[1]]) <= rounding))

    def run_size(self, n: int) -> int:
        """The points in each run, if there are n in all."""
        in_a_row = self.sequence if self.sequence and self.packed else 1
        return (self.batch or -(-n // in_a_row)) * in_a_row

    def run(self, output_name: str, points: Array) -> Array:
        """The output for `run_size` points, without its sequence axis."""
        session, tensor = self.file.loaded(_start_session), points[0] if self.flat else points
        if self.sequence and self.packed:
            tensor = points.reshape(-1, self.sequence, self.dim)
        elif self.sequence:
            tensor = np.repeat(points[:, None], self.sequence, axis=1)
        parts = zip(self.inputs.items(), np.split(tensor, len(self.inputs), -1), strict=True)
        feed = {name: np.ascontiguousarray(part, dtype) for (name, dtype), part in parts}
        values = session.run([output_name], feed)[0]
        if isinstance(values, list):
            values = np.array([list(row.values()) for row in values], "float32")
        if self.packed:
            return values.reshape(len(points), -1)
        positions = self.sequence and values.ndim > 2 and values.shape[1] == self.sequence
        return values[:, 0] if positions else values

    def widths(self) -> dict[str, int]:
        """How many real numbers each output holds for a point. Declared shapes are often wrong."""
        nodes = self.file.loaded(_start_session).get_outputs()
        n, widths = self.run_size(_TRIAL_ROWS), {}
        tensors = [node.name for node in nodes if node.type in _REAL_TYPES]
        for name in tensors or [node.name for node in nodes if node.type in _MAP_TYPES]:
            try:
                shape = self.run(name, np.zeros((n, self.dim), self.dtype)).shape
            except Exception as error:
                raise TargetError(
                    f"{self.file.path} fails on a batch of shape ({n}, {self.dim}): {error}"
                ) from error
            stacked = shape[1:] == (1,) and shape[0] % n == 0  # as skl2onnx writes (n, p)
            if (n == 1 or shape[:1] == (n,) or stacked) and math.prod(shape):
                widths[name] = math.prod(shape) // n
        if not widths:
            raise UsageError(
                f"{self.file.path} does not map vectors to numbers: no output has floating-point "
                f"values for each row of the input. It has {_describe(nodes)}."
            )
        return widths

    def function(self, output: str | None) -> "OnnxFunction":
        """A whole tensor, if it is named or the only one, or else one entry."""
        widths = self.widths()
        whole = next(iter(widths)) if output is None and len(widths) == 1 else output
        position = output is not None and output.isdecimal() and int(output) < sum(widths.values())
        if whole in widths and widths[whole] > 1 and not position:
            return OnnxFunction(self, whole, slice(None))
        entries = [(name, j) for name, width in widths.items() for j in range(width)]
        labels = [name if widths[name] == 1 else f"{name}[{j}]" for name, j in entries]
        tensors = [name for name, width in widths.items() if width > 1]
        chosen = choose_output(str(self.file.path), labels, output, tensors)
        return OnnxFunction(self, *entries[chosen])

    def vector(self) -> "OnnxFunction":
        """The output that holds a gradient."""
        names = [name for name, width in self.widths().items() if width == self.dim]
        if len(names) != 1:
            raise UsageError(
                f"As a gradient, {self.file.path} must have exactly one output of {self.dim} "
                f"numbers for each point, and has {len(names)}."
            )
        return OnnxFunction(self, names[0], slice(None))


@dataclass(frozen=True)
class OnnxFunction:
    model: OnnxModel
    output_name: str
    columns: int | slice

    def __call__(self, x: Array) -> Array:
        """(n, d) -> (n,) or (n, p); one point (d,) works too."""
        points = np.atleast_2d(x).astype(self.model.dtype)
        n, size = len(points), self.model.run_size(len(points))
        # A fixed batch is filled up with copies of the last point, which is inside the domain.
        points = np.pad(points, ((0, -n % size), (0, 0)), mode="edge")
        parts = [
            self.model.run(self.output_name, rows).reshape(size, -1)[:, self.columns]
            for rows in points.reshape(-1, size, self.model.dim)
        ]
        values = np.concatenate(parts)[:n]
        return values if np.ndim(x) == 2 else values[0]
