"""Small named results: arrays, and plain values that go into Zarr's attributes.

An outcome, which people read, is a group with an array for each field. A memo, which only a
resumed run reads, is one flat array, because every array costs milliseconds to create.
"""

import math
from pathlib import Path

import numpy as np

from ridgedask._linalg import Array
from ridgedask._store.blocks import Blocks
from ridgedask._store.metadata import Fields, read_attributes, write_group, writing


def _split(fields: Fields) -> tuple[dict[str, Array], Fields]:
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    rest = {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in fields.items()
        if name not in arrays
    }
    return arrays, rest


def _write_whole(
    path: Path, values: Array, attributes: Fields | None = None, dtype: str = "float64"
) -> None:
    blocks = Blocks.create(path, values.shape, values.shape, dtype, attributes)
    for index in blocks.indices():
        blocks.write(index, values)


def write_memo(path: Path, fields: Fields, inputs: str) -> None:
    arrays, rest = _split(fields)
    shapes = [[name, values.shape] for name, values in arrays.items()]
    dtype = "float32" if {a.dtype.name for a in arrays.values()} == {"float32"} else "float64"
    flat = np.concatenate([[], *(values.ravel() for values in arrays.values())], dtype=dtype)
    _write_whole(path, flat, {"shapes": shapes, "fields": rest, "inputs": inputs}, dtype)


def read_memo(blocks: Blocks) -> Fields:
    """Raises DamagedChunkError unless the memo is whole."""
    fields, flat = dict(blocks.attributes["fields"]), blocks.read()
    for name, shape in blocks.attributes["shapes"]:
        values, flat = np.split(flat, [math.prod(shape)])
        fields[name] = values.reshape(shape)
    return fields


def write_record(path: Path, fields: Fields) -> None:
    """Arrays first and attributes last, so that a record is either whole or absent."""
    arrays, rest = _split(fields)
    with writing(path):
        (path / "zarr.json").unlink(missing_ok=True)
        for name, values in arrays.items():
            _write_whole(path / name, values)
        write_group(path, {"arrays": list(arrays), "fields": rest})


def read_record(path: Path) -> Fields | None:
    attributes = read_attributes(path)
    if "arrays" not in attributes:
        return None
    arrays = {name: Blocks.open(path / name).read() for name in attributes["arrays"]}
    return attributes["fields"] | arrays
