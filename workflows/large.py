"""One large run, with its time in units that carry over to other machines."""

import time
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import ridgedask
from workflows._common import (
    Row,
    Table,
    cluster_options,
    dgemm_gflops,
    new_figure,
    resource_key,
    show,
    workers_client,
    workflow,
)
from workflows._timing import (
    ORACLES,
    scratch_option,
    stage_rows,
    timed_identify,
    warm_up,
)
from workflows._trace import Trace

_BATCH, _CALLS = 1024, 40
_BY_STAGE = (
    *("seconds", "task_seconds", "path_driver", "path_tasks", "path_tflop", "tasks", "graphs"),
    *("read_over_y", "sent_over_y", "driver_mib", "worker_mib"),
)

starts_option = click.option(
    "--starts", type=click.Choice(["auto", "deflated", "random"]), default="auto"
)


def points_a_second(network: Any, client: Any) -> float:
    """f by itself on large batches, on all the workers at once or else in this process."""

    def rate() -> float:
        x = np.random.default_rng(0).standard_normal((_BATCH, network.weights.shape[1]))
        network(x)
        start = time.perf_counter()
        for _ in range(_CALLS):
            network(x)
        return _CALLS * _BATCH / (time.perf_counter() - start)

    if client is None:
        return rate()
    workers = client.scheduler_info(n_workers=-1)["workers"]
    return sum(client.gather([client.submit(rate, workers=[w], pure=False) for w in workers]))


def measure(
    network: Any, oracle: str, scratch: Path, client: Any, quick: bool, **options: Any
) -> list[Row]:
    """A row for each stage, and the total. The yardsticks are taken before and after the run."""

    def yardsticks() -> tuple[float, float]:
        points = points_a_second(network, client) if oracle == "values" else np.nan
        return dgemm_gflops(client, size=300 if quick else 2000), points

    if not quick:
        warm_up(scratch, client=client)
    before, trace = yardsticks(), Trace(client)
    result, seconds, searches = timed_identify(
        network, oracle, scratch, trace, client=client, **options
    )
    gflops, points = np.mean([before, yardsticks()], axis=0)
    errors = ridgedask.direction_errors(result.directions, network.directions)
    *rows, total = stage_rows(result, seconds, gflops, trace)
    total |= {
        "over_f_alone": seconds * points / result.n_queries,
        "queries_per_md": result.n_queries / network.weights.size,
        "gradient_queries": result.n_gradient_queries,
        "searches": searches,
        "found": len(result.directions),
        "within_1e-3": int(np.sum(errors <= 1e-3)),
        "worst_error": errors.max(),
        "verified": result.verified,
        "reason": result.reason,
    }
    return [*rows, total]


def report(table: Table, frame: pd.DataFrame) -> None:
    stages = frame[frame.stage != "total"].set_index("stage")
    show(stages.filter(_BY_STAGE))
    show(frame[frame.stage == "total"].set_index("stage").drop(columns="run", errors="ignore").T)
    table.save_plot(_plot(stages))


def _plot(stages: pd.DataFrame) -> Figure:
    figure, (times, memory) = new_figure(2)
    stages.seconds[::-1].plot.barh(ax=times, xlabel="seconds")
    stages[["driver_mib", "worker_mib"]][::-1].plot.barh(ax=memory, xlabel="peak MiB")
    return figure


@workflow
@click.option("--size", type=click.IntRange(min=2), help="m = d.  [default: 1000]")
@click.option("--method", type=click.Choice(["subspace", "pencil"]), default="subspace")
@click.option("--oracle", type=ORACLES, default="gradient")
@click.option("--svd", type=click.Choice(["tsqr", "compressed"]), default="tsqr")
@starts_option
@click.option("--radius", type=float, default=1.0)
@click.option(
    "--sketch",
    is_flag=True,
    help="Let ridgedask sketch the Hessians, as it does by default. Otherwise Y is whole.",
)
@scratch_option
@cluster_options
def main(
    quick: bool,
    out: Path,
    size: int | None,
    oracle: str,
    scratch: Path | None,
    workers: int | None,
    memory_limit: str | None,
    cluster: str | None,
    **options: Any,
) -> None:
    """Time and memory by stage for a network of the paper, against DGEMM and against f alone."""
    m = size or (12 if quick else 1000)
    key = {"m": m, "oracle": oracle, "workers": workers or 0}
    key |= resource_key(memory_limit, cluster) | options
    table = Table(out, "large", quick, [*key, "stage"])
    if not table.has(**key):
        network, options["sketch"] = ridgedask.random_network(m), options["sketch"] and "auto"
        with workers_client(workers, memory_limit, cluster, scratch or out) as client:
            rows = measure(network, oracle, scratch or out, client, quick, **options)
        table.add(*(key | row for row in rows))
    report(table, table.frame(**key))


if __name__ == "__main__":
    main()
