"""A few seconds of measurement: f's cost, noise and memory, and this machine's rates."""

import math
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cloudpickle
from threadpoolctl import threadpool_limits

from ridgedask._linalg import Array
from ridgedask._methods.attempts import Attempt, list_attempts
from ridgedask._probe import identity
from ridgedask._runtime.process import PeakMemory
from ridgedask._runtime.run import open_run, random_stream
from ridgedask._settings import Resources, Settings
from ridgedask._store.blocks import Blocks
from ridgedask._targets.domain import Domain
from ridgedask._targets.target import Target, batch_size

Query = Callable[[Array], Array]

# Of a timing of f, whose queries count, and of the machine.
_REPEATS, _MACHINE_REPEATS = 3, 10
# A call this long is dominated by its points and not by its overhead, and the clock resolves it.
_LONG_CALL_SECONDS = 0.1
_BATCH_GROWTH = 8
# Large enough for DGEMM's full rate, and for arrays that leave the cache, as a run's do.
_SIDE = 1000


@dataclass(frozen=True)
class QueryCost:
    seconds: float  # for one point
    memory: int  # that a full batch takes beyond what the process held
    spent: int  # points that the measurement took
    size: int = 0  # bytes that carry the target to a worker


@dataclass(frozen=True)
class Rates:
    """Seconds on one core."""

    flop: float  # of DGEMM
    written: float  # a byte into the store
    read: float
    crowding: float  # how many times slower a core is while the others work too


def _seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def _fastest(action: Callable[[], object]) -> float:
    """A moment's disturbance would otherwise be carried over to the whole run."""
    return min(_seconds(action) for _ in range(_MACHINE_REPEATS))


def _allocated(query: Query, points: Array) -> int:
    """The peak of what Python and NumPy allocate in one call."""
    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        query(points)
        return tracemalloc.get_traced_memory()[1] - before
    finally:
        if not was_tracing:
            tracemalloc.stop()


def query_cost(query: Query, domain: Domain, allowance: int) -> QueryCost:
    """Time batches that grow towards a run's, with about ``allowance`` points in all.

    One point has woken f up.
    """
    full = batch_size(domain.dim)
    largest = max(_BATCH_GROWTH, min(full, allowance // (_REPEATS + 1)))
    points = domain.sample(random_stream(0, "calibration"), largest)
    spent, size, times = 1, 0, [0.0]
    with threadpool_limits(1, user_api="blas"), PeakMemory() as peak:
        before = peak.bytes
        while size < largest and times[0] <= _LONG_CALL_SECONDS:
            size = 1 if size == 0 else size * _BATCH_GROWTH
            size = largest if 2 * size > largest else size
            times = [_seconds(partial(query, points[:size]))]
            spent += size
        if times[0] <= _LONG_CALL_SECONDS:
            times += [_seconds(partial(query, points)) for _ in range(_REPEATS - 1)]
            spent += size * (_REPEATS - 1)
    # Resident growth sees other libraries too, but is too coarse to be scaled up very far.
    memory = (peak.bytes - before) * min(math.ceil(full / size), _BATCH_GROWTH)
    if (few := min(size, _BATCH_GROWTH)) > 1:
        one, several = _allocated(query, points[:1]), _allocated(query, points[:few])
        memory = max(memory, several + (several - one) * full // (few - 1))
        spent += 1 + few
    return QueryCost(min(times) / size, memory, spent)


def pickled_size(target: Target) -> int:
    """0 for a target that cannot be sent, which a run on workers goes on to report."""
    with suppress(Exception):
        return len(cloudpickle.dumps(target))
    return 0


def first_attempt(target: Target, settings: Settings) -> Attempt:
    """By the run's own probe, in a store that is thrown away."""
    with open_run(None, settings.to_json(), Resources(threads=1)) as run, run.working():
        with run.stage("probe"):
            given = identity.record(run, target, "function")
        return list_attempts(run, target, settings, given)[0]


def machine_rates(cores: int, folder: Path | None) -> Rates:
    """``folder`` is on the store's file system. Nothing stays in it."""
    a = random_stream(0, "rates").standard_normal((_SIDE, _SIDE))
    with threadpool_limits(1, user_api="blas"), ThreadPoolExecutor(cores) as pool:
        alone = _fastest(lambda: a @ a)
        together = alone
        if cores > 1:
            together = _fastest(lambda: list(pool.map(lambda _: (a @ a).size, range(cores))))
    with tempfile.TemporaryDirectory(prefix=".ridgedask-plan-", dir=folder) as scratch:
        blocks = Blocks.create(Path(scratch, "trial"), a.shape, a.shape)
        written, read = _fastest(lambda: blocks.write((0, 0), a)), _fastest(blocks.read)
    return Rates(
        flop=alone / (2 * _SIDE**3),
        written=written / a.nbytes,
        read=read / a.nbytes,
        crowding=max(1.0, together / alone),
    )
