"""Keeps the worker jobs at full strength, and tells a long queue from workers that cannot start.

Dask's ``adapt`` would replace lost workers too, but it cannot see a job that dies before it
connects, and it submits and cancels in a loop when a job has several processes.
"""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dask.utils import parse_timedelta

from ridgedask._cluster import slurm
from ridgedask._cluster.config import ClusterConfig
from ridgedask._cluster.launch import log_tail
from ridgedask._cluster.scripts import log_path
from ridgedask._errors import ClusterError

# The controller is shared: it is asked only while a job lacks its workers, and less and less often.
_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS, _POLL_SHARE = 1.0, 30.0, 0.1
# Beyond death-timeout, for loading modules and importing Python from a parallel file system.
_START_SECONDS = 120.0
# One bad node must not end a run. This many failures, with no worker up meanwhile, do.
_FALSE_STARTS = 3


@dataclass
class Fleet:
    cluster: Any  # a SLURMCluster of WorkerJobs
    config: ClusterConfig
    job_name: str
    logs: Path
    on_wait: Callable[[str | None], None]  # why no worker is up; None once one is
    connected: int = 0  # jobs with a worker, now
    _proven: set[str] = field(default_factory=set)  # ids of jobs that have had a worker
    _silent_since: dict[str, float] = field(default_factory=dict)
    _false_starts: int = 0
    _short_since: float | None = None
    _next_poll: float = 0.0

    def tend(self) -> None:
        """One round. Raises when waiting longer is hopeless."""
        jobs, names = self.cluster.sync(self._roll_call)
        present = names | {re.sub(r"-\d+$", "", name) for name in names}  # NAME or NAME-PROCESS
        absent = {name: job for name, job in jobs.items() if name not in present}
        for name in jobs.keys() - absent.keys():
            self._proven.add(jobs[name].job_id)
            self._silent_since.pop(jobs[name].job_id, None)
        self.connected = len(jobs) - len(absent)
        if self.connected:
            self._false_starts = 0
            self.on_wait(None)
        now = time.monotonic()
        if self.connected == self.config.n_jobs:
            self._short_since, self._next_poll = None, 0.0
        elif now >= self._next_poll:
            self._short_since = self._short_since or now
            pause = max(_FIRST_POLL_SECONDS, _POLL_SHARE * (now - self._short_since))
            self._next_poll = now + min(pause, _LAST_POLL_SECONDS)
            self._replace(absent)

    async def _roll_call(self) -> tuple[dict[str, Any], set[str]]:
        workers = self.cluster.scheduler.workers.values()
        return dict(self.cluster.workers), {str(worker.name) for worker in workers}

    def _replace(self, absent: dict[str, Any]) -> None:
        try:
            entries = {entry.id: entry for entry in slurm.queue(self.job_name)}
        except ClusterError as error:  # a controller that restarts loses no job
            if not self.connected:
                self.on_wait(str(error))
            return
        lost = [name for name, job in absent.items() if self._is_lost(job, entries.get(job.job_id))]
        if lost:
            self.cluster.sync(self.cluster.scale_down, lost)
        self.cluster.scale(jobs=self.config.n_jobs)
        if not self.connected and (live := [e for e in entries.values() if not e.ended]):
            self.on_wait(f"worker jobs: {slurm.describe(live)}")

    def _is_lost(self, job: Any, entry: slurm.QueueEntry | None) -> bool:
        if job.refusal is not None:
            self._count_false_start(job.refusal)
            return True
        if entry is not None and entry.waiting:
            self._silent_since.pop(job.job_id, None)
            return False
        if entry is not None and not entry.ended:
            now = time.monotonic()
            silence = now - self._silent_since.setdefault(job.job_id, now)
            patience: float = parse_timedelta(str(self.config.worker["death_timeout"]))
            if silence < patience + _START_SECONDS:
                return False
            fate = f"ran for {silence:.0f} s"
        else:
            fate = f"ended ({entry.state})" if entry else "ended"
        if job.job_id not in self._proven and not (entry and entry.stopped_from_outside):
            self._count_false_start(self._diagnosis(job.job_id, fate))
        return True

    def _count_false_start(self, error: ClusterError) -> None:
        self._false_starts += not self.connected
        allowed = _FALSE_STARTS if self._proven else min(_FALSE_STARTS, self.config.n_jobs)
        if self._false_starts >= allowed:
            raise error

    def _diagnosis(self, job_id: str, fate: str) -> ClusterError:
        log = log_path(self.logs, "worker", job_id)
        what = (
            f"Worker job {job_id} {fate} and never connected to {self.cluster.scheduler_address}."
        )
        with suppress(OSError):
            return ClusterError(
                f"{what} In {self.config.path}, check that `interface` names a network that the "
                "driver and the compute nodes share, and that `job-script-prologue` and `python` "
                f"give them this environment. The end of {log}:\n{log_tail(log)}"
            )
        return ClusterError(
            f"{what} It wrote no log, so the compute nodes probably cannot see {self.logs}. The "
            "store and the logs must be on a file system that the driver and every worker share."
        )
