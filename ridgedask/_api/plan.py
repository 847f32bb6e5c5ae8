"""What a run will need, before any real sampling: queries, disk, memory and time."""

import math
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from dask.system import CPU_COUNT
from dask.utils import format_bytes

from ridgedask._api import calibration
from ridgedask._api.calibration import QueryCost, Rates
from ridgedask._errors import Unidentifiable
from ridgedask._methods.choice import choose_method
from ridgedask._methods.forecast import Outlook, Work
from ridgedask._methods.pencil.directions import PENCIL_HESSIANS
from ridgedask._methods.subspace.hessian_space import n_hessians
from ridgedask._methods.width import NARROW
from ridgedask._runtime.run import random_stream
from ridgedask._runtime.scheduler import BASE_MEMORY, Capacity
from ridgedask._sampling.steps import Probe
from ridgedask._settings import Resources, Settings
from ridgedask._targets.target import Target, batch_size

# Timing f takes at most this share of the run's queries, and the probe this share of a budget.
_TIMING_SHARE, _PROBE_SHARE = 0.01, 0.1
_PROBE_SECONDS = 20.0
# Scheduling and bookkeeping of a stage, on threads and on workers; a new worker's first task.
_STAGE_SECONDS, _DISTRIBUTED_STAGE_SECONDS, _FIRST_TASK_SECONDS = 0.15, 0.4, 1.0
# Elementwise passes over a point's coordinates to build it.
_POINT_PASSES = 3
# Beside its arrays a process holds Dask's worker or scheduler with the dashboard, and each thread
# holds freed memory that the allocator keeps.
_DISTRIBUTED_MEMORY, _RETAINED_MEMORY = 100 * 2**20, 64 * 2**20
# Arrays of a batch's size that a network keeps alive at once, each as wide as f's hidden layer.
_TEMPORARIES = 4
# The store holds Y and a few square matrices for each later stage.
_SQUARES_ON_DISK, _BOOKKEEPING_BYTES = 24, 4 * 2**20


Forecast = dict[str, Work]
Costs = tuple[QueryCost, QueryCost]  # of f and of its gradient


@dataclass(frozen=True)
class Team:
    """The processes that run the tasks: workers, or else the driver itself."""

    workers: int
    threads: int  # of each process
    memory: int
    local: bool = True  # they share this machine's cores

    @property
    def slots(self) -> int:
        return self.threads * max(1, self.workers)

    @property
    def cores(self) -> int:
        return min(self.slots, CPU_COUNT) if self.local else self.slots


@dataclass(frozen=True)
class Plan:
    method: str
    dim: int
    n_ridges: int
    n_queries: int
    n_gradient_queries: int
    y_shape: tuple[int, int]
    y_bytes: int
    disk_bytes: int
    chunk_bytes: int  # of the largest block
    search_batch: int | None
    workers: int
    threads: int  # of each worker, or else of the driver
    worker_memory: int | None  # upper bounds on resident bytes
    driver_memory: int
    seconds: float
    stages: dict[str, dict[str, Any]]
    calibration: dict[str, Any]
    assumptions: list[str]
    warnings: list[str]
    hint: str | None


def pencil_hint(m: int, stages: dict[str, dict[str, Any]]) -> str | None:
    """Advice, if a pencil would save most queries of these stages for m independent ridges."""
    if "search" not in stages:
        return None
    counts = {name: stage["queries"] + stage["gradient_queries"] for name, stage in stages.items()}
    queries = sum(counts.values())
    saved = counts["hessians"] * (1 - PENCIL_HESSIANS / n_hessians(m, rough=False))
    if saved <= queries / 2:
        return None
    return f"--method pencil would save about {saved / queries:.0%} of the queries."


def _time_queries(target: Target, forecast: Forecast, budget: int | None) -> Costs:
    def allowance(count: int) -> int:
        return int(_TIMING_SHARE * min(count, budget or count))

    work = forecast.values()
    values = calibration.query_cost(
        target.values, target.domain, allowance(sum(stage.values for stage in work))
    )
    if target.gradient is None:
        return values, QueryCost(0.0, 0, 0)
    count = allowance(sum(stage.gradients for stage in work))
    return values, calibration.query_cost(target.gradients, target.domain, count)


def _stage_table(
    forecast: Forecast, costs: Costs, rates: Rates, team: Team, target: Target
) -> dict[str, dict[str, Any]]:
    speedup = max(1.0, team.cores / rates.crowding)
    f_speedup = speedup if target.vectorized else max(1.0, speedup / team.threads)
    table: dict[str, dict[str, Any]] = {}
    for name, work in forecast.items():
        points = work.values + work.gradients
        entries = work.entries + _POINT_PASSES * target.domain.dim * points
        in_tasks = work.flops * rates.flop + entries * rates.entry
        in_tasks += work.written * rates.written + work.read * rates.read
        seconds = _seconds_in_f(work, costs) / f_speedup + in_tasks / speedup
        seconds += work.driver_flops * rates.flop + work.driver_entries * rates.entry
        seconds += _DISTRIBUTED_STAGE_SECONDS if team.workers else _STAGE_SECONDS
        table[name] = {
            "queries": work.values,
            "gradient_queries": work.gradients,
            "seconds": seconds,
        }
    table["probe"]["seconds"] += _FIRST_TASK_SECONDS if team.workers else 0.0
    return table


def _seconds_in_f(work: Work, costs: Costs) -> float:
    return work.values * costs[0].seconds + work.gradients * costs[1].seconds


def _memory(
    outlook: Outlook, forecast: Forecast, costs: Costs, team: Team, chunk_size: int | None
) -> tuple[int | None, int]:
    """Of a worker and of the driver. This process has loaded f, as each of them will."""
    dim, task = outlook.settings.dim, max(work.task_memory for work in forecast.values())
    driver = max(work.driver_memory for work in forecast.values())
    loaded = psutil.Process().memory_info().rss + (_DISTRIBUTED_MEMORY if team.workers else 0)
    base = max(BASE_MEMORY, loaded)
    batch = 8 * _TEMPORARIES * batch_size(dim) * max(dim, outlook.m)
    task += max(batch, *(cost.memory for cost in costs)) + _RETAINED_MEMORY
    task += _TEMPORARIES * min(
        chunk_size or 0, int(max(work.written for work in forecast.values()))
    )
    if team.workers:
        return base + team.threads * task, base + driver + _RETAINED_MEMORY
    return None, base + driver + team.threads * task


def _probe(
    target: Target, assumed: Outlook, work: Work, costs: Costs, budget: int | None
) -> tuple[Probe, Work, list[str]]:
    """f's noise if that is cheap to measure, the queries spent, and what had to be assumed."""
    affordable = budget is None or work.values + work.gradients <= _PROBE_SHARE * budget
    if _seconds_in_f(work, costs) > _PROBE_SECONDS or not affordable:
        doubt = "f has no noise, which would cost too much to measure. Noise multiplies queries."
        return assumed.probe, Work(), [doubt]
    try:
        return calibration.measured_probe(target, assumed.settings), work, []
    except Unidentifiable as reason:
        return assumed.probe, work, [f"f has ridges, but a run would end at once. {reason}"]


def _assumptions(m: int | None, dim: int, team: Team, vectorized: bool) -> Iterator[str]:
    if m is None:
        yield f"f has {dim} ridges, one for each input. Give --n-ridges if it has not."
    if not team.local:
        yield "The compute nodes are as fast as this one, and their disk keeps up."
    if not vectorized and team.threads > 1:
        yield "A pointwise f holds the GIL, so only --workers run it in parallel."


def _warnings(plan: Plan, resources: Resources, team: Team, folder: Path) -> Iterator[str]:
    limit = resources.memory_limit or psutil.virtual_memory().total
    for text, needed, there in (
        ("A worker may need {} of memory, and has {}.", plan.worker_memory or 0, team.memory),
        ("The driver may need {} of memory, and has {}.", plan.driver_memory, limit),
        (
            "The store needs {} of disk, and has {}.",
            plan.disk_bytes,
            shutil.disk_usage(folder).free,
        ),
    ):
        if needed > there:
            yield text.format(format_bytes(needed), format_bytes(there))
    queries, budget = plan.n_queries + plan.n_gradient_queries, resources.max_queries
    if budget is not None and queries > budget:
        yield f"The run needs about {queries:,} queries, and the budget is {budget:,}."
    if team.workers > team.cores:
        yield f"The workers would share {team.cores} cores. To plan for a cluster, give --cluster."


def make_plan(
    target: Target,
    settings: Settings,
    resources: Resources,
    team: Team | None = None,
    store: Path | None = None,
) -> Plan:
    """Without a ``team``, for threads in this process."""
    limit = resources.memory_limit or psutil.virtual_memory().total
    team = team or Team(0, resources.threads or CPU_COUNT, limit)
    path = store or Path.cwd()
    folder = next(folder for folder in (path, *path.parents) if folder.is_dir())

    first = target.domain.sample(random_stream(0, "calibration"), 1)
    target = replace(target, n_outputs=target.first_values(first).shape[1])
    if target.gradient is not None and target.n_outputs == 1:
        target.gradients(first)
    method, budget = choose_method(settings, target.n_outputs), resources.max_queries
    m = (known := method.n_ridges or settings.n_ridges) or settings.dim
    outlook = Outlook(
        settings, m, calibration.assumed_probe(settings), team.slots, target.n_outputs
    )
    forecast = method.forecast(outlook)
    costs = _time_queries(target, forecast, budget)
    probe, probing, doubts = _probe(target, outlook, forecast["probe"], costs, budget)
    forecast = method.forecast(outlook := replace(outlook, probe=probe))
    worker_memory, driver_memory = _memory(outlook, forecast, costs, team, resources.chunk_size)
    y_shape = max(work.y_shape for work in forecast.values())
    squares = 8 * (_SQUARES_ON_DISK * m * settings.dim + 2 * y_shape[1] ** 2)
    task_memory = (team.memory - BASE_MEMORY) // team.threads
    rates = calibration.machine_rates(
        team.cores if team.local else 1, folder if os.access(folder, os.W_OK) else None
    )
    stages = _stage_table(forecast, costs, rates, team, target)

    plan = Plan(
        method=settings.method,
        dim=settings.dim,
        n_ridges=m,
        n_queries=sum(stage["queries"] for stage in stages.values()),
        n_gradient_queries=sum(stage["gradient_queries"] for stage in stages.values()),
        y_shape=y_shape,
        y_bytes=math.prod(y_shape) * np.dtype(settings.storage).itemsize,
        disk_bytes=int(sum(work.written for work in forecast.values()))
        + squares
        + _BOOKKEEPING_BYTES,
        chunk_bytes=Capacity(team.slots, task_memory, limit, resources.chunk_size).chunk_bytes,
        search_batch=max(work.search_batch for work in forecast.values()) or None,
        workers=team.workers,
        threads=team.threads,
        worker_memory=worker_memory,
        driver_memory=driver_memory,
        seconds=sum(stage["seconds"] for stage in stages.values()),
        stages=stages,
        calibration={
            "n_queries": costs[0].spent + probing.values,
            "n_gradient_queries": costs[1].spent + probing.gradients,
            "seconds_per_query": costs[0].seconds,
            "seconds_per_gradient": costs[1].seconds or None,
            "dgemm_gflops": 1e-9 / rates.flop,
            "noisy": outlook.rough,
        },
        assumptions=[*_assumptions(known, settings.dim, team, target.vectorized), *doubts],
        warnings=[],
        hint=pencil_hint(m, stages) if outlook.width is NARROW else None,
    )
    return replace(plan, warnings=list(_warnings(plan, resources, team, folder)))
