"""Records: small named results, as a Zarr group of arrays with the rest in its attributes."""

from pathlib import Path
from typing import Any

import numpy as np
import zarr

from ridgedask._errors import DamagedChunkError
from ridgedask._store.blocks import Blocks, writing

Fields = dict[str, Any]


def read_attributes(path: Path) -> Fields:
    """The attributes of the group or array at ``path``; nothing if there is none."""
    if not (path / "zarr.json").is_file():
        return {}
    try:
        return dict(zarr.open(path, mode="r", zarr_format=3).attrs)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedChunkError(f"{path / 'zarr.json'} is damaged: {error}") from error


def write_record(path: Path, fields: Fields) -> None:
    """Arrays first and attributes last, so that a record is either whole or absent."""
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    rest = {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in fields.items()
        if name not in arrays
    }
    with writing(path):
        (path / "zarr.json").unlink(missing_ok=True)
        for name, values in arrays.items():
            blocks = Blocks.create(path / name, values.shape, values.shape)
            for index in blocks.indices():
                blocks.write(index, values)
        zarr.open_group(path, mode="a", attributes={"arrays": list(arrays), "fields": rest})


def read_record(path: Path) -> Fields | None:
    attributes = read_attributes(path)
    if "arrays" not in attributes:
        return None
    arrays = {name: Blocks.open(path / name).read() for name in attributes["arrays"]}
    return attributes["fields"] | arrays
