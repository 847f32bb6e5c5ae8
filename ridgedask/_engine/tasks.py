"""What runs inside Dask tasks, in the caller's threads or on workers."""

import functools
import pickle
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ridgedask._engine.job import Kernel
from ridgedask._engine.memory import PeakMemory, keep_freed_memory
from ridgedask._errors import RidgeDaskError, TargetError
from ridgedask._store.blocks import Blocks, Index


@dataclass(frozen=True)
class Receipt:
    seconds: float  # in the kernel
    peak_memory: int  # of the process that ran it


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


def fill_block(
    payload: Kernel | bytes, blocks: Blocks, tile: tuple[int, int], index: Index
) -> Receipt:
    """Compute one block tile by tile and store it. Only the receipt goes back through Dask."""
    with PeakMemory() as peak:
        kernel = unwrap(payload)
        rows, columns = blocks.region(index)
        values = np.empty((rows.stop - rows.start, columns.stop - columns.start), blocks.dtype)
        start = time.perf_counter()
        for i in range(0, values.shape[0], tile[0]):
            for j in range(0, values.shape[1], tile[1]):
                values[i : i + tile[0], j : j + tile[1]] = kernel(
                    slice(rows.start + i, min(rows.start + i + tile[0], rows.stop)),
                    slice(columns.start + j, min(columns.start + j + tile[1], columns.stop)),
                )
        seconds = time.perf_counter() - start
        if not np.isfinite(values).all():
            raise RidgeDaskError(
                f"Block {index} of {blocks.path.name} overflowed {blocks.dtype}. Scale f so that "
                "its values are nearer to 1."
            )
        blocks.write(index, values)
    return Receipt(seconds, peak.bytes)
