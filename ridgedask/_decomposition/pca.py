"""PCA of the Hessian samples (FVD Algorithm 4.1), by Dask's tall-skinny or compressed SVD.

Only the singular values and V are needed, and an orthogonal transformation of the rows keeps
both. So each worker first streams its share of Y into an R factor, and Dask's SVD is fed the stack
of those. That is several times faster than NumPy's QR inside Dask, and no Q is ever held.
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass

import dask
import dask.array as da

from ridgedask._decomposition.space import HessianSpace, band_slices, read_band, split
from ridgedask._decomposition.triangular import r_factor
from ridgedask._linalg import Array
from ridgedask._runtime.job import Job
from ridgedask._runtime.run import Run
from ridgedask._store.blocks import Blocks

# Dask's SVD holds all the R factors that it is fed in one task, several times over.
_FED_FACTORS = 2
_MERGED_AT_ONCE = 8
# An R factor is worth a task from this much arithmetic on; a task should stay below the second.
_FEWEST_FLOPS, _MOST_FLOPS = 1e9, 1e12
# Beyond the expected rank, the compressed SVD looks at this many more values for the gap.
_LOOK_AHEAD = 10


@dataclass(frozen=True)
class Decomposition:
    values: Array  # descending
    right: Array  # V, (n, len(values))


def _reduce(run: Run, name: str, parts: Sequence[Blocks], n_factors: int) -> Blocks:
    n = sum(part.shape[1] for part in parts)
    shares = split(band_slices(parts[0]), n_factors)

    def factorise(rows: slice, _: slice) -> Array:
        return r_factor((read_band(parts, band) for band in shares[rows.start // n]), n)

    job = Job(f"{name}-r{len(shares)}", (len(shares) * n, n), (n, n), factorise)
    return run.fill(job, chunks=(n, n))


def _r_stack(run: Run, name: str, parts: Sequence[Blocks]) -> da.Array:
    n = sum(part.shape[1] for part in parts)
    flops, slots = 2.0 * parts[0].shape[0] * n * n, run.scheduler.capacity().slots
    n_factors = min(int(flops / _FEWEST_FLOPS), slots * (1 + int(flops / _MOST_FLOPS / slots)))
    stack = _reduce(run, name, parts, n_factors)
    while (count := stack.shape[0] // n) > _FED_FACTORS:
        stack = _reduce(run, stack.path.name, [stack], -(-count // _MERGED_AT_ONCE))
    token = uuid.uuid4().hex
    read = dask.delayed(stack.read, name=f"read-{token}", traverse=False)
    factors = [
        da.from_delayed(read(rows, dask_key_name=(f"pca_factor-{token}", i)), (n, n), float)
        for i, rows in enumerate(band_slices(stack))
    ]
    return da.concatenate(factors)


def decompose(
    run: Run, name: str, parts: Sequence[Blocks], svd: str = "tsqr", rank: int | None = None
) -> Decomposition:
    """The SVD of the samples that stand side by side in ``parts``, without U.

    The compressed SVD returns only a few values beyond the expected ``rank``, if there is one.
    """

    def compute() -> Decomposition:
        stack = _r_stack(run, name, parts)
        n = stack.shape[1]
        if svd == "compressed":
            wanted = n if rank is None else min(n, rank + _LOOK_AHEAD)
            # Dask's default iterator loses the small singular values of a wide spectrum.
            _, values, rows = da.linalg.svd_compressed(
                stack,
                wanted,
                iterator="QR",
                n_power_iter=1 if wanted < n else 0,
                seed=int(run.rng("svd").integers(2**31)),
                coerce_signs=False,
            )
        else:
            _, values, rows = da.linalg.tsqr(stack, compute_svd=True)
        values, rows = run.compute([values, rows])
        return Decomposition(values, rows.T)

    with run.stage("pca"):
        return run.remember(f"{name}-pca", Decomposition, compute)


def principal_space(
    run: Run,
    name: str,
    parts: Sequence[Blocks],
    k: int,
    decomposition: Decomposition,
    rank: int,
    error: float,
) -> HessianSpace:
    """The span of the ``rank`` leading components. ``error`` is its expected angle to the truth."""
    right = decomposition.right[:, :rank]
    transform = right / decomposition.values[:rank]
    if len(parts) == 1:
        return HessianSpace(k, parts[0], transform, right, error)

    # Searches pass over the samples many times, so several arrays are worth merging into U.
    def basis(rows: slice, _: slice) -> Array:
        return read_band(parts, rows) @ transform

    tile = (parts[0].chunks[0], rank)
    with run.stage("pca"):
        job = Job(f"{name}-basis{rank}", (parts[0].shape[0], rank), tile, basis)
        return HessianSpace(k, run.fill(job, chunks=tile), None, right, error)
