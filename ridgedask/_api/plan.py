"""What a run will need, before any real sampling: queries, disk, memory, traffic and time."""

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
from ridgedask._api.cost_model import (
    DISTRIBUTED_MEMORY,
    Costs,
    Team,
    peak_memory,
    seconds_in_f,
    stage_cost,
)
from ridgedask._api.forecast import Forecast, Outlook, Work, assumed_probe
from ridgedask._decomposition.search import batch_length
from ridgedask._errors import UsageError
from ridgedask._methods.attempts import check_settings
from ridgedask._methods.pencil.directions import PENCIL_HESSIANS
from ridgedask._methods.subspace.hessian_space import n_hessians
from ridgedask._probe.lines import Shape
from ridgedask._runtime.run import random_stream
from ridgedask._runtime.scheduler import BASE_MEMORY
from ridgedask._sampling.steps import Probe
from ridgedask._settings import Resources, Settings
from ridgedask._targets.target import Target

# Timing f takes at most this share of the run's queries, and the probe this share of a budget.
_TIMING_SHARE, _PROBE_SHARE = 0.01, 0.1
_PROBE_SECONDS = 20.0
_FIRST_TASK_SECONDS = 1.0  # of a new worker
# The store holds Y and a few square matrices for each later stage.
_SQUARES_ON_DISK, _BOOKKEEPING_BYTES = 24, 4 * 2**20
# The m × m matrices of more ridges would fit no machine, and their figures no number.
_MOST_RIDGES = 10**6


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
    path_seconds: float  # the critical path
    bytes_read: int
    bytes_sent: int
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
    outlook: Outlook, forecast: Forecast, costs: Costs, rates: Rates, team: Team, target: Target
) -> dict[str, dict[str, Any]]:
    speedup = max(1.0, team.cores / rates.crowding)
    f_speedup = speedup if target.vectorized else max(1.0, speedup / team.threads)
    table: dict[str, dict[str, Any]] = {}
    for name, work in forecast.items():
        cost = stage_cost(outlook, work, costs, rates, team)
        held_up = seconds_in_f(work, costs) * (1 / f_speedup - 1 / speedup)  # by the GIL
        table[name] = {
            "queries": work.values,
            "gradient_queries": work.gradients,
            "seconds": cost.seconds(speedup) + held_up,
            "path_seconds": cost.path_seconds,
            "bytes_read": int(cost.bytes_read),
            "bytes_sent": int(cost.bytes_sent),
        }
    table["probe"]["seconds"] += _FIRST_TASK_SECONDS if team.workers else 0.0
    return table


def _memory(outlook: Outlook, forecast: Forecast, costs: Costs, team: Team) -> tuple[int, int]:
    """Of a worker and of the driver. This process has loaded f, as each of them will."""
    loaded = psutil.Process().memory_info().rss + (DISTRIBUTED_MEMORY if team.workers else 0)
    base = max(BASE_MEMORY, loaded)
    peaks = [peak_memory(outlook, work, costs, team, base) for work in forecast.values()]
    return max(worker for worker, _ in peaks), max(driver for _, driver in peaks)


def _probe(
    target: Target, assumed: Outlook, work: Work, costs: Costs, budget: int | None
) -> tuple[str, Probe, Work, list[str]]:
    """The method and f's noise if those are cheap to measure, the queries spent, and what had to
    be assumed."""
    method = "subspace" if assumed.settings.method == "auto" else assumed.settings.method
    affordable = budget is None or work.values + work.gradients <= _PROBE_SHARE * budget
    if seconds_in_f(work, costs) > _PROBE_SECONDS or not affordable:
        doubt = "f has no noise, which would cost too much to measure. Noise multiplies queries."
        smooth = ["f is smooth. Give --method kinks if not."] * (assumed.settings.method == "auto")
        return method, assumed.probe, Work(), [doubt, *smooth]
    attempt = calibration.first_attempt(target, assumed.settings)
    facts = attempt.view.problem.facts
    probe = facts.probe or replace(assumed.probe, noise=facts.noise, magnitude=facts.size)
    hopeless = ["f has ridges, although the probe finds none."] * (
        facts.shape in (Shape.FLAT, Shape.STEPPED)
    )
    return attempt.method.name, probe, work, hopeless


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
    if (settings.n_ridges or 0) > _MOST_RIDGES:
        raise UsageError(
            f"n_ridges = {settings.n_ridges:,} is beyond the limit of {_MOST_RIDGES:,}."
        )
    limit = resources.memory_limit or psutil.virtual_memory().total
    team = team or Team(0, resources.threads or CPU_COUNT, limit)
    path = store or Path.cwd()
    folder = next(folder for folder in (path, *path.parents) if folder.is_dir())

    first = target.domain.sample(random_stream(0, "calibration"), 1)
    target = replace(target, n_outputs=target.first_values(first).shape[1])
    if target.gradient is not None and target.n_outputs == 1:
        target.gradients(first)
    check_settings(settings, target.n_outputs)
    known, budget = 1 if settings.method == "dantzig" else settings.n_ridges, resources.max_queries
    m, capacity = known or settings.dim, team.capacity(limit - BASE_MEMORY, resources.chunk_size)
    outlook = Outlook(settings, m, assumed_probe(settings), target.n_outputs)
    forecast = outlook.forecast(settings.method)
    costs = _time_queries(target, forecast, budget)
    if team.workers:
        costs = replace(costs[0], size=calibration.pickled_size(target)), costs[1]
    name, probe, probing, doubts = _probe(target, outlook, forecast["probe"], costs, budget)
    forecast = (outlook := replace(outlook, probe=probe)).forecast(name)
    worker_memory, driver_memory = _memory(outlook, forecast, costs, team)
    y_shape = max(work.y_shape for work in forecast.values())
    squares = 8 * (_SQUARES_ON_DISK * m * settings.dim + 2 * y_shape[1] ** 2)
    rates = calibration.machine_rates(
        team.cores if team.local else 1, folder if os.access(folder, os.W_OK) else None
    )
    stages = _stage_table(outlook, forecast, costs, rates, team, target)

    plan = Plan(
        method=name,
        dim=settings.dim,
        n_ridges=m,
        n_queries=sum(stage["queries"] for stage in stages.values()),
        n_gradient_queries=sum(stage["gradient_queries"] for stage in stages.values()),
        y_shape=y_shape,
        y_bytes=math.prod(y_shape) * np.dtype(settings.storage).itemsize,
        disk_bytes=int(sum(work.written for work in forecast.values()))
        + squares
        + _BOOKKEEPING_BYTES,
        chunk_bytes=capacity.chunk_bytes,
        search_batch=batch_length(m, team.slots) if "search" in forecast else None,
        workers=team.workers,
        threads=team.threads,
        worker_memory=worker_memory or None,
        driver_memory=driver_memory,
        seconds=sum(stage["seconds"] for stage in stages.values()),
        path_seconds=sum(stage["path_seconds"] for stage in stages.values()),
        bytes_read=sum(stage["bytes_read"] for stage in stages.values()),
        bytes_sent=sum(stage["bytes_sent"] for stage in stages.values()),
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
        hint=pencil_hint(m, stages) if m <= settings.dim and target.n_outputs == 1 else None,
    )
    return replace(plan, warnings=list(_warnings(plan, resources, team, folder)))
