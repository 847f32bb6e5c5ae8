"""Runs of f that may fail, and how to tell those from runs that were only interrupted.

A run has failed if f raises or gives no usable value, or if it keeps killing its process. One that
a signal from outside cuts short is made again.
"""

import subprocess
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np

from ridgedask._errors import (
    ClusterError,
    FailedRunError,
    KilledRunError,
    KilledWorkersError,
    NotFiniteError,
    TimedOutError,
)
from ridgedask._linalg import Array
from ridgedask._runtime.interruptions import await_abandoned_tasks, is_interrupted
from ridgedask._runtime.run import Run
from ridgedask._store.metadata import Fields
from ridgedask._store.run_log import RunLog

Value = TypeVar("Value")

_KILLS = "f keeps killing its process or its program at this point."
# After so many deaths a run has its process to itself, so that it is not blamed for another's.
SUSPECT = 2
# After so many it has failed. Each death that other runs have outlived allows it one more, up to
# the second number: processes are then being killed from outside, as at a time limit.
_DEATHS, _MOST_DEATHS = 4, 10
# SIGHUP, SIGINT, SIGKILL and SIGTERM, as `subprocess` reports them and as a shell does.
_KILLED = {status for number in (1, 2, 9, 15) for status in (-number, 128 + number)}
# A signal may reach f's program before it reaches this process. So a failure is believed only after
# as long again as its run took, or after this long.
_GRACE_SECONDS = 1.0
_LONGEST_MESSAGE, _KINDS_KEPT = 2000, 5
_STORED_ENTRIES = 2**20
_N_SEATS = 10_000  # more than a process has threads
_SEATS: defaultdict[Path, tuple[threading.Lock, threading.Semaphore]] = defaultdict(
    lambda: (threading.Lock(), threading.Semaphore(_N_SEATS))
)


@contextmanager
def _turn(log: RunLog, alone: bool) -> Iterator[None]:
    """Lets the threads of a process run side by side, or one of them alone."""
    (queue, seats), wanted = _SEATS[log.folder], _N_SEATS if alone else 1
    with queue:
        for _ in range(wanted):
            seats.acquire()
    try:
        yield
    finally:
        seats.release(wanted)


def _program_was_killed(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, subprocess.CalledProcessError):
        error = error.__cause__ or error.__context__
    return error is not None and error.returncode in _KILLED


def try_once(
    log: RunLog, x: Array, call: Callable[[], Array], deaths: int = _DEATHS
) -> Array | FailedRunError:
    """The values at ``x``, or else why f fails there. Raises if the run was interrupted."""
    if (count := len(log.deaths(x))) >= deaths:
        outlived = set(log.all_deaths("outlived")) - set(log.all_deaths())
        if count >= min(deaths + len(outlived), _MOST_DEATHS):
            return FailedRunError(_KILLS)
    with _turn(log, alone=count >= SUSPECT), log.begun(x):
        start = time.monotonic()
        try:
            if not is_interrupted():
                return call()
        except FailedRunError as error:
            time.sleep(min(time.monotonic() - start, _GRACE_SECONDS))
            if not (is_interrupted() or _program_was_killed(error)):
                return error
        raise KilledRunError("A run of f was interrupted.")


def failure_record(x: Array, error: FailedRunError) -> Fields:
    """An open one. Its text is without the point, so that like errors can be counted."""
    text = str(error).partition("The point was")[0].rstrip()[:_LONGEST_MESSAGE]
    if isinstance(error, NotFiniteError):
        text = text.partition(" at x = ")[0] + "."
    times = {"began": time.time(), "ended": time.time()}
    timed_out = isinstance(error, TimedOutError)
    return {"x": x.tolist(), "y": None, "error": text, "timed_out": timed_out} | times


def outliving_workers(run: Run, log: RunLog, work: Callable[[], Value]) -> Value:
    """``work()``, again after each interruption that spares the driver. Dask gives up on a task
    that was on several dying workers, innocent as it may be.

    Runs that are in flight when the driver itself ends them are not to blame for their deaths.
    """
    seen = None
    while True:
        try:
            found = work()
        except (KilledWorkersError, KilledRunError):
            await_abandoned_tasks(run.scheduler.client)
            if seen == (seen := (len(log.keys()), sorted(log.all_deaths()))) or not any(seen):
                raise
            run.journal.replay()
            continue
        except ClusterError:
            raise
        except BaseException as error:
            try:
                if isinstance(error, Exception):
                    await_abandoned_tasks(run.scheduler.client)
            finally:
                log.forget_deaths()
            raise
        log.forget_deaths()
        return found


def failure_fields(points: Array, errors: list[str], count: int | None = None) -> Fields:
    """What a store says of failed runs: how many, where, and the commonest errors."""
    points = points[np.isfinite(points).all(axis=1)]
    return {
        "count": len(errors) if count is None else count,
        "points": points[: _STORED_ENTRIES // points.shape[1]],
        "errors": [list(pair) for pair in Counter(errors).most_common(_KINDS_KEPT)],
    }
