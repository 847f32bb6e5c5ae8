"""A task that only prefers a worker must not wait for it once it is gone."""

from typing import Any

from distributed import SchedulerPlugin


class ForgetLostWorkers(SchedulerPlugin):
    """Dask honours ``allow_other_workers`` only among the workers present. A task that found none
    is offered to a new worker only if it names that worker, and so would wait for ever."""

    name = "ridgedask-forget-lost-workers"
    idempotent = True

    def add_worker(self, scheduler: Any, worker: str) -> None:
        for task in scheduler.unrunnable:
            if task.loose_restrictions:
                task.worker_restrictions = None
