"""A cluster config: dask-jobqueue's keys under ``jobqueue.slurm``, ours under ``ridgedask``."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import yaml
from dask.utils import parse_bytes

from ridgedask._cluster import jobqueue as _jobqueue  # noqa: F401  (adds its defaults to Dask's)
from ridgedask._cluster.dashboard import LOOPBACK
from ridgedask._cluster.schema import FILE, JOB, OLDER_KEYS, WORKER, checked
from ridgedask._errors import UsageError

Options = dict[str, Any]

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


def _with_site_defaults(given: Options) -> Options:
    """As in dask-jobqueue, a site's older key counts wherever its successor is empty."""
    section = dask.config.get("jobqueue.slurm").items()
    site = {key.replace("-", "_"): value for key, value in section}
    older = {
        new: site[old]
        for old, new in OLDER_KEYS.items()
        if site.get(old) and not given.get(new, site.get(new))
    }
    defaults = {key: site[key] for key in site.keys() & WORKER["properties"].keys() - given.keys()}
    return given | checked(defaults | older, WORKER, "jobqueue.slurm of Dask's configuration")


def read_config(
    path: str | os.PathLike[str], workers: int | None = None, memory_limit: int | None = None
) -> ClusterConfig:
    """``workers`` and ``memory_limit`` (bytes a worker process) override the file, which
    overrides the ``jobqueue.slurm`` section of Dask's own configuration."""
    path = Path(path).expanduser().absolute()
    top = checked(_parse(path), FILE, str(path))
    own = top.get("ridgedask", {})
    worker = _with_site_defaults(top.get("jobqueue", {}).get("slurm", {}))
    if missing := [key for key in ("cores", "memory") if key not in worker]:
        raise UsageError(f"jobqueue.slurm of {path} must give a job's {' and '.join(missing)}.")
    worker.setdefault("processes", worker["cores"])
    processes: int = worker["processes"]
    if processes > worker["cores"]:
        raise UsageError(f"{path} asks for {processes} processes on {worker['cores']} cores.")
    if memory_limit is not None:
        worker |= {"memory": memory_limit * processes, "job_mem": None}

    scheduler = worker.pop("scheduler_options", {})
    scheduler["dashboard_address"] = _dashboard_address(scheduler.get("dashboard_address", 0))
    shared = {key: value for key, value in worker.items() if key in JOB["properties"]}
    return ClusterConfig(
        path,
        worker,
        shared | _DRIVER_DEFAULTS | own.get("driver", {}),
        scheduler,
        n_jobs=math.ceil((workers or own.get("workers", processes)) / processes),
        tls=own.get("tls", True),
        requeue=own.get("requeue", 0),
    )
