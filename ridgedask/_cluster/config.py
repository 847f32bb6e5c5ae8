"""A cluster config: dask-jobqueue's keys under ``jobqueue.slurm``, ours under ``ridgedask``."""

import difflib
import ipaddress
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import yaml
from dask.utils import parse_bytes, parse_timedelta

from ridgedask._cluster import jobqueue as _jobqueue  # noqa: F401  (adds its defaults to Dask's)
from ridgedask._cluster.dashboard import LOOPBACK
from ridgedask._errors import UsageError

Options = dict[str, Any]
Kind = tuple[str, Callable[[Any], bool]]  # what a value must be: in words, and as a test


def _is_line(value: Any) -> bool:
    """A line break would end a directive, and start a command."""
    return isinstance(value, str) and value.isprintable()


def _is_word(value: Any) -> bool:
    return _is_line(value) or type(value) is int


def _list_of(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(test, value))


def _positive(parse: Callable[[Any], Any]) -> Callable[[Any], bool]:
    def test(value: Any) -> bool:
        try:
            return not isinstance(value, bool) and 0 < parse(value) < math.inf
        except (ValueError, TypeError, KeyError, IndexError, AttributeError, OverflowError):
            return False

    return test


_TEXT: Kind = ("one line of text", _is_line)
_WORD: Kind = ("one line of text", _is_word)
_COUNT: Kind = ("a whole number of at least 1", lambda value: type(value) is int and value > 0)
_LINES: Kind = ("a list of single lines", _list_of(_is_line))
_SECTION: Kind = ("a section of keys", lambda value: isinstance(value, dict))

_JOB_KEYS: dict[str, Kind] = {
    "queue": _WORD,
    "account": _WORD,
    "cores": _COUNT,
    "memory": ("a size such as 4GiB", _positive(parse_bytes)),
    # YAML reads a bare 1:30:00 as the number 5400, which SLURM would take for minutes.
    "walltime": ('a time in quotes, such as "01:30:00"', _is_line),
    "job-cpu": _COUNT,
    "job-mem": _WORD,
    "job-extra-directives": _LINES,
    "job-directives-skip": _LINES,
    "job-script-prologue": ("a list of commands", _list_of(lambda line: isinstance(line, str))),
    "shebang": _TEXT,
    "python": _TEXT,
}
_WORKER_KEYS: dict[str, Kind] = _JOB_KEYS | {
    "name": _TEXT,
    "processes": _COUNT,
    "interface": _TEXT,
    "death-timeout": ("a number of seconds", _positive(parse_timedelta)),
    "local-directory": _TEXT,
    "log-directory": _TEXT,
    "shared-temp-directory": _TEXT,
    "worker-command": _TEXT,
    "worker-extra-args": ("a list of arguments", _list_of(_is_word)),
    "scheduler-options": _SECTION,
}
_SCHEDULER_KEYS: dict[str, Kind] = {
    "host": _TEXT,
    "interface": _TEXT,
    "port": ("a port number", lambda value: type(value) is int and 0 <= value < 2**16),
    "contact-address": _TEXT,
    "dashboard-address": _WORD,
    "allowed-failures": _COUNT,
    "worker-ttl": ("a time such as 10 minutes", _positive(parse_timedelta)),
}
_OWN_KEYS: dict[str, Kind] = {
    "workers": _COUNT,
    "tls": ("true or false", lambda value: isinstance(value, bool)),
    "requeue": ("a whole number", lambda value: type(value) is int and value >= 0),
    "driver": _SECTION,
}
_RENAMED = {
    "extra": "worker-extra-args",
    "env-extra": "job-script-prologue",
    "job-extra": "job-extra-directives",
    "header-skip": "job-directives-skip",
    "project": "account",
    "partition": "queue",
}
_DRIVER_DEFAULTS = {"cores": 1, "memory": "4GiB", "job_cpu": None, "job_mem": None}


@dataclass(frozen=True)
class ClusterConfig:
    """Checked values, under the names of dask-jobqueue's keyword arguments."""

    path: Path
    worker: Options
    driver: Options
    scheduler: Options
    n_jobs: int
    tls: bool
    requeue: int  # times that a submitted driver queues itself again at its time limit

    @property
    def n_workers(self) -> int:
        return self.n_jobs * self.worker["processes"]

    @property
    def worker_threads(self) -> int:
        return self.worker["cores"] // self.worker["processes"]

    @property
    def worker_memory(self) -> int:
        return parse_bytes(self.worker["memory"]) // self.worker["processes"]

    @property
    def driver_memory(self) -> int:
        return parse_bytes(self.driver["memory"])

    def logs(self, default: Path) -> Path:
        return self._directory("log_directory", default)

    def credentials(self, default: Path) -> Path:
        return self._directory("shared_temp_directory", default)

    def _directory(self, key: str, default: Path) -> Path:
        """The driver makes it, so the variables in its name are the driver's."""
        if key not in self.worker:
            return default
        return Path(os.path.expandvars(self.worker[key])).expanduser().absolute()


def _section(values: Any, keys: dict[str, Kind], where: str) -> Options:
    if not isinstance(values, dict):
        raise UsageError(f"{where} must be a section of keys, not {values!r:.60}.")
    options = {}
    for spelling, value in values.items():
        key = str(spelling).replace("_", "-")
        if value is None and (key in keys or key in _RENAMED):
            continue
        if key not in keys:
            close = difflib.get_close_matches(_RENAMED.get(key, key), keys, n=1)
            advice = f"Did you mean {close[0]!r}?" if close else f"It takes {', '.join(keys)}."
            raise UsageError(f"{where} has an unknown key {spelling!r}. {advice}")
        expected, test = keys[key]
        if not test(value):
            raise UsageError(f"In {where}, {key} must be {expected}, not {value!r:.60}.")
        options[key.replace("-", "_")] = value
    return options


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _dashboard_address(address: str | int) -> str:
    host, _, port = str(address).rpartition(":")
    if not port.isdecimal() or host not in ("", "localhost", LOOPBACK):
        raise UsageError(
            f'dashboard-address must be a port on loopback, such as "{LOOPBACK}:8787", not '
            f"{address!r}. The dashboard has no password; reach it through an ssh tunnel."
        )
    return f"{LOOPBACK}:{port}"


def _parse(path: Path) -> Any:
    try:
        with path.open(encoding="utf-8") as file:
            return yaml.safe_load(file)
    except OSError as error:
        raise UsageError(
            f"Cannot read the cluster config {path}: {error.strerror}. `ridgedask config` lists "
            "examples to start from."
        ) from error
    except (yaml.YAMLError, UnicodeError) as error:
        raise UsageError(f"{path} is not valid YAML: {error}") from error


def read_config(
    path: str | os.PathLike[str], workers: int | None = None, memory_limit: int | None = None
) -> ClusterConfig:
    """``workers`` and ``memory_limit`` (bytes a worker process) override the file, which
    overrides the ``jobqueue.slurm`` section of Dask's own configuration."""
    path = Path(path).expanduser().absolute()
    top = _section(_parse(path), {"jobqueue": _SECTION, "ridgedask": _SECTION}, str(path))
    jobqueue = _section(top.get("jobqueue", {}), {"slurm": _SECTION}, f"jobqueue of {path}")
    own = _section(top.get("ridgedask", {}), _OWN_KEYS, f"ridgedask of {path}")
    site = {
        key: value
        for key, value in dask.config.get("jobqueue.slurm").items()
        if key.replace("_", "-") in _WORKER_KEYS
    }
    worker = _section(site, _WORKER_KEYS, "jobqueue.slurm of Dask's configuration")
    worker |= _section(jobqueue.get("slurm", {}), _WORKER_KEYS, f"jobqueue.slurm of {path}")
    if missing := [key for key in ("cores", "memory") if key not in worker]:
        raise UsageError(f"jobqueue.slurm of {path} must give a job's {' and '.join(missing)}.")
    worker.setdefault("processes", worker["cores"])
    processes: int = worker["processes"]
    if processes > worker["cores"]:
        raise UsageError(f"{path} asks for {processes} processes on {worker['cores']} cores.")
    if memory_limit is not None:
        worker |= {"memory": memory_limit * processes, "job_mem": None}

    scheduler = _section(
        worker.pop("scheduler_options", {}), _SCHEDULER_KEYS, f"scheduler-options of {path}"
    )
    scheduler["dashboard_address"] = _dashboard_address(scheduler.get("dashboard_address", 0))
    shared = {key: value for key, value in worker.items() if key.replace("_", "-") in _JOB_KEYS}
    driver = _section(own.get("driver", {}), _JOB_KEYS, f"ridgedask.driver of {path}")
    return ClusterConfig(
        path,
        worker,
        shared | _DRIVER_DEFAULTS | driver,
        scheduler,
        n_jobs=math.ceil((workers or own.get("workers", processes)) / processes),
        tls=own.get("tls", not _is_loopback(scheduler.get("host", ""))),
        requeue=own.get("requeue", 0),
    )
