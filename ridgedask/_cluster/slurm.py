"""SLURM's commands. Jobs are found by a name unique to their launch: ids get reused."""

import getpass
import os
import shutil
import subprocess
import time
from collections.abc import Iterable
from dataclasses import dataclass

from ridgedask._errors import ClusterError

# A busy controller can take a minute to answer.
_COMMAND_SECONDS = 120.0
# SLURM's default KillWait, after which a cancelled job is killed, and a margin.
_CANCEL_SECONDS = 40.0
# A driver's own request would reach its workers' jobs through the environment.
_NOT_INHERITED = ("SLURM_MEM_PER_", "SLURM_RESTART_COUNT")
# These filter what squeue lists and what scancel cancels.
_USER_FILTERS = ("SQUEUE_", "SCANCEL_")

_STOPPED_FROM_OUTSIDE = {"CANCELLED", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL"}
_ENDED = _STOPPED_FROM_OUTSIDE | {"COMPLETED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY", "DEADLINE"}


@dataclass(frozen=True)
class QueueEntry:
    id: str
    state: str
    where: str  # its nodes, or in brackets why it waits

    @property
    def ended(self) -> bool:
        return self.state in _ENDED

    @property
    def stopped_from_outside(self) -> bool:
        return self.state in _STOPPED_FROM_OUTSIDE

    @property
    def waiting(self) -> bool:
        return not self.ended and self.state not in ("RUNNING", "COMPLETING")


def _run(*command: str, script: str = "", failure: str = "") -> str:
    if shutil.which(command[0]) is None:
        raise ClusterError(
            f"There is no {command[0]} on the PATH. Run this on a login node of a SLURM cluster, "
            "or use --workers without --cluster to stay on this machine."
        )
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_NOT_INHERITED + _USER_FILTERS)
    }
    try:
        done = subprocess.run(
            command,
            input=os.fsencode(script),
            capture_output=True,
            env=environment,
            timeout=_COMMAND_SECONDS,
            start_new_session=True,  # Ctrl-C must not cut a cancellation short
        )
    except subprocess.TimeoutExpired:
        raise ClusterError(f"{command[0]} gave no answer in {_COMMAND_SECONDS:g} s.") from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip()
        raise ClusterError(f"{failure or command[0] + ' failed'}:\n{reason}")
    return done.stdout.decode(errors="replace")


def check(script: str, role: str) -> None:
    """Raise with SLURM's reason if it would not take this job."""
    _run("sbatch", "--test-only", script=script, failure=f"SLURM rejects the {role} job")


def submit(script: str, role: str) -> str:
    answer = _run("sbatch", "--parsable", script=script, failure=f"SLURM rejects the {role} job")
    return answer.split()[-1].partition(";")[0]


def queue(name: str) -> list[QueueEntry]:
    """The jobs of this name, including those that ended in the last few minutes."""
    listing = _run("squeue", "--noheader", "--states=all", f"--name={name}", "--format=%i|%T|%R")
    entries = (QueueEntry(*line.split("|", 2)) for line in listing.splitlines() if "|" in line)
    return sorted(entries, key=lambda entry: (len(entry.id), entry.id))


def cancel(name: str) -> None:
    _run("scancel", "--quiet", f"--user={getpass.getuser()}", f"--name={name}")


def cancel_and_wait(name: str) -> None:
    deadline, pause = time.monotonic() + _CANCEL_SECONDS, 0.1
    cancel(name)
    while any(not entry.ended for entry in queue(name)) and time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(1.5 * pause, 5.0)


def requeue(job_id: str) -> None:
    _run("scontrol", "requeue", job_id)


def describe(entries: Iterable[QueueEntry]) -> str:
    """Such as "2 PENDING (Priority), 1 RUNNING"."""
    kinds = [f"{entry.state} {entry.where}" if entry.waiting else entry.state for entry in entries]
    return ", ".join(f"{kinds.count(kind)} {kind}" for kind in sorted(set(kinds)))
