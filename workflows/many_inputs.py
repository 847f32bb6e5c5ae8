"""A few ridges in very many inputs, with the peak memory of every process."""

import resource
import sys
from pathlib import Path
from typing import Any

import click

import ridgedask
from workflows._common import (
    Row,
    Table,
    cluster_options,
    new_figure,
    resource_key,
    show,
    workers_client,
    workflow,
)
from workflows._timing import ORACLES, scratch_option, timed_identify

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024  # bytes


def measure(network: Any, oracle: str, scratch: Path, client: Any, **options: Any) -> list[Row]:
    """A row for each stage, and the total. A stage's peaks are sampled; the total's are the
    kernel's own, over the whole life of each process."""

    def peak_mib() -> float:  # nested, so that it travels by value
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT / 2**20

    result, seconds, _ = timed_identify(network, oracle, scratch, client=client, **options)
    rows = [
        {
            "stage": name,
            "seconds": stage["seconds"],
            "driver_mib": stage["driver_memory"] / 2**20,
            "worker_mib": stage["worker_memory"] / 2**20,
        }
        for name, stage in result.stages.items()
    ]
    total = {
        "stage": "total",
        "seconds": seconds,
        "driver_mib": peak_mib(),
        "worker_mib": max(client.run(peak_mib).values()) if client else 0.0,
        "queries": result.n_queries,
        "gradient_queries": result.n_gradient_queries,
        "worst_error": ridgedask.direction_errors(result.directions, network.directions).max(),
        "verified": result.verified,
    }
    return [*rows, total]


@workflow
@click.option("--dim", type=click.IntRange(min=2), help="d.  [default: 20000]")
@click.option("--ridges", type=click.IntRange(min=1), default=10, help="m.")
@click.option("--method", type=click.Choice(["subspace", "pencil"]), default="subspace")
@click.option("--oracle", type=ORACLES, default="gradient")
@click.option("--radius", type=float, default=1.0)
@scratch_option
@cluster_options
def main(
    quick: bool,
    out: Path,
    dim: int | None,
    ridges: int,
    oracle: str,
    scratch: Path | None,
    workers: int | None,
    memory_limit: str | None,
    cluster: str | None,
    **options: Any,
) -> None:
    """Peak memory by stage for a network of the paper with far more inputs than ridges."""
    dim = dim or (100 if quick else 20_000)
    key = {"d": dim, "m": ridges, "oracle": oracle, "workers": workers or 0}
    key |= resource_key(memory_limit, cluster) | options
    table = Table(out, "many_inputs", quick, [*key, "stage"])
    if not table.has(**key):
        network = ridgedask.random_network(ridges, dim)
        with workers_client(workers, memory_limit, cluster, scratch or out) as client:
            rows = measure(network, oracle, scratch or out, client, **options)
        table.add(*(key | row for row in rows))
    frame = table.frame(**key).set_index("stage")
    stages = frame.drop("total")[["seconds", "driver_mib", "worker_mib"]]
    show(stages)
    show(frame.loc[["total"]].T)
    figure, (axes,) = new_figure()
    stages.drop(columns="seconds")[::-1].plot.barh(ax=axes, xlabel="peak MiB")
    table.save_plot(figure)


if __name__ == "__main__":
    main()
