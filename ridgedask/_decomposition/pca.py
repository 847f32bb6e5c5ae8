"""PCA of a stack of matrices (FVD Algorithm 4.1), by Dask's tall-skinny or compressed SVD."""

import math
from dataclasses import dataclass

import dask.array as da
import numpy as np
from scipy.linalg.lapack import dtpqrt

from ridgedask._decomposition.space import Space
from ridgedask._linalg import Array
from ridgedask._runtime.run import Run
from ridgedask._runtime.scheduler import Capacity
from ridgedask._store.matrices import Matrices

# Beyond the expected rank, the compressed SVD looks at this many more values for the gap.
_LOOK_AHEAD = 10
# The compressed SVD holds a basis as tall as Y, which must be a small share of it.
_OUTNUMBERED = 8


@dataclass(frozen=True)
class Components:
    values: Array  # descending
    right: Array  # V, (n, len(values))


def r_factor(block: Array) -> Array:
    """The (n, n) triangle R with RᵀR = YᵀY, which has Y's singular values and V.

    The reflections are not kept, which makes this several times faster than NumPy's QR inside
    Dask. A Gram matrix would square the condition number, and lose the gap.
    """
    n = block.shape[1]
    r, height = np.zeros((n, n), order="F"), max(256, 2**21 // n)
    for top in range(0, len(block), height):
        band = np.array(block[top : top + height], order="F")
        r, *_ = dtpqrt(0, min(64, n), r, band, True, True)
    return r


def block_bytes(rows: int, n: int, slots: int) -> int:
    """Every block costs `tsqr` a slow QR of 2n rows, so blocks are as tall as is safe: those of
    all tasks together are a twelfth of Y, unless that is tiny or hardly taller than wide."""
    return min(8 * rows * n, max(8 * rows * n // (12 * slots), 2**26, 8 * 5 * n * n))


def _bands_a_block(y: Matrices, capacity: Capacity) -> int:
    (rows, n), band = y.shape, y.parts[0].chunks[0]
    size = min(
        block_bytes(rows, n, capacity.slots), capacity.largest_block or capacity.task_memory // 4
    )
    return math.ceil(rows / band / math.ceil(rows / max(size // (8 * n), band)))


def _r_factors(run: Run, y: Matrices, label: str) -> da.Array:
    """Two to a chunk, which is what makes `tsqr` reduce them as a tree."""
    n, bands = y.shape[1], _bands_a_block(y, run.scheduler.capacity())
    factors = y.mapped(label, r_factor, n, bands, rows=n)
    return factors.rechunk((2 * n, n), method="tasks")


def _tall_skinny(run: Run, y: Matrices, rank: int | None) -> list[Array]:
    return run.compute(*da.linalg.tsqr(_r_factors(run, y, "pca_tsqr"), compute_svd=True)[1:])


def _compressed(run: Run, y: Matrices, rank: int | None) -> list[Array]:
    """Of Y itself if the samples far outnumber the rank: then no R factor is formed (FVD §9.3)."""
    n, label = y.shape[1], "pca_svd_compressed"
    wanted = n if rank is None else min(n, rank + _LOOK_AHEAD)
    direct = n >= _OUTNUMBERED * wanted
    array = y.array(label) if direct else da.linalg.tsqr(_r_factors(run, y, label))[1]
    with run.scheduler.watched(run.steps.note_memory), run.scheduler.as_default():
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


def principal_components(
    run: Run, name: str, y: Matrices, svd: str = "tsqr", rank: int | None = None
) -> Components:
    """The SVD without U. The compressed one goes only a little beyond an expected ``rank``."""

    def compute() -> Components:
        values, rows = {"tsqr": _tall_skinny, "compressed": _compressed}[svd](run, y, rank)
        return Components(values, rows.T)

    with run.stage("pca"):
        return run.steps.remember(f"{name}-pca", Components, compute, y.tag, svd, rank)


def principal_space(
    run: Run, name: str, y: Matrices, pca: Components, rank: int, error: float
) -> Space:
    """The span of the ``rank`` leading components. ``error`` is its expected angle to the truth."""
    right = pca.right[:, :rank]
    transform = right / pca.values[:rank]
    if len(y.parts) == 1:
        return Space(name, y, transform, right, error)
    with run.stage("pca"):  # searches pass over the samples many times, so parts are merged into U
        basis = y.mapped("pca_basis", lambda block: block @ transform, rank)
        stored = run.steps.store(f"{name}-basis{rank}", basis, y.tag, transform)
    return Space(name, Matrices(y.k, (stored,)), None, right, error)
