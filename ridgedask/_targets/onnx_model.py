"""An ONNX file as a function of points, run by onnxruntime."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ridgedask._errors import TargetError, UsageError
from ridgedask._linalg import Array
from ridgedask._targets.loading import PinnedFile, agreed_dim, choose_output, import_extra, listing

_REAL_TYPES = {
    "tensor(float16)": "float16",
    "tensor(float)": "float32",
    "tensor(double)": "float64",
}
# Rows of the trial batch. With more than one, an output that pools the batch gives itself away.
_TRIAL_ROWS = 7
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


@dataclass(frozen=True)
class OnnxModel:
    """What feeding a model takes. Its session stays behind when this travels to a worker."""

    file: PinnedFile
    input_name: str
    dtype: str
    dim: int
    batch: int | None  # rows that each run must have; None: any number
    flat: bool  # the input is one vector, with no batch axis

    @classmethod
    def open(cls, path: str, dim: int | None) -> "OnnxModel":
        file = PinnedFile.at(path)
        inputs = file.loaded(_start_session).get_inputs()
        if len(inputs) != 1 or inputs[0].type not in _REAL_TYPES or len(inputs[0].shape) > 2:
            raise UsageError(
                f"{file.path} does not map vectors to numbers: it must have one floating-point "
                f"input of shape (batch, dim) or (dim,), and has {_describe(inputs)}. Wrap it in "
                "a Python function, and give that as file.py:name."
            )
        node = inputs[0]
        # A free axis is a name or None, and a model that declares no shape has an empty one.
        sizes = [n if isinstance(n, int) and n > 0 else None for n in node.shape or [None, None]]
        flat = len(sizes) == 1
        dim = agreed_dim(str(file.path), sizes[-1], dim)
        return cls(file, node.name, _REAL_TYPES[node.type], dim, 1 if flat else sizes[0], flat)

    def run(self, output_name: str, rows: Array) -> Array:
        session = self.file.loaded(_start_session)
        return session.run([output_name], {self.input_name: rows[0] if self.flat else rows})[0]

    def widths(self) -> dict[str, int]:
        """How many real numbers each output holds for a point. Declared shapes are often wrong."""
        nodes = self.file.loaded(_start_session).get_outputs()
        n, widths = self.batch or _TRIAL_ROWS, {}
        for name in (node.name for node in nodes if node.type in _REAL_TYPES):
            try:
                shape = self.run(name, np.zeros((n, self.dim), self.dtype)).shape
            except Exception as error:
                raise TargetError(
                    f"{self.file.path} fails on a batch of shape ({n}, {self.dim}): {error}"
                ) from error
            if (n == 1 or shape[:1] == (n,)) and math.prod(shape):
                widths[name] = math.prod(shape) // n
        if not widths:
            raise UsageError(
                f"{self.file.path} does not map vectors to numbers: no output has floating-point "
                f"values for each row of the input. It has {_describe(nodes)}."
            )
        return widths

    def scalar(self, output: str | None) -> "OnnxFunction":
        widths = self.widths()
        entries = [(name, j) for name, width in widths.items() for j in range(width)]
        labels = [name if widths[name] == 1 else f"{name}[{j}]" for name, j in entries]
        return OnnxFunction(self, *entries[choose_output(str(self.file.path), labels, output)])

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
        """(n, d) -> (n,) or (n, d); one point (d,) works too."""
        points = np.atleast_2d(x).astype(self.model.dtype)
        n, size = len(points), self.model.batch or len(points)
        # A fixed batch is filled up with copies of the last point, which is inside the domain.
        points = np.pad(points, ((0, -n % size), (0, 0)), mode="edge")
        parts = [
            self.model.run(self.output_name, rows).reshape(size, -1)[:, self.columns]
            for rows in points.reshape(-1, size, self.model.dim)
        ]
        values = np.concatenate(parts)[:n]
        return values if np.ndim(x) == 2 else values[0]
