"""What runs inside Dask tasks, in the caller's threads or on workers."""

import functools
import pickle
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import psutil

from ridgedask._errors import TargetError
from ridgedask._linalg import Array
from ridgedask._runtime.job import Kernel
from ridgedask._runtime.process import PeakMemory, task_with_one_blas_thread
from ridgedask._store.blocks import Blocks, Index
from ridgedask._store.meter import Meter

# A Dask array's blocks carry values alone, so a block's cost waits here until it is stored.
_block = threading.local()
_watchers: list[PeakMemory] = []


class Cost(NamedTuple):
    seconds: float = 0.0
    memory: int = 0  # peak resident bytes of the process


@functools.lru_cache(maxsize=1)
def _unpickle(payload: bytes) -> Any:
    try:
        return pickle.loads(payload)
    except Exception as error:
        raise TargetError(
            f"A worker cannot load the target: {type(error).__name__}: {error}. Its code and "
            f"packages must be importable on every worker (this one runs {sys.executable})."
        ) from error


def _using(payload: Any, use: Callable[[Any], Any]) -> Any:
    """On workers a function arrives as bytes, so that a failed import has a clear message."""
    if not isinstance(payload, bytes):
        return use(payload)
    function = _unpickle(payload)
    with task_with_one_blas_thread():
        return use(function)


def call(payload: Callable[..., Any] | bytes, *arguments: Any) -> Any:
    return _using(payload, lambda function: function(*arguments))


def start_watching() -> None:
    _watchers.append(PeakMemory().__enter__())


def stop_watching() -> int:
    if not _watchers:  # this worker came after the start
        return 0
    peak = _watchers.pop()
    peak.__exit__()
    return peak.bytes


def compute_block(
    payload: Kernel | bytes,
    blocks: Blocks,
    meter: Meter,
    cost: int,
    tile: tuple[int, int],
    names: str,
    *needs: Any,
    block_id: Index,
) -> Array:
    """One block of a job's Dask array, tile by tile. The kernel finds ``needs`` by `given`."""
    rows, columns = blocks.region(block_id)
    values = np.empty((rows.stop - rows.start, columns.stop - columns.start), blocks.dtype)

    def fill(kernel: Kernel) -> float:
        start = time.perf_counter()
        for i in range(0, values.shape[0], tile[0]):
            for j in range(0, values.shape[1], tile[1]):
                values[i : i + tile[0], j : j + tile[1]] = kernel(
                    slice(rows.start + i, min(rows.start + i + tile[0], rows.stop)),
                    slice(columns.start + j, min(columns.start + j + tile[1], columns.stop)),
                )
        return time.perf_counter() - start

    _block.needs = dict(zip(names.splitlines(), needs, strict=True))
    try:
        with meter.prepaid(blocks.share(cost, block_id)), PeakMemory() as peak:
            seconds = _using(payload, fill)
        _block.cost = Cost(seconds, peak.bytes)
    finally:
        del _block.needs
    return values


def given(key: Any) -> Any:
    """The value of a Dask key on which the present block depends."""
    return _block.needs[str(key)]


def read_cost(_: object) -> Cost:
    cost = vars(_block).pop("cost", Cost())
    return Cost(cost.seconds, max(cost.memory, psutil.Process().memory_info().rss))
