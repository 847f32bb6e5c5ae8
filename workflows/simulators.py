"""`approximate` on standard simulators, beside the best of three peers."""

import multiprocessing
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from itertools import product
from pathlib import Path

import click
import numpy as np
import pandas as pd
from scipy.stats import qmc
from threadpoolctl import threadpool_limits

import ridgedask
from ridgedask._linalg import rms
from workflows._common import COUNTS, ListOf, Row, Table, new_figure, show, show_markdown, workflow
from workflows._simulators import Simulator, chaos, halves, matern
from workflows._trials import trial_rng
from workflows.baseline import Array

_PEERS = {"matern": matern, "log-matern": partial(matern, logarithms=True), "chaos": chaos}
_MODELS = ("approximate", "box", "failing", *_PEERS)
_KEYS = ["seed", "runs", "function", "model"]
_TEST_POINTS, _FAILING = 4000, 0.1
_LEAST_RATIO, _EXACT = 0.01, 1e-6  # smaller ratios and errors count as these


def measure(seed: int, runs: int, function: str, model: str) -> Row:
    """On one core. The error is the test RMSE over the deviation of f. A peer with a choice of
    settings gets the one that does best on the test points."""
    simulator = Simulator.named(function)
    u = trial_rng("test", function).random((_TEST_POINTS, simulator.dim))
    y = simulator.f(x := simulator.at(u))

    def failing(x: Array) -> Array:
        return np.where(trial_rng("fails", x.tolist()).random() < _FAILING, np.nan, simulator.f(x))

    with threadpool_limits(1):
        start = time.perf_counter()
        if model in _PEERS:
            design = qmc.LatinHypercube(simulator.dim, seed=seed).random(runs)
            error = min(rms(predict(u) - y) for predict in _PEERS[model](simulator, design))
            return {"error": error / y.std(), "seconds": time.perf_counter() - start}
        law = (
            {"bounds": simulator.bounds}
            if model == "box"
            else {"distributions": simulator.distributions}
        )
        f = failing if model == "failing" else simulator.f
        result = ridgedask.approximate(f, simulator.dim, runs, seed=seed, threads=1, **law)
        seconds = time.perf_counter() - start
        with warnings.catch_warnings(action="ignore"):  # some test points are outside the box
            mean, std = result.predict(x, return_std=True)
    error, covered = rms(mean - y) / y.std(), np.mean(np.abs(mean - y) <= 1.96 * std)
    return {
        "error": error,
        "covered": covered,
        "hope": result.r2 - (1 - error**2),
        "seconds": seconds,
    }


def _by_function(frame: pd.DataFrame) -> pd.DataFrame:
    """Medians over the seeds."""
    names = ["error", "covered", "hope", "seconds"]
    table = frame.reindex(columns=[*_KEYS, "half", *names]).pivot_table(
        names, ["runs", "half", "function"], "model", "median"
    )
    table = table.reindex(columns=pd.MultiIndex.from_product([names, _MODELS]))
    error, rows = table["error"].clip(_EXACT), table.xs("approximate", axis=1, level=1)
    ratios = error.div(error[list(_PEERS)].min(axis=1), axis=0).clip(_LEAST_RATIO)
    return rows.assign(
        ratio=ratios.approximate, box=ratios.box, failing=error.failing / error.approximate
    )


def _summary(rows: pd.DataFrame) -> pd.Series:
    return pd.Series(
        {
            "Functions": len(rows),
            "Error over the best peer's, geometric mean": np.exp(np.log(rows.ratio).mean()),
            "Median": rows.ratio.median(),
            "Worst": rows.ratio.max(),
            "Above 1.3": np.sum(rows.ratio > 1.3),
            "From a box, geometric mean": np.exp(np.log(rows.box).mean()),
            "Covered 88% to 99%": rows.covered.between(0.88, 0.99).sum(),
            "r2 at most 0.1 too high": np.sum(rows.hope <= 0.1),
            "r2 too high by, median": rows.hope.median(),
            "Seconds, median": rows.seconds.median(),
            "With failures, geometric mean": np.exp(np.log(rows.failing).mean()),
        }
    )


@workflow
@click.option("--runs", type=COUNTS, default="100,200", help="The budgets.")
@click.option("--seeds", type=click.IntRange(min=1), default=3)
@click.option("--functions", type=ListOf(click.STRING), help="Names in uqtestfuns.  [default: all]")
@click.option("--half", type=click.Choice(["development", "held out"]), help="[default: both]")
@click.option("--models", type=ListOf(click.Choice(_MODELS)), default=",".join(_MODELS))
@click.option("--jobs", type=click.IntRange(min=1), default=1, help="Processes, of one core each.")
def main(
    quick: bool,
    out: Path,
    runs: list[int],
    seeds: int,
    functions: list[str] | None,
    half: str | None,
    models: list[str],
    jobs: int,
) -> None:
    """Test error, coverage and time on the scalar functions of uqtestfuns with 3 to 20 inputs.

    The model `failing` is `approximate` on an f of which a tenth of the runs fail at random, and
    `box` is given only the quantiles at 0.1% and 99.9%. `chaos` needs the package openturns.
    """
    known = halves()
    if quick:
        runs, seeds, functions = [60], 1, functions or ["OTLCircuit"]
        models = [model for model in models if model != "chaos"]
    if unknown := set(functions or ()) - set(known):
        raise click.UsageError(f"There is no {min(unknown)!r} among {', '.join(known)}.")
    names = [name for name in functions or known if half in (None, known[name])]
    table = Table(out, "simulators", quick, _KEYS)
    keys = (dict(zip(_KEYS, k, strict=True)) for k in product(range(seeds), runs, names, models))
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        cases = {pool.submit(measure, **key): key for key in keys if not table.has(**key)}
        for done in as_completed(cases):
            table.add(cases[done] | {"half": known[cases[done]["function"]]} | done.result())
    rows = _by_function(table.frame())
    show(rows)
    show_markdown(rows.groupby("runs").apply(_summary).T)
    figure, (axes,) = new_figure()
    for (budget, name), part in rows.groupby(["runs", "half"]):
        axes.plot(np.sort(np.log10(part.ratio)), "o-", label=f"{budget} runs, {name}")
    axes.set(xlabel="functions, in order", ylabel="log₁₀ of the error over the best peer's")
    axes.legend()
    table.save_plot(figure)


if __name__ == "__main__":
    main()
