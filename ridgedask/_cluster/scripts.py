"""Job scripts, from dask-jobqueue, with the quoting that it leaves to its caller."""

import re
import shlex
import sys
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ridgedask._cluster import simulators
from ridgedask._cluster.allocator import malloc_environment
from ridgedask._cluster.config import ClusterConfig, Options
from ridgedask._cluster.dashboard import LOOPBACK
from ridgedask._cluster.jobqueue import SLURMJob
from ridgedask._cluster.sbatch import DRIVER_VARIABLE, on_one_node
from ridgedask._errors import UsageError

# SLURM sends its warning this long before the time limit, or up to a minute earlier.
_WARNING_SECONDS = 30
_VARIABLE = re.compile(r"(\$\w+|\$\{\w+\})", re.ASCII)
_OPTION_AND_VALUE = re.compile(r"--[\w-]+\s")
_NOT_FOR_JOBS = ("name", "log_directory", "shared_temp_directory")


def unique_name(config: ClusterConfig, role: str) -> str:
    prefix = config.worker["name"].replace("dask-worker", "ridgedask")
    prefix = prefix.replace(",", "_")  # squeue and scancel take lists of names
    return f"{prefix}-{role}-{uuid.uuid4().hex[:8]}"


def log_path(logs: Path, role: str, job_id: str) -> Path:
    return logs / f"{role}-{job_id}.log"


def _directive_word(text: object) -> str:
    """One argument in sbatch's own syntax, which expands nothing."""
    if re.fullmatch(r"[\w@%+=:,./-]+", str(text)):
        return str(text)
    return '"' + re.sub(r'(["\\])', r"\\\1", str(text)) + '"'


def _shell_word(text: str) -> str:
    """One word from a config. Only a leading ~/ and $NAME expand, on the job's node."""
    pieces = _VARIABLE.split(re.sub("^~/", "$HOME/", text))
    words = (
        f'"{piece}"' if i % 2 else shlex.quote(piece) for i, piece in enumerate(pieces) if piece
    )
    return "".join(words) or "''"


def _job_options(options: Options, job_name: str, logs: Path, role: str) -> Options:
    if "\\" in str(logs) or not str(logs).isprintable():
        raise UsageError(
            f"SLURM cannot write logs to {str(logs)!r}, which has a backslash or a control "
            "character. Choose another store, or set log-directory in the cluster config."
        )
    output = log_path(Path(str(logs).replace("%", "%%")), role, "%j")
    job = {key: value for key, value in options.items() if key not in _NOT_FOR_JOBS}
    for key in {"queue", "account", "walltime", "job_mem"} & job.keys():
        job[key] = job[key] and _directive_word(job[key])
    return job | {
        "job_name": _directive_word(job_name),
        "python": _shell_word(job["python"]) if "python" in job else shlex.quote(sys.executable),
        "job_directives_skip": [*job["job_directives_skip"], "#SBATCH -e ", "#SBATCH -o "],
        "job_extra_directives": [
            f"--output={_directive_word(output)}",
            *job["job_extra_directives"],
        ],
    }


def worker_options(config: ClusterConfig, job_name: str, logs: Path) -> Options:
    """Keyword arguments of `WorkerJob`."""
    job = _job_options(config.worker, job_name, logs, "worker")
    # A job that SLURM requeues after a node's failure waits two minutes. A new one need not.
    job["job_extra_directives"].insert(1, "--no-requeue")
    exports = [f"export {name}={shlex.quote(size)}" for name, size in malloc_environment().items()]
    exports.append(simulators.WORKER_EXPORT)
    job["job_script_prologue"] = [*exports, *job["job_script_prologue"]]  # the user's lines win
    words = ["--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
    for argument in map(str, job["worker_extra_args"]):
        words += argument.split(None, 1) if _OPTION_AND_VALUE.match(argument) else [argument]
    job["worker_extra_args"] = [_shell_word(word) for word in words]
    if "local_directory" in job:
        job["local_directory"] = _shell_word(job["local_directory"])
    if "death_timeout" in job:
        job["death_timeout"] = shlex.quote(str(job["death_timeout"]))
    return job


class WorkerJob(SLURMJob):
    """Writes a worker's script. `Fleet` submits it."""

    def __init__(
        self,
        scheduler: str,
        name: str,
        security: Any = None,
        interface: str | None = None,
        worker_extra_args: Sequence[str] = (),
        **options: Any,
    ) -> None:
        arguments = list(worker_extra_args)
        if security is not None:
            files = security.get_tls_config_for_role("worker")
            for key in ("ca_file", "cert", "key"):
                arguments += [f"--tls-{key.replace('_', '-')}", shlex.quote(files[key])]
        super().__init__(
            shlex.quote(scheduler),
            name,
            interface=interface and shlex.quote(interface),
            worker_extra_args=arguments,
            **options,
        )


def worker_script(config: ClusterConfig, job_name: str, logs: Path) -> str:
    """With placeholders for what exists only once the scheduler runs."""
    options = worker_options(config, job_name, logs)
    if config.tls:
        options["worker_extra_args"] += ["--tls-ca-file CERT --tls-cert CERT --tls-key KEY"]
    protocol = "tls" if config.tls else "tcp"
    job = WorkerJob(f"{protocol}://SCHEDULER:PORT", "NAME", **options)
    return on_one_node(job.job_script(), "worker")


def driver_script(
    config: ClusterConfig, job_name: str, logs: Path, arguments: Sequence[str]
) -> str:
    """Runs ``ridgedask *arguments`` in the current directory."""
    options = _job_options(config.driver, job_name, logs, "driver")
    options["job_extra_directives"][1:1] = [
        "--open-mode=append",
        "--requeue",
        f"--signal=B:USR1@{_WARNING_SECONDS}",
    ]
    job = SLURMJob(**options)
    lines: list[Any] = [
        job.shebang,
        "",
        job.job_header,
        *options["job_script_prologue"],
        f"export {DRIVER_VARIABLE}={shlex.quote(job_name)}",
        f"cd {shlex.quote(str(Path.cwd()))} || exit",
        # With exec, SLURM's signals reach Python and not the shell.
        f"exec {options['python']} -m ridgedask {shlex.join(arguments)}",
    ]
    return on_one_node("\n".join(lines) + "\n", "driver")
