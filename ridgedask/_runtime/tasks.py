"""What runs inside Dask tasks, in the caller's threads or on workers."""

import functools
import pickle
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ridgedask._errors import RidgeDaskError, TargetError
from ridgedask._linalg import Array
from ridgedask._runtime.job import Kernel
from ridgedask._runtime.memory import PeakMemory, keep_freed_memory
from ridgedask._store.blocks import Blocks, Index

# A Dask array's blocks carry values alone, so their cost waits here until they are stored.
_unreported: list[tuple[float, int]] = []
_watchers: list[PeakMemory] = []


@functools.lru_cache(maxsize=1)
def _unpickle(payload: bytes) -> Any:
    keep_freed_memory()
    try:
        function = pickle.loads(payload)
    except Exception as error:
        raise TargetError(
            f"A worker cannot load the target: {type(error).__name__}: {error}. Its code and "
            f"packages must be importable on every worker (this one runs {sys.executable})."
        ) from error
    threadpool_limits(1, user_api="blas")  # tasks are the parallelism
    return function


def unwrap(payload: Any) -> Any:
    """On workers a kernel arrives as bytes, so that a failed import has a clear message."""
    return _unpickle(payload) if isinstance(payload, bytes) else payload


def call(payload: Callable[..., Any] | bytes, *arguments: Any) -> Any:
    return unwrap(payload)(*arguments)


def measured(function: Callable[[Any], Any], item: Any) -> tuple[Any, int]:
    with PeakMemory() as peak:
        result = function(item)
    return result, peak.bytes


def start_watching() -> None:
    _watchers.append(PeakMemory().__enter__())


def stop_watching() -> int:
    if not _watchers:  # this worker came after the start
        return 0
    peak = _watchers.pop()
    peak.__exit__()
    return peak.bytes


def compute_block(
    payload: Kernel | bytes, blocks: Blocks, tile: tuple[int, int], block_id: Index
) -> Array:
    """One block of a job's Dask array, tile by tile."""
    with PeakMemory() as peak:
        kernel, start = unwrap(payload), time.perf_counter()
        rows, columns = blocks.region(block_id)
        values = np.empty((rows.stop - rows.start, columns.stop - columns.start), blocks.dtype)
        for i in range(0, values.shape[0], tile[0]):
            for j in range(0, values.shape[1], tile[1]):
                values[i : i + tile[0], j : j + tile[1]] = kernel(
                    slice(rows.start + i, min(rows.start + i + tile[0], rows.stop)),
                    slice(columns.start + j, min(columns.start + j + tile[1], columns.stop)),
                )
        seconds = time.perf_counter() - start
    _unreported.append((seconds, peak.bytes))
    return values


def store_block(values: Array, blocks: Blocks, block_id: Index) -> Array:
    """Dask fuses this with `compute_block`, so a block never leaves its task. What comes back
    is [[seconds in kernels, peak memory]] of this process since its last report."""
    if not np.isfinite(values).all():
        raise RidgeDaskError(
            f"Block {block_id} of {blocks.path.name} overflowed {blocks.dtype}. Scale f so that "
            "its values are nearer to 1."
        )
    with PeakMemory() as peak:
        blocks.write(block_id, values)
    costs = [(0.0, peak.bytes)]
    with suppress(IndexError):  # pop is atomic, so threads may race for the entries
        while True:
            costs.append(_unreported.pop())
    seconds, peaks = zip(*costs, strict=True)
    return np.array([[sum(seconds), max(peaks)]])
