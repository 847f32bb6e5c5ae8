"""Worker processes on this machine, which only this process can reach."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from typing import Any, cast

import dask
from distributed import Client, LocalCluster, Status
from distributed.system import MEMORY_LIMIT

from ridgedask._cluster import simulators
from ridgedask._cluster.allocator import Trimming, malloc_environment
from ridgedask._cluster.background import every
from ridgedask._cluster.dashboard import LOOPBACK
from ridgedask._cluster.privacy import keep_pages_private
from ridgedask._cluster.signals import handling
from ridgedask._errors import ClusterError

# All workers import this as they start, and not one after another in their first tasks.
_STAGES = "ridgedask._api.identify"
_HAS_MASKS = hasattr(signal, "pthread_sigmask")
_ROUND_SECONDS = 0.5
# Data for a worker that holds the GIL stays unread, which must not end its connection. On one
# machine no connection dies silently.
_PATIENT = {"distributed.comm.timeouts.tcp": "1 day"}
_GONE = (Status.closed, Status.failed)


def memory_share(workers: int, memory_limit: int | None) -> int:
    return memory_limit or MEMORY_LIMIT // workers


@contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """A terminal sends Ctrl-C to the workers too, and one that is still starting answers with
    pages of tracebacks. They inherit this thread's mask, until `dask_setup` lifts it."""
    pressed: list[int] = []
    with ExitStack() as stack:
        stack.enter_context(handling("SIGINT", lambda number, _: pressed.append(number)))
        if _HAS_MASKS:
            resource_tracker.ensure_running()  # starting it later would lift the mask
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield
    if pressed:
        signal.raise_signal(signal.SIGINT)


def dask_setup(worker: object) -> None:
    """Dask calls this in each worker. From here on, Ctrl-C reaches the programs that f runs."""
    if _HAS_MASKS:
        with handling("SIGINT", lambda *_: None):  # swallows one that is pending
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


def _start(workers: int, memory_limit: int | None) -> LocalCluster:
    try:
        return LocalCluster(
            n_workers=workers,
            threads_per_worker=1,  # f need not be thread-safe, nor release the GIL
            memory_limit=memory_share(workers, memory_limit),
            host=LOOPBACK,
            security=True,  # other users of this machine reach loopback too
            dashboard_address=f"{LOOPBACK}:0",
            worker_dashboard_address=f"{LOOPBACK}:0",
            silence_logs=logging.CRITICAL,
            preload=[__name__, _STAGES],
        )
    except (RuntimeError, OSError) as error:
        raise ClusterError(f"The {workers} workers did not start: {error}") from error


@contextmanager
def _kept_at(cluster: LocalCluster, workers: int) -> Iterator[None]:
    """A nanny restarts its worker, but closes for good if that fails once. The cluster also drops
    a nanny that has no worker 15 s after it lost one, even if that is a second, fresh loss. With
    every nanny gone, a run would wait for ever."""
    loop = cast(Any, cluster.loop)

    def replace_closed() -> None:
        closed = [name for name, nanny in cluster.workers.items() if nanny.status in _GONE]
        for name in closed:
            cluster.worker_spec.pop(name, None)
        if closed or len(cluster.workers) < workers:
            cluster.scale(workers)

    with every(_ROUND_SECONDS, lambda: loop.add_callback(replace_closed)):
        yield


@contextmanager
def local_client(workers: int, memory_limit: int | None) -> Iterator[Client]:
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(simulators.SETTINGS | _PATIENT))
        # Workers inherit these, and so do their replacements. A nanny would leave them set here.
        for name, value in malloc_environment().items():
            if name not in os.environ:
                os.environ[name] = value
                stack.callback(os.environ.pop, name, None)
        with _ctrl_c_deferred():
            cluster = stack.enter_context(_start(workers, memory_limit))
            client = stack.enter_context(Client(cluster))
            client.register_plugin(Trimming())
            keep_pages_private(client, cluster.scheduler)
        stack.enter_context(_kept_at(cluster, workers))
        yield client
