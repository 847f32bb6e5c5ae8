"""The Hessian space as stages hand it on: packed samples in the store, and their PCA."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ridgedask._decomposition.matrix_space import MatrixSpace
from ridgedask._linalg import Array, packing
from ridgedask._runtime.run import Run
from ridgedask._store.blocks import Blocks

# A basis this small is read once by a task and then held.
_HELD_BYTES = 32 * 2**20
# For the whole matrices that a task works on at once.
MATRIX_BYTES = 128 * 2**20


def band_slices(blocks: Blocks) -> list[slice]:
    height = blocks.chunks[0]
    return [slice(i, min(i + height, blocks.shape[0])) for i in range(0, blocks.shape[0], height)]


def read_band(parts: Sequence[Blocks], rows: slice) -> Array:
    """Those rows of the arrays that stand side by side in ``parts``."""
    pieces = [part.read(rows) for part in parts]
    return pieces[0] if len(pieces) == 1 else np.hstack(pieces)


def split(items: list[slice], n_groups: int) -> list[list[slice]]:
    n_groups = max(1, min(n_groups, len(items)))
    edges = [group * len(items) // n_groups for group in range(n_groups + 1)]
    return [items[start:stop] for start, stop in pairwise(edges)]


@dataclass(frozen=True)
class HessianSpace:
    """Small enough to send to every worker; tasks stream the samples from the store."""

    k: int
    blocks: Blocks  # Y, or the basis U itself; chunks hold whole matrix rows
    transform: Array | None  # V Σ⁻¹, (n, m); None if ``blocks`` holds U
    right: Array  # V, (n, m)
    error: float  # about the sine of the angle to the true space

    @property
    def rank(self) -> int:
        return self.right.shape[1]

    @property
    def matrices_held(self) -> int:
        return max(1, MATRIX_BYTES // (16 * packing.packed_length(self.k)))

    def open(self, slices: list[slice] | None = None) -> MatrixSpace:
        """The space for use inside a task, or the share of it in some bands."""
        read, w = self.blocks.band_reader(), packing.width(self.k)

        def bands() -> Iterator[tuple[range, Array]]:
            for rows in slices or band_slices(self.blocks):
                yield range(rows.start // w, rows.stop // w), read(rows)

        space = MatrixSpace(self.k, bands, self.transform)
        if slices is None and self.blocks.nbytes <= _HELD_BYTES:
            held = list(bands())
            return replace(space, bands=lambda: held)
        return space

    def random_coefficients(self, rng: np.random.Generator, n: int) -> Array:
        """(m, n) Gaussian coefficients. They are drawn among the samples, and so give the same
        matrices whatever signs and rotations the SVD chose for V."""
        return self.right.T @ rng.standard_normal((len(self.right), n))

    def _shares(self, run: Run) -> list[list[slice]]:
        return split(band_slices(self.blocks), run.scheduler.capacity().slots)

    def coefficients(self, run: Run, matrices: Array) -> Array:
        """(n, k, k) -> (m, n), with the pass over the samples shared among the workers."""
        packed = packing.pack(matrices)
        shares = run.map(lambda share: self.open(share).coefficients(packed), self._shares(run))
        return np.sum(shares, axis=0)

    def elements(self, run: Run, coefficients: Array) -> Array:
        """(m, n) -> (n, k, k), likewise."""
        shares = run.map(lambda share: self.open(share).elements(coefficients), self._shares(run))
        return packing.unpack(np.concatenate(shares), self.k)
