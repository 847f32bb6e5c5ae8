"""FVD Figure 2: Algorithm 8.1 with spaces that are each η = 0.1 away from the true one.

The paper does not say how its spaces were perturbed, or from which weights it started. Here every
principal angle between the two spaces has sine η, towards random symmetric matrices.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ridgedask._decomposition.definite import most_definite
from ridgedask._linalg.directions import near_orthonormality, unit_rows
from workflows._common import Row, Table, new_figure, show, workflow
from workflows._trials import trial_network, trial_rng
from workflows.baseline import Array

ETA = 0.1
_SOLVER_STEPS, _SOLVER_ACCURACY = 200, 1e-2
_STARTS = {"ε = 1": 1.0, "ε = 2": 2.0, "Gaussian": None, "ε = 3": 3.0, "ε = 4": 4.0}


def perturbed_space(directions: Array, eta: float, rng: np.random.Generator) -> Array:
    """Orthonormal rows (m, m²) of a space Ã with ‖P_A − P_Ã‖ = η, as in (8.3)."""
    m = len(directions)
    noise = rng.standard_normal((m, m, m))
    matrices = [directions[:, :, None] * directions[:, None, :], noise + noise.mT]
    basis = np.linalg.qr(np.concatenate(matrices).reshape(2 * m, -1).T)[0].T
    return np.sqrt(1 - eta**2) * basis[:m] + eta * basis[m:]


def _project(space: Array, matrix: Array) -> Array:
    return (space @ matrix.ravel() @ space).reshape(matrix.shape)


def bootstrap(directions: Array, n_rounds: int, rng: np.random.Generator) -> Iterator[Row]:
    """𝒮 before each round and after the last. The paper leaves open what to do if a space has no
    positive definite matrix; its best matrix then whitens by its singular values."""
    m = len(directions)
    yield {"round": 0, "s": near_orthonormality(directions)}
    for k in range(1, n_rounds + 1):
        space = perturbed_space(directions, ETA, rng)
        best = most_definite(partial(_project, space), m, _SOLVER_STEPS, _SOLVER_ACCURACY)
        vectors, singular, _ = np.linalg.svd(best.matrix, hermitian=True)
        directions = unit_rows(directions @ vectors / np.sqrt(singular))
        yield {"round": k, "s": near_orthonormality(directions), "smallest": best.smallest}


def _plot(frame: pd.DataFrame) -> Figure:
    figure, (axes,) = new_figure()
    for start, rows in frame.groupby("start", sort=False):
        s = rows.groupby("round").s
        (line,) = axes.semilogy(s.median(), "o-", label=start)
        axes.fill_between(s.min().index, s.min(), s.max(), color=line.get_color(), alpha=0.15)
    axes.axhline(1, color="k", linestyle="--")
    axes.set(xlabel="round of Algorithm 8.1", ylabel="S: median and range", title=f"η = {ETA}")
    axes.legend(title="weights")
    return figure


@workflow
def main(quick: bool, out: Path) -> None:
    """How repeated whitening brings the weights near an orthonormal set."""
    m, n_trials, n_rounds = (8, 2, 3) if quick else (20, 20, 8)
    table = Table(out, "bootstrap_whitening", quick, ["start", "trial", "round"])
    for start, epsilon in list(_STARTS.items())[: 2 if quick else None]:
        if not table.has(start=start):
            rows = []
            for trial in range(n_trials):
                directions = trial_network(m, epsilon, trial).directions
                rounds = bootstrap(directions, n_rounds, trial_rng("whitening", start, trial))
                rows += [{"start": start, "trial": trial} | row for row in rounds]
            table.add(*rows)

    frame = table.frame()
    summary = frame.pivot_table("s", "start", "round", aggfunc="median", sort=False)
    last = frame[frame["round"] == n_rounds].groupby("start").s
    definite = frame[frame["round"] == 1].groupby("start").smallest.agg(lambda x: (x > 0).mean())
    show(
        summary.assign(share_below_1=last.agg(lambda s: (s < 1).mean()), definite_at_first=definite)
    )
    table.save_plot(_plot(frame))


if __name__ == "__main__":
    main()
