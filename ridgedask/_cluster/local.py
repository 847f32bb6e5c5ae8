"""Worker processes on this machine, reachable on loopback alone."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster
from distributed.system import MEMORY_LIMIT

from ridgedask._errors import ClusterError

LOOPBACK = "127.0.0.1"


@contextmanager
def local_client(workers: int, memory_limit: int | None) -> Iterator[Client]:
    """One thread a worker: a user's f need not be thread-safe, nor release the GIL."""
    try:
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=memory_limit or MEMORY_LIMIT // workers,
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            worker_dashboard_address=f"{LOOPBACK}:0",
            silence_logs=logging.CRITICAL,
        )
    except (RuntimeError, OSError) as error:
        raise ClusterError(
            f"{workers} workers did not start on this machine's {CPU_COUNT} cores: {error}"
        ) from error
    with cluster, Client(cluster) as client:
        yield client
