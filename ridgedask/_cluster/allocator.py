"""glibc's allocator in the workers that ridgedask starts."""

import ctypes
import os
import platform
from typing import Any

import dask
from distributed import Status, WorkerPlugin

# With the nanny's own trim threshold, every temporary array costs its page faults again, and a
# loop over 2 MB arrays runs 8 to 20 times slower. Setting either stops glibc adapting the other.
_THRESHOLDS = {"MALLOC_TRIM_THRESHOLD_": 128 * 2**20, "MALLOC_MMAP_THRESHOLD_": 32 * 2**20}
_NANNYS_DEFAULT = ("MALLOC_TRIM_THRESHOLD_", 65536)
_ROUND_SECONDS = 0.25


def malloc_environment() -> dict[str, str]:
    """The user's values win: those of the environment, and then of Dask's configuration."""
    configured = dask.config.get("distributed.nanny.pre-spawn-environ").items()
    chosen = _THRESHOLDS | dict(configured - {_NANNYS_DEFAULT}) | dict(os.environ)
    return {name: str(chosen[name]) for name in _THRESHOLDS if chosen[name] is not None}


class Trimming(WorkerPlugin):
    """Wakes a worker that Dask has paused for memory which is in fact free.

    glibc keeps freed blocks that lie below a live one. They count as used, and a paused worker does
    nothing that would free more, so its tasks would wait for ever.
    """

    name = "ridgedask-trimming"

    def setup(self, worker: Any) -> None:
        def check() -> None:
            if worker.status == Status.paused:
                ctypes.CDLL(None).malloc_trim(0)
            if worker.status != Status.closed:
                worker.loop.call_later(_ROUND_SECONDS, check)

        if platform.libc_ver()[0] == "glibc":
            check()
