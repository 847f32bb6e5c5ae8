"""Dask's two SVDs on the same Hessians, of which there are far more than ridges (FVD §9.3)."""

import tempfile
from pathlib import Path
from typing import Any

import click
import numpy as np

import ridgedask
from ridgedask._decomposition.pca import principal_components
from ridgedask._probe.lines import survey_lines
from ridgedask._runtime.run import open_run
from ridgedask._sampling.frame import Frame
from ridgedask._sampling.hessians import Hessians
from ridgedask._settings import Resources, Settings
from ridgedask._store.snapshot import Snapshot
from ridgedask._targets.target import Target
from workflows._common import (
    Row,
    Table,
    cluster_options,
    new_figure,
    show,
    workers_client,
    workflow,
)
from workflows._timing import scratch_option


def measure(m: int, count: int, svds: tuple[str, ...], store: str, client: Any) -> list[Row]:
    """Each SVD is a run of its own on one store, so that its books are its own."""
    network, settings = ridgedask.random_network(m), Settings(m, gradient=True)
    target, rows, first = Target(network, network.gradient, settings.domain), [], None
    for svd in svds:
        with open_run(store, settings.to_json(), Resources(client)) as run, run.working():
            run.journal.note(stages={})
            _, probe = survey_lines(run, target, np.finfo(float).eps * m)
            hessians = Hessians.none_yet(
                run, "hessians", target, probe, Frame(None, np.ones(m)), False
            )
            y = hessians.extended(run, target, probe, count, "float64").y
            right = principal_components(run, svd, y, svd, m).right[:, :m]
        books, first = (
            Snapshot.read(store).status["stages"]["pca"],
            right if first is None else first,
        )
        rows.append(
            {
                "svd": svd,
                "seconds": books["seconds"],
                "y_mib": 8 * y.shape[0] * count / 2**20,
                "largest_mib": max(books["driver_memory"], books["worker_memory"]) / 2**20,
                "sine_to_first": np.linalg.norm(right - first @ (first.T @ right), 2),
            }
        )
    return rows


@workflow
@click.option("--size", type=click.IntRange(min=2), help="m = d.  [default: 200]")
@click.option("--samples", type=click.FloatRange(min=1), default=20.0, help="For each ridge.")
@click.option("--svd", "svds", type=click.Choice(["tsqr", "compressed"]), multiple=True)
@scratch_option
@cluster_options
def main(
    quick: bool,
    out: Path,
    size: int | None,
    samples: float,
    svds: tuple[str, ...],
    scratch: Path | None,
    **cluster: Any,
) -> None:
    """Time and memory of the PCA alone, with m given."""
    m = size or (12 if quick else 200)
    key = {"m": m, "samples": round(samples * m), "workers": cluster["workers"] or 0}
    table, svds = Table(out, "pca", quick, [*key, "svd"]), svds or ("tsqr", "compressed")
    if not all(table.has(**key, svd=svd) for svd in svds):
        with (
            workers_client(**cluster, out=scratch or out) as client,
            tempfile.TemporaryDirectory(prefix="store-", dir=scratch or out) as store,
        ):
            table.add(*(key | row for row in measure(m, key["samples"], svds, store, client)))
    show(frame := table.frame(**key).set_index("svd"))
    figure, (axes,) = new_figure()
    frame.seconds.plot.barh(ax=axes, xlabel="seconds")
    table.save_plot(figure)


if __name__ == "__main__":
    main()
