"""Submits a job script so that it means what it says, whatever the environment holds."""

import argparse
import os
import re
import shlex
import tempfile
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from ridgedask._cluster import commands, slurm
from ridgedask._cluster.commands import AtLimit, Busy
from ridgedask._errors import ClusterError, UsageError

# Set by a submitted driver's script, to the name of its job.
DRIVER_VARIABLE = "RIDGEDASK_DRIVER_JOB"
# A driver's own request would reach its workers' jobs through the environment.
_NOT_INHERITED = ("SLURM_MEM_PER_*", "SLURM_RESTART_COUNT", DRIVER_VARIABLE)
# With these sbatch would queue many jobs for one, split the log, or not return.
_IGNORED = ("SBATCH_ARRAY_INX", "SBATCH_ERROR", "SBATCH_WAIT")
_OPTIONS = (
    ("--clusters", "--cluster", "-M"),
    ("--nodes", "-N"),
    ("--ntasks", "-n"),
    ("--nodelist", "-w"),
    ("--nodefile", "-F"),
    ("--array", "-a"),
)


def _directives(script: str) -> list[str]:
    """The words of its #SBATCH lines. They outrank SBATCH_* only on the command line."""
    header = takewhile(lambda line: line.lstrip()[:1] in ("", "#"), script.split("\n"))
    words: list[str] = []
    for line in header:
        if line.startswith("#SBATCH"):
            with suppress(ValueError):  # an open quote, which sbatch will name
                words += shlex.split(line.removeprefix("#SBATCH"), comments=True)
    return words


def _asked(script: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for spellings in _OPTIONS:
        parser.add_argument(*spellings, nargs="?", default="")
    return parser.parse_known_args(_directives(script))[0]


def clusters(script: str) -> list[str]:
    """Where this job may go."""
    default = os.environ.get("SLURM_CLUSTERS") or os.environ.get("SBATCH_CLUSTERS")
    asked = _asked(script).clusters or default
    return asked.split(",") if asked else [slurm.local_cluster()]


def on_one_node(script: str, role: str) -> str:
    """The script, unless it asks for more than it uses: SLURM runs it once, on the first node."""
    asked, advice = _asked(script), "Remove that"
    if {"hetjob", "packjob"} & {*_directives(script)}:
        cause = "hetjob"
    elif asked.array:
        cause = f"--array={asked.array}"
    elif asked.nodes:
        cause = f"--nodes={asked.nodes}" * (asked.nodes not in ("1", "1-1"))
    else:
        spreads = {
            "ntasks": asked.ntasks not in ("", "1"),
            "nodelist": re.search(r"[,\[/]", asked.nodelist or ""),
            "nodefile": asked.nodefile,
        }
        cause = " ".join(f"--{name}={getattr(asked, name)}" for name in spreads if spreads[name])
        advice = "Add --nodes=1, or remove that"
    if cause:
        raise UsageError(
            f"With {cause}, the {role} job may take several nodes, and would use only one. "
            f"{advice} in job-extra-directives, of the cluster config or of Dask's configuration. "
            "For more nodes raise `workers` or --workers: that makes more jobs."
        )
    return script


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
