"""What the studies of time share: one measured run of `identify`."""

import functools
import json
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import zarr

import ridgedask
from workflows._common import Command, Row, Table, cluster_options, new_figure, show, workers_client
from workflows._trace import Trace

ORACLES = click.Choice(["gradient", "values"])
_BY_STAGE = (
    *("seconds", "queries", "busy", "task_seconds", "path_driver", "path_tasks", "path_tflop"),
    *("tasks", "graphs", "read_over_y", "sent_over_y", "driver_mib", "worker_mib"),
)


@dataclass(frozen=True)
class Place:
    """Where runs take place."""

    scratch: Path
    workers: int | None
    memory_limit: str | None
    cluster: str | None

    @property
    def key(self) -> Row:
        """In values that come back unchanged from a `Table`'s file."""
        limit, cluster = f"limit {self.memory_limit or 'default'}", self.cluster or "local"
        return {"workers": self.workers or 0, "memory_limit": limit, "cluster": cluster}

    @property
    def flags(self) -> list[str]:
        """For ridgedask's command line."""
        given = {
            "cluster": self.cluster,
            "memory-limit": self.memory_limit,
            "workers": self.workers,
        }
        return [f"--{name}={value}" for name, value in given.items() if value]

    def client(self) -> AbstractContextManager[Any]:
        return workers_client(self.workers, self.memory_limit, self.cluster, self.scratch)

    def rows(self, table: Table, key: Row, measure: Callable[[Any], list[Row]]) -> pd.DataFrame:
        """Those of ``key``, from ``measure(client)`` unless they are stored."""
        if not table.has(**key):
            with self.client() as client:
                table.add(*(key | row for row in measure(client)))
        return table.frame(**key)


def scratch_option(function: Command) -> Command:
    return click.option(
        "--scratch",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="Where each run's store lives until it ends; workers must see it.  [default: --out]",
    )(function)


def place_options(function: Command) -> Command:
    """Add `cluster_options` and ``--scratch``, and hand them on together as ``place``."""

    @scratch_option
    @cluster_options
    @functools.wraps(function)
    def command(out: Path, scratch: Path | None, **options: Any) -> None:
        resources = [options.pop(name) for name in ("workers", "memory_limit", "cluster")]
        function(out=out, place=Place(scratch or out, *resources), **options)

    return command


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
    result: ridgedask.Result, seconds: float, gflops: float = np.nan, trace: Trace | None = None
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
        total |= {"y_bytes": trace.y_bytes, "bytes_spilled": trace.bytes_spilled}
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


def outcome(result: ridgedask.Result, network: Any) -> Row:
    errors = ridgedask.direction_errors(result.directions, network.directions)
    return {
        "gradient_queries": result.n_gradient_queries,
        "found": len(result.directions),
        "within_1e-3": int(np.sum(errors <= 1e-3)),
        "worst_error": errors.max(),
        "verified": result.verified,
        "reason": result.reason,
    }


def report(table: Table, frame: pd.DataFrame) -> None:
    """Of the rows of one run."""
    frame = frame.drop(columns="run", errors="ignore").dropna(axis=1, how="all").set_index("stage")
    stages, reasons = frame.drop("total"), frame.filter(like="reason").loc["total"]
    show(stages.filter(_BY_STAGE))
    show(frame.loc[["total"]].drop(columns=reasons.index).T)
    for name, text in reasons.items():
        click.echo(f"{name}: {text}")
    figure, (times, memory) = new_figure(2)
    stages.seconds[::-1].plot.barh(ax=times, xlabel="seconds")
    stages[["driver_mib", "worker_mib"]][::-1].plot.barh(ax=memory, xlabel="peak MiB")
    table.save_plot(figure)


def warm_up(scratch: Path, **options: Any) -> None:
    """Pay for imports, here and on workers, before anything is timed."""
    timed_identify(ridgedask.random_network(3, epsilon=0.3), "gradient", scratch, **options)
