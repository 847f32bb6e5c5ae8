"""The seam between sampling and decomposition: a stack of matrices, as a Dask array in Zarr."""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import dask
import dask.array as da
import numpy as np

from ridgedask._linalg import Array
from ridgedask._linalg.blocked import side_by_side
from ridgedask._store.blocks import Blocks, Index

Block = Iterator[tuple[slice, Array]]  # its chunks, and the rows of Y that each holds


@dataclass(frozen=True)
class Matrices:
    """Y, with a matrix in each column. A light handle that travels to workers.

    A matrix has k rows of equal length, one after another, and a chunk cuts none of them.
    Symmetric matrices have the half rows of `packing`.
    """

    k: int
    parts: tuple[Blocks, ...]  # side by side, so that more samples join those that are paid for

    @property
    def shape(self) -> tuple[int, int]:
        return self.parts[0].shape[0], sum(part.shape[1] for part in self.parts)

    @property
    def tag(self) -> str:
        """What the matrices depend on, for the steps that depend on them."""
        return " ".join(f"{part.path.name}:{part.attributes.get('inputs')}" for part in self.parts)

    def read(self, rows: slice = slice(None)) -> Array:
        return side_by_side(*(part.read(rows) for part in self.parts))

    def columns(self, columns: slice) -> Array:
        pieces, left = [], 0
        for part in self.parts:
            start, stop = max(0, columns.start - left), min(part.shape[1], columns.stop - left)
            if start < stop:
                pieces.append(part.read(slice(None), slice(start, stop)))
            left += part.shape[1]
        return side_by_side(*pieces)

    def array(self, label: str) -> da.Array:
        """Y itself. Its tasks are named ``label``."""
        return self.mapped(label, lambda block: next(block)[1], (0, self.shape[1]))

    def mapped(
        self, label: str, function: Callable[[Block], Array], shape: tuple[int, int], bands: int = 1
    ) -> da.Array:
        """``function`` of each block of ``bands`` chunks, which it gets one at a time. It returns
        an array of ``shape``, where 0 stands for as many rows as it got."""
        every = self.parts[0].bands()
        blocks = [every[i : i + bands] for i in range(0, len(every), bands)]
        heights = tuple(shape[0] or block[-1].stop - block[0].start for block in blocks)

        def task(apply: Callable[[Block], Array], block_id: Index) -> Array:
            return apply((rows, self.read(rows)) for rows in blocks[block_id[0]])

        name, meta = f"{label}-{uuid.uuid4().hex}", np.empty((0, 0))
        with dask.annotate(stage=label):  # keeps Dask from fusing these under another name
            shared = dask.delayed(function, name=f"inputs-{name}", traverse=False)
            return da.map_blocks(task, shared, chunks=(heights, shape[1:]), meta=meta, name=name)
