"""`ridgedask plan`"""

from dataclasses import asdict, replace
from typing import Any

from dask.utils import format_bytes

from ridgedask._api.cost_model import Team
from ridgedask._api.plan import Plan, make_plan
from ridgedask._cli.printing import print_json, print_rows, stdout_reserved
from ridgedask._cli.request import read_request
from ridgedask._report.words import duration, query_counts
from ridgedask._settings import Settings


def _plan(options: dict[str, Any]) -> Plan:
    request = read_request(options)
    assert isinstance(request.settings, Settings)
    resources, memory, team = request.resources, request.worker_memory, None
    if (config := request.cluster) is not None:
        team = Team(config.n_workers, config.worker_threads, config.worker_memory, local=False)
        resources = replace(resources, memory_limit=config.driver_memory)
    elif request.workers is not None and memory is not None:
        team = Team(request.workers, 1, memory)
    store = None if request.path is None else request.store.path
    return make_plan(request.target, request.settings, resources, team, store)


def _rows(plan: Plan) -> dict[str, str | None]:
    measured, y = plan.calibration, "{:,} x {:,}".format(*plan.y_shape)
    team = f"workers: {plan.workers}, threads each" if plan.workers else "no workers, threads"
    batch = f"; {plan.search_batch} searches a task" if plan.search_batch else ""
    noisy, stages = " and is noisy" if measured["noisy"] else "", []
    for name, stage in plan.stages.items():
        queries = stage["queries"] + stage["gradient_queries"]
        stages.append(f"{name:<12} {duration(stage['seconds']):>9} {queries:>15,} queries")
    return {
        "Problem": f"{plan.n_ridges} ridges in {plan.dim} dimensions, by the {plan.method} method",
        "Queries": query_counts(plan.n_queries, plan.n_gradient_queries),
        "Hessians (Y)": f"{y}, {format_bytes(plan.y_bytes)}" if plan.y_bytes else None,
        "Disk": format_bytes(plan.disk_bytes),
        "Blocks": f"up to {format_bytes(plan.chunk_bytes)}{batch}",
        "Each worker": f"up to {format_bytes(plan.worker_memory)}" if plan.worker_memory else None,
        "Driver": f"up to {format_bytes(plan.driver_memory)}",
        "Time": f"about {duration(plan.seconds)} ({team}: {plan.threads})",
        "Critical path": f"about {duration(plan.path_seconds)}",
        "Traffic": (
            f"{format_bytes(plan.bytes_read)} read from the store"
            + (f", {format_bytes(plan.bytes_sent)} sent" if plan.workers else "")
        ),
        "Stages": "\n".join(stages),
        "Measured": (
            f"f takes {measured['seconds_per_query']:.1e} s a point{noisy}; "
            f"DGEMM reaches {measured['dgemm_gflops']:.0f} GFLOP/s a core\n"
            f"from {query_counts(measured['n_queries'], measured['n_gradient_queries'])}"
        ),
        "Assumed": "\n".join(plan.assumptions),
        "Warning": "\n".join(plan.warnings),
        "Hint": plan.hint,
    }


def plan(as_json: bool, **options: Any) -> None:
    with stdout_reserved():
        made = _plan(options)
    if as_json:
        print_json(asdict(made))
    else:
        print_rows(_rows(made))
