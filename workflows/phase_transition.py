"""FVD Figure 3: how often all m directions are found, against the Hessians and ε."""

from pathlib import Path

import click
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import ridgedask
from workflows import baseline
from workflows._common import Row, Table, new_figure, show, workflow
from workflows._trials import sampled_space, settled_search, trial_network, trial_rng


def paper_trial(m: int, epsilon: float, n_hessians: int, trial: int) -> Row:
    network, rng = trial_network(m, epsilon, trial), trial_rng("phase", epsilon, n_hessians, trial)
    space = sampled_space(network, n_hessians, rng)
    starts = baseline.sphere_points(rng, 9 * m, len(space))  # 180 at m = 20
    distances = baseline.distances(settled_search(space, starts), network.directions)
    return {
        "worst_error": distances.min(axis=0).max(),
        "spurious": int(np.sum(distances.min(axis=1) > baseline.DELTA)),
        "queries": n_hessians * len(baseline.stencil(m)),
    }


def ridgedask_trial(m: int, epsilon: float, trial: int) -> Row:
    network = trial_network(m, epsilon, trial)
    result = ridgedask.identify(network, m, seed=trial, threads=1)
    errors = ridgedask.direction_errors(result.directions, network.directions)
    return {
        "worst_error": errors.max(),
        "spurious": len(result.directions) - int(np.sum(errors <= baseline.DELTA)),
        "queries": result.n_queries,
        "verified": result.verified,
    }


def _plot(rates: pd.DataFrame) -> Figure:
    figure, (axes,) = new_figure()
    image = axes.imshow(rates, origin="lower", vmin=0, vmax=1, cmap="Blues", aspect="auto")
    for (i, j), rate in np.ndenumerate(rates.to_numpy()):
        colour = "white" if rate > 0.5 else "black"
        axes.text(j, i, f"{rate:.2f}", ha="center", va="center", color=colour, fontsize=8)
    axes.set_xticks(range(rates.shape[1]), [n or "ridge-\ndask" for n in rates.columns])
    axes.set_yticks(range(len(rates)), list(rates.index))
    axes.set(xlabel="Hessians", ylabel="ε", title="Share of trials that find every direction")
    figure.colorbar(image)
    return figure


@workflow
@click.option(
    "--ridgedask-trials",
    type=click.IntRange(min=0),
    help="Trials of ridgedask's defaults for each ε. Default: as many as of the paper's method.",
)
def main(quick: bool, out: Path, ridgedask_trials: int | None) -> None:
    """The phase transition of FVD's Algorithms 4.1 and 6.2, beside ridgedask's defaults."""
    m, n_trials = (6, 2) if quick else (20, 60)
    epsilons = [1.0] if quick else [0.5, 1.0, 2.0, 3.0]
    counts = [3, 8] if quick else [16, 19, 20, 21, 25, 40]
    # ridgedask chooses its own number of Hessians, and stands in the table under 0.
    table = Table(out, "phase_transition", quick, ["epsilon", "hessians", "trial"])
    for epsilon in epsilons:
        for n in counts:
            cell = {"method": "paper", "epsilon": epsilon, "hessians": n}
            if not table.has(**cell):
                trials = range(n_trials)
                table.add(*(cell | {"trial": k} | paper_trial(m, epsilon, n, k) for k in trials))
        for trial in range(n_trials if ridgedask_trials is None else ridgedask_trials):
            key = {"method": "ridgedask", "epsilon": epsilon, "hessians": 0, "trial": trial}
            if not table.has(**key):
                table.add(key | ridgedask_trial(m, epsilon, trial))

    frame = table.frame().assign(success=lambda rows: rows.worst_error <= baseline.DELTA)
    summary = frame.groupby(["method", "epsilon", "hessians"]).agg(
        trials=("trial", "size"),
        success=("success", "mean"),
        with_spurious=("spurious", lambda counts: (counts > 0).mean()),
        median_error=("worst_error", "median"),
        queries=("queries", "median"),
    )
    show(summary)
    table.save_plot(_plot(summary.success.droplevel("method").unstack("hessians")))


if __name__ == "__main__":
    main()
