"""The record of a store's latest launch on SLURM.

A run's own status begins only when its first stage does. The record covers the time before and
after: the queue, the wait for workers, and what went wrong there.
"""

import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

from ridgedask._cluster.background import in_background
from ridgedask._errors import StoreError
from ridgedask._store.metadata import writing
from ridgedask._store.store import Store

_BEAT_SECONDS = 5.0
# Several beats, and the time for which NFS may serve a stale file.
_SILENCE_SECONDS = 90.0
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

    @classmethod
    def read(cls, store: Store) -> "Launch | None":
        with suppress(OSError, ValueError, TypeError):
            return cls(**json.loads((store.live / "launch.json").read_bytes()))
        return None

    def write(self, store: Store) -> None:
        self.updated = time.time()
        partial = store.live / f"launch.{threading.get_native_id()}.partial"
        with writing(partial):
            partial.write_text(json.dumps(asdict(self)), encoding="ascii")
            partial.replace(store.live / "launch.json")

    @property
    def is_this_job(self) -> bool:
        this = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_JOB_NAME")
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

        def beat(stop: threading.Event) -> None:
            while not stop.wait(_BEAT_SECONDS):
                self.try_write(store)

        try:
            with in_background(beat):
                yield
        except Exception as error:
            self.error = str(error) or type(error).__name__
            raise
        finally:
            self.waiting, self.ended = None, True
            self.try_write(store)

    def try_write(self, store: Store) -> None:
        with suppress(StoreError):  # a full disk is the run's to report
            self.write(store)


def log_tail(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        lines = file.read().decode(errors="replace").splitlines()
    return "\n".join(f"  {line}" for line in lines[-_TAIL_LINES:]) or "  (empty)"
