"""FVD Figures 8 and 9: the weights from Hessians, against gradient descent on the same points.

As in section 9.4, both are given the biases and the outer weights, and estimate only the inner
weights. ridgedask is given neither.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment

import ridgedask
from workflows import baseline
from workflows._common import Row, Table, new_figure, show, workflow
from workflows._trials import settled_search, trial_network, trial_rng
from workflows.baseline import Array

_STEP_SIZE, _N_STEPS = 0.1, 1000
_MEASURES = {
    "mse": "mean squared error",
    "uniform": "largest error",
    "frobenius": "‖Â − A‖ in the Frobenius norm",
}


def ball_points(rng: np.random.Generator, n: int, dim: int) -> Array:
    return baseline.sphere_points(rng, n, dim + 2)[:, :dim].copy()


def with_weights(network: Any, weights: Array, x: Array) -> Array:
    return np.tanh(x @ weights.T + network.biases) @ network.outer


def descend(network: Any, x: Array, weights: Array) -> Array:
    """Gradient descent on the mean squared misfit at the points ``x``, from ``weights``."""
    y = network(x)
    for _ in range(_N_STEPS):
        hidden = np.tanh(x @ weights.T + network.biases)
        misfit = hidden @ network.outer - y
        gradient = network.outer[:, None] * ((1 - hidden**2).T @ (misfit[:, None] * x))
        weights = weights - _STEP_SIZE * 2 / len(x) * gradient
    return weights


def matched(found: Array, true: Array) -> Array:
    """``found`` with the order and signs that best fit ``true``; zero where a row is missing."""
    cosines = true @ found.T
    rows, partners = linear_sum_assignment(np.abs(cosines), maximize=True)
    weights = np.zeros_like(true)
    weights[rows] = np.sign(cosines[rows, partners])[:, None] * found[partners]
    return weights


def trial_rows(
    m: int, trial: int, hessian_counts: list[int], point_counts: list[int], n_test: int
) -> Iterator[Row]:
    network, rng = trial_network(m, 1.0, trial), trial_rng("descent", trial)
    test = ball_points(rng, n_test, m)
    truth, start = network(test), baseline.sphere_points(rng, m, m)

    def row(method: str, samples: int, weights: Array, predicted: Array | None = None) -> Row:
        misfit = truth - (with_weights(network, weights, test) if predicted is None else predicted)
        return {
            "method": method,
            "samples": samples,
            "trial": trial,
            "mse": np.mean(misfit**2),
            "uniform": np.abs(misfit).max(),
            "frobenius": np.linalg.norm(matched(weights, network.weights) - network.weights),
        }

    centres = baseline.sphere_points(rng, max(hessian_counts), m)
    hessians = baseline.sample_hessians(network, centres)
    for n in hessian_counts:
        x = (centres[:n, None] + baseline.stencil(m)).reshape(-1, m)
        space = baseline.hessian_space(hessians[:n])
        found = settled_search(space, baseline.sphere_points(rng, 15 * m, len(space)))
        yield row("paper", len(x), matched(baseline.cluster(found, m), network.weights))
        yield row("descent, same points", len(x), descend(network, x, start))
    for n in point_counts:
        yield row("descent, random points", n, descend(network, ball_points(rng, n, m), start))
    result = ridgedask.identify(network, m, seed=trial, threads=1)
    yield row("ridgedask", result.n_queries, result.directions, result.predict(test))


def _plot(summary: pd.DataFrame) -> Figure:
    figure, all_axes = new_figure(len(_MEASURES))
    for axes, (measure, title) in zip(all_axes, _MEASURES.items(), strict=True):
        for method, rows in summary.reset_index().groupby("method"):
            axes.loglog(rows.samples, rows[measure], "o-", label=method)
        axes.set(xlabel="values of f", title=title)
    all_axes[0].legend()
    return figure


@workflow
def main(quick: bool, out: Path) -> None:
    """Recovery from Hessians against gradient descent, averaged over random networks."""
    m, n_trials, n_test = (6, 1, 1000) if quick else (20, 10, 10**5)
    hessian_counts = [2, 8] if quick else [1, 5, 10, 15, 19, 20, 25, 30]
    point_counts = [50] if quick else [1, 10, 20, 50, 100, 200, 1000, 4620]
    table = Table(out, "gradient_descent", quick, ["method", "samples", "trial"])
    for trial in range(n_trials):
        if not table.has(trial=trial):
            table.add(*trial_rows(m, trial, hessian_counts, point_counts, n_test))

    frame = table.frame()
    ours = frame.method == "ridgedask"  # its count differs from one network to the next
    frame.loc[ours, "samples"] = round(frame.samples[ours].mean())
    summary = frame.groupby(["method", "samples"])[list(_MEASURES)].mean()
    show(summary)
    table.save_plot(_plot(summary))


if __name__ == "__main__":
    main()
