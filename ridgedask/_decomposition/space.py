"""A space of matrices as the steps hand it on: samples in the store, and their PCA."""

from dataclasses import dataclass

import numpy as np

from ridgedask._decomposition.matrix_space import MatrixSpace
from ridgedask._linalg import Array, packing
from ridgedask._runtime.resident import Resident
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest, tag
from ridgedask._store.matrices import Matrices

# For the whole matrices that a task works on at once.
MATRIX_BYTES = 128 * 2**20


@dataclass(frozen=True)
class Space:
    """Small enough to send to every worker."""

    name: str
    y: Matrices  # the samples, or the basis U itself, in one part
    resident: Resident  # the same, as tasks pass over it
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
        return MatrixSpace(self.k, self.resident.open(), self.transform)

    def random_coefficients(self, *streams: np.random.Generator, n: int = 1) -> Array:
        """(m, n for each stream) Gaussian coefficients. They are drawn among the samples, and so
        give the same matrices whatever signs and rotations the SVD chose for V."""
        size = self.rank if self.right is None else len(self.right)
        draws = np.hstack([rng.standard_normal((size, n)) for rng in streams])
        return draws if self.right is None else self.right.T @ draws

    def coefficients(self, run: Run, matrices: Array) -> Array:
        """(n, k, k) -> (m, n), with the pass over the samples shared among the workers."""
        return self._shared(run).coefficients(packing.pack(matrices))

    def elements(self, run: Run, coefficients: Array) -> Array:
        """(m, n) -> (n, k, k), likewise."""
        return packing.unpack(self._shared(run).elements(coefficients), self.k)

    def _shared(self, run: Run) -> MatrixSpace:
        return MatrixSpace(self.k, self.resident.shared(run), self.transform)
