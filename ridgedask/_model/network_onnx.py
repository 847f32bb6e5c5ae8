"""A network of one hidden layer as an ONNX graph."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ridgedask._errors import RidgeDaskError

if TYPE_CHECKING:
    from ridgedask._model.network import RecoveredNetwork

# Old enough for any runtime in use; the onnx package's own defaults can be ahead of all of them.
_OPSET, _IR_VERSION = 13, 7


def serialize(network: "RecoveredNetwork", dtype: np.dtype) -> bytes:
    """The model with input "x" of shape (batch, dim) and output "y" of shape (batch,)."""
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

    def activate(u: str) -> str:
        match network.activation:
            case "tanh":
                return op("Tanh", u)
            case "logistic":
                return op("Sigmoid", u)
            case "silu":
                return op("Mul", u, op("Sigmoid", u))
            case "softplus":  # onnxruntime has no Softplus in float64
                decay = op("Exp", op("Neg", op("Abs", u)))
                return op("Add", op("Relu", u), op("Log", op("Add", decay, constant("one", 1))))
        # GELU. onnxruntime has no Erf in float64 either, so that one step is in float32.
        narrow = op("Cast", op("Mul", u, constant("root_half", 0.5**0.5)), to=TensorProto.FLOAT)
        erf = op("Cast", op("Erf", narrow), to=element)
        return op("Mul", op("Mul", u, constant("half", 0.5)), op("Add", erf, constant("one", 1)))

    def dot(rows: str, name: str, vector: ArrayLike) -> str:
        return op("MatMul", rows, constant(name, vector))

    y = op("Add", dot("x", "linear", network.linear), constant("offset", network.offset))
    if len(network.outer):
        weights, biases = constant("weights", network.weights), constant("biases", network.biases)
        hidden = activate(op("Gemm", "x", weights, biases, transB=1))
        y = op("Add", y, dot(hidden, "outer", network.outer))
    nodes[-1].output[0] = "y"
    graph = helper.make_graph(
        nodes,
        "recovered_network",
        [helper.make_tensor_value_info("x", element, ["batch", len(network.linear)])],
        [helper.make_tensor_value_info("y", element, ["batch"])],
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
