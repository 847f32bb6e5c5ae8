"""What the studies of time share: one measured run of `identify`."""

import json
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click
import numpy as np
import zarr

import ridgedask
from workflows._common import Command, Row
from workflows._trace import Trace

ORACLES = click.Choice(["gradient", "values"])


def scratch_option(function: Command) -> Command:
    return click.option(
        "--scratch",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="Where each run's store lives until it ends; workers must see it.  [default: --out]",
    )(function)


def count_searches(store: str) -> int:
    scores = Path(store, "outcome/searches/scores")
    return zarr.open_array(scores, mode="r").shape[0] if scores.exists() else 0


def timed_identify(
    network: Any, oracle: str, scratch: Path, trace: Trace | None = None, **options: Any
) -> tuple[ridgedask.Result, float, int]:
    """A run, its seconds and its searches. The store is new: a resumed run would look faster."""
    gradient = network.gradient if oracle == "gradient" else None
    with tempfile.TemporaryDirectory(prefix="store-", dir=scratch) as store:
        start = time.perf_counter()
        with trace.recording() if trace else nullcontext():
            result = ridgedask.identify(
                network, network.directions.shape[1], gradient=gradient, store=store, **options
            )
        return result, time.perf_counter() - start, count_searches(store)


def stage_rows(
    result: ridgedask.Result, seconds: float, gflops: float, trace: Trace | None
) -> list[Row]:
    """A row for each stage, and last the total. ``gflops`` is the rate of all the cores used.

    The total's ``run`` describes the problem and the workers, for workflows/projection.py.
    """
    rows = [
        {"stage": name, "seconds": stage["seconds"], "queries": stage["queries"]}
        | {f"{process}_mib": stage[f"{process}_memory"] / 2**20 for process in ("driver", "worker")}
        | (trace.figures(name) if trace else {})
        for name, stage in result.stages.items()
    ]
    total = {"stage": "total", "seconds": seconds, "queries": result.n_queries}
    total |= {peak: max(row[peak] for row in rows) for peak in ("driver_mib", "worker_mib")}
    total |= {"largest_mib": max(total["driver_mib"], total["worker_mib"]), "dgemm_gflops": gflops}
    if trace:
        total |= trace.figures() | dict(zip(("y_rows", "y_columns"), trace.y_shape, strict=True))
        total["y_bytes"] = trace.y_bytes
        problem = {"m": len(result.directions), "n_outputs": np.size(result.offset)}
        total["run"] = json.dumps(problem | trace.team | {"settings": result._snapshot.settings})
    for row in (*rows, total):
        row["dgemm_tflop"] = row["seconds"] * gflops / 1000
        if "path_seconds" in row:
            row["path_tflop"] = row["path_seconds"] * gflops / 1000
        if trace and trace.y_bytes:
            moved = [way for way in ("read", "sent") if f"bytes_{way}" in row]
            row |= {f"{way}_over_y": row[f"bytes_{way}"] / trace.y_bytes for way in moved}
    return [*rows, total]


def warm_up(scratch: Path, **options: Any) -> None:
    """Pay for imports, here and on workers, before anything is timed."""
    timed_identify(ridgedask.random_network(3, epsilon=0.3), "gradient", scratch, **options)
