"""A run's status: its state, and each stage's progress, time, memory and queries."""

import copy
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ridgedask._errors import RidgeDaskError, StoreError
from ridgedask._runtime.memory import PeakMemory
from ridgedask._store.records import Fields
from ridgedask._store.store import Store

# Called with a stage's name, its blocks done and its blocks so far.
Observer = Callable[[str, int, int], None]

_FLUSH_SECONDS = 1.0


class Journal:
    """Keeps the status in memory, and writes it out every second as a heartbeat."""

    def __init__(self, store: Store, observer: Observer | None = None) -> None:
        self._store, self._observer = store, observer
        self._lock = threading.RLock()
        self._status: Fields = {"stages": {}, "ledger": {}, "seconds": 0.0} | store.read_status()
        self._visited: set[str] = set()
        self.stage_name = ""

    def note(self, **fields: Any) -> None:
        """Add plain values to the status, such as the dashboard's link."""
        with self._lock:
            self._status |= fields

    def flush(self) -> None:
        with self._lock:
            self._status["updated"] = time.time()
            self._store.write_status(copy.deepcopy(self._status))

    @contextmanager
    def running(self) -> Iterator[None]:
        earlier, start, stop = self._status["seconds"], time.perf_counter(), threading.Event()

        def beat() -> None:
            while not stop.wait(_FLUSH_SECONDS):
                self.note(seconds=earlier + time.perf_counter() - start)
                with suppress(StoreError):  # a full disk is the next block's to report
                    self.flush()

        self.note(state="running", error=None, cause=None)
        self.note(host=socket.gethostname(), pid=os.getpid())
        self.flush()
        heart = threading.Thread(target=beat, daemon=True)
        heart.start()
        try:
            yield
        except Exception as error:
            cause = type(error).__name__
            message = str(error) if isinstance(error, RidgeDaskError) else f"{cause}: {error}"
            self.note(state="failed", error=message, cause=cause)
            raise
        except BaseException:
            self.note(state="interrupted")
            raise
        else:
            self.note(state="done", stage=None)
        finally:
            stop.set()
            heart.join()
            self.note(seconds=earlier + time.perf_counter() - start)
            if self._status["state"] == "done":
                self.flush()
            else:
                with suppress(StoreError):  # do not hide the error that ended the run
                    self.flush()

    def replay(self) -> None:
        """Count blocks afresh, as the pipeline is about to start from the top."""
        self._visited.clear()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Book what happens inside to stage ``name``. Entering it again adds to its figures."""
        with self._lock:
            books = self._status["stages"].setdefault(
                name, {"seconds": 0.0, "driver_memory": 0, "worker_memory": 0}
            )
            if name not in self._visited:
                books |= {"done": 0, "total": 0, "queries": 0, "gradient_queries": 0}
                self._visited.add(name)
            self._status["stage"] = self.stage_name = name
            self._total_queries()
        self.advance(total=1)  # the driver's own share
        start = time.perf_counter()
        try:
            with PeakMemory() as peak:
                yield
        finally:
            with self._lock:
                books["seconds"] += time.perf_counter() - start
                books["driver_memory"] = max(books["driver_memory"], peak.bytes)
        self.advance(done=1)

    def advance(self, done: int = 0, total: int = 0, worker_memory: int = 0) -> None:
        with self._lock:
            books = self._status["stages"][self.stage_name]
            books["done"] += done
            books["total"] += total
            books["worker_memory"] = max(books["worker_memory"], worker_memory)
        if self._observer is not None:
            self._observer(self.stage_name, books["done"], books["total"])

    @property
    def spent(self) -> int:
        """Values and gradients of every job begun so far."""
        return sum(entry[1] + entry[2] for entry in self._status["ledger"].values())

    def booked(self, job_name: str) -> int:
        """Values and gradients of that job, or 0 if it was not begun."""
        return sum(self._status["ledger"].get(job_name, [])[1:])

    def book(self, job_name: str, queries: int, gradient_queries: int) -> None:
        """Keyed by job, so that a resumed run counts no query twice."""
        with self._lock:
            self._status["ledger"][job_name] = [self.stage_name, queries, gradient_queries]
            self._total_queries()

    def _total_queries(self) -> None:
        entries = [
            entry for entry in self._status["ledger"].values() if entry[0] == self.stage_name
        ]
        books = self._status["stages"][self.stage_name]
        books["queries"] = sum(entry[1] for entry in entries)
        books["gradient_queries"] = sum(entry[2] for entry in entries)
