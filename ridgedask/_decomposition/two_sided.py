"""The strategy for matrices that are not symmetric, and the terms that it finds."""

from dataclasses import dataclass, field, replace

import numpy as np
import scipy.linalg

from ridgedask._decomposition.pair_space import PairSpace, balance
from ridgedask._decomposition.pca import Components
from ridgedask._decomposition.search import find_directions, polish_directions, scout_directions
from ridgedask._decomposition.space import Space
from ridgedask._decomposition.strategy import (
    ROUGH_STEPS,
    ROUGH_TOLERANCE,
    Ends,
    Starts,
    Strategy,
    complement,
)
from ridgedask._linalg import Array
from ridgedask._linalg.directions import unit_rows
from ridgedask._runtime.run import Run
from ridgedask._store.matrices import Block, Matrices

# Searches run in float32, at twice the speed. That resolves a term to the first figure, and the
# sine of its angle to the space to the second.
TOLERANCE, _RESOLVED = 2e-6, 6e-4
_SCOUTING = 4e-3
# A term is new if its coefficients are this far from the span of the others'. One that is far
# less new than another is left to a later round, which may offer a better one in its plane.
_INDEPENDENT, _NEARLY_NEWEST = 0.02, 0.2


@dataclass(frozen=True)
class Sides:
    """Rows that span the sᵢ and the wᵢ, and take them back from the balanced space."""

    across: Array  # (k′, k)
    down: Array  # (q′, q)


@dataclass(frozen=True)
class TwoSided(Strategy):
    sides: Sides = field(kw_only=True)
    kept: Array = field(kw_only=True)  # (n,) which of the stack's matrices span the space
    precision: str = "float32"

    @property
    def error(self) -> float:
        return max(self.space.error, _RESOLVED)

    @property
    def length(self) -> int:
        return len(self.sides.across) + len(self.sides.down)

    def open(self) -> PairSpace:
        (blocks,) = self.space.y.parts
        basis = np.empty(blocks.shape, self.precision)
        for rows in blocks.bands():
            basis[rows] = blocks.read(rows)
        return PairSpace(self.space.k, basis)

    def first_starts(self, run: Run, name: str) -> Array | None:
        blurred = replace(self.space, error=max(self.space.error, _SCOUTING))
        return scout_directions(run, replace(self, space=blurred), _SCOUTING)

    def n_starts(self, missing: int) -> int:
        """Fewer than are missing, since the more there are, the more end at the same term."""
        return max(missing * 3 // 5, min(4 * missing, 128))

    def approach(self, opened: PairSpace, vectors: Array) -> tuple[Array, Array]:
        spent = np.zeros(len(vectors))
        if self.unexplored is not None:
            rest = opened.restricted(self.unexplored)
            vectors, spent = rest.approach(vectors, ROUGH_STEPS, 2 * ROUGH_TOLERANCE)
            spent *= rest.basis.shape[1] / self.space.rank
        vectors, more = opened.approach(vectors, 2 * ROUGH_STEPS, ROUGH_TOLERANCE / 2)
        return vectors, spent + more

    def away_from(self, found: Ends, stuck: bool, last: Strategy) -> Strategy:
        """Within what the last round had left unexplored, which makes late rounds cheap."""
        if last.unexplored is None:
            return replace(self, unexplored=complement(found.coefficients).T.astype("f4"))
        new = found.coefficients[self.space.rank - last.unexplored.shape[1] :] @ last.unexplored
        return replace(self, unexplored=last.unexplored @ complement(new).T.astype("f4"))

    def vectors_near(self, opened: PairSpace, coefficients: Array) -> Array:
        return opened.nearest(coefficients)

    def gather(self, ends: Ends, radius: float, known: Array) -> tuple[Array, Array]:
        """Terms that share their w fill a plane, in which searches end anywhere. So a cluster is
        led by an end that is independent of those that lead the others."""
        rest = np.setdiff1d(np.arange(len(ends.scores)), known)
        novel = ends.coefficients[rest]
        novel = novel if self.unexplored is None else novel @ self.unexplored
        leaders = known
        if novel.size:
            newest = float(np.linalg.norm(novel, axis=1).max())
            least = max(_INDEPENDENT, _NEARLY_NEWEST * newest)
            _, order, rank, _ = scipy.linalg.lapack.dpstrf(novel @ novel.T, tol=least**2)
            rank *= newest > least
            leaders = np.append(known, rest[order[:rank] - 1])
        labels = np.zeros(len(ends.scores), int)
        labels[leaders] = np.arange(len(leaders))
        if len(rest := np.setdiff1d(rest, leaders)) and len(leaders):
            s, w = (unit_rows(half) for half in np.hsplit(ends.vectors, [self.space.k]))
            labels[rest] = np.abs((s[rest] @ s[leaders].T) * (w[rest] @ w[leaders].T)).argmax(
                axis=1
            )
        return leaders, labels


def two_sided(
    run: Run, name: str, y: Matrices, transform: Array, right: Array, error: float
) -> TwoSided:
    """For the span of Y·transform, whose columns are orthonormal."""
    m, inputs = right.shape[1], (y.tag, right)

    basis = run.steps.whole(f"{name}-balanced", *inputs)

    def compute() -> Sides:
        nonlocal basis
        product = y.mapped("whitening", lambda block: next(block)[1] @ transform, (0, m))
        balanced, across, down = balance(run.compute(product).pop, y.k, error)
        height = len(down) * max(1, 2**20 // (len(down) * m))
        basis = run.steps.put(f"{name}-balanced", balanced, min(height, len(balanced)), *inputs)
        return Sides(across, down)

    with run.stage("whitening"):
        run.limits.require_memory(task=4 * m * y.shape[0], driver=8 * m * (2 * y.shape[0] + 2 * m))
        if basis is None:
            run.steps.forget(f"{name}-sides")
        sides = run.steps.remember(f"{name}-sides", Sides, compute, *inputs)
    assert basis is not None
    return TwoSided(
        Space(name, Matrices(len(sides.across), (basis,)), None, None, error),
        sides=sides,
        kept=np.asarray(right.any(axis=1)),
    )


@dataclass(frozen=True)
class Terms:
    """Matrix n of the stack is Σ weights[n, i] across[i]⊗down[i], and what the lost terms add."""

    across: Array  # (m, k) unit rows sᵢ
    down: Array  # (m, q) unit rows wᵢ
    weights: Array  # (n, m)
    lost: Array  # (n, r) the span of the weights of the r terms that were not found


def find_terms(
    run: Run, strategy: TwoSided, y: Matrices, pca: Components, tolerance: float
) -> Terms:
    """If some are lost, the others are polished in any case: nothing may refine them later."""

    space, q, n = strategy.space, y.shape[0] // y.k, y.shape[1]
    vectors = find_directions(run, strategy, Starts(), max(TOLERANCE, min(space.error / 30, 1e-3)))
    if n_lost := space.rank - len(vectors):
        tolerance = min(tolerance, max(space.error / 100, 1e-9))
    if max(tolerance, space.error / 100) < TOLERANCE and len(vectors):
        vectors = polish_directions(run, replace(strategy, precision="float64"), vectors, tolerance)
    s, w = np.hsplit(vectors, [space.k])
    s, w = unit_rows(s @ strategy.sides.across), unit_rows(w @ strategy.sides.down)
    if not len(s):
        return Terms(s, w, np.empty((n, 0)), pca.right[:, :n_lost])

    def share(block: Block) -> Array:
        total = np.zeros((len(s), n))
        for rows, band in block:
            for j, slab in enumerate(band.reshape(-1, q, n), rows.start // q):
                total += (s[:, j, None] * w) @ slab
        return total

    def compute() -> Terms:
        bands = -(-len(y.parts[0].bands()) // run.scheduler.capacity().slots)
        shares = y.mapped("search_weights", share, (len(s), n), bands)
        (products,) = run.compute(shares.reshape(-1, len(s), n).sum(axis=0))
        gram = (s @ s.T) * (w @ w.T) + 1e-13 * np.eye(len(s))
        weights = scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), products).T
        lost = np.empty((n, 0))
        if n_lost:
            scaled, kept = pca.right * pca.values, strategy.kept
            left = (scaled @ scaled.T - weights @ products) * np.outer(kept, kept)
            lost = np.linalg.eigh(left)[1][:, -n_lost:]
        return Terms(s, w, weights, lost)

    with run.stage("search"):
        return run.steps.remember(f"{space.name}-terms", Terms, compute, y.tag, vectors)
