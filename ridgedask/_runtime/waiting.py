"""A client without workers: say so, and give up in the end."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

import dask
from dask.utils import parse_timedelta

from ridgedask._cluster.background import in_background
from ridgedask._cluster.simulators import GIL_ADVICE, WORKER_WAIT
from ridgedask._errors import ClusterError, UsageError

_DEFAULT_WAIT, _POLL_SECONDS = "5 minutes", 1.0


def worker_wait() -> float:
    """Seconds."""
    setting = dask.config.get(WORKER_WAIT, _DEFAULT_WAIT)
    try:
        return math.inf if setting is None else float(parse_timedelta(setting))
    except (ValueError, KeyError, TypeError, IndexError):
        raise UsageError(
            f"{WORKER_WAIT} in Dask's configuration must be a time such as '2 hours', or None, "
            f"not {setting!r}."
        ) from None


@contextmanager
def needing_workers(
    client: Any, futures: Sequence[Any], limit: float, on_wait: Callable[[str | None], None]
) -> Iterator[None]:
    """Cancels ``futures`` once the client has had no worker for ``limit`` seconds."""
    gave_up = threading.Event()

    def watch(stop: threading.Event) -> None:
        seen, waiting = time.monotonic(), False
        with suppress(Exception):  # a lost scheduler is for the futures to report
            while not stop.wait(_POLL_SECONDS):
                if client.nthreads():
                    seen, waiting = time.monotonic(), False
                    on_wait(None)
                elif not waiting:
                    waiting, reason = True, "workers: the client has none"
                    reason += f" (for up to {limit:g} s)" if limit < math.inf else ""
                    logging.getLogger(__name__).warning("Waiting for %s", reason)
                    on_wait(reason)
                elif time.monotonic() - seen > limit:
                    gave_up.set()
                    client.cancel(futures)
                    return

    try:
        with in_background(watch):
            yield
    except CancelledError:
        if not gave_up.is_set():
            raise
        raise ClusterError(
            f"The client has had no workers for {limit:g} s. Start some and resume; finished "
            f"blocks stay in the store. For a longer wait, set {WORKER_WAIT} in Dask's "
            f"configuration to a time such as '2 hours', or to None. {GIL_ADVICE}"
        ) from None
    finally:
        on_wait(None)
