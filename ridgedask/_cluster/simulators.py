"""Dask's settings, mostly for an f that holds the GIL or starts processes; and advice on them."""

from typing import Any

WORKER_WAIT = "ridgedask.worker-wait"

# For the clusters that ridgedask starts.
SETTINGS: dict[str, Any] = {
    # A call that holds the GIL stops its worker's heartbeats. A dead worker's connection closes.
    "distributed.scheduler.worker-ttl": None,
    # A daemon cannot use `multiprocessing`.
    "distributed.worker.daemon": False,
    # It would drop a worker's copy of the basis between two rounds, which then sends it again.
    "distributed.scheduler.active-memory-manager.start": False,
    # Lost workers are replaced, however long the queue is.
    WORKER_WAIT: None,
}
WORKER_EXPORT = "export DASK_DISTRIBUTED__WORKER__DAEMON=False"

DAEMON_ERROR = "daemonic processes are not allowed to have children"
DAEMON_ADVICE = (
    "f uses multiprocessing, which Dask's workers forbid by default. Before they start, set "
    "distributed.worker.daemon to False in Dask's configuration."
)
GIL_ADVICE = (
    "Dask also drops a worker whose f holds the GIL for longer than "
    "distributed.scheduler.worker-ttl: for a client of your own, set that to None before the "
    "scheduler starts."
)
