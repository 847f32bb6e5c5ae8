"""A network of one hidden layer as an ONNX graph."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from ridgedask._errors import RidgeDaskError, UsageError
from ridgedask._model.activations import GELU_CUBIC, GELU_LINEAR, QUICK

if TYPE_CHECKING:
    from ridgedask._model.network import RecoveredNetwork
    from ridgedask._model.norms import Norm

# Old enough for any runtime in use; the onnx package's own defaults can be ahead of all of them.
_OPSET, _IR_VERSION = 13, 7
# The table of Φ for GELU in float64. Beyond its end Φ is within 1e-18 of 0 or 1, and with this many
# nodes in a unit the midpoint rule from the nearest node is right to 2e-11.
_TABLE_END, _TABLE_DENSITY = 9, 512
_LINKS = {"softmax": "Softmax", "log_softmax": "LogSoftmax", "logistic": "Sigmoid"}


def serialize(
    network: "RecoveredNetwork", dtype: np.dtype, axes: tuple[str, ...] = ("batch",)
) -> bytes:
    """The model with input "x" of shape (*axes, dim) and output "y" of shape axes or (*axes, p)."""
    if not isinstance(network.activation, str):
        raise UsageError(
            "ONNX cannot hold a Python function. Save as .npz, or name the activation."
        )
    try:
        from onnx import NodeProto, TensorProto, helper, numpy_helper
    except ImportError as error:
        raise RidgeDaskError(
            f"Saving as ONNX needs the package onnx, which cannot be imported ({error}). Install "
            "ridgedask with its extra [onnx], or run: pip install onnx"
        ) from error
    element = helper.np_dtype_to_tensor_dtype(dtype)
    nodes: list[NodeProto] = []
    constants: list[TensorProto] = []

    def constant(name: str, values: ArrayLike) -> str:
        constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def op(kind: str, *inputs: str, **attributes: object) -> str:
        output = f"{kind.lower()}_{len(nodes)}"
        nodes.append(helper.make_node(kind, inputs, [output], **attributes))  # type: ignore[arg-type]
        return output

    def number(value: float) -> str:
        return constant(f"number_{len(constants)}", value)

    def times(u: str, factor: float) -> str:
        return op("Mul", u, number(factor))

    def plus(u: str, term: float) -> str:
        return op("Add", u, number(term))

    def clip(u: str, lowest: float, highest: float) -> str:
        return op("Clip", u, number(lowest), number(highest))

    def normal_cdf(u: str) -> str:
        if dtype == np.float32:
            return times(plus(op("Erf", times(u, 0.5**0.5)), 1), 0.5)
        # onnxruntime has no Erf in float64.
        last = _TABLE_END * _TABLE_DENSITY
        table = ndtr(np.arange(-last, last + 1) / _TABLE_DENSITY)
        u = clip(u, -_TABLE_END, _TABLE_END)
        steps = op("Round", times(u, _TABLE_DENSITY))
        index = op("Cast", plus(steps, last), to=TensorProto.INT64)
        node = times(steps, 1 / _TABLE_DENSITY)
        both = op("Add", u, node)
        bell = op("Exp", times(op("Mul", both, both), -1 / 8))
        area = op("Mul", op("Sub", u, node), times(bell, (2 * np.pi) ** -0.5))
        return op("Add", op("Gather", constant("normal_cdf", table), index), area)

    def swish(u: str, rate: float) -> str:
        # Older runtimes fuse u·Sigmoid(u) into an operator that they lack in float64.
        return op("Div", u, plus(op("Exp", times(u, -rate)), 1))

    def gelu_tanh(u: str) -> str:
        inside = op("Mul", u, plus(times(op("Mul", u, u), GELU_CUBIC), GELU_LINEAR))
        return op("Mul", times(u, 0.5), plus(op("Tanh", inside), 1))

    def softplus(u: str) -> str:
        return op("Add", op("Relu", u), op("Log", plus(op("Exp", op("Neg", op("Abs", u))), 1)))

    def elu(u: str) -> str:
        return op("Add", op("Relu", u), plus(op("Exp", op("Min", u, number(0))), -1))

    # onnxruntime has no Softplus, Elu or HardSwish in float64, and rounds LeakyRelu's slope.
    activations: dict[object, Callable[[str], str]] = {
        "tanh": partial(op, "Tanh"),
        "logistic": partial(op, "Sigmoid"),
        "relu": partial(op, "Relu"),
        "relu2": lambda u: op("Mul", u, op("Relu", u)),
        "leaky_relu": lambda u: op("Max", u, times(u, network.slope or 0.0)),
        "gelu": lambda u: op("Mul", u, normal_cdf(u)),
        "gelu_tanh": gelu_tanh,
        "silu": partial(swish, rate=1.0),
        "quick_gelu": partial(swish, rate=QUICK),
        "hardswish": lambda u: op("Mul", u, clip(plus(times(u, 1 / 6), 0.5), 0, 1)),
        "softplus": softplus,
        "elu": elu,
    }

    def normalised(u: str, norm: "Norm") -> str:
        u = op("Sub", u, op("ReduceMean", u, axes=[-1])) if norm.kind == "layer" else u
        squares = op("ReduceMean", op("Mul", u, u), axes=[-1])
        u = op("Div", u, op("Sqrt", plus(squares, norm.epsilon or float(np.finfo(dtype).tiny))))
        if norm.gain is None or norm.bias is None:
            return u
        return op("Add", op("Mul", u, constant("gain", norm.gain)), constant("bias", norm.bias))

    z = normalised("x", network.norm_before) if network.norm_before else "x"

    def affine(matrix: str, biases: str) -> str:
        rows = op("Transpose", constant(matrix, getattr(network, matrix)))
        return op("Add", op("MatMul", z, rows), constant(biases, getattr(network, biases)))

    has_linear = network.linear.any() or not len(network.outer)
    y = affine("linear", "offset") if has_linear else constant("offset", network.offset)
    if len(network.outer):
        hidden = activations[network.activation](affine("weights", "biases"))
        if network.multipliers is not None:
            hidden = op("Mul", hidden, affine("multipliers", "multiplier_biases"))
        y = op("Add", op("MatMul", hidden, constant("outer", network.outer)), y)
    y = op("Add", y, "x") if network.skip else y
    y = normalised(y, network.norm_after) if network.norm_after else y
    if network.link != "identity":
        op(_LINKS[network.link], y)
    nodes[-1].output[0] = "y"
    graph = helper.make_graph(
        nodes,
        "recovered_network",
        [helper.make_tensor_value_info("x", element, [*axes, network.weights.shape[1]])],
        [helper.make_tensor_value_info("y", element, [*axes, *np.shape(network.offset)])],
        constants,
    )
    model = helper.make_model(
        graph,
        producer_name="ridgedask",
        doc_string=network.reason,
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    return model.SerializeToString()
