"""Submits a job script so that it means what it says, whatever the environment holds."""

import os
import re
import shlex
import tempfile
from contextlib import suppress
from itertools import pairwise, takewhile
from pathlib import Path

from ridgedask._cluster import commands, slurm
from ridgedask._cluster.commands import AtLimit, Busy
from ridgedask._errors import ClusterError

# Set by a submitted driver's script, to the name of its job.
DRIVER_VARIABLE = "RIDGEDASK_DRIVER_JOB"
# A driver's own request would reach its workers' jobs through the environment.
_NOT_INHERITED = ("SLURM_MEM_PER_*", "SLURM_RESTART_COUNT", DRIVER_VARIABLE)
# With these sbatch would queue many jobs for one, split the log, or not return.
_IGNORED = ("SBATCH_ARRAY_INX", "SBATCH_ERROR", "SBATCH_WAIT")
_CLUSTERS = re.compile(r"(?:-M|--clusters?(?:=|$))(.*)")


def _directives(script: str) -> list[str]:
    """The words of its #SBATCH lines. They outrank SBATCH_* only on the command line."""
    header = takewhile(lambda line: line.lstrip()[:1] in ("", "#"), script.split("\n"))
    words: list[str] = []
    for line in header:
        if line.startswith("#SBATCH"):
            with suppress(ValueError):  # an open quote, which sbatch will name
                words += shlex.split(line.removeprefix("#SBATCH"), comments=True)
    return list(takewhile(lambda word: word != "hetjob", words))


def clusters(script: str) -> list[str]:
    """Where this job may go."""
    asked = os.environ.get("SLURM_CLUSTERS") or os.environ.get("SBATCH_CLUSTERS")
    for word, following in pairwise([*_directives(script), ""]):
        if option := _CLUSTERS.fullmatch(word):
            asked = option[1] or following
    return asked.split(",") if asked else [slurm.local_cluster()]


def environment_note() -> str | None:
    names = [name for name in os.environ if name.startswith("SBATCH_") and name not in _IGNORED]
    if not names:
        return None
    return f"Your environment sets {', '.join(sorted(names))}. Where the config differs, it wins."


def _sbatch(option: str, script: str, name: str, role: str) -> str:
    with tempfile.TemporaryDirectory(prefix="ridgedask-") as folder:
        file = Path(folder, slurm.script_name(name))
        file.write_bytes(os.fsencode(script))
        command = "sbatch", option, *_directives(script), str(file)
        failure = f"SLURM rejects the {role} job"
        return commands.run(*command, without=_NOT_INHERITED + _IGNORED, failure=failure)


def check(script: str, role: str, bearable: tuple[type[Busy], ...] = (AtLimit,)) -> None:
    """Raise with SLURM's reason if it would not take this job, unless it is ``bearable``."""
    with suppress(*bearable):
        _sbatch("--test-only", script, role, role)


def submit(script: str, name: str, role: str) -> slurm.JobId:
    answer = _sbatch("--parsable", script, name, role)
    if not (found := re.findall(r"^(\d+)(?:;(\S+))?$", answer, re.MULTILINE)):
        raise ClusterError(f"sbatch gave no id for the {role} job, but this: {answer!r:.200}")
    number, cluster = found[-1]
    return slurm.JobId(number, cluster or slurm.local_cluster())
