"""A network of one hidden layer as an ONNX graph."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from ridgedask._errors import RidgeDaskError
from ridgedask._model.activations import GELU_CUBIC, GELU_LINEAR

if TYPE_CHECKING:
    from ridgedask._model.network import RecoveredNetwork

# Old enough for any runtime in use; the onnx package's own defaults can be ahead of all of them.
_OPSET, _IR_VERSION = 13, 7
# The table of Φ for GELU in float64. Beyond its end Φ is within 1e-18 of 0 or 1, and with this many
# nodes in a unit the midpoint rule from the nearest node is right to 2e-11.
_TABLE_END, _TABLE_DENSITY = 9, 512


def serialize(
    network: "RecoveredNetwork", dtype: np.dtype, axes: tuple[str, ...] = ("batch",)
) -> bytes:
    """The model with input "x" of shape (*axes, dim) and output "y" of shape axes or (*axes, p)."""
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

    def op(kind: str, *inputs: str, **attributes: int) -> str:
        output = f"{kind.lower()}_{len(nodes)}"
        nodes.append(helper.make_node(kind, inputs, [output], **attributes))  # type: ignore[arg-type]
        return output

    def times(u: str, name: str, factor: float) -> str:
        return op("Mul", u, constant(name, factor))

    def normal_cdf(u: str) -> str:
        if dtype == np.float32:
            erf = op("Erf", times(u, "root_half", 0.5**0.5))
            return times(op("Add", erf, constant("one", 1)), "half", 0.5)
        # onnxruntime has no Erf in float64.
        last = _TABLE_END * _TABLE_DENSITY
        table = ndtr(np.arange(-last, last + 1) / _TABLE_DENSITY)
        u = op("Clip", u, constant("lowest", -_TABLE_END), constant("highest", _TABLE_END))
        steps = op("Round", times(u, "nodes_in_a_unit", _TABLE_DENSITY))
        index = op("Cast", op("Add", steps, constant("middle", last)), to=TensorProto.INT64)
        node = times(steps, "spacing", 1 / _TABLE_DENSITY)
        both = op("Add", u, node)
        bell = op("Exp", times(op("Mul", both, both), "minus_eighth", -1 / 8))
        area = op("Mul", op("Sub", u, node), times(bell, "peak", (2 * np.pi) ** -0.5))
        return op("Add", op("Gather", constant("normal_cdf", table), index), area)

    def activate(u: str) -> str:
        match network.activation:
            case "tanh":
                return op("Tanh", u)
            case "logistic":
                return op("Sigmoid", u)
            case "relu":
                return op("Relu", u)
            case "leaky_relu":  # LeakyRelu's slope would be rounded to float32
                return op("Max", u, times(u, "slope", network.slope or 0.0))
            case "gelu_tanh":
                square = times(op("Mul", u, u), "cubic", GELU_CUBIC)
                tanh = op("Tanh", op("Mul", u, op("Add", square, constant("slope", GELU_LINEAR))))
                return op("Mul", times(u, "half", 0.5), op("Add", tanh, constant("one", 1)))
            case "silu":
                return op("Mul", u, op("Sigmoid", u))
            case "softplus":  # onnxruntime has no Softplus in float64
                decay = op("Exp", op("Neg", op("Abs", u)))
                return op("Add", op("Relu", u), op("Log", op("Add", decay, constant("one", 1))))
        return op("Mul", u, normal_cdf(u))

    def affine(matrix: str, biases: str) -> str:
        rows = op("Transpose", constant(matrix, getattr(network, matrix)))
        return op("Add", op("MatMul", "x", rows), constant(biases, getattr(network, biases)))

    has_linear = network.linear.any() or not len(network.outer)
    y = affine("linear", "offset") if has_linear else constant("offset", network.offset)
    if len(network.outer):
        hidden = activate(affine("weights", "biases"))
        if network.multipliers is not None:
            hidden = op("Mul", hidden, affine("multipliers", "multiplier_biases"))
        y = op("Add", op("MatMul", hidden, constant("outer", network.outer)), y)
    if network.link != "identity":
        op({"softmax": "Softmax", "logistic": "Sigmoid"}[network.link], y)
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
