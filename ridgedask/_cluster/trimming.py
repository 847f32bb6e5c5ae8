"""Wakes a worker that Dask has paused for memory which is in fact free.

glibc keeps freed blocks that lie below a live one. They count as used, and a paused worker does
nothing that would free more, so its tasks would wait for ever.
"""

import ctypes
import platform
from typing import Any

from distributed import Status, WorkerPlugin

_ROUND_SECONDS = 0.25


class Trimming(WorkerPlugin):
    name = "ridgedask-trimming"

    def setup(self, worker: Any) -> None:
        def check() -> None:
            if worker.status == Status.paused:
                ctypes.CDLL(None).malloc_trim(0)
            if worker.status != Status.closed:
                worker.loop.call_later(_ROUND_SECONDS, check)

        if platform.libc_ver()[0] == "glibc":
            check()
