"""How many workers a slow f keeps busy. It sleeps, so that one machine can hold them all."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

import ridgedask
from workflows._common import Row, Table, workflow
from workflows._timing import (
    Place,
    outcome,
    place_options,
    report,
    stage_rows,
    timed_identify,
    warm_up,
)


def sleeping(m: int, dim: int, n_outputs: int, seconds: float) -> Any:
    """A network of the paper, or a tanh layer with its neurons, that sleeps for each point."""
    network = ridgedask.random_network(m, dim)
    outer = np.random.default_rng(0).standard_normal((m, n_outputs))

    def f(x: np.ndarray) -> np.ndarray:  # nested, so that it travels by value
        time.sleep(seconds * len(x))
        if n_outputs == 1:
            return network(x)
        return np.tanh(x @ network.weights.T + network.biases) @ outer

    vars(f)["directions"] = network.directions
    return f


def measure(
    f: Any, sleep: float, radius: float, scratch: Path, quick: bool, client: Any
) -> list[Row]:
    """A row for each stage, and the total. Only the sleep that was asked for counts as busy: a
    worker that wakes late, or computes f itself, counts as idle."""
    if not quick:
        warm_up(scratch, client=client)
    result, seconds, _ = timed_identify(f, "values", scratch, client=client, radius=radius)
    *rows, total = stage_rows(result, seconds)
    total |= outcome(result, f)
    return [row | {"busy": sleep * row["queries"] / row["seconds"]} for row in (*rows, total)]


@workflow
@click.option("--ridges", type=click.IntRange(min=1), help="m.  [default: 140]")
@click.option("--dim", type=click.IntRange(min=2), help="d.  [default: m]")
@click.option("--outputs", type=click.IntRange(min=1), default=1, help="p.")
@click.option("--radius", type=float, default=1.0)
@click.option("--sleep", type=click.FloatRange(min=0), help="Seconds a point.  [default: 0.005]")
@place_options
def main(
    quick: bool,
    out: Path,
    ridges: int | None,
    dim: int | None,
    outputs: int,
    radius: float,
    sleep: float | None,
    place: Place,
) -> None:
    """Seconds in f over the seconds of a whole default run, and of each of its stages."""
    m = ridges or (3 if quick else 140)
    sleep = (1e-4 if quick else 5e-3) if sleep is None else sleep
    key = {"m": m, "d": dim or m, "p": outputs, "radius": radius, "sleep": sleep}
    table = Table(out, "busy_workers", quick, [*key, *place.key, "stage"])
    rows = partial(
        measure, sleeping(m, dim or m, outputs, sleep), sleep, radius, place.scratch, quick
    )
    report(table, place.rows(table, key | place.key, rows))


if __name__ == "__main__":
    main()
