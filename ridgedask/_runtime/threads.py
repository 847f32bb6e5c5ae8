"""The threads that run tasks when there is no cluster."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, wait
from queue import SimpleQueue
from typing import Any

from ridgedask._cluster.signals import until_next_signal

_SILENT_SECONDS = 1.0

_this_thread = threading.local()


def is_interrupted() -> bool:
    """In a task: whether a signal has ended the wait for it."""
    return hasattr(_this_thread, "pool") and _this_thread.pool.interrupted


class Threads(Executor):
    """Unlike Python's own pool, it does not keep the process from ending while f hangs."""

    def __init__(self, count: int) -> None:
        self._max_workers = count  # Dask looks for this name
        self._queue: SimpleQueue[Any] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._unfinished: set[Future[Any]] = set()
        self.interrupted = False

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        self._queue.put((future, lambda: function(*args, **kwargs)))
        if len(self._threads) < min(self._max_workers, len(self._unfinished)):
            self._threads.append(threading.Thread(None, self._work, "ridgedask", daemon=True))
            self._threads[-1].start()
        return future

    def _work(self) -> None:
        _this_thread.pool = self
        for future, task in iter(self._queue.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(task())
                except BaseException as error:
                    future.set_exception(error)
            del future, task

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        """Waits for the blocks in flight, so that none is written after the store's lock is gone,
        and none is lost to Ctrl-C. Another signal gives them up."""
        self.interrupted = isinstance(error, KeyboardInterrupt | SystemExit)
        running = [future for future in self._unfinished.copy() if not future.cancel()]
        for _thread in self._threads:
            self._queue.put(None)
        if running:
            with until_next_signal():
                if wait(running, _SILENT_SECONDS).not_done:
                    logging.getLogger(__name__).warning(
                        "Waiting for f to finish the blocks in flight. To give them up, press "
                        "Ctrl-C or send the signal again."
                    )
                    wait(running)
