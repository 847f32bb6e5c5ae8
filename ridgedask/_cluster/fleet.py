"""Keeps the worker jobs at full strength, and tells a long queue from workers that cannot start.

Dask's ``adapt`` would replace lost workers too, but it cannot see a job that dies before it
connects, and it submits and cancels in a loop when a job has several processes.
"""

import itertools
import logging
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
from dask.utils import parse_timedelta

from ridgedask._cluster import sbatch, slurm
from ridgedask._cluster.commands import AtLimit, Busy
from ridgedask._cluster.config import ClusterConfig
from ridgedask._cluster.launch import log_tail, soon
from ridgedask._cluster.scripts import WorkerJob, log_path
from ridgedask._errors import ClusterError

# The controller is shared: it is asked only while a job lacks its workers, after pauses that
# double from the first of these to the second.
_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 2.0, 60.0
# Beyond death-timeout, for loading modules and importing Python from a parallel file system.
_START_SECONDS = 120.0
# For a nanny to start its worker again.
_RESTART_SECONDS = 15.0
# For NFS to show the log of a job that has just ended.
_LOG_SECONDS = 5.0
# One bad node must not end a run. This many failures, with no worker up meanwhile, do.
_FALSE_STARTS = 3


def _interfaces() -> str:
    """Such as "eth0 (10.0.0.7), ib0 (10.1.0.7)"."""
    found = (
        f"{name} ({entry.address})"
        for name, entries in sorted(psutil.net_if_addrs().items())
        for entry in entries
        if entry.family == socket.AF_INET and not entry.address.startswith("127.")
    )
    return ", ".join(found) or "loopback alone"


@dataclass
class Fleet:
    cluster: Any  # a SLURMCluster without jobs, as it would cancel them by number alone
    config: ClusterConfig
    jobs: slurm.Jobs
    logs: Path
    on_wait: Callable[[str | None], None]  # why no worker is up; None once one is
    connected: int = 0  # jobs with a worker, now
    _submitted: dict[str, slurm.JobId] = field(default_factory=dict)  # by their workers' name
    _serials: Iterator[int] = field(default_factory=itertools.count)
    _proven: set[slurm.JobId] = field(default_factory=set)  # jobs that have had a worker
    _silent_since: dict[slurm.JobId, float] = field(default_factory=dict)
    _false_starts: int = 0
    _limits_met: set[str] = field(default_factory=set)
    _refused_alone: int = 0  # times in a row, with no job whose end would make room
    _polled: float = -_LAST_POLL_SECONDS
    _pause: float = 0.0

    def tend(self) -> None:
        """One round. Raises when waiting longer is hopeless."""
        names = self.cluster.sync(self._roll_call)
        present = {"-".join(name.split("-")[:2]) for name in names}  # worker-JOB[-PROCESS]
        absent = {name: job for name, job in self._submitted.items() if name not in present}
        for name in self._submitted.keys() - absent.keys():
            self._proven.add(self._submitted[name])
            self._silent_since.pop(self._submitted[name], None)
        connected = len(self._submitted) - len(absent)
        if connected < self.connected:
            self._pause = _FIRST_POLL_SECONDS
        self.connected = connected
        if connected:
            self._false_starts = 0
            self.on_wait(None)
        if connected < self.config.n_jobs and time.monotonic() - self._polled >= self._pause:
            reason = self._replace(absent)
            if reason and not connected:
                self.on_wait(reason)
            self._polled = time.monotonic()
            self._pause = min(max(2 * self._pause, _FIRST_POLL_SECONDS), _LAST_POLL_SECONDS)

    async def _roll_call(self) -> set[str]:
        return {str(worker.name) for worker in self.cluster.scheduler.workers.values()}

    def _replace(self, absent: dict[str, slurm.JobId]) -> str | None:
        """Returns what there is to wait for."""
        own_jobs = None
        try:
            if self._submitted or self._limits_met:
                clusters = [job.cluster for job in self._submitted.values()] or self.jobs.clusters
                own_jobs = slurm.queue(clusters, self.jobs.user)
        except ClusterError as error:  # a controller that restarts loses no job
            return f"SLURM: {error}"
        ours = {e.job: e for e in own_jobs or [] if e.belongs_to(self.jobs.name)}
        for name, job in absent.items():
            entry = ours.get(job)
            if self._is_lost(job, entry):
                del self._submitted[name]
                if entry is not None and not entry.ended:
                    with suppress(ClusterError):  # the end of the run tries again
                        slurm.cancel([job])
        obstacle = self._top_up(own_jobs)
        live = [entry for entry in ours.values() if not entry.ended]
        return f"worker jobs: {slurm.describe(live)}" if live else obstacle

    def _top_up(self, own_jobs: list[slurm.QueueEntry] | None) -> str | None:
        """One job at a time, as far as the first refusal. Returns what stands in the way."""
        while len(self._submitted) < self.config.n_jobs:
            name = f"worker-{next(self._serials)}"
            scheduler = self.cluster.scheduler
            options = self.cluster.new_spec["options"]
            job = WorkerJob(scheduler.contact_address or scheduler.address, name, **options)
            try:
                submitted = sbatch.submit(job.job_script(), self.jobs.name, "worker")
            except AtLimit as error:
                self._bear(error, own_jobs)
                return f"room in the queue ({error.limit})"
            except Busy as error:
                return f"SLURM: {error}"
            except ClusterError:
                if self._is_last_false_start():
                    raise
                return None
            self._submitted[name] = submitted
            if submitted.cluster not in self.jobs.clusters:
                self.jobs.clusters.append(submitted.cluster)
        return None

    def _bear(self, error: AtLimit, own_jobs: list[slurm.QueueEntry] | None) -> None:
        if error.limit not in self._limits_met:
            self._limits_met.add(error.limit)
            logging.getLogger(__name__).warning(
                "SLURM took %d of %d worker jobs (%s). The rest follow when there is room.",
                len(self._submitted),
                self.config.n_jobs,
                error.limit,
            )
        this = slurm.this_job()
        alone = own_jobs is not None and all(e.ended or e.job == this for e in own_jobs)
        hopeless = alone and error.counts_only_own_jobs and not self._submitted
        self._refused_alone = self._refused_alone + 1 if hopeless else 0
        if self._refused_alone > 1:  # once may be a job that came after the listing
            advice = "Run the driver outside SLURM, with `identify`" if this else "Ask the site"
            raise ClusterError(
                f"SLURM rejects every worker job ({error.limit}), and you have no other job whose "
                f"end would make room. {advice}, or choose another account or QOS."
            )

    def _is_lost(self, job: slurm.JobId, entry: slurm.QueueEntry | None) -> bool:
        if entry is not None and entry.waiting:
            self._silent_since.pop(job, None)
            return False
        if entry is not None and not entry.ended:
            now = time.monotonic()
            silence = now - self._silent_since.setdefault(job, now)
            patience: float = parse_timedelta(str(self.config.worker["death_timeout"]))
            if silence < (_RESTART_SECONDS if job in self._proven else patience + _START_SECONDS):
                return False
            fate = f"ran for {silence:.0f} s"
        else:
            fate = f"ended ({entry.state})" if entry else "ended"
        blameless = job in self._proven or (entry and entry.stopped_from_outside)
        if not blameless and self._is_last_false_start():
            raise self._diagnosis(job.number, fate)
        return True

    def _is_last_false_start(self) -> bool:
        self._false_starts += not self.connected
        allowed = _FALSE_STARTS if self._proven else min(_FALSE_STARTS, self.config.n_jobs)
        return self._false_starts >= allowed

    def _diagnosis(self, job_id: str, fate: str) -> ClusterError:
        log = log_path(self.logs, "worker", job_id)
        what = (
            f"Worker job {job_id} {fate} and never connected to {self.cluster.scheduler_address}."
        )
        soon(log.exists, self.logs, _LOG_SECONDS)
        with suppress(OSError):
            return ClusterError(
                f"{what} In {self.config.path}, check that `interface` names a network that the "
                "driver and the compute nodes share, and that `job-script-prologue` and `python` "
                f"give them this environment. The driver's node has {_interfaces()}. "
                f"The end of {log}:\n{log_tail(log)}"
            )
        return ClusterError(
            f"{what} It wrote no log, so the compute nodes probably cannot see {self.logs}. The "
            "store and the logs must be on a file system that the driver and every worker share."
        )
