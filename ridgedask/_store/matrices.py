"""The seam between sampling and decomposition: a stack of matrices, as a Dask array in Zarr."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass

import dask
import dask.array as da
import numpy as np

from ridgedask._linalg import Array
from ridgedask._store.blocks import Blocks, Index


@dataclass(frozen=True)
class Matrices:
    """Y, with a matrix in each column. A light handle that travels to workers.

    A matrix has k rows of equal length, one after another, and a chunk holds whole ones.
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
        """Chunk by chunk, since Zarr would hold all of them twice."""
        start, stop, _ = rows.indices(self.shape[0])
        height, values = self.parts[0].chunks[0], np.empty((stop - start, self.shape[1]))
        for top in range(start, stop, height):
            pieces = [part.read(slice(top, min(top + height, stop))) for part in self.parts]
            np.concatenate(pieces, axis=1, out=values[top - start : top - start + height])
        return values

    def array(self, label: str, bands: int = 1) -> da.Array:
        """In blocks that are ``bands`` chunks tall."""
        return self.mapped(label, np.asarray, self.shape[1], bands)

    def mapped(
        self,
        label: str,
        function: Callable[[Array], Array],
        width: int,
        bands: int = 1,
        rows: int = 0,
    ) -> da.Array:
        """``function`` of each block, which gives ``rows`` rows or else as many as it got.

        The annotation keeps Dask from fusing these tasks under another name than ``label``.
        """
        height = bands * self.parts[0].chunks[0]
        (heights,) = da.core.normalize_chunks(height, self.shape[:1])

        def block(apply: Callable[[Array], Array], block_id: Index) -> Array:
            return apply(self.read(slice(block_id[0] * height, (block_id[0] + 1) * height)))

        chunks, name = (tuple(rows or n for n in heights), (width,)), f"{label}-{uuid.uuid4().hex}"
        with dask.annotate(stage=label):
            shared = dask.delayed(function, name=f"inputs-{name}", traverse=False)
            return da.map_blocks(block, shared, chunks=chunks, meta=np.empty((0, 0)), name=name)
