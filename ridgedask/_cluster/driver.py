"""The driver of a run on SLURM: it keeps the launch's record, and gives way to its successor.

SLURM requeues the job of a node that is cut off, but cannot end its processes. If the file system
is still within their reach, the first driver keeps the store's lock, and only a file can tell it to
stop.
"""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ridgedask._cluster import jobs, sbatch, slurm
from ridgedask._cluster.background import every
from ridgedask._cluster.commands import AtLimit, Busy
from ridgedask._cluster.config import ClusterConfig
from ridgedask._cluster.launch import Launch, refresh, soon
from ridgedask._cluster.state import cancel_leftovers, refuse_if_launched
from ridgedask._errors import ClusterError
from ridgedask._store.metadata import writing
from ridgedask._store.store import Store

_LOOK_SECONDS = 2.0
# As it stops, the first driver waits several times for a controller that it cannot reach.
_PATIENCE_SECONDS = 600.0
# A long wait in the queue is repeated this often, so that it does not look like a hang.
_REMINDER_SECONDS = 300.0


def _notice(store: Store, launch: Launch) -> Path:
    """Each start of a driver has a name of its own for its workers, with a random end."""
    return store.live / f"stop-{launch.worker_name.rpartition('-')[2]}"


def _take_over(store: Store, say: Callable[[str], None]) -> None:
    """Stop an earlier driver of this very job, if one lives. Otherwise the lock refuses us."""

    def is_gone() -> bool:
        launch = Launch.of_this_job(store)
        return launch is None or not launch.process_is_alive

    if (earlier := Launch.of_this_job(store)) is None or not earlier.process_is_alive:
        return
    say(f"Waiting for this job's earlier driver to stop (pid {earlier.pid} on {earlier.host})")
    notice = _notice(store, earlier)
    with writing(notice):
        notice.touch()
    soon(is_gone, store.live, _PATIENCE_SECONDS)
    with suppress(ClusterError):  # it could not reach the controller to do so
        earlier.workers.cancel_and_wait()


@contextmanager
def _giving_way(store: Store, launch: Launch, say: Callable[[str], None]) -> Iterator[None]:
    """On a successor's notice, send this process the SIGTERM that SLURM could not deliver."""
    notice, main = _notice(store, launch), threading.get_ident()

    def look() -> None:
        refresh(store.live)
        with suppress(OSError):
            notice.unlink()
            say(f"SLURM has started this job again, so its driver on {launch.host} stops.")
            signal.pthread_kill(main, signal.SIGTERM)

    with every(_LOOK_SECONDS, look):
        yield


@contextmanager
def launched_client(
    store: Store, settings: dict[str, Any], config: ClusterConfig, say: Callable[[str], None]
) -> Iterator[Any]:
    if note := sbatch.environment_note():
        say(note)
    # A driver that has had its wait in the queue outlasts a controller's restart.
    workers = jobs.checked_jobs(config, store.live, Busy if slurm.this_job() else AtLimit)
    _take_over(store, say)
    with store.claim(settings):
        refuse_if_launched(store)
        cancel_leftovers(store)
        launch, said_at = Launch.of_this_job(store) or Launch(workers.name), 0.0
        launch.worker_name, launch.worker_clusters = workers.name, workers.clusters
        launch.begin(store)

    def on_wait(reason: str | None) -> None:
        nonlocal said_at
        if reason and (reason != launch.waiting or time.monotonic() - said_at > _REMINDER_SECONDS):
            say(f"Waiting for {reason}")
            said_at = time.monotonic()
        if reason != launch.waiting:
            launch.waiting = reason
            launch.try_write(store)

    say(f"Asking SLURM for {config.n_workers} workers, in jobs named {workers.name}")
    with (
        launch.kept(store),
        _giving_way(store, launch, say),
        jobs.slurm_client(config, workers, store.live, on_wait) as client,
    ):
        yield client
