"""A space of matrices as the steps hand it on: samples in the store, and their PCA."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ridgedask._decomposition.matrix_space import MatrixSpace
from ridgedask._linalg import Array, packing
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest, tag
from ridgedask._store.matrices import Block, Matrices

# A basis this small is read once by a task and then held.
_HELD_BYTES = 32 * 2**20
# For the whole matrices that a task works on at once.
MATRIX_BYTES = 128 * 2**20


@dataclass(frozen=True)
class Space:
    """Small enough to send to every worker; tasks stream the samples from the store."""

    name: str
    y: Matrices  # the samples, or the basis U itself, in one part
    transform: Array | None  # V Σ⁻¹, (n, m); None if ``y`` holds U
    right: Array | None  # V, (n, m); None if no SVD made the basis
    error: float  # about the sine of the angle to the true space

    @property
    def k(self) -> int:
        return self.y.k

    @property
    def rank(self) -> int:
        return self.y.shape[1] if self.right is None else self.right.shape[1]

    @property
    def label(self) -> str:
        return self.name if self.right is None else f"{self.name}-{digest(self.right)}"

    @property
    def tag(self) -> str:
        """Coefficients refer to this V, whose signs may differ if the PCA has to be repeated."""
        return tag(self.y.tag, self.right)

    @property
    def matrices_held(self) -> int:
        return max(1, MATRIX_BYTES // (16 * self.y.shape[0]))

    def open(self) -> MatrixSpace:
        """The space for use inside a task."""
        (blocks,), width = self.y.parts, self.y.shape[0] // self.k
        read = blocks.band_reader()

        def bands() -> Iterator[tuple[range, Array]]:
            for rows in blocks.bands():
                yield range(rows.start // width, rows.stop // width), read(rows)

        space = MatrixSpace(self.k, bands, self.transform)
        if blocks.nbytes <= _HELD_BYTES:
            held = list(bands())
            return replace(space, bands=lambda: held)
        return space

    def random_coefficients(self, *streams: np.random.Generator, n: int = 1) -> Array:
        """(m, n for each stream) Gaussian coefficients. They are drawn among the samples, and so
        give the same matrices whatever signs and rotations the SVD chose for V."""
        size = self.rank if self.right is None else len(self.right)
        draws = np.hstack([rng.standard_normal((size, n)) for rng in streams])
        return draws if self.right is None else self.right.T @ draws

    def coefficients(self, run: Run, matrices: Array) -> Array:
        """(n, k, k) -> (m, n), with the pass over the samples shared among the workers."""
        packed, shape = packing.pack(matrices), (self.y.shape[1], len(matrices))

        def share(block: Block) -> Array:
            return np.sum([band.T @ packed[rows] for rows, band in block], axis=0)

        shares = self.y.mapped(run.journal.label, share, shape, self._bands(run))
        (products,) = run.compute(shares.reshape(-1, *shape).sum(axis=0))
        return products if self.transform is None else self.transform.T @ products

    def elements(self, run: Run, coefficients: Array) -> Array:
        """(m, n) -> (n, k, k), likewise."""
        mix = coefficients if self.transform is None else self.transform @ coefficients

        def share(block: Block) -> Array:
            return np.vstack([band @ mix for _, band in block])

        packed = self.y.mapped(run.journal.label, share, (0, mix.shape[1]), self._bands(run))
        return packing.unpack(run.compute(packed)[0], self.k)

    def _bands(self, run: Run) -> int:
        return -(-len(self.y.parts[0].bands()) // run.scheduler.capacity().slots)
