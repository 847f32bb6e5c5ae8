"""`active_subspace`: check the arguments, and run the method."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ridgedask._errors import UsageError
from ridgedask._methods.active_subspace import ActiveSubspace, find_subspace
from ridgedask._methods.fit.request import column_names
from ridgedask._runtime.scheduler import Scheduler
from ridgedask._sampling.rows import as_array, failed_rows
from ridgedask._settings import Resources, default_names, skips_failures, whole_number


def active_subspace(
    gradients: Any,
    rank: int | None = None,
    *,
    on_failure: str = "stop",
    n_resamples: int = 200,
    input_names: Sequence[str] | None = None,
    client: Any = None,
    seed: int = 0,
) -> ActiveSubspace:
    """The directions in which a function varies most, from its gradients at sampled points.

    The answer depends on the inputs' units: scale the columns to comparable ranges first.

    Parameters
    ----------
    gradients : (n, dim) NumPy, Dask or Zarr array, or a data frame. It is read by blocks of rows.
    rank : the subspace's dimension k. None to stop at the widest gap in the spectrum.
    on_failure : "skip" to leave out the rows that hold NaN or infinity.
    n_resamples : of the bootstrap, at least 40. Each decomposes a matrix of order min(n, dim).
    input_names : ``dim`` names. None for a data frame's own.
    client : a ``distributed.Client``. None runs on threads in this process.
    seed : of the bootstrap.
    """
    table = as_array("gradients", gradients)
    if table.ndim != 2 or len(table) < 2 or not table.shape[1]:
        raise UsageError(f"gradients must have shape (n, dim) with n ≥ 2, not {table.shape}.")
    scheduler, n_failed = Scheduler(Resources(client=client)), 0
    if skips_failures(on_failure) and (failed := failed_rows(scheduler, table)).any():
        table, n_failed = table[~failed], int(failed.sum())
        if len(table) < 2:
            raise UsageError(f"{n_failed:,} of {len(failed):,} gradients hold NaN or infinity.")
    n, dim = table.shape
    if rank is not None and whole_number("rank", rank) > min(n, dim):
        raise UsageError(f"{n} gradients of {dim} inputs cannot have rank {rank}.")
    resamples, seed = whole_number("n_resamples", n_resamples), whole_number("seed", seed, 0)
    names = column_names(gradients, input_names, dim) or default_names(dim)
    return replace(find_subspace(scheduler, table, rank, resamples, seed, names), n_failed=n_failed)
