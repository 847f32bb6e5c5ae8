"""FVD (9.1): how many searches it takes to find every direction."""

import math
import tempfile
from pathlib import Path

import click
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import ridgedask
from workflows import baseline
from workflows._common import Row, Table, new_figure, show, workflow
from workflows._timing import count_searches
from workflows._trials import sampled_space, settled_search, trial_network, trial_rng

# A trial of the paper's method is given up after this many times the starts of (9.1).
_PATIENCE = 20


def paper_trial(m: int, epsilon: float, trial: int) -> Row:
    """Random starts, counted up to the one that finds the last direction."""
    network, rng = trial_network(m, epsilon, trial), trial_rng("starts", m, epsilon, trial)
    space = sampled_space(network, 2 * m, rng)  # so that only the starts decide
    hits = np.zeros((0, m), dtype=bool)
    while not hits.any(axis=0).all() and len(hits) < _PATIENCE * baseline.coupon_starts(m):
        found = settled_search(space, baseline.sphere_points(rng, 2 * m, m))
        hits = np.vstack([hits, baseline.distances(found, network.directions) <= baseline.DELTA])
    complete = bool(hits.any(axis=0).all())
    return {"starts": hits.argmax(axis=0).max() + 1 if complete else len(hits), "found": complete}


def ridgedask_trial(m: int, epsilon: float, trial: int, starts: str) -> Row:
    """Every search that the run made: unlike `paper_trial`, it is not told when to stop."""
    network = trial_network(m, epsilon, trial)
    with tempfile.TemporaryDirectory() as store:
        result = ridgedask.identify(
            network, m, starts=starts, refine=False, seed=trial, store=store, threads=1
        )
        n_searches = count_searches(store)
    errors = ridgedask.direction_errors(result.directions, network.directions)
    return {"starts": n_searches, "found": bool(errors.max() <= baseline.DELTA)}


def _plot(summary: pd.DataFrame) -> Figure:
    panels = summary.reset_index().groupby("epsilon")
    figure, all_axes = new_figure(len(panels))
    for axes, (epsilon, panel) in zip(all_axes, panels, strict=True):
        for method, rows in panel.groupby("method"):
            axes.plot(rows.m, rows.mean_starts, "o-", label=method)
        sizes = np.arange(panel.m.min(), panel.m.max() + 1)
        axes.plot(sizes, [baseline.coupon_starts(m) for m in sizes], "k--", label="(9.1)")
        axes.set(xlabel="m", ylabel="mean number of searches", title=f"ε = {epsilon:g}")
        axes.set_ylim(bottom=0)
        axes.legend()
    return figure


@workflow
@click.option(
    "--ridgedask-trials",
    type=click.IntRange(min=0),
    help="Trials of each of ridgedask's kinds of start.  [default: 5, or 1 with --quick]",
)
def main(quick: bool, out: Path, ridgedask_trials: int | None) -> None:
    """Searches until every direction is found: the paper's random starts, and ridgedask's."""
    sizes, epsilons, n_trials = ([6], [1.0], 5) if quick else ([10, 20, 40], [1.0, 2.0], 60)
    if ridgedask_trials is None:
        ridgedask_trials = 1 if quick else 5
    table = Table(out, "starts", quick, ["method", "m", "epsilon", "trial"])
    for m in sizes:
        for epsilon in epsilons:
            cell = {"method": "paper", "m": m, "epsilon": epsilon}
            if not table.has(**cell):
                trials = range(n_trials)
                table.add(*(cell | {"trial": k} | paper_trial(m, epsilon, k) for k in trials))
            for starts in ("auto", "deflated"):
                for trial in range(ridgedask_trials):
                    key = cell | {"method": f"ridgedask, {starts}", "trial": trial}
                    if not table.has(**key):
                        table.add(key | ridgedask_trial(m, epsilon, trial, starts))

    frame = table.frame()
    frame["coupon"] = frame.m.map(baseline.coupon_starts)
    frame["within_coupon"] = frame.found & (frame.starts <= frame.coupon.map(math.ceil))
    summary = frame.groupby(["method", "epsilon", "m"]).agg(
        trials=("trial", "size"),
        found=("found", "mean"),
        mean_starts=("starts", "mean"),
        standard_error=("starts", "sem"),
        coupon=("coupon", "first"),
        within_coupon=("within_coupon", "mean"),
    )
    show(summary)
    table.save_plot(_plot(summary))


if __name__ == "__main__":
    main()
