"""The files of an ONNX model: its graph, and the weights that it keeps beside that."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ridgedask._errors import UsageError
from ridgedask._targets.loading import import_extra

_KEY = "location"


def _locations(message: Any) -> Iterator[Any]:
    """The entries that name a file. Tensors also sit in attributes, subgraphs and functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        if message.data_location == message.EXTERNAL:
            yield from (entry for entry in message.external_data if entry.key == _KEY)
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _locations(part)


def _weight_names(path: Path) -> list[str]:
    content = path.read_bytes()
    if _KEY.encode() not in content:  # spares parsing a graph that holds all its weights
        return []
    onnx = import_extra("onnx", "onnx")
    try:
        names = sorted({entry.value for entry in _locations(onnx.load_model_from_string(content))})
    except Exception as error:  # protobuf's own
        raise UsageError(f"{path} cannot be read as an ONNX model: {error}") from error
    for name in names:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise UsageError(
                f"{path} keeps weights in {name!r}, outside its folder. Export it again."
            )
    return names


def model_files(path: Path) -> list[Path]:
    """The path to load, and then the files of weights.

    Links are followed only until the weights lie beside the graph: in a model hub's cache both
    are links, to blobs with other names.
    """
    names = _weight_names(path)
    while True:
        path = path.parent.resolve() / path.name
        weights = [path.parent / name for name in names]
        if not (missing := [file for file in weights if not file.is_file()]):
            return [path, *weights]
        if not path.is_symlink():
            raise UsageError(f"{path} keeps weights in {missing[0]}, and there is no such file.")
        path = path.parent / path.readlink()


def without_links(path: Path) -> tuple[bytes, str]:
    """The graph, naming its weights where they really lie, and the folder above them all."""
    model = import_extra("onnx", "onnx").load_model_from_string(path.read_bytes())
    entries = list(_locations(model))
    files = [(path.parent / entry.value).resolve() for entry in entries]
    folder = os.path.commonpath([file.parent for file in files] or [path.parent])
    for entry, file in zip(entries, files, strict=True):
        entry.value = file.relative_to(folder).as_posix()
    return model.SerializeToString(), folder


def with_float32_ends(graph: bytes) -> bytes:
    """With casts at its inputs and outputs of bfloat16, which NumPy cannot hand to onnxruntime."""
    onnx = import_extra("onnx", "onnx")
    model, kinds = onnx.load_model_from_string(graph), onnx.TensorProto
    nodes, weights = model.graph.node, {tensor.name for tensor in model.graph.initializer}
    inputs = [end for end in model.graph.input if end.name not in weights]
    for i, end in enumerate([*inputs, *model.graph.output]):
        if end.type.tensor_type.elem_type != kinds.BFLOAT16:
            continue
        end.type.tensor_type.elem_type, inner = kinds.FLOAT, f"{end.name} in bfloat16"
        for names in (names for node in nodes for names in (node.input, node.output)):
            names[:] = [inner if name == end.name else name for name in names]
        if i < len(inputs):
            nodes.insert(0, onnx.helper.make_node("Cast", [end.name], [inner], to=kinds.BFLOAT16))
        else:
            nodes.append(onnx.helper.make_node("Cast", [inner], [end.name], to=kinds.FLOAT))
    return model.SerializeToString()
