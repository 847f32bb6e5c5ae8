"""The rank-1 terms of a stack of matrices that are not symmetric, and their weights in each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ridgedask._decomposition.search import find_directions, polish_directions
from ridgedask._decomposition.strategy import Starts
from ridgedask._decomposition.two_sided import TOLERANCE, TwoSided
from ridgedask._linalg import Array, blocked
from ridgedask._linalg.crew import Crew, Promise
from ridgedask._linalg.directions import unit_rows
from ridgedask._runtime.run import Run
from ridgedask._store.matrices import Matrices

# Of the subspace iteration for the lost terms: its further vectors, and its steps.
_SPARE_VECTORS, _POWER_STEPS = 16, 3
_FOR_MEDIAN = 255  # matrices


@dataclass(frozen=True)
class Terms:
    """Matrix n of the stack is Σ weights[n, i] across[i]⊗down[i], and what the lost terms add."""

    across: Array  # (m, k) unit rows sᵢ
    down: Array  # (m, q) unit rows wᵢ
    weights: Array  # (n, m)
    lost: Array  # (n, r) the span of the weights of the r terms that were not found

    @property
    def slopes(self) -> Array:
        """The weights less their usual value, which a rare neuron has where it is off."""
        return self.weights - np.median(self.weights[:_FOR_MEDIAN], axis=0)


def _gram_strip(w: Array, s: Array, rows: slice) -> Array:
    return (w[rows] @ w[: rows.stop].T) * (s[rows] @ s[: rows.stop].T)


def gram_factor(crew: Crew, w: Promise, s: Promise, m: int, jitter: float) -> Promise:
    """The `Factor` of the Gram matrix of the m terms sᵢ⊗wᵢ."""
    strips = [crew.do(_gram_strip, w, s, rows) for rows in blocked.strips(crew, m)]
    return blocked.cholesky(crew, strips, m, jitter, "float64")


def _weights(factor: blocked.Factor, s: Array, w: Array, y: Matrices, columns: slice) -> Array:
    slabs = zip(s.T, np.vsplit(y.columns(columns), y.k), strict=True)
    return factor.solve(np.asarray(sum(share[:, None] * (w @ slab) for share, slab in slabs))).T


def _rest(s: Array, w: Array, y: Matrices, columns: slice, weights: Array, kept: Array) -> Array:
    found = np.vstack([w.T @ (weights * share).T for share in s.T])
    return (y.columns(columns) - found) * kept[columns]


def _leading_span(crew: Crew, blocks: Sequence[Promise], starts: list[Array], rank: int) -> Array:
    """Right singular vectors of a matrix in blocks of columns, by subspace iteration."""
    for _ in range(_POWER_STEPS):
        image = crew.total([crew.do(np.matmul, *pair) for pair in zip(blocks, starts, strict=True)])
        left = crew.send(np.linalg.qr(crew.get(image)[0])[0].T)
        pieces = crew.get(*(crew.do(np.matmul, left, block) for block in blocks))
        right = np.linalg.svd(np.hstack(pieces), full_matrices=False)[2].T
        starts = np.vsplit(right, np.cumsum([len(start) for start in starts[:-1]], dtype=int))
    return right[:, :rank]


def weighed(
    run: Run, y: Matrices, s: Array, w: Array, kept: Array | None = None, n_lost: int = 0
) -> Terms:
    """With the span of the weights of ``n_lost`` more terms in the ``kept`` matrices."""
    (rows, n), m, name = y.shape, len(s), f"{y.parts[0].path.name}-terms"

    def compute() -> Terms:
        with run.resumable(name, 2.0 * m * rows * n, y.tag, s, w) as crew:
            cuts, sent = blocked.panels(crew, rows, n), crew.send(w)
            weights = [np.empty((columns.stop - columns.start, 0)) for columns in cuts]
            if m:
                factor = gram_factor(crew, sent, s, m, 1e-13)
                shares = (crew.keep(crew.do(_weights, factor, s, sent, y, c)) for c in cuts)
                weights = crew.get(*shares)
            lost = np.empty((n, 0))
            if n_lost and kept is not None:
                parts = zip(cuts, weights, strict=True)
                blocks = crew.deal(*(crew.do(_rest, s, sent, y, *part, kept) for part in parts))
                start = run.rng("lost").standard_normal((n, n_lost + _SPARE_VECTORS))
                lost = _leading_span(crew, blocks, [start[columns] for columns in cuts], n_lost)
        return Terms(s, w, np.vstack(weights), lost)

    return run.steps.remember(name, Terms, compute, y.tag, s, w)


def find_terms(run: Run, strategy: TwoSided, y: Matrices, tolerance: float) -> Terms:
    """To the ``tolerance``, but not far beyond the space's own error. If some are lost, the others
    are polished in any case: nothing may refine them later."""
    space = strategy.space
    vectors = find_directions(run, strategy, Starts(), max(tolerance, min(space.error / 30, 1e-3)))
    if n_lost := space.rank - len(vectors):
        tolerance = min(tolerance, max(space.error / 100, 1e-9))
    with run.stage("search"):
        if max(tolerance, space.error / 100) < TOLERANCE and len(vectors):
            vectors = polish_directions(run, strategy.in_float64(run), vectors, tolerance)
        s, w = np.hsplit(vectors, [space.k])
        s, w = unit_rows(s @ strategy.sides.across), unit_rows(w @ strategy.sides.down)
        return weighed(run, y, s, w, strategy.kept, n_lost)
