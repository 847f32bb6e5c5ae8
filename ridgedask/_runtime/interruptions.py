"""Tasks that go on after the driver has stopped waiting for them."""

import logging
import sys
import time
from contextlib import suppress
from typing import Any

from ridgedask._runtime import threads

# The first pause also lets the scheduler tell the workers what is cancelled.
_POLL_SECONDS, _SILENT_POLLS = 0.25, 8


def is_interrupted() -> bool:
    """In a task: whether a signal is ending the process that it runs in."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):  # there is no worker
            return distributed.get_worker().status.name in ("closing", "closed", "failed")
    return threads.is_interrupted()


def _n_abandoned(dask_worker: Any) -> int:
    return sum(task.state == "cancelled" for task in dask_worker.state.executing)


def await_abandoned_tasks(client: Any) -> None:
    """Dask cannot stop a task. If its run were begun again meanwhile, it would be paid twice; and
    if the workers were closed, it would be lost."""
    polls = 0
    while client is not None and client.status == "running":
        time.sleep(_POLL_SECONDS)
        if not any(client.run(_n_abandoned, on_error="ignore").values()):
            return
        if (polls := polls + 1) == _SILENT_POLLS:
            logging.getLogger(__name__).warning("Waiting for f to finish the runs in flight.")
