"""Zarr arrays whose chunks are written once, by one task each, and checked when read.

No stored value is NaN, and NaN is the fill value, so a missing chunk cannot pass for data. A
CRC-32C on each chunk catches a damaged one.
"""

import itertools
import math
import shutil
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from ridgedask._errors import DamagedChunkError, RidgeDaskError
from ridgedask._linalg import Array
from ridgedask._store.metadata import (
    array_metadata,
    read_attributes,
    require_shared,
    write_metadata,
    writing,
)

Index = tuple[int, ...]

# Spares Zarr a comparison of every chunk with the fill value.
_WRITE_ALL: Any = {"write_empty_chunks": True}

_COUNTING, _bytes_read = threading.Lock(), 0


def bytes_read() -> int:
    """What this process has read of chunks so far. A mapped chunk counts on every pass."""
    return _bytes_read


def _count(n_bytes: int) -> None:
    global _bytes_read
    with _COUNTING:
        _bytes_read += n_bytes


def _opened(path: Path, writable: bool) -> Any:
    file = path / "zarr.json"
    if not file.is_file():
        raise DamagedChunkError(f"{file} is missing.")
    read_attributes(path)  # checks the whole file
    try:
        array = zarr.open_array(path, mode="r+" if writable else "r", zarr_format=3)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedChunkError(f"{file} is damaged: {error}") from error
    return array.with_config(_WRITE_ALL) if writable else array


@dataclass(frozen=True)
class Blocks:
    """A light handle that travels to workers, which open the array themselves."""

    path: Path
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: str

    @classmethod
    def create(
        cls,
        path: Path,
        shape: tuple[int, ...],
        chunks: tuple[int, ...],
        dtype: str = "float64",
        attributes: dict[str, Any] | None = None,
    ) -> Self:
        shape, chunks = tuple(map(int, shape)), tuple(max(1, int(n)) for n in chunks)
        node = array_metadata(
            shape=shape, chunks=chunks, dtype=dtype, fill_value=np.nan, compressors=Crc32cCodec()
        )
        with writing(path):
            if path.exists():
                shutil.rmtree(path)
        write_metadata(path / "zarr.json", node, attributes or {})
        return cls(path, shape, chunks, np.dtype(dtype).name)

    @classmethod
    def open(cls, path: Path, writable: bool = False) -> Self:
        array = _opened(path, writable)
        blocks = cls(path, array.shape, array.chunks, array.dtype.name)
        vars(blocks)["_array"] = array
        return blocks

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.shape, self.chunks, self.dtype)

    @cached_property
    def _array(self) -> Any:
        require_shared(self.path)
        return _opened(self.path, writable=True)

    @property
    def attributes(self) -> dict[str, Any]:
        return dict(self._array.attrs)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def indices(self) -> list[Index]:
        return list(itertools.product(*self._spans(())))

    def region(self, index: Index) -> tuple[slice, ...]:
        return tuple(
            slice(i * size, min((i + 1) * size, n))
            for i, size, n in zip(index, self.chunks, self.shape, strict=True)
        )

    def share(self, total: int, index: Index) -> int:
        """That chunk's part of ``total``, by its entries."""
        entries = math.prod(part.stop - part.start for part in self.region(index))
        return total * entries // math.prod(self.shape)

    def bands(self) -> list[slice]:
        """The rows of each row of chunks."""
        return [self.region(index)[0] for index in self.indices() if not any(index[1:])]

    def __setitem__(self, region: tuple[slice, ...], values: Array) -> None:
        """Of whole chunks."""
        if not np.isfinite(values).all():
            raise RidgeDaskError(
                f"A block of {self.path.name} overflowed {self.dtype}. Scale f so that its values "
                "are nearer to 1."
            )
        self._write(region, values)

    def write(self, index: Index, values: Array) -> None:
        self._write(self.region(index), values)

    def _write(self, region: tuple[slice, ...], values: Array) -> None:
        array = self._array
        with writing(self.path):
            array[region] = values

    def read(self, *region: slice) -> Array:
        """The whole array, or a region of it, as float64."""
        array = self._array
        try:
            values = array[region or ...]
        except (ValueError, OSError) as error:
            raise self._fault(region, f"is damaged ({error})") from error
        n_chunks = math.prod(map(len, self._spans(region)))  # Zarr reads whole ones
        _count(n_chunks * math.prod(self.chunks) * values.itemsize)
        one_a_chunk = (
            [*range(0, n, size), n - 1] for n, size in zip(values.shape, self.chunks, strict=True)
        )
        if values.size and np.isnan(values[np.ix_(*one_a_chunk)]).any():
            raise self._fault(region, "is missing")
        return values.astype(float, copy=False)

    def _file(self, index: Index) -> Path:
        return self.path / self._array.metadata.encode_chunk_key(index)

    def _spans(self, region: tuple[slice, ...]) -> list[range]:
        """The chunks that a region touches, along each axis."""
        spans = []
        for part, n, size in itertools.zip_longest(region, self.shape, self.chunks):
            start, stop, _ = (part or slice(None)).indices(n)
            spans.append(range(start // size, -(-stop // size)))
        return spans

    def _fault(self, region: tuple[slice, ...], problem: str) -> DamagedChunkError:
        """The error of the region's first bad chunk, which names its file."""
        *earlier, last = itertools.product(*self._spans(region))
        for index in [*earlier, last] if earlier else []:
            try:
                self.read(*self.region(index))
            except DamagedChunkError as error:
                return error
        return DamagedChunkError(f"A chunk of {self.path.name}, {self._file(last)}, {problem}.")

    def band_reader(self) -> Callable[[slice], Array]:
        """Reads the rows of one chunk at a time, for a task that passes over a matrix many times.

        Zarr copies and checks a chunk on every read, which takes longer than a product with a few
        dozen vectors. So a band is checked once, and from then on its file is mapped, read-only.
        """
        checked: set[int] = set()

        def read(rows: slice) -> Array:
            if rows.start not in checked or self.chunks[1] != self.shape[1]:
                band = self.read(rows)
                checked.add(rows.start)
                return band
            file = self._file((rows.start // self.chunks[0], 0))
            shape = (rows.stop - rows.start, self.shape[1])
            _count(math.prod(shape) * np.dtype(self.dtype).itemsize)
            try:
                return np.asarray(np.memmap(file, self.dtype, "r", shape=shape), float)
            except (ValueError, OSError) as error:
                raise self._fault((rows,), f"is damaged ({error})") from error

        return read

    def is_intact(self, index: Index) -> bool:
        try:
            self.read(*self.region(index))
        except DamagedChunkError:
            return False
        return True
