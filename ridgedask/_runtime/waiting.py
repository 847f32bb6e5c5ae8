"""Tasks that cannot run: say what they wait for, and give up in the end."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

import cloudpickle
import dask
from dask.utils import parse_timedelta

from ridgedask._cluster import stalls
from ridgedask._cluster.background import in_background
from ridgedask._cluster.simulators import GIL_ADVICE, WORKER_WAIT
from ridgedask._errors import ClusterError, UsageError

_DEFAULT_WAIT, _POLL_SECONDS = "5 minutes", 1.0
# Workers may be long in coming, but memory that no task frees stays taken.
_PAUSED_SECONDS = 300.0
_LONGER = (
    f"For a longer wait, set {WORKER_WAIT} in Dask's configuration to a time such as '2 hours', "
    "or to None."
)
_ERRORS = {
    stalls.NO_WORKERS: (
        f"The client has had no workers for {{:g}} s. Start some and resume. {_LONGER} {GIL_ADVICE}"
    ),
    stalls.PAUSED: (
        "No task has run for {:g} s, as Dask has paused workers that are short of memory. Resume "
        "on fresh workers, with a higher memory limit."
    ),
    stalls.RESTRICTED: (
        "No task has run for {:g} s, as no worker has the resources or the address that Dask's "
        f"annotations ask for. Start one, or drop the annotations, and resume. {_LONGER}"
    ),
}

cloudpickle.register_pickle_by_value(stalls)  # a scheduler need not have ridgedask


def _worker_wait() -> float:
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
    client: Any, futures: Sequence[Any], on_wait: Callable[[str | None], None]
) -> Iterator[None]:
    """Cancels ``futures`` once an obstacle has held up all tasks for too long."""
    limit = _worker_wait()
    errors: list[str] = []

    def watch(stop: threading.Event) -> None:
        last, since, said = None, time.monotonic(), False
        with suppress(Exception):  # a lost scheduler is for the futures to report
            while not stop.wait(_POLL_SECONDS):
                obstacle = client.run_on_scheduler(stalls.obstacle)
                patience = min(limit, _PAUSED_SECONDS) if obstacle == stalls.PAUSED else limit
                if obstacle is None or obstacle != last:
                    last, since, said = obstacle, time.monotonic(), False
                    on_wait(None)
                elif not said:
                    said, bound = True, f" (for up to {patience:g} s)" * (patience < math.inf)
                    logging.getLogger(__name__).warning("Waiting for %s%s", obstacle, bound)
                    on_wait(obstacle + bound)
                elif time.monotonic() - since > patience:
                    errors.append(_ERRORS[obstacle].format(patience))
                    client.cancel(futures)
                    return

    try:
        with in_background(watch):
            yield
    except CancelledError:
        if not errors:
            raise
        raise ClusterError(errors[0]) from None
    finally:
        on_wait(None)
