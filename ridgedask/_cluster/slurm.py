"""Finds and cancels a launch's jobs in SLURM's queue.

A number does not identify a job: numbers get reused, and each cluster counts for itself. Nor does
a name, which the user or the site may change. So a job is also known by the file name of its
script, which is unique to its launch and which SLURM keeps.
"""

import functools
import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from ridgedask._cluster import commands
from ridgedask._errors import ClusterError

# SLURM's default KillWait, after which a cancelled job is killed, and a margin.
_CANCEL_SECONDS = 40.0
# These change which jobs a command sees, and on which cluster.
_USER_FILTERS = ("SQUEUE_*", "SCANCEL_*", "SCONTROL_*", "SLURM_CLUSTERS")

_STOPPED_FROM_OUTSIDE = {"CANCELLED", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL"}
_ENDED = _STOPPED_FROM_OUTSIDE | {"COMPLETED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY", "DEADLINE"}
# A running job shows as SIGNALING while it is warned of its time limit.
_UNDER_WAY = {"RUNNING", "SIGNALING", "RESIZING", "STAGE_OUT", "COMPLETING"}


class JobId(NamedTuple):
    number: str
    cluster: str  # empty: whichever this machine belongs to


@dataclass(frozen=True)
class QueueEntry:
    job: JobId
    state: str
    where: str  # its nodes, or in brackets why it waits
    labels: str  # its name and its script's path, with | between

    def belongs_to(self, name: str) -> bool:
        return self.labels.startswith(f"{name}|") or self.labels.endswith(f"/{script_name(name)}")

    @property
    def ended(self) -> bool:
        return self.state in _ENDED

    @property
    def stopped_from_outside(self) -> bool:
        return self.state in _STOPPED_FROM_OUTSIDE

    @property
    def waiting(self) -> bool:
        return not self.ended and self.state not in _UNDER_WAY


def script_name(name: str) -> str:
    """From the random end of a job's name. The rest is the user's, and may suit no file."""
    return f"ridgedask-{name.rpartition('-')[2]}.sh"


def _run(*command: str) -> str:
    return commands.run(*command, without=_USER_FILTERS)


@functools.cache
def _cluster_of(_configuration: str | None) -> str:
    name = re.search(r"^ClusterName\s*= (\S+)", _run("scontrol", "show", "config"), re.MULTILINE)
    return name[1] if name else ""


def local_cluster() -> str:
    with suppress(ClusterError):
        return _cluster_of(os.environ.get("SLURM_CONF"))
    return ""


def on(cluster: str) -> list[str]:
    """The option that sends a command there. It needs slurmdbd, which one cluster may lack."""
    return [f"--clusters={cluster}"] if cluster and cluster != local_cluster() else []


def queue(clusters: Iterable[str], user: int) -> list[QueueEntry]:
    """All of this user's jobs, including those that ended in the last few minutes."""
    entries = []
    for cluster in dict.fromkeys(clusters):
        options = "--all", "--states=all", f"--user={user}", "--format=%i|%T|%R|%j|%o"
        for line in _run("squeue", *on(cluster), *options).splitlines():
            if line.startswith("CLUSTER: "):
                cluster = line.split()[1]
            elif line[:1].isdecimal() and line.count("|") > 3:
                number, *rest = line.split("|", 3)
                entries.append(QueueEntry(JobId(number, cluster), *rest))
    return sorted(entries, key=lambda entry: (len(entry.job.number), entry.job))


def cancel(jobs: Sequence[JobId]) -> None:
    for cluster in {job.cluster for job in jobs}:
        numbers = [job.number for job in jobs if job.cluster == cluster]
        _run("scancel", "--quiet", *on(cluster), *numbers)


@dataclass
class Jobs:
    """Those that were submitted under one name."""

    name: str
    clusters: list[str]
    user: int = field(default_factory=lambda: os.getuid())

    def cancel(self) -> bool:
        """Whether there were any. A cluster that is down does not spare the others' jobs."""
        found, errors = False, []
        for cluster in self.clusters:
            try:
                entries = queue([cluster], self.user)
                live = [e.job for e in entries if e.belongs_to(self.name) and not e.ended]
                found |= bool(live)
                cancel(live)
            except ClusterError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return found

    def cancel_and_wait(self) -> None:
        deadline, pause = time.monotonic() + _CANCEL_SECONDS, 0.5
        while self.cancel() and time.monotonic() < deadline:
            time.sleep(pause)
            pause = min(2 * pause, 8.0)


def this_job() -> JobId | None:
    number = os.environ.get("SLURM_JOB_ID")
    return JobId(number, os.environ.get("SLURM_CLUSTER_NAME", "")) if number else None


def requeue(job: JobId) -> bool:
    """Unless it has been cancelled meanwhile, which SLURM would undo."""
    options = "--noheader", "--states=all", f"--jobs={job.number}", "--format=%T %r"
    listed = _run("squeue", *on(job.cluster), *options)
    if re.search("^(CANCELLED|COMPLETING) (?!TimeLimit)", listed, re.MULTILINE):
        return False
    _run("scontrol", *on(job.cluster), "requeue", job.number)
    return True


def describe(entries: Iterable[QueueEntry]) -> str:
    """Such as "2 PENDING (Priority), 1 RUNNING"."""
    kinds = [f"{entry.state} {entry.where}" if entry.waiting else entry.state for entry in entries]
    return ", ".join(f"{kinds.count(kind)} {kind}" for kind in sorted(set(kinds)))
