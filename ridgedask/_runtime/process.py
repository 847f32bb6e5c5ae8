"""The process that a task runs in: its peak memory, and its BLAS threads."""

import functools
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import psutil
from threadpoolctl import ThreadpoolController

_SAMPLE_SECONDS = 0.02
_BLAS_LOCK, _BLAS_LIMIT = threading.Lock(), ExitStack()
# threadpoolctl lets only the thread that limited OpenBLAS restore it.
_BLAS_OWNER, _blas_users = ThreadPoolExecutor(1, "ridgedask-blas"), 0


class PeakMemory:
    """Samples the resident size of this process while the ``with`` block runs."""

    def __enter__(self) -> "PeakMemory":
        self._process, self._done = psutil.Process(), threading.Event()
        self.bytes = self._process.memory_info().rss
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()
        return self

    def _watch(self) -> None:
        done = False
        while not done:
            done = self._done.wait(_SAMPLE_SECONDS)
            self.bytes = max(self.bytes, self._process.memory_info().rss)

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()


@functools.lru_cache(maxsize=1)
def _libraries(n_modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, and only an import can add one."""
    return ThreadpoolController()


def one_blas_thread() -> Any:
    """Tasks are the parallelism. A context, which one thread must enter and leave."""
    return _libraries(len(sys.modules)).limit(limits=1, user_api="blas")


@contextmanager
def task_with_one_blas_thread() -> Iterator[None]:
    """The last task to leave restores what the first one found."""
    global _blas_users
    with _BLAS_LOCK:
        if not _blas_users:
            _BLAS_OWNER.submit(lambda: _BLAS_LIMIT.enter_context(one_blas_thread())).result()
        _blas_users += 1
    try:
        yield
    finally:
        with _BLAS_LOCK:
            _blas_users -= 1
            if not _blas_users:
                _BLAS_OWNER.submit(_BLAS_LIMIT.close).result()
