"""A process's memory: measuring its peak, and keeping the allocator from thrashing."""

import ctypes
import functools
import platform
import threading

import psutil

_SAMPLE_SECONDS = 0.02
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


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


@functools.cache
def keep_freed_memory() -> None:
    """Let glibc reuse freed blocks instead of returning them to the kernel at once.

    Dask's nanny sets MALLOC_TRIM_THRESHOLD_ to 64 KiB, after which every temporary array costs
    its page faults again, and a loop over 2 MB arrays runs 8 to 20 times slower.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
