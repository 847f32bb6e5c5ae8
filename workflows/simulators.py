"""`approximate` on standard simulators, beside scikit-learn's Gaussian process."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from itertools import product
from pathlib import Path

import click
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import ridgedask
from ridgedask._linalg import rms
from workflows._common import COUNTS, ListOf, Row, Table, new_figure, show, show_markdown, workflow
from workflows._simulators import Simulator, halves, plain_process
from workflows._trials import trial_rng
from workflows.baseline import Array

_MODELS = ("approximate", "baseline", "failing")
_KEYS = ["seed", "runs", "function", "model"]
_TEST_POINTS, _FAILING = 2000, 0.1
_LEAST_RATIO = 0.01


def measure(seed: int, runs: int, function: str, model: str) -> Row:
    """On one core. The error is the test RMSE over the deviation of f."""
    simulator = Simulator.named(function)
    u = trial_rng("test", function).random((_TEST_POINTS, simulator.dim))
    x = simulator.at(u)

    def failing(x: Array) -> Array:
        return np.where(trial_rng("fails", x.tolist()).random() < _FAILING, np.nan, simulator.f(x))

    with threadpool_limits(1):
        start = time.perf_counter()
        if model == "baseline":
            fitted, points = plain_process(simulator, runs, seed), u
        else:
            f, box = failing if model == "failing" else simulator.f, simulator.bounds
            fitted = ridgedask.approximate(f, simulator.dim, runs, box, seed=seed, threads=1)
            points = x
        seconds = time.perf_counter() - start
        (mean, std), y = fitted.predict(points, return_std=True), simulator.f(x)
    covered = np.mean(np.abs(mean - y) <= 1.96 * std)
    return {"error": rms(mean - y) / y.std(), "covered": covered, "seconds": seconds}


def _by_function(frame: pd.DataFrame) -> pd.DataFrame:
    """Medians over the seeds."""
    table = frame.pivot_table(
        ["error", "covered", "seconds"], ["runs", "half", "function"], "model", "median"
    )
    error, seconds = (table[name].reindex(columns=_MODELS) for name in ("error", "seconds"))
    columns = {
        "error": error.approximate,
        "ratio": (error.approximate / error.baseline).clip(_LEAST_RATIO),
        "covered": table["covered"].reindex(columns=_MODELS).approximate,
        "seconds": seconds.approximate,
        "baseline_seconds": seconds.baseline,
        "failing": error.failing / error.approximate,
    }
    return pd.DataFrame(columns)


def _summary(rows: pd.DataFrame) -> pd.Series:
    return pd.Series(
        {
            "Functions": len(rows),
            "Error ratio, geometric mean": np.exp(np.log(rows.ratio).mean()),
            "Worst": rows.ratio.max(),
            "Covered, median": rows.covered.median(),
            "Seconds, median": rows.seconds.median(),
            "Longest": rows.seconds.max(),
            "The baseline's, median": rows.baseline_seconds.median(),
            "With failures, geometric mean": np.exp(np.log(rows.failing).mean()),
            "With failures, worst": rows.failing.max(),
        }
    )


@workflow
@click.option("--runs", type=COUNTS, default="200,1000", help="The budgets.")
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

    The model `failing` is `approximate` on an f of which a tenth of the runs fail at random.
    """
    known = halves()
    if quick:
        runs, seeds, functions = [60], 1, functions or ["OTLCircuit"]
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
    show_markdown(rows.groupby(["runs", "half"]).apply(_summary).rename_axis(["Runs", "Half"]))
    figure, (axes,) = new_figure()
    for (budget, name), part in rows.groupby(["runs", "half"]):
        axes.plot(np.sort(np.log10(part.ratio)), "o-", label=f"{budget} runs, {name}")
    axes.set(xlabel="functions, in order", ylabel="log₁₀ of the error over the baseline's")
    axes.legend()
    table.save_plot(figure)


if __name__ == "__main__":
    main()
