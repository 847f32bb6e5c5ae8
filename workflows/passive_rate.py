"""FVD Theorems 2.3 and 4.3: the error of passive sampling falls as N^(-1/2).

Three tanh ridges, Gaussian inputs in d = 10, noise 0.01. Theorem 4.3 assumes that the dimension
has been reduced to m, so its Hessians are taken in the true active subspace. The directions are
those of `ridgedask.fit`, which knows neither space.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import ridgedask
from ridgedask._methods.fit.densities import GaussianMixture
from ridgedask._methods.fit.weak_derivatives import (
    averages,
    draw_shifts,
    gradient_sums,
    hessian_sums,
)
from workflows._common import Row, Table, new_figure, show, workflow
from workflows._samples import N_RIDGES, TanhRidges
from workflows._trials import trial_rng
from workflows.baseline import Array

DIM = 10
_PAIRS, _BLOCK_ROWS, _SEARCH_ROWS = 24, 4096, 500
# A whole fit costs far more than the weak derivatives alone.
_FITTED_TRIALS = 3
_LABELS = {
    "active_subspace": "active subspace (Theorem 2.3)",
    "matrix_space": "matrix space (Theorem 4.3)",
    "plain": "worst direction, plain",
    "polished": "worst direction, polished",
}


def _means(sums: Callable[[Array, Array], Array], x: Array, y: Array) -> Array:
    blocks = (slice(i, i + _BLOCK_ROWS) for i in range(0, len(x), _BLOCK_ROWS))
    return averages(sum(sums(x[rows], y[rows]) for rows in blocks))[0]


def _projector(rows: Array) -> Array:
    basis = np.linalg.svd(rows, full_matrices=False)[2][:N_RIDGES]
    return basis.T @ basis


def space_errors(directions: Array, x: Array, y: Array, rng: np.random.Generator) -> Row:
    """The left sides of (2.14) and (4.11)."""
    density, y = GaussianMixture.standard(DIM), y - y.mean()
    y = y - x @ np.linalg.lstsq(x, y)[0]
    gradients = _means(partial(gradient_sums, density, draw_shifts(rng, _PAIRS, DIM)), x, y)
    basis = np.linalg.qr(directions.T)[0].T
    hessians = _means(
        partial(hessian_sums, density, basis, draw_shifts(rng, _PAIRS, N_RIDGES)), x, y
    )
    squares = np.array([np.outer(a, a).ravel() for a in directions @ basis.T])
    found = _projector(gradients - gradients.mean(axis=0))
    return {
        "active_subspace": np.linalg.norm(found - _projector(directions)),
        "matrix_space": np.linalg.norm(_projector(hessians) - _projector(squares), 2),
    }


def measure(n: int, trial: int, directions_too: bool) -> Row:
    ridges = TanhRidges.draw(DIM, trial)
    x, y = ridges.sample(n, trial)
    row = space_errors(ridges.directions, x, y, trial_rng("shifts", n, trial))
    for name in ("plain", "polished") if directions_too else ():
        result = ridgedask.fit(
            x, y, N_RIDGES, density="gaussian", polish=name == "polished", search_rows=_SEARCH_ROWS
        )
        errors = ridgedask.direction_errors(result.directions, ridges.directions)
        row[name] = min(errors.max(), np.sqrt(2))  # a missing direction is as wrong as can be
    return {"n": n, "trial": trial} | row


def _slope(errors: pd.Series) -> float:
    logs = np.log(errors.dropna())
    return np.polyfit(np.log(logs.index), logs, 1)[0] if logs.index.nunique() > 1 else np.nan


def _plot(medians: pd.DataFrame) -> Figure:
    figure, (axes,) = new_figure()
    for name in medians:
        axes.loglog(medians[name].dropna(), "o-", label=_LABELS[name])
    n = medians.index.to_numpy()
    axes.loglog(n, 3 / np.sqrt(n), "k--", label="N^(-1/2)")
    axes.set(xlabel="samples N", ylabel="median error")
    axes.legend(fontsize="small")
    return figure


@workflow
def main(quick: bool, out: Path) -> None:
    """How the errors of weak derivatives, and of the directions, fall with the samples."""
    sizes = (8_000, 128_000) if quick else (8_000, 32_000, 128_000, 512_000)
    table = Table(out, "passive_rate", quick, ["n", "trial"])
    for n in sizes:
        for trial in range(4 if quick else 12):
            fitted = (n, trial) == (sizes[-1], 0) if quick else trial < _FITTED_TRIALS
            if not table.has(n=n, trial=trial):
                table.add(measure(n, trial, fitted))

    errors = table.frame().set_index("n")[list(_LABELS)]
    medians = errors.groupby("n").median()
    show(pd.concat([medians, errors.apply(_slope).to_frame("slope").T]))
    table.save_plot(_plot(medians))


if __name__ == "__main__":
    main()
