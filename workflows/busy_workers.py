"""How many workers a slow f keeps busy. It sleeps, so that one machine can hold them all."""

import time
from pathlib import Path
from typing import Any

import click
import numpy as np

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
from workflows._timing import scratch_option, timed_identify, warm_up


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


def measure(f: Any, sleep: float, scratch: Path, client: Any, radius: float) -> list[Row]:
    """A row for each stage, and the total. Only the sleep that was asked for counts as busy: a
    worker that wakes late, or computes f itself, counts as idle."""
    result, seconds, _ = timed_identify(f, "values", scratch, client=client, radius=radius)
    rows = [
        {"stage": name, "seconds": stage["seconds"], "queries": stage["queries"]}
        for name, stage in result.stages.items()
    ]
    total = {
        "stage": "total",
        "seconds": seconds,
        "queries": result.n_queries,
        "worst_error": ridgedask.direction_errors(result.directions, f.directions).max(),
        "verified": result.verified,
    }
    return [row | {"busy": sleep * row["queries"] / row["seconds"]} for row in (*rows, total)]


@workflow
@click.option("--ridges", type=click.IntRange(min=1), help="m.  [default: 140]")
@click.option("--dim", type=click.IntRange(min=2), help="d.  [default: m]")
@click.option("--outputs", type=click.IntRange(min=1), default=1, help="p.")
@click.option("--radius", type=float, default=1.0)
@click.option("--sleep", type=click.FloatRange(min=0), help="Seconds a point.  [default: 0.005]")
@scratch_option
@cluster_options
def main(
    quick: bool,
    out: Path,
    ridges: int | None,
    dim: int | None,
    outputs: int,
    radius: float,
    sleep: float | None,
    scratch: Path | None,
    workers: int | None,
    memory_limit: str | None,
    cluster: str | None,
) -> None:
    """Seconds in f over the seconds of a whole default run, and of each of its stages."""
    m = ridges or (3 if quick else 140)
    sleep = (1e-4 if quick else 5e-3) if sleep is None else sleep
    key = {"m": m, "d": dim or m, "p": outputs, "radius": radius, "sleep": sleep}
    key |= {"workers": workers or 0} | resource_key(memory_limit, cluster)
    table = Table(out, "busy_workers", quick, [*key, "stage"])
    if not table.has(**key):
        f = sleeping(m, dim or m, outputs, sleep)
        with workers_client(workers, memory_limit, cluster, scratch or out) as client:
            if not quick:
                warm_up(scratch or out, client=client)
            rows = measure(f, sleep, scratch or out, client, radius)
        table.add(*(key | row for row in rows))
    frame = table.frame(**key).set_index("stage")
    stages = frame.drop("total")[["seconds", "queries", "busy"]]
    show(stages)
    show(frame.loc[["total"]].T)
    figure, (axes,) = new_figure()
    stages.busy[::-1].plot.barh(ax=axes, xlabel="workers busy in f")
    table.save_plot(figure)


if __name__ == "__main__":
    main()
