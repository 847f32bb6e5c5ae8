"""A few ridges in very many inputs, with the peak memory of every process."""

import resource
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

import ridgedask
from workflows._common import Row, Table, workflow
from workflows._timing import (
    ORACLES,
    Place,
    outcome,
    place_options,
    report,
    stage_rows,
    timed_identify,
)

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024  # bytes


def measure(network: Any, oracle: str, scratch: Path, client: Any, **options: Any) -> list[Row]:
    """A row for each stage, and the total. A stage's peaks are sampled; the total's are the
    kernel's own, over the whole life of each process."""

    def peak_mib() -> float:  # nested, so that it travels by value
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT / 2**20

    result, seconds, _ = timed_identify(network, oracle, scratch, client=client, **options)
    *rows, total = stage_rows(result, seconds)
    worker = max(client.run(peak_mib).values()) if client else 0.0
    total |= {
        "driver_mib": peak_mib(),
        "worker_mib": worker,
        "largest_mib": max(peak_mib(), worker),
    }
    return [*rows, total | outcome(result, network)]


@workflow
@click.option("--dim", type=click.IntRange(min=2), help="d.  [default: 20000]")
@click.option("--ridges", type=click.IntRange(min=1), default=10, help="m.")
@click.option("--method", type=click.Choice(["subspace", "pencil"]), default="subspace")
@click.option("--oracle", type=ORACLES, default="gradient")
@click.option("--radius", type=float, default=1.0)
@place_options
def main(
    quick: bool, out: Path, dim: int | None, ridges: int, oracle: str, place: Place, **options: Any
) -> None:
    """Peak memory by stage for a network of the paper with far more inputs than ridges."""
    network = ridgedask.random_network(ridges, dim := dim or (100 if quick else 20_000))
    key = {"d": dim, "m": ridges, "oracle": oracle} | place.key | options
    table = Table(out, "many_inputs", quick, [*key, "stage"])
    rows = partial(measure, network, oracle, place.scratch, **options)
    report(table, place.rows(table, key, rows))


if __name__ == "__main__":
    main()
