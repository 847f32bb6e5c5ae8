"""Tasks that cannot run, as Dask's scheduler sees them. The functions here run in its process."""

import time
from typing import Any

NO_WORKERS = "workers: the client has none"
PAUSED = "memory: Dask has paused the workers that the tasks need"
RESTRICTED = "workers: none of the client's meets the tasks' restrictions"

# A worker that is silent for longer runs a call that holds the GIL, and cannot say so.
_SILENT_SECONDS = 10.0


def _is_busy(scheduler: Any, worker: Any) -> bool:
    """A task that has given up its thread may only be waiting for others."""
    tasks = worker.processing - worker.long_running
    if worker in scheduler.running or time.time() - worker.last_seen > _SILENT_SECONDS:
        return bool(tasks)
    return not tasks.isdisjoint(worker.executing)


def _release(scheduler: Any, stranded: list[Any]) -> None:
    """Dask offers a task that found no worker only to the one that it prefers, even if that is
    lost. And it leaves a paused worker as many tasks as that has threads."""
    preferring = [task for task in scheduler.unrunnable if task.loose_restrictions]
    for task in preferring:
        task.worker_restrictions = None
    scheduler.transitions({task.key: "processing" for task in preferring}, "ridgedask-release")
    stealing = scheduler.extensions.get("stealing")
    for i, task in enumerate(stranded):
        valid = None if task.loose_restrictions else scheduler.valid_workers(task)
        if stealing and (takers := list(scheduler.running if valid is None else valid)):
            stealing.move_task_request(task, task.processing_on, takers[i % len(takers)])


def obstacle(dask_scheduler: Any) -> str | None:
    """What the tasks wait for, if none is running. Sends on those that can run elsewhere."""
    scheduler, workers = dask_scheduler, dask_scheduler.workers.values()
    if not workers:
        return NO_WORKERS
    if any(_is_busy(scheduler, worker) for worker in workers):
        return None
    stranded = [task for worker in workers for task in worker.processing - worker.long_running]
    _release(scheduler, stranded)
    if not (stranded or scheduler.unrunnable or scheduler.queued):
        return None
    return PAUSED if len(scheduler.running) < len(workers) else RESTRICTED
