"""A run's status: its state, and each stage's progress, time, memory and queries."""

import copy
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

from ridgedask._cluster.background import every
from ridgedask._errors import OtherFunctionError, RidgeDaskError, StoreError
from ridgedask._runtime.process import PeakMemory
from ridgedask._store.meter import Meter
from ridgedask._store.records import Fields
from ridgedask._store.store import Store

# Called with a stage's name, its blocks done and its blocks so far.
Observer = Callable[[str, int, int], None]

_FLUSH_SECONDS = 1.0
_BOOKS = ("stages", "seconds")


class _Entry(NamedTuple):
    """A job's line in the ledger."""

    stage: str
    queries: int
    gradient_queries: int


class Journal:
    """Keeps the status in memory, and writes it out every second as a heartbeat."""

    def __init__(self, store: Store, meter: Meter, observer: Observer | None = None) -> None:
        self._store, self.meter, self._observer = store, meter, observer
        self._lock = threading.RLock()
        self._found = store.read_status()
        self._status: Fields = {"stages": {}, "ledger": {}, "seconds": 0.0}
        self._status |= copy.deepcopy(self._found)
        self._ledger = {name: _Entry(*entry) for name, entry in self._status["ledger"].items()}
        self._status["ledger"] = self._ledger
        meter.start(sum(entry.queries + entry.gradient_queries for entry in self._ledger.values()))
        self._visited: set[str] = set()
        self.stage_name = ""
        self.scope = ""  # starts the name of every step, to keep one attempt's from another's

    @property
    def has_result(self) -> bool:
        return self._status.get("state") == "done" or bool(self._status.get("finished"))

    @property
    def label(self) -> str:
        """Task names start with the stage's, which is what the dashboard groups by."""
        return self.stage_name.replace(" ", "_")

    def note(self, **fields: Any) -> None:
        """Add plain values to the status, such as the dashboard's link."""
        with self._lock:
            self._status |= fields

    def noted(self, name: str) -> Any:
        return self._status.get(name)

    def flush(self) -> None:
        with self._lock:
            self._status["updated"] = time.time()
            self._store.write_status(copy.deepcopy(self._status))

    @contextmanager
    def running(self) -> Iterator[None]:
        earlier, start, refused = self._status["seconds"], time.perf_counter(), False

        def beat() -> None:
            self.note(seconds=earlier + time.perf_counter() - start)
            with suppress(StoreError):  # a full disk is the next block's to report
                self.flush()

        if self._status.get("state") == "done":  # the books of the result that stays meanwhile
            self.note(finished=copy.deepcopy({key: self._status[key] for key in _BOOKS}))
        self.note(state="running", error=None, cause=None, waiting=None, refused_queries=0)
        self.note(host=socket.gethostname(), pid=os.getpid())
        self.flush()
        try:
            with every(_FLUSH_SECONDS, beat):
                yield
        except OtherFunctionError:
            refused = True
            raise
        except Exception as error:
            cause = type(error).__name__
            message = str(error) if isinstance(error, RidgeDaskError) else f"{cause}: {error}"
            self.note(state="failed", error=message, cause=cause)
            raise
        except BaseException:
            self.note(state="interrupted")
            raise
        else:
            self.note(state="done", stage=None, finished=None, refused_queries=0)
        finally:
            self.note(seconds=earlier + time.perf_counter() - start)
            # An error in writing must not hide the one that ended the run.
            with nullcontext() if self._status["state"] == "done" else suppress(StoreError):
                if refused:
                    self._store.write_status(self._found)
                else:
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

    def reach(self, done: int) -> None:
        """For a stage whose work may be taken back."""
        self.advance(done - self._status["stages"][self.stage_name]["done"])

    @property
    def spent(self) -> int:
        """All values and gradients that f has been asked. The ledger counts each only once."""
        return self.meter.add(0)

    def booked(self, job_name: str) -> int:
        """Values and gradients of that job, or 0 if it was not begun."""
        entry = self._ledger.get(self.scope + job_name)
        return entry.queries + entry.gradient_queries if entry else 0

    def book(self, job_name: str, queries: int, gradient_queries: int) -> None:
        """Keyed by job, so that a resumed run counts no query twice."""
        with self._lock:
            self._ledger[self.scope + job_name] = _Entry(self.stage_name, queries, gradient_queries)
            self._total_queries()

    def supersede(self, job_name: str) -> None:
        """A stale job's queries stay on the books, beside those of the job that replaces it."""
        self._supersede(self.scope + job_name)

    def _supersede(self, key: str) -> None:
        with self._lock:
            if key in self._ledger:
                self._ledger[f"{key} (stale {uuid.uuid4().hex[:8]})"] = self._ledger.pop(key)

    def supersede_all(self, keeping: str) -> None:
        for name in [name for name in self._ledger if name != keeping and "(stale" not in name]:
            self._supersede(name)

    def _total_queries(self) -> None:
        entries = [entry for entry in self._ledger.values() if entry.stage == self.stage_name]
        books = self._status["stages"][self.stage_name]
        books["queries"] = sum(entry.queries for entry in entries)
        books["gradient_queries"] = sum(entry.gradient_queries for entry in entries)
