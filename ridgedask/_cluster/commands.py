"""Runs SLURM's commands, and tells a failure that will pass from one that will not."""

import os
import re
import shutil
import subprocess
from fnmatch import fnmatchcase

from ridgedask._errors import ClusterError

# A busy controller can take a minute to answer.
_COMMAND_SECONDS = 120.0
# Limits on jobs in the queue: QOSMaxSubmitJobPerUserLimit, AssocGrpSubmitJobsLimit and their kin.
_LIMIT = re.compile(r"\w*(?:Max|Grp)SubmitJob\w*")
_BUSY = re.compile(
    "Unable to contact slurm controller|Socket timed out|Zero Bytes were transmitted|standby mode"
    "|temporarily|try again|Connection refused|problem talking to the database"
    "|Required partition not available",
    re.IGNORECASE,
)


class NoSlurm(ClusterError):
    """SLURM's commands are not installed here."""


class Busy(ClusterError):
    """SLURM cannot do it now, and may later."""


class AtLimit(Busy):
    """SLURM takes no more jobs until some have ended."""

    def __init__(self, message: str, limit: str) -> None:
        super().__init__(message)
        self.limit = limit

    @property
    def counts_only_own_jobs(self) -> bool:
        return "Grp" not in self.limit and "Account" not in self.limit


def run(*command: str, without: tuple[str, ...], failure: str = "") -> str:
    """Its output. ``without`` has patterns for the variables that it must not see."""
    if shutil.which(command[0]) is None:
        raise NoSlurm(
            f"There is no {command[0]} on the PATH. Run this on a login node of a SLURM cluster, "
            "or use --workers without --cluster to stay on this machine."
        )
    environment = {
        name: value
        for name, value in os.environ.items()
        if not any(fnmatchcase(name, pattern) for pattern in without)
    }
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environment,
            timeout=_COMMAND_SECONDS,
            start_new_session=True,  # Ctrl-C must not cut a cancellation short
        )
    except subprocess.TimeoutExpired:
        raise Busy(f"{command[0]} gave no answer in {_COMMAND_SECONDS:g} s.") from None
    if not done.returncode:
        return done.stdout.decode(errors="replace")
    reason = done.stderr.decode(errors="replace").strip()
    message = f"{failure or command[0] + ' failed'}:\n{reason}"
    if limit := _LIMIT.search(reason):
        advice = "That limit is on jobs in the queue. Try again when some have ended."
        raise AtLimit(f"{message}\n{advice}", limit[0])
    raise (Busy if _BUSY.search(reason) else ClusterError)(message)
