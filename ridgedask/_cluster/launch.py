"""The record of a store's latest launch on SLURM.

A run's own status begins only when its first stage does. The record covers the time before and
after: the queue, the wait for workers, and what went wrong there.
"""

import json
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

from ridgedask._cluster import slurm
from ridgedask._cluster.background import every
from ridgedask._cluster.sbatch import DRIVER_VARIABLE
from ridgedask._errors import ClusterError, StoreError
from ridgedask._store.metadata import writing
from ridgedask._store.store import Store

_BEAT_SECONDS = 5.0
# Several beats, and the time for which NFS may serve a stale file.
_SILENCE_SECONDS = 90.0
_LOOK_SECONDS = 0.25
_TAIL_BYTES, _TAIL_LINES = 4096, 12


@dataclass
class Launch:
    worker_name: str  # of the SLURM jobs
    driver_name: str | None = None  # None: the driver is not a job
    driver_id: str | None = None
    driver_log: str | None = None
    began: float = field(default_factory=time.time)
    updated: float = 0.0
    host: str | None = None  # None: the driver has not started
    pid: int | None = None
    waiting: str | None = None  # why no worker is up
    ended: bool = False
    error: str | None = None
    # Records of earlier releases lack these. They mean the local cluster, and the file's owner.
    driver_cluster: str = ""
    worker_clusters: list[str] = field(default_factory=lambda: [""])
    user: int = field(default_factory=lambda: os.getuid())

    @classmethod
    def read(cls, store: Store) -> "Launch | None":
        file = store.live / "launch.json"
        refresh(store.live)
        with suppress(OSError, ValueError, TypeError):
            return cls(**{"user": file.stat().st_uid} | json.loads(file.read_bytes()))
        return None

    @classmethod
    def of_this_job(cls, store: Store) -> "Launch | None":
        launch = cls.read(store)
        return launch if launch is not None and launch.is_this_job else None

    @property
    def workers(self) -> slurm.Jobs:
        return slurm.Jobs(self.worker_name, self.worker_clusters, self.user)

    def write(self, store: Store) -> None:
        self.updated = time.time()
        partial = store.live / f"launch.{threading.get_native_id()}.partial"
        with writing(partial):
            partial.write_text(json.dumps(asdict(self)), encoding="ascii")
            partial.replace(store.live / "launch.json")

    @property
    def is_this_job(self) -> bool:
        name = os.environ.get(DRIVER_VARIABLE, os.environ.get("SLURM_JOB_NAME"))
        this = os.environ.get("SLURM_JOB_ID"), name
        return self.driver_id is not None and this == (self.driver_id, self.driver_name)

    @property
    def process_is_alive(self) -> bool:
        if self.ended or self.pid is None or time.time() - self.updated > _SILENCE_SECONDS:
            return False
        if self.host != socket.gethostname():
            return True
        with suppress(psutil.Error):
            return psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        return False

    def begin(self, store: Store) -> None:
        self.began, self.host, self.pid = time.time(), socket.gethostname(), os.getpid()
        self.waiting, self.ended, self.error = "the scheduler is starting", False, None
        self.write(store)

    @contextmanager
    def kept(self, store: Store) -> Iterator[None]:
        """Rewrite the record as a heartbeat, and end it with the error, if there is one."""
        try:
            with every(_BEAT_SECONDS, lambda: self.try_write(store)):
                yield
        except Exception as error:
            self.error = str(error) or type(error).__name__
            raise
        finally:
            self.waiting, self.ended = None, True
            self.try_write(store)

    def try_write(self, store: Store) -> None:
        current = Launch.read(store)
        if current is not None and current.worker_name != self.worker_name:
            return  # this driver stalled, and a later launch took over
        with suppress(StoreError):  # a full disk is the run's to report
            self.write(store)


def refresh(folder: Path) -> None:
    """An NFS client remembers that a file was absent, until it opens the folder again."""
    with suppress(OSError), os.scandir(folder):
        pass


def soon(condition: Callable[[], object], folder: Path, seconds: float) -> None:
    """Wait that long at most for what another node wrote into ``folder``."""
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(_LOOK_SECONDS)
        refresh(folder)


def is_submitted(store: Store) -> bool:
    """Whether this process is the driver that `submit` queued.

    It may start before `submit` has written its record, or before NFS shows that. It would then
    take an earlier launch for a rival, or itself for a driver started by hand. So it waits.
    """
    if DRIVER_VARIABLE in os.environ:
        soon(lambda: Launch.of_this_job(store), store.path.parent, _SILENCE_SECONDS)
    if (launch := Launch.of_this_job(store)) is None and DRIVER_VARIABLE in os.environ:
        raise ClusterError(
            f"After {_SILENCE_SECONDS:g} s, {store.live / 'launch.json'} still does not name this "
            "job. Either this node cannot see the store, or `submit` failed after queueing the "
            "job, or a later one has replaced it."
        )
    return launch is not None


def log_tail(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        lines = file.read().decode(errors="replace").splitlines()
    return "\n".join(f"  {line}" for line in lines[-_TAIL_LINES:]) or "  (empty)"
