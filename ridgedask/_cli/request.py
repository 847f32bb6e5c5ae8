"""The options of a command that runs f, checked and turned into the package's terms."""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
from dask.utils import format_bytes

from ridgedask._api.feasibility import least_memory, least_task_memory
from ridgedask._cli.distributions import read_distributions
from ridgedask._errors import ResourceError, UsageError
from ridgedask._methods.attempts import check_settings
from ridgedask._runtime.scheduler import BASE_MEMORY
from ridgedask._settings import Resources, Settings, checked_names, skips_failures
from ridgedask._store.store import Store
from ridgedask._study import Study, named_as
from ridgedask._targets.loaders import LoadedTarget, load_target
from ridgedask._targets.target import Target

if TYPE_CHECKING:
    from ridgedask._cluster.config import ClusterConfig


@dataclass(frozen=True)
class Request:
    target: Target
    settings: Settings | Study
    resources: Resources  # without a client
    path: str | None  # of the store
    input_names: list[str] | None = None
    workers: int | None = None  # on this machine
    cluster: "ClusterConfig | None" = None
    performance_report: Path | None = None

    @property
    def store(self) -> Store:
        assert self.path is not None
        return Store.at(self.path)

    @property
    def worker_memory(self) -> int | None:
        if self.cluster is not None:
            return self.cluster.worker_memory
        if self.workers is None:
            return None
        from ridgedask._cluster.local import memory_share

        return memory_share(self.workers, self.resources.memory_limit)

    def check_worker_memory(self) -> None:
        """Before any worker starts, or waits in a queue."""
        if self.worker_memory is None:
            return
        check_local_workers(self.workers)
        needed = least_memory(self.settings.dim)[0]
        if isinstance(self.settings, Settings):
            needed = max(needed, least_task_memory(self.settings))
        if self.worker_memory < BASE_MEMORY + needed:
            raise ResourceError(
                f"Each worker would have {format_bytes(self.worker_memory)} of memory, and needs "
                f"{format_bytes(BASE_MEMORY)} for Python itself and at least "
                f"{format_bytes(needed)} for a task. Give a higher memory limit or fewer workers."
            )


def check_local_workers(workers: int | None) -> None:
    """Too many would exhaust the machine as they start."""
    memory = psutil.virtual_memory().total
    if workers is not None and workers * BASE_MEMORY > memory:
        raise ResourceError(
            f"Each worker needs {format_bytes(BASE_MEMORY)} for Python itself, so this machine's "
            f"{format_bytes(memory)} of memory hold {memory // BASE_MEMORY:,} and not "
            f"{workers:,}. Give fewer workers."
        )


def require(options: dict[str, Any], name: str, why: str) -> None:
    if options[name] is None:
        raise UsageError(f"Give --{name}: {why}.")


def _check_combination(options: dict[str, Any]) -> None:
    distributed = options["workers"] is not None or options["cluster"] is not None
    if distributed and options["threads"] is not None:
        raise UsageError("--threads is for runs without --workers or --cluster.")
    if (report := options["performance_report"]) is not None:
        if not distributed:
            raise UsageError("--performance-report needs --workers or --cluster.")
        folder = Path(report).absolute().parent
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise UsageError(
                f"Cannot write the performance report: {folder} is no writable folder."
            )


def _settings(options: dict[str, Any], loaded: LoadedTarget) -> Settings:
    given: dict[str, Any] = options | {"dim": loaded.dim, "gradient": loaded.gradient is not None}
    word = options["sketch"]
    given["sketch"] = int(word) if word.isdecimal() else word == "auto" and word
    settings = Settings(**{f.name: given[f.name] for f in fields(Settings) if f.name in given})
    check_settings(settings)
    return settings


def _study(options: dict[str, Any], dim: int, names: list[str] | None, **inputs: Any) -> Study:
    for kind in ("log", "integer"):
        words = options[kind] or ()
        inputs[kind] = [int(w) if w.isdecimal() and w not in (names or ()) else w for w in words]
    outputs = options["output_names"]
    if options["runs"] is not None:
        from ridgedask._cli.table_samples import read_runs  # pandas is slow to import

        table = Path(options["runs"]), options["encoding"], options["decimal"]
        inputs["runs"], outputs = read_runs(*table, names or dim, outputs)
    inputs |= {"bounds": options["bounds"], "output_names": outputs}
    return Study.checked(dim, options["budget"], options["seed"], names, **inputs)


def read_request(options: dict[str, Any], is_study: bool = False) -> Request:
    """Cheap checks come first: loading the target may take a while."""
    distributions = correlation = None
    if is_study:
        require(options, "budget", "the number of runs that f may be given")
        if options["distributions"] is None:
            require(options, "bounds", "the box in which f is to be run, or else --distributions")
        else:
            distributions, correlation = read_distributions(options["distributions"])
    _check_combination(options)
    resources = Resources(
        threads=options["threads"],
        memory_limit=options["memory_limit"],
        chunk_size=options.get("chunk_size"),
        max_queries=options.get("max_queries"),
        skips_failures=skips_failures(options.get("on_failure", "stop")),
        retries_failures=options.get("retry_failed", False),
    )
    cluster = None
    if options["cluster"] is not None:
        from ridgedask._cluster.config import read_config

        cluster = read_config(options["cluster"], options["workers"], options["memory_limit"])
    loaded = load_target(
        options["target"],
        gradient=options.get("gradient"),
        output=options["output"],
        dim=options["dim"] or len(distributions or ()) or None,
    )
    names = options["input_names"] or named_as(list(distributions or ()), loaded.input_names)
    law = {"distributions": distributions, "correlation": correlation}
    task = _study(options, loaded.dim, names, **law) if is_study else _settings(options, loaded)
    report = options["performance_report"]
    return Request(
        loaded.on(task.domain, options["vectorized"]),
        task,
        resources,
        options["store"],
        names and checked_names(names, task.dim),
        None if cluster else options["workers"],
        cluster,
        report and Path(report).absolute(),
    )
