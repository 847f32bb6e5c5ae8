"""A few seconds of measurement: f's time and memory, and this machine's rates."""

import math
import tempfile
import timeit
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from ridgedask._linalg import Array
from ridgedask._runtime.process import PeakMemory
from ridgedask._runtime.run import random_stream
from ridgedask._store.blocks import Blocks
from ridgedask._targets.domain import Domain
from ridgedask._targets.target import batch_size

Query = Callable[[Array], Array]

# A call this long is dominated by its points and not by its overhead, and the clock resolves it.
_LONG_CALL_SECONDS = 0.1
_GROWTH = 8  # of the batches that are timed
# Large enough for DGEMM's full rate, and for arrays that leave the cache, as a run's do.
_SIDE = 1000


@dataclass(frozen=True)
class QueryCost:
    seconds: float = 0.0  # for one point
    memory: int = 0  # that a full batch takes beyond what the process held
    spent: int = 0  # points that the measurement took
    size: int = 0  # bytes that carry the target to a worker


@dataclass(frozen=True)
class Rates:
    """Seconds on one core."""

    flop: float  # of DGEMM, while the other cores work too
    byte: float  # into the store, or out of it


def _fastest(action: Callable[[], object], repeats: int = 10) -> float:
    """A moment's disturbance would otherwise be carried over to the whole run."""
    return min(timeit.repeat(action, number=1, repeat=repeats))


def _allocated(query: Query, points: Array) -> int:
    """The peak of what Python and NumPy allocate in one call."""
    tracemalloc.start()
    try:
        query(points)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def query_cost(query: Query, domain: Domain, allowance: float) -> QueryCost:
    """Time batches that grow towards a run's, with about ``allowance`` points in all."""
    full = batch_size(domain.dim)
    largest = max(_GROWTH, min(full, int(allowance) // 3))
    points, spent, fastest = domain.sample(random_stream(0, "calibration"), largest), 0, math.inf
    with threadpool_limits(1, user_api="blas"), PeakMemory() as peak:
        before = peak.bytes
        for size in [_GROWTH**i for i in range(6) if 2 * _GROWTH**i <= largest] + 2 * [largest]:
            seconds = _fastest(partial(query, points[:size]), 1)
            spent, fastest = spent + size, min(fastest, seconds / size)
            if seconds > _LONG_CALL_SECONDS:
                break
    # Resident growth sees other libraries too, but is too coarse to be scaled up very far.
    memory = (peak.bytes - before) * min(math.ceil(full / size), _GROWTH)
    if size > 1:
        one, several = _allocated(query, points[:1]), _allocated(query, points[:_GROWTH])
        memory = max(memory, several + (several - one) * full // (_GROWTH - 1))
        spent += 1 + _GROWTH
    return QueryCost(fastest, memory, spent)


def machine_rates(cores: int, folder: Path | None) -> Rates:
    """``folder`` is on the store's file system. Nothing stays in it."""
    a = random_stream(0, "rates").standard_normal((_SIDE, _SIDE))
    with threadpool_limits(1, user_api="blas"), ThreadPoolExecutor(cores) as pool:
        product = _fastest(lambda: list(pool.map(lambda _: (a @ a).size, range(cores))))
    with tempfile.TemporaryDirectory(prefix=".ridgedask-plan-", dir=folder) as scratch:
        blocks = Blocks.create(Path(scratch, "trial"), a.shape, a.shape)
        both_ways = _fastest(lambda: blocks.write((0, 0), a)) + _fastest(blocks.read)
    return Rates(product / (2 * _SIDE**3), both_ways / (2 * a.nbytes))
