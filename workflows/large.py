"""One large run, with its time in units that carry over to other machines."""

import time
from pathlib import Path
from typing import Any

import click
import numpy as np

import ridgedask
from ridgedask._settings import CHOICES, Settings
from workflows._common import Row, Table, dgemm_gflops, workflow
from workflows._timing import (
    ORACLES,
    Place,
    outcome,
    place_options,
    report,
    stage_rows,
    timed_identify,
    warm_up,
)
from workflows._trace import Trace

_BATCH, _CALLS = 1024, 40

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
    *rows, total = stage_rows(result, seconds, gflops, trace)
    total |= {
        "over_f_alone": seconds * points / result.n_queries,
        "queries_per_md": result.n_queries / network.weights.size,
        "searches": searches,
    }
    return [*rows, total | outcome(result, network)]


@workflow
@click.option("--size", type=click.IntRange(min=2), help="m = d.  [default: 1000]")
@click.option("--method", type=click.Choice(["subspace", "pencil"]), default="subspace")
@click.option("--oracle", type=ORACLES, default="gradient")
@click.option("--svd", type=click.Choice(CHOICES["svd"]), default=Settings.svd)
@starts_option
@click.option("--radius", type=float, default=1.0)
@click.option(
    "--sketch",
    is_flag=True,
    help="Let ridgedask sketch the Hessians, as it does by default. Otherwise Y is whole.",
)
@place_options
def main(
    quick: bool, out: Path, size: int | None, oracle: str, place: Place, **options: Any
) -> None:
    """Time and memory by stage for a network of the paper, against DGEMM and against f alone."""
    m = size or (12 if quick else 1000)
    key = {"m": m, "oracle": oracle} | place.key | options
    options["sketch"] = options["sketch"] and "auto"

    def rows(client: Any) -> list[Row]:
        return measure(ridgedask.random_network(m), oracle, place.scratch, client, quick, **options)

    table = Table(out, "large", quick, [*key, "stage"])
    report(table, place.rows(table, key, rows))


if __name__ == "__main__":
    main()
