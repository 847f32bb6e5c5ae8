"""ridgedask beside its peers, on the same networks and in one run.

The peers are told m, and are timed up to the directions. ridgedask is not, and its time includes
the store, the profiles and the verdict. uwedge and parafac keep their libraries' defaults, and get
the 1.1 m + 5 Hessians of ridgedask's subspace method, by the cheapest differences in NumPy.
"""

import math
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from dask.system import CPU_COUNT
from matplotlib.figure import Figure
from pyriemann.geometry.ajd import uwedge
from tensorly.decomposition import parafac
from threadpoolctl import threadpool_limits

import ridgedask
from workflows import baseline
from workflows._common import (
    COUNTS,
    ListOf,
    Row,
    Table,
    dgemm_gflops,
    new_figure,
    show,
    workflow,
)
from workflows._timing import ORACLES, Place, place_options, timed_identify, warm_up
from workflows._trials import trial_network, trial_rng
from workflows.baseline import Array

_OURS = ["subspace", "pencil"]
_DECOMPOSITIONS = {
    "uwedge": lambda hessians: np.linalg.inv(uwedge(hessians)[0]).T,
    "parafac": lambda hessians: parafac(hessians, hessians.shape[1], random_state=0).factors[1].T,
}
CONTENDERS = [*_OURS, "baseline", *_DECOMPOSITIONS]
# The steps that balance a forward difference's truncation against rounding.
_VALUE_STEP, _GRADIENT_STEP = 2e-5, 3e-8


def numpy_hessians(network: Any, oracle: str, points: Array) -> tuple[Array, int]:
    """(n, m, m) Hessians at ``points``, and the queries that they took."""
    n, m = points.shape
    if oracle == "values":
        queries = n * (m + 1) * (m + 2) // 2
        return baseline.sample_hessians(network, points, _VALUE_STEP), queries
    offsets = _GRADIENT_STEP * np.eye(m + 1, m, k=-1)
    hessians = np.empty((n, m, m))
    for hessian, x in zip(hessians, points, strict=True):
        gradients = network.gradient(x + offsets)
        differences = (gradients[1:] - gradients[0]) / (2 * _GRADIENT_STEP)
        np.add(differences, differences.T, out=hessian)
    return hessians, n * (m + 1)


def race(
    network: Any, oracle: str, contenders: list[str], scratch: Path, threads: int, client: Any
) -> Iterator[Row]:
    m, rng = len(network.directions), trial_rng("peers")

    def row(name: str, seconds: float, queries: int, directions: Array, note: str) -> Row:
        usable = np.isfinite(directions).all(axis=1) & directions.any(axis=1)
        errors = ridgedask.direction_errors(directions[usable], network.directions)
        return {
            "contender": name,
            "seconds": seconds,
            "queries": queries,
            "found": int(np.sum(errors <= baseline.DELTA)),
            "median_error": np.median(errors),
            "worst_error": errors.max(),
            "note": note,
        }

    where = {"threads": threads} if client is None else {"client": client}
    for name in (name for name in _OURS if name in contenders):
        result, seconds, _ = timed_identify(network, oracle, scratch, method=name, **where)
        queries = result.n_queries + result.n_gradient_queries
        note = "verified" if result.verified else "not verified"
        yield row(name, seconds, queries, result.directions, note)
    if "baseline" in contenders:
        start = time.perf_counter()
        directions = baseline.identify(network, m, rng)
        seconds, note = time.perf_counter() - start, f"{baseline.coupon_starts(m):.0f} starts"
        yield row("baseline", seconds, m * len(baseline.stencil(m)), directions, note)
    if names := [name for name in _DECOMPOSITIONS if name in contenders]:
        points = baseline.sphere_points(rng, math.ceil(11 * m / 10) + 5, m)
        start = time.perf_counter()
        hessians, queries = numpy_hessians(network, oracle, points)
        sampling = time.perf_counter() - start
        for name in names:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                start = time.perf_counter()
                directions = _DECOMPOSITIONS[name](hessians)
                seconds = sampling + time.perf_counter() - start
            notes = [f"sampling {sampling:.3g} s", *sorted({str(w.message) for w in caught})]
            yield row(name, seconds, queries, directions, "; ".join(notes))


def _plot(frame: pd.DataFrame) -> Figure:
    panels = frame.groupby(["oracle", "m"])
    figure, all_axes = new_figure(len(panels))
    for axes, ((oracle, m), rows) in zip(all_axes, panels, strict=True):
        colours = ["C0" if name in _OURS else "C7" for name in rows.contender]
        bars = axes.barh(rows.contender, rows.seconds, color=colours)
        outcomes = zip(rows.found, rows.median_error, strict=True)
        labels = [f" {found} found,\n median error {error:.0e}" for found, error in outcomes]
        axes.bar_label(bars, labels, fontsize=8)
        axes.set(xlabel="seconds", xlim=(0, 1.5 * rows.seconds.max()), title=f"m = {m}, {oracle}")
    return figure


@workflow
@click.option("--sizes", type=COUNTS, help="Values of m.  [default: 100; 300 with the gradient]")
@click.option("--oracle", "oracles", type=ListOf(ORACLES), default="values,gradient")
@click.option(
    "--contenders",
    type=ListOf(click.Choice(CONTENDERS)),
    help=f"Of {', '.join(CONTENDERS)}.  [default: all; with the gradient, not baseline or parafac]",
)
@click.option("--threads", type=click.IntRange(min=1), default=CPU_COUNT, help="For everyone.")
@place_options
def main(
    quick: bool,
    out: Path,
    sizes: list[int] | None,
    oracles: list[str],
    contenders: list[str] | None,
    threads: int,
    place: Place,
) -> None:
    """Time and error of ridgedask, the paper's baseline, uwedge and parafac.

    Workers serve ridgedask alone: the peers run on this process's threads. The baseline takes
    values whatever the oracle.
    """
    setup = {"threads": threads} | place.key
    table = Table(out, "peers", quick, [*setup, "oracle", "m", "contender"])
    with place.client() as client, threadpool_limits(threads):
        for oracle in oracles:
            names = contenders or (CONTENDERS if oracle == "values" else [*_OURS, "uwedge"])
            for m in sizes or [8 if quick else 100 if oracle == "values" else 300]:
                key = setup | {"oracle": oracle, "m": m}
                if all(table.has(**key, contender=name) for name in names):
                    continue
                if not quick:
                    warm_up(place.scratch, client=client)
                rate = dgemm_gflops(size=300 if quick else 2000)
                network = trial_network(m, 1.0, 0)
                rows = list(race(network, oracle, names, place.scratch, threads, client))
                # Ratios are fixed now, so that they never mix two runs.
                ours = {row["contender"]: row["seconds"] for row in rows}
                for row in rows:
                    row |= {f"over_{n}": row["seconds"] / ours[n] for n in _OURS if n in ours}
                table.add(*(key | row | {"dgemm_gflops": rate} for row in rows))

    frame = table.frame(**setup)
    show(frame.drop(columns=list(setup)).set_index(["oracle", "m", "contender"]))
    table.save_plot(_plot(frame))


if __name__ == "__main__":
    main()
