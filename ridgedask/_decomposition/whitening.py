"""The strategy for m ≤ k directions: whiten them by a positive definite matrix (FVD §8.3)."""

from dataclasses import dataclass, field, replace

from ridgedask._decomposition.definite import Definite, most_definite, whitening_matrix
from ridgedask._decomposition.matrix_space import MatrixSpace
from ridgedask._decomposition.rank_one import leading_vectors
from ridgedask._decomposition.space import Space
from ridgedask._decomposition.strategy import Ends, Starts, Strategy, complement
from ridgedask._linalg import Array
from ridgedask._linalg.joint_diagonalisation import diagonalise, pencil_start
from ridgedask._runtime.run import Run

# Each step is two passes over Y. The projection of the identity, the first step, usually does.
_MAX_STEPS = 15
# Enough for a joint diagonalisation to separate any two directions.
_PENCIL_MATRICES = 6


@dataclass(frozen=True)
class _Vectors:
    vectors: Array


@dataclass(frozen=True)
class Whitened(Strategy):
    definite: Definite = field(kw_only=True)
    whitening: Array | None = None  # (r, k)

    def first_starts(self, run: Run, name: str) -> Array:
        def compute() -> _Vectors:
            rng, space = run.rng("pencil starts"), self.space
            matrices = space.elements(run, space.random_coefficients(rng, n=_PENCIL_MATRICES))
            metric = self.definite.matrix if self.definite.found else None
            return _Vectors(diagonalise(matrices, pencil_start(matrices, rng, metric)).directions)

        return run.steps.remember(f"{name}-starts", _Vectors, compute, self.space.tag).vectors

    def vectors_near(self, opened: MatrixSpace, coefficients: Array) -> Array:
        vectors = leading_vectors(opened.elements(coefficients), opened.k, self.whitening)
        return (
            vectors if self.whitening is None else vectors @ self.whitening @ self.definite.matrix
        )

    def away_from(self, found: Ends, stuck: bool, last: Strategy) -> Strategy:
        """Whitened, the directions found are orthogonal to the others, and are cut out exactly."""
        if self.whitening is None or stuck:  # under noise, a whitening may be too poor for that
            return Strategy(self.space).away_from(found, stuck, last)
        rest = complement(found.vectors @ self.whitening.T)
        return replace(self, whitening=rest @ self.whitening)


def whiten(run: Run, space: Space, starts: Starts) -> Strategy:
    """Any definite matrix whitens, so this stops at the first. There is none if m < k."""
    if space.rank < space.k:
        return Strategy(space)

    def compute() -> Definite:
        def project(matrix: Array) -> Array:
            return space.elements(run, space.coefficients(run, matrix[None]))[0]

        return most_definite(project, space.k, _MAX_STEPS, accuracy=1)

    with run.stage("whitening"):
        definite = run.steps.remember(f"{space.name}-whitening", Definite, compute, space.tag)
    usable = definite.found and not starts.as_in_the_paper
    whitening = whitening_matrix(definite.matrix) if usable else None
    return Whitened(space, whitening=whitening, definite=definite)
