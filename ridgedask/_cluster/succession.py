"""A driver on a node that is cut off gives way to the one that SLURM starts in its place.

SLURM requeues the job of a silent node, but cannot end its processes. If the file system is still
within their reach, the first driver keeps the store's lock, and only a file can tell it to stop.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ridgedask._cluster.background import in_background
from ridgedask._cluster.launch import Launch, refresh, soon
from ridgedask._errors import ClusterError
from ridgedask._store.metadata import writing
from ridgedask._store.store import Store

_LOOK_SECONDS = 2.0
# As it stops, the first driver waits several times for a controller that it cannot reach.
_PATIENCE_SECONDS = 600.0


def _notice(store: Store, launch: Launch) -> Path:
    """Each start of a driver has a name of its own for its workers, with a random end."""
    return store.live / f"stop-{launch.worker_name.rpartition('-')[2]}"


def take_over(store: Store, say: Callable[[str], None]) -> None:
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
def giving_way(store: Store, launch: Launch, say: Callable[[str], None]) -> Iterator[None]:
    """On a successor's notice, send this process the SIGTERM that SLURM could not deliver."""
    notice, main = _notice(store, launch), threading.get_ident()

    def watch(stop: threading.Event) -> None:
        while not stop.wait(_LOOK_SECONDS):
            refresh(store.live)
            with suppress(OSError):
                notice.unlink()
                say(f"SLURM has started this job again, so its driver on {launch.host} stops.")
                signal.pthread_kill(main, signal.SIGTERM)

    with in_background(watch):
        yield
