"""Fixed samples as a stream of blocks of rows, from NumPy, Dask or Zarr arrays.

Blocks depend on the table's shape alone and are added up in a fixed order, so the answer does
not depend on how the arrays are chunked, or on who reads them.
"""

import operator
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import dask
import dask.bag
import numpy as np
import zarr

from ridgedask._errors import UsageError
from ridgedask._linalg import Array
from ridgedask._runtime import tasks
from ridgedask._runtime.run import Run, random_stream
from ridgedask._runtime.scheduler import Scheduler

Sum = TypeVar("Sum")

# Of a block: enough to be worth a task.
_BLOCK_ENTRIES, _FEWEST_ROWS = 2**20, 2048


def as_array(name: str, values: Any) -> Any:
    """A NumPy array of real numbers, or a Dask array if ``values`` is not in memory."""
    if isinstance(values, zarr.Array):
        from dask.array import from_zarr

        values = from_zarr(values, name=f"{name}-{uuid.uuid4().hex}")
    elif hasattr(values, "to_dask_array"):
        values = values.to_dask_array(lengths=True)
    elif not (dask.is_dask_collection(values) and hasattr(values, "rechunk")):
        try:
            masked = np.ma.is_masked(values)
            values = values.astype(float).filled(np.nan) if masked else np.asarray(values)
            values = values.astype(float) if values.dtype == object else values
        except (TypeError, ValueError) as error:
            raise UsageError(f"{name} must be an array of numbers: {error}") from error
    elif np.isnan(values.size):
        values = values.copy().compute_chunk_sizes()
    if values.dtype.kind not in "biuf":
        raise UsageError(f"{name} must hold real numbers, not {values.dtype}.")
    return values


def draw_rows(block: Array, start: int, n_rows: int, wanted: int, seed: int) -> Array:
    """This block's part of a random sample of ``wanted`` rows, or all, out of ``n_rows``."""
    wanted = min(wanted, n_rows)
    quota = (start + len(block)) * wanted // n_rows - start * wanted // n_rows
    return block[random_stream(seed, "rows", start).choice(len(block), quota, replace=False)]


def _apply(payload: Any, start: int, *blocks: Array) -> list[Any]:
    plain = (np.ma.filled(block.astype(float, copy=False), np.nan) for block in blocks)
    return [tasks.call(payload, start, *map(np.ascontiguousarray, plain))]


def _blocks(array: Any, starts: range) -> list[Any]:
    if isinstance(array, np.ndarray):
        token = uuid.uuid4().hex
        return [
            dask.delayed(array[i : i + starts.step], name=f"rows-{token}-{i}", traverse=False)
            for i in starts
        ]
    blocks = array.rechunk((starts.step, -1)[: array.ndim], method="tasks")
    return list(blocks.to_delayed().ravel())


def sum_over_blocks(
    scheduler: Scheduler, label: str, function: Callable[..., Any], *arrays: Any, width: int = 1
) -> Any:
    """Σ function(first row's index, *blocks of ``arrays``), by Dask's tree of sums. The blocks are
    cut as for a table of at least that ``width``."""
    n_rows = len(arrays[0])
    dim = max(width, *(array.shape[1] for array in arrays if array.ndim == 2))
    starts = range(0, n_rows, max(_FEWEST_ROWS, _BLOCK_ENTRIES // dim))
    shared, token = scheduler.share(function, label, len(starts)), uuid.uuid4().hex
    parts = [
        dask.delayed(_apply)(shared, start, *blocks, dask_key_name=(f"{label}-{token}", start))
        for start, *blocks in zip(starts, *(_blocks(a, starts) for a in arrays), strict=True)
    ]
    return scheduler.compute([dask.bag.from_delayed(parts).fold(operator.add).to_delayed()])[0]


def _by_rows(function: Callable[[Array], Array], array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return function(array)
    return array.rechunk({1: -1} if array.ndim == 2 else {}).map_blocks(function, dtype=float)


def _failed(start: int, *blocks: Array) -> list[int]:
    return (start + np.flatnonzero(~np.isfinite(np.column_stack(blocks)).all(axis=1))).tolist()


def failed_rows(scheduler: Scheduler, *arrays: Any) -> Array:
    """(n,) whether a row of any of the arrays holds NaN or infinity."""
    failed = np.zeros(len(arrays[0]), bool)
    if len(failed):
        failed[sum_over_blocks(scheduler, "survey", _failed, *arrays)] = True
    return failed


@dataclass(frozen=True)
class Rows:
    x: Any  # (n, d)
    y: Any  # (n,), or (n, p) for several outputs
    width: int = 1  # of the table that y is a part of

    @classmethod
    def of(cls, x: Any, y: Any) -> Self:
        x, y = as_array("x", x), as_array("y", y)
        if x.ndim != 2 or not x.shape[1]:
            raise UsageError(f"x must have shape (rows, inputs), not {x.shape}.")
        if y.shape[:1] != (len(x),) or y.ndim > 2 or 0 in y.shape[1:]:
            raise UsageError(
                f"y must hold one value, or one row of outputs, for each of the {len(x):,} rows of "
                f"x, but has shape {y.shape}."
            )
        return cls(x, y[:, 0] if y.shape[1:] == (1,) else y)

    def mapped(self, inputs: Callable[[Array], Array], outputs: Callable[[Array], Array]) -> Self:
        """With functions of whole rows applied, lazily if the table is not in memory."""
        return replace(self, x=_by_rows(inputs, self.x), y=_by_rows(outputs, self.y))

    def with_outputs(self, columns: Sequence[int]) -> Self:
        """In the same blocks, so that the same rows are drawn from them."""
        return replace(self.of(self.x, self.y[:, columns]), width=self.n_outputs)

    @property
    def n_outputs(self) -> int:
        return 1 if self.y.ndim == 1 else int(self.y.shape[1])

    @property
    def count(self) -> int:
        return int(self.x.shape[0])

    @property
    def dim(self) -> int:
        return int(self.x.shape[1])

    def total(self, run: Run, function: Callable[[int, Array, Array], Sum]) -> Sum:
        """One pass: Σ function(first row's index, x, y) over the blocks, as Dask tasks."""
        label = run.journal.label
        return sum_over_blocks(run.scheduler, label, function, self.x, self.y, width=self.width)
