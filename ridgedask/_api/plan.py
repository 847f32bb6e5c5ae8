"""What a run will need, before any real sampling: queries, disk, memory, traffic and time."""

import math
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import cloudpickle
import psutil
from dask.system import CPU_COUNT
from dask.utils import format_bytes

from ridgedask._api.calibration import QueryCost, machine_rates, query_cost
from ridgedask._api.cost_model import Cost, Costs, Team, peak_memory, seconds_in_f, stage_cost
from ridgedask._api.forecast import Outlook, Work
from ridgedask._decomposition.search import batch_length
from ridgedask._errors import UsageError
from ridgedask._linalg.formats import is_half
from ridgedask._methods.attempts import check_settings, list_attempts
from ridgedask._methods.pencil.directions import PENCIL_HESSIANS
from ridgedask._methods.several_outputs.blind_spots import needs_completion
from ridgedask._methods.subspace.hessian_space import n_hessians
from ridgedask._probe import identity
from ridgedask._probe.lines import Shape
from ridgedask._runtime.run import open_run, random_stream
from ridgedask._runtime.scheduler import BASE_MEMORY
from ridgedask._settings import Resources, Settings
from ridgedask._targets.target import Target

# Timing f takes at most this share of the run's queries, and the probe this share of a budget.
_TIMING_SHARE, _PROBE_SHARE, _PROBE_SECONDS = 0.01, 0.1, 20.0
# Beside its samples, the store holds some matrices of directions for each later stage.
_SQUARES_ON_DISK, _BOOKKEEPING_BYTES = 24, 4 * 2**20
# Ridges, whose m × m matrices would fit no machine, and tasks at a time.
_MOST = 10**6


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


def _timed(target: Target, outlook: Outlook, budget: float, team: Team) -> Costs:
    stages, costs = outlook.forecast(outlook.settings.method).values(), [QueryCost()] * 2
    counts = sum(work.values for work in stages), sum(work.gradients for work in stages)
    for i, query in enumerate([target.values, target.gradients][: 1 + outlook.oracle]):
        costs[i] = query_cost(query, target.domain, _TIMING_SHARE * min(counts[i], budget))
    if team.workers:
        with suppress(Exception):  # a run goes on to report a target that cannot be sent
            costs[0] = replace(costs[0], size=len(cloudpickle.dumps(target)))
    return costs


@dataclass(frozen=True)
class _Seen:
    """By the probe, or else assumed."""

    outlook: Outlook
    method: str
    doubts: list[str]
    spent: Work
    saturates: bool = False


def _probed(target: Target, assumed: Outlook, costs: Costs, budget: float) -> _Seen:
    """The run's own probe, if that is cheap, in a store that is thrown away."""
    settings, work = assumed.settings, assumed.forecast(assumed.settings.method)["probe"]
    least_budget = (work.values + work.gradients) / _PROBE_SHARE
    if seconds_in_f(work, costs) > _PROBE_SECONDS or budget < least_budget:
        doubts = ["f has no noise, which would cost too much to measure. Noise multiplies queries."]
        doubts += ["f is smooth. Give --method kinks if not."] * (settings.method == "auto")
        return _Seen(assumed, settings.method.replace("auto", "subspace"), doubts, Work())
    with open_run(None, settings.to_json(), Resources(threads=1)) as run, run.working():
        with run.stage("probe"):
            given = identity.record(run, target, "function")
        first = next(attempts := list_attempts(run, target, settings, given))
        attempt = next((a for a in chain([first], attempts) if a.view.link != "identity"), first)
        books = run.journal.noted("stages")["probe"]
    problem, facts = attempt.view.problem, attempt.view.problem.facts
    probe = facts.probe or replace(assumed.probe, noise=facts.noise, magnitude=facts.size)
    hopeless = facts.shape in (Shape.FLAT, Shape.STEPPED)
    doubts = ["f has ridges, although the probe finds none."] * hopeless
    if (link := attempt.view.link) != "identity":
        doubts.append(f"One attempt through the {link} link suffices. More multiply the queries.")
    outlook = Outlook(settings, assumed.m, assumed.p, probe)
    outlook.coarse, outlook.completed = is_half(facts.precision), needs_completion(problem.target)
    outlook.noisy |= outlook.coarse
    if attempt.view.norm != "none":
        doubts.append(f"f has a norm {attempt.view.norm} its layer, as the probe shows.")
    spent = Work(books["queries"], books["gradient_queries"])
    saturates = problem.target.domain is not problem.whole.domain
    return _Seen(outlook, attempt.method.name, doubts, spent, saturates)


def _figures(work: Work, cost: Cost, team: Team) -> dict[str, Any]:
    return {
        "queries": math.ceil(work.values),
        "gradient_queries": math.ceil(work.gradients),
        "seconds": cost.seconds(team.cores),
        "path_seconds": cost.path_driver + cost.path_tasks,
        "bytes_read": int(cost.bytes_read),
        "bytes_sent": int(cost.bytes_sent),
    }


def _assumptions(outlook: Outlook, team: Team, vectorized: bool) -> Iterator[str]:
    if outlook.settings.n_ridges is None and outlook.settings.method != "dantzig":
        yield f"f has {outlook.m} ridges, one for each input. Give --n-ridges if it has not."
    if outlook.p > 1:
        yield "f has no gates. If it has, count each neuron twice."
    if not team.local:
        yield "The compute nodes are as fast as this one, and their disk keeps up."
    if not vectorized and team.threads > 1:
        yield "A pointwise f holds the GIL, so only --workers run it in parallel."


def _warnings(plan: Plan, team: Team, memory: int, folder: Path, budget: float) -> Iterator[str]:
    for text, needed, there in (
        ("A worker may need {} of memory", plan.worker_memory or 0, team.memory),
        ("The driver may need {} of memory", plan.driver_memory, memory),
        ("The store needs {} of disk", plan.disk_bytes, shutil.disk_usage(folder).free),
    ):
        if needed > there:
            yield f"{text.format(format_bytes(needed))}, and has {format_bytes(there)}."
    if (queries := plan.n_queries + plan.n_gradient_queries) > budget:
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
    m = 1 if settings.method == "dantzig" else settings.n_ridges or settings.dim
    memory = resources.memory_limit or psutil.virtual_memory().total
    budget = resources.max_queries or math.inf
    team, path = team or Team(0, resources.threads or CPU_COUNT, memory), store or Path.cwd()
    for count, what in ((m, "ridges"), (team.slots, "workers and threads")):
        if count > _MOST:
            raise UsageError(f"{count:,} {what} are beyond the limit of {_MOST:,}.")
    folder = next(folder for folder in (path, *path.parents) if folder.is_dir())

    first = target.first_values(target.domain.sample(random_stream(0, "calibration"), 1))
    target = replace(target, n_outputs=first.shape[1])
    check_settings(settings, target.n_outputs)
    costs = _timed(target, outlook := Outlook(settings, m, target.n_outputs), budget, team)
    outlook = (seen := _probed(target, outlook, costs, budget)).outlook
    rates = machine_rates(
        team.cores if team.local else 1, folder if os.access(folder, os.W_OK) else None
    )

    # A pointwise f holds the GIL, and so all the cores of its process.
    holding = 1 if target.vectorized else max(1, team.cores / max(1, team.workers))
    charged = [replace(cost, seconds=holding * cost.seconds) for cost in costs]
    base = max(BASE_MEMORY, psutil.Process().memory_info().rss)  # with f loaded, as in each process
    forecast, stages, peaks = outlook.forecast(seen.method, seen.saturates), {}, []
    for name, work in forecast.items():
        stages[name] = _figures(work, stage_cost(outlook, work, charged, rates, team), team)
        peaks.append(peak_memory(outlook, work, costs, team, base))
    totals = {key: sum(stage[key] for stage in stages.values()) for key in stages["probe"]}
    y_shape = max(work.y_shape for work in forecast.values())
    disk = sum(work.written for work in forecast.values()) + _BOOKKEEPING_BYTES
    plan = Plan(
        method=seen.method,
        dim=settings.dim,
        n_ridges=m,
        n_queries=totals.pop("queries"),
        n_gradient_queries=totals.pop("gradient_queries"),
        y_shape=y_shape,
        y_bytes=math.prod(y_shape) * outlook.entry_bytes,
        disk_bytes=int(disk + 8 * _SQUARES_ON_DISK * m * (settings.dim + outlook.p)),
        chunk_bytes=team.capacity(resources.chunk_size).chunk_bytes,
        search_batch=batch_length(m, team.slots) if "search" in forecast else None,
        workers=team.workers,
        threads=team.threads,
        worker_memory=max(worker for worker, _ in peaks) or None,
        driver_memory=max(driver for _, driver in peaks),
        **totals,
        stages=stages,
        calibration={
            "n_queries": 1 + costs[0].spent + seen.spent.values,
            "n_gradient_queries": costs[1].spent + seen.spent.gradients,
            "seconds_per_query": costs[0].seconds,
            "seconds_per_gradient": costs[1].seconds or None,
            "dgemm_gflops": 1e-9 / rates.flop,
            "noisy": outlook.rough,
        },
        assumptions=[*_assumptions(outlook, team, target.vectorized), *seen.doubts],
        warnings=[],
        hint=pencil_hint(m, stages) if m <= settings.dim and outlook.p == 1 else None,
    )
    return replace(plan, warnings=list(_warnings(plan, team, memory, folder, budget)))
