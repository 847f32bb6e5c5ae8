"""The SVDs on the same matrices, in one run.

Whole Hessians far outnumber the ridges, which suits the compressed SVD (FVD §9.3). A sketch is only
a few times as tall as it is wide, and there the blocked QR of svd="auto" meets Dask's tsqr.
"""

import tempfile
from pathlib import Path
from typing import Any

import click
import numpy as np

import ridgedask
from ridgedask._api.forecast import assumed_probe
from ridgedask._decomposition.pca import principal_components
from ridgedask._decomposition.tail import trailing_components
from ridgedask._methods import sketching
from ridgedask._runtime.run import Run, open_run
from ridgedask._sampling.frame import Frame
from ridgedask._sampling.hessians import Hessians
from ridgedask._sampling.sketch import Field, Sketch, random_steps
from ridgedask._settings import Resources, Settings
from ridgedask._store.matrices import Matrices
from ridgedask._store.snapshot import Snapshot
from ridgedask._targets.target import Target
from workflows._common import Row, Table, new_figure, show, workflow
from workflows._timing import Place, place_options

_BLOCKED = "blocked QR"


def _sampled(run: Run, settings: Settings, count: int, sketch: bool) -> Matrices:
    m, probe, network = (
        settings.dim,
        assumed_probe(settings),
        ridgedask.random_network(settings.dim),
    )
    target = Target(network, network.gradient, settings.domain)
    if not sketch:
        hessians = Hessians.none_yet(run, "hessians", target, probe, Frame(None, np.ones(m)), False)
        return hessians.extended(run, target, probe, count, "float64").y
    k, length = sketching.n_steps(m, m, m), probe.hessian_step(central=True).length
    steps = length * random_steps(run.rng("steps"), None, m, k)

    def draw(name: str, n: int) -> np.ndarray:
        return (1 - length) * settings.domain.sample(run.rng(name), n)

    taken = Sketch("sketch", Field.of_oracle(target, None), steps, True, draw).extended(
        run, k, count
    )
    return sketching.stacked(run, taken, k, count, False)


def measure(m: int, count: int, sketch: bool, store: str, client: Any) -> list[Row]:
    """Each SVD is a run of its own on one store, so that its books are its own."""
    settings, rows = Settings(m, gradient=True), []
    for svd in ("tsqr", _BLOCKED if sketch else "compressed"):
        with open_run(store, settings.to_json(), Resources(client)) as run, run.working():
            run.journal.note(stages={})
            with run.stage("hessians"):
                y = _sampled(run, settings, count, sketch)
            if svd == "tsqr":
                first = principal_components(run, svd, y, svd, m).right[:, :m]
                apart = np.zeros((1, 1))
            elif svd == _BLOCKED:  # which gives the complement of the principal space
                apart = first.T @ trailing_components(run, "blocked", y, m).right[:, m - count :]
            else:
                right = principal_components(run, svd, y, svd, m).right[:, :m]
                apart = right - first @ (first.T @ right)
        books = Snapshot.read(store).status["stages"]["pca"]
        rows.append(
            {
                "svd": svd,
                "seconds": books["seconds"],
                "y_mib": 8 * y.shape[0] * count / 2**20,
                "largest_mib": max(books["driver_memory"], books["worker_memory"]) / 2**20,
                "sine_to_tsqr": np.linalg.norm(apart, 2),
            }
        )
    return [row | {"times_as_fast": rows[0]["seconds"] / row["seconds"]} for row in rows]


@workflow
@click.option("--size", type=click.IntRange(min=2), help="m = d.  [default: 200, or 2000 sketched]")
@click.option(
    "--samples", type=click.FloatRange(min=1), default=20.0, help="Whole Hessians a ridge."
)
@click.option("--sketch", is_flag=True, help="A sketch of the size that `identify` takes.")
@place_options
def main(
    quick: bool, out: Path, size: int | None, samples: float, sketch: bool, place: Place
) -> None:
    """Time and memory of the PCA alone, with m given."""
    m = size or (12 if quick else 2000 if sketch else 200)
    count = sketching.n_matrices(m, sketching.EXACT) if sketch else round(samples * m)
    key = {"m": m, "samples": count, "sketch": sketch} | place.key

    def rows(client: Any) -> list[Row]:
        with tempfile.TemporaryDirectory(prefix="store-", dir=place.scratch) as store:
            return measure(m, count, sketch, store, client)

    table = Table(out, "pca", quick, [*key, "svd"])
    show(frame := place.rows(table, key, rows).set_index("svd"))
    figure, (axes,) = new_figure()
    frame.seconds.plot.barh(ax=axes, xlabel="seconds")
    table.save_plot(figure)


if __name__ == "__main__":
    main()
