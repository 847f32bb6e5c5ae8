"""PCA of a stack of matrices (FVD Algorithm 4.1), by Dask's tall-skinny or compressed SVD."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import dask.array as da
import numpy as np
from scipy.linalg.lapack import dtpqrt

from ridgedask._decomposition.space import Space
from ridgedask._decomposition.strategy import complement
from ridgedask._linalg import Array, blocked
from ridgedask._runtime.crews import WORTH_KEEPING
from ridgedask._runtime.resident import Resident
from ridgedask._runtime.run import Run
from ridgedask._store.matrices import Matrices

# Beyond the expected rank, the compressed SVD looks at this many more values for the gap.
_LOOK_AHEAD = 10
# The compressed SVD holds a basis as tall as Y, which must be a small share of it.
_OUTNUMBERED = 8
# Each block costs `tsqr` as much as a dozen times n rows cost the fast QR. So, unless the user
# limits their size, blocks are several times as tall as that, and only enough to share the work.
_TALL, _BLOCKS_A_SLOT = 20, 6


@dataclass(frozen=True)
class Span:
    """Combinations of the samples that make a basis of their principal space."""

    rank: int
    combine: Callable[[Array], Array]  # some rows of Y -> those of the basis
    orthonormal: bool
    inputs: Array  # on which the basis depends


@dataclass(frozen=True)
class Components:
    values: Array  # descending
    right: Array  # V, (n, len(values))

    def leverages(self, rank: int) -> Array:
        """(n,) how much of each sample's own weight lies in the leading components."""
        return np.vecdot(self.right[:, :rank], self.right[:, :rank])

    def of_samples(self, kept: Array) -> "Components":
        """Of the ``kept`` noisy samples alone, centred anew. The others get no weight."""
        samples = (self.right * self.values)[kept]
        samples -= samples.mean(axis=0)
        squares, vectors = np.linalg.eigh(samples @ samples.T)
        right = np.zeros((len(kept), len(squares) - 1))
        right[kept] = vectors[:, :0:-1]
        return Components(np.sqrt(squares[:0:-1].clip(0)), right)

    def span(self, rank: int, without: Array) -> Span:
        """Of the leading components, less one for each of the samples ``without``."""
        right = self.right[:, :rank]
        transform = right / self.values[:rank]
        if len(without):
            rest = complement(transform[without]).T
            transform, right = transform @ rest, right @ rest
            right[without] = 0
        return Span(right.shape[1], lambda band: band @ transform, True, right)


def r_factor(bands: Iterable[Array], n: int) -> Array:
    """The (n, n) triangle R with RᵀR = YᵀY, which has Y's singular values and V.

    The reflections are not kept, which makes this several times faster than NumPy's QR inside
    Dask. A Gram matrix would square the condition number, and lose the gap.
    """
    r = np.zeros((n, n), order="F")
    for band in bands:
        r, *_ = dtpqrt(0, min(64, n), r, np.array(band, order="F"), True, True)
    return r


def _r_factors(run: Run, y: Matrices, label: str) -> da.Array:
    """Of Y's blocks. Two go to a chunk, which is what makes `tsqr` reduce them as a tree."""
    (rows, n), capacity = y.shape, run.scheduler.capacity()
    n_blocks = max(1, min(_BLOCKS_A_SLOT * capacity.slots, rows // (_TALL * n)))
    bands = 1 if capacity.largest_block else math.ceil(len(y.parts[0].bands()) / n_blocks)
    factors = y.mapped(label, lambda block: r_factor((band for _, band in block), n), (n, n), bands)
    if 2.0 * rows * n * n >= WORTH_KEEPING:
        stored = run.steps.store(f"{y.parts[-1].path.name}-factors", factors, y.tag)
        factors = Matrices(1, (stored,)).array(label)
    return factors.rechunk((2 * n, n), method="tasks")


def _tall_skinny(run: Run, y: Matrices, rank: int | None) -> list[Array]:
    return run.compute(*da.linalg.tsqr(_r_factors(run, y, "pca_tsqr"), compute_svd=True)[1:])


def _compressed(run: Run, y: Matrices, rank: int | None) -> list[Array]:
    """Of Y itself if the samples far outnumber the rank: then no R factor is formed (FVD §9.3)."""
    n, label = y.shape[1], "pca_svd_compressed"
    wanted = n if rank is None else min(n, rank + _LOOK_AHEAD)
    direct = n >= _OUTNUMBERED * wanted
    array = y.array(label) if direct else da.linalg.tsqr(_r_factors(run, y, label))[1]
    with run.scheduler.as_default():
        _, values, rows = da.linalg.svd_compressed(
            array,
            wanted,
            iterator="QR",  # Dask's default loses the small singular values of a wide spectrum
            n_power_iter=1 if wanted < n else 0,
            seed=int(run.rng("svd").integers(2**31)),
            compute=direct,  # or else Y's blocks would wait in memory for the next pass
            coerce_signs=False,
        )
    return run.compute(values, rows)


def _by_gram(run: Run, y: Matrices, rank: int | None) -> list[Array]:
    """Several times as fast, for samples that have too few digits to lose any by it."""
    crew, n = run.crew(1.0 * y.shape[0] * y.shape[1] ** 2), y.shape[1]
    parts = crew.hold(
        *(crew.do(y.read, rows) for rows in crew.split(y.shape[0], 1.0 * n**3, n // 2))
    )
    gram = np.zeros((n, n))
    for strip in crew.get(*blocked.gram(crew, parts, n)):
        gram[strip.shape[1] - len(strip) : strip.shape[1], : strip.shape[1]] = strip
    values, vectors = np.linalg.eigh(gram)
    return [np.sqrt(np.maximum(values[::-1], 0)), vectors.T[::-1]]


_SVDS = {"tsqr": _tall_skinny, "compressed": _compressed, "gram": _by_gram}


def principal_components(
    run: Run, name: str, y: Matrices, svd: str = "auto", rank: int | None = None
) -> Components:
    """The SVD without U. The compressed one goes only a little beyond an expected ``rank``."""
    svd = "tsqr" if svd == "auto" else svd

    def compute() -> Components:
        values, rows = _SVDS[svd](run, y, rank)
        return Components(values, rows.T)

    with run.stage("pca"):
        return run.steps.remember(f"{name}-pca", Components, compute, y.tag, svd, rank)


def principal_space(
    run: Run, name: str, y: Matrices, pca: Components, rank: int, error: float
) -> Space:
    """The span of the ``rank`` leading components. ``error`` is its expected angle to the truth."""
    right = pca.right[:, :rank]
    transform = right / pca.values[:rank]
    with run.stage("pca"):
        if len(y.parts) == 1:
            return Space(name, y, Resident.of(run, y.parts[0]), transform, right, error)
        # Searches pass over the samples many times, so parts are merged into U.
        basis = y.mapped("pca_basis", lambda block: next(block)[1] @ transform, (0, rank))
        stored = run.steps.store(f"{name}-basis{rank}", basis, y.tag, transform)
        return Space(name, Matrices(y.k, (stored,)), Resident.of(run, stored), None, right, error)
