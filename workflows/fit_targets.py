"""`fit` beside the package projection-pursuit, and its time and memory on a long Zarr table."""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import zarr

import ridgedask
from ridgedask._runtime.process import PeakMemory
from workflows._common import COUNTS, Row, Table, show, workflow
from workflows._samples import N_RIDGES, TanhRidges
from workflows.baseline import Array

_NACA_TRAINING, _NACA_TESTING = 500, 200
_LONG_DIM, _CHUNK_ROWS = 20, 100_000
# The stages that read every row. The others see the working sample alone.
_STREAMING = ("survey", "gradients", "hessians", "polish")


def _pursuit(x: Array, y: Array, seed: int) -> Any:
    from skpp import ProjectionPursuitRegressor

    return ProjectionPursuitRegressor(r=N_RIDGES, random_state=seed).fit(x, y)


def planted(trial: int) -> Row:
    """Only projection-pursuit is told the number of ridges."""
    ridges = TanhRidges.draw(10, trial)
    x, y = ridges.sample(2000, trial)
    result = ridgedask.fit(x, y)
    found = {"fit": result.directions, "projection_pursuit": _pursuit(x, y, trial)._alpha_.T}
    errors = {
        name: ridgedask.direction_errors(found[name], ridges.directions).max() for name in found
    }
    return errors | {
        "estimate": result.error_estimates.max(initial=0),
        "n_ridges": len(result.directions),
        "verified": result.verified,
    }


def _read_naca(path: Path) -> pd.DataFrame:
    frame = pd.read_csv(path)
    rows = _NACA_TRAINING + _NACA_TESTING
    if not {"x01", "dlift01", "ddrag01", "Lift", "Drag"} <= set(frame) or len(frame) < rows:
        raise click.ClickException(
            f"{path} is not the NACA0012 table: {rows} rows of x01…, Lift, Drag, dlift01…, ddrag01…"
        )
    return frame


def airfoil(frame: pd.DataFrame, output: str) -> Row:
    x, y = frame.filter(regex=r"^x\d+$").to_numpy(), frame[output].to_numpy()
    train, test = slice(_NACA_TRAINING), slice(-_NACA_TESTING, None)
    result = ridgedask.fit(x[train], y[train])
    models = {
        "fit": result,
        "surrogate": ridgedask.fit(x[train], y[train], surrogate=True),
        "projection_pursuit": _pursuit(x[train], y[train], 0),
    }
    row = {
        name: 1 - np.mean((model.predict(x[test]) - y[test]) ** 2) / y[test].var()
        for name, model in models.items()
    }
    row |= {"own_r2": result.r2, "n_ridges": len(result.directions), "verified": result.verified}
    values = ridgedask.active_subspace(frame.filter(regex=f"^d{output.lower()}")).eigenvalues
    return row | {"eigenvalues": " ".join(f"{value:.6g}" for value in values[:3])}


def _write_table(folder: Path, ridges: TanhRidges, n: int) -> None:
    x = zarr.create_array(
        folder / "x", shape=(n, _LONG_DIM), chunks=(_CHUNK_ROWS, _LONG_DIM), dtype=float
    )
    y = zarr.create_array(folder / "y", shape=(n,), chunks=(_CHUNK_ROWS,), dtype=float)
    for start in range(0, n, _CHUNK_ROWS):
        rows = slice(start, min(start + _CHUNK_ROWS, n))
        x[rows], y[rows] = ridges.sample(rows.stop - start, start)


def _fit_table(folder: Path, ridges: TanhRidges, options: dict[str, Any]) -> Row:
    x, y = zarr.open_array(folder / "x"), zarr.open_array(folder / "y")
    with PeakMemory() as peak:
        fit, start = ridgedask.fit, time.perf_counter()
        result = fit(x, y, **options)
        seconds = time.perf_counter() - start
    points = ridges.sample(2000, "test")[0]
    misses = result.predict(points) - ridges.values(points)
    streaming = sum(result.stages.get(name, {"seconds": 0})["seconds"] for name in _STREAMING)
    return {
        "seconds": seconds,
        "streaming_seconds": streaming,
        "streaming_per_million": streaming * 1e6 / y.shape[0],
        "peak_mib": peak.bytes / 2**20,
        "error": ridgedask.direction_errors(result.directions, ridges.directions).max(),
        "estimate": result.error_estimates.max(initial=0),
        "prediction_error": np.sqrt(np.mean(misses**2)),
        "verified": result.verified,
    }


def long_table(n: int, scratch: Path, options: dict[str, Any]) -> Row:
    """In a fresh process, which is the only one that the fit uses."""
    ridges, spawn = TanhRidges.draw(_LONG_DIM, 0), multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory(dir=scratch) as folder, ProcessPoolExecutor(1, spawn) as pool:
        _write_table(Path(folder), ridges, n)
        return pool.submit(_fit_table, Path(folder), ridges, options).result()


@workflow
@click.argument(
    "naca", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option(
    "--only", type=click.Choice(["planted", "naca", "long", "surrogate"]), help="Run one part."
)
@click.option("--rows", type=COUNTS, help="Of the long table.  [default: 1000000,10000000]")
def main(quick: bool, out: Path, naca: Path | None, only: str | None, rows: list[int]) -> None:
    """Direction errors on planted ridges, test R² on NACA, and long tables from Zarr.

    NACA is the path of naca0012.txt, as in tests/data of github.com/mathLab/ATHENA. The long
    table takes 170 bytes a row under --out while it is fitted.
    """
    if only == "naca" and naca is None:
        raise click.UsageError("--only naca needs the path of the NACA0012 table.")

    def part(name: str, key: str, values: Any, measure: Any) -> None:
        if only in (None, name):
            table = Table(out, f"fit_{name}", quick, [key])
            for value in values:
                if not table.has(**{key: value}):
                    table.add({key: value} | measure(value))
            show(table.frame().set_index(key))

    part("planted", "trial", range(1 if quick else 10), planted)
    if naca is not None:
        frame = _read_naca(naca)
        part("naca", "output", ["Lift", "Drag"], lambda output: airfoil(frame, output))
    sizes = rows or ([120_000] if quick else [1_000_000, 10_000_000])
    options = {"n_ridges": N_RIDGES, "search_rows": 600} if quick else {}
    part("long", "rows", sizes, lambda n: long_table(n, out, options))
    sizes = rows or ([2000] if quick else [10_000, 100_000])
    part("surrogate", "rows", sizes, lambda n: long_table(n, out, options | {"surrogate": True}))


if __name__ == "__main__":
    main()
