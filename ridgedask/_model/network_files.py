"""A network's members as a NumPy archive or as safetensors, and back."""

import io
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy

from ridgedask._errors import UsageError
from ridgedask._linalg import Array

if TYPE_CHECKING:
    from ridgedask._model.network import RecoveredNetwork


def _arrays(network: "RecoveredNetwork", dtype: np.dtype) -> dict[str, Array]:
    fields = network.to_fields().items()
    return {
        k: np.array(v, None if isinstance(v, str | bool) else dtype, order="C") for k, v in fields
    }


def as_archive(network: "RecoveredNetwork", dtype: np.dtype) -> bytes:
    np.savez(buffer := io.BytesIO(), **_arrays(network, dtype))  # type: ignore[arg-type]
    return buffer.getvalue()


def as_safetensors(network: "RecoveredNetwork", dtype: np.dtype) -> bytes:
    """Words go into its metadata."""
    arrays = _arrays(network, dtype)
    words = {name: str(arrays.pop(name)) for name in list(arrays) if arrays[name].dtype.kind == "U"}
    return safetensors.numpy.save(arrays, words)


def read_fields(path: Path) -> dict[str, Any]:
    words: dict[str, str] = {}
    try:
        if path.suffix.lower() == ".npz":
            with np.load(path) as archive:
                arrays = dict(archive)
        else:
            with safetensors.safe_open(path, "numpy") as file:
                arrays, words = {k: file.get_tensor(k) for k in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (
        OSError,
        ValueError,
        EOFError,
        zipfile.BadZipFile,
        safetensors.SafetensorError,
    ) as error:
        raise UsageError(f"Cannot read {path} as a saved network: {error}") from error
    return {k: v.astype(float) if v.ndim else v.item() for k, v in arrays.items()} | words
