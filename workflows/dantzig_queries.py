"""TC Table 1: the queries that recover one dense direction, against the dimension."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import ridgedask
from ridgedask._methods.dantzig.bernoulli import Bernoulli, unpack_signs
from ridgedask._methods.dantzig.selector import dantzig_selector, lemma_1_threshold
from workflows import baseline
from workflows._common import Row, Table, mark_sizes, new_figure, show, workflow
from workflows._trials import trial_rng
from workflows.baseline import Array

# Each profile has C₂ = 1, and comes with the power of d in Remark 3's step ε.
CASES: dict[str, tuple[Callable[[Array], Array], float]] = {
    "g'(0) != 0": (np.tanh, -0.5),
    "g'(0) = 0": (np.cos, -1.5),
}
ALIGNMENT = 0.999  # the |a·â| that counts as recovery
_N_POINTS = 6  # m_X, the same for every d
_STEP_FACTOR = 0.01  # Remark 3 leaves it open; this one keeps Lemma 1's λ near 1% of ‖X‖
_RESOLUTION = 1.05  # of the bisection for m_Φ


def paper_alignment(case: str, a: Array, n_measurements: int, rng: np.random.Generator) -> float:
    """|a·â| from (3) and (5), with the λ of Lemma 1."""
    (profile, power), d = CASES[case], len(a)
    epsilon, n_columns = _STEP_FACTOR * d**power, _N_POINTS * d
    centres = baseline.sphere_points(rng, _N_POINTS, d) @ a
    packed = rng.integers(0, 256, (n_measurements, -(-n_columns // 8)), dtype=np.uint8)
    along = unpack_signs(packed, n_columns).reshape(-1, _N_POINTS, d) @ a / n_measurements**0.5
    y = np.sum(profile(centres + epsilon * along) - profile(centres), axis=1) / epsilon
    threshold = lemma_1_threshold(1.0, epsilon, d, _N_POINTS, n_measurements)
    phi = Bernoulli.from_packed(packed, n_columns)
    selection = dantzig_selector(phi, y, (_N_POINTS, d), threshold, tolerance=1e-3, patience=100)
    return abs(np.linalg.svd(selection.matrix, full_matrices=False)[2][0] @ a)


def paper_trial(case: str, a: Array, rng: np.random.Generator) -> Row:
    """About the least m_Φ that recovers a, by bisection up to the m_X·d of Theorem 2."""
    low, high, alignment = len(a) // 2, _N_POINTS * len(a), None
    while high > max(_RESOLUTION * low, low + 1):
        middle = round((low * high) ** 0.5)
        if (reached := paper_alignment(case, a, middle, rng)) >= ALIGNMENT:
            high, alignment = middle, reached
        else:
            low = middle
    if alignment is None:
        alignment = paper_alignment(case, a, high, rng)
    return {"queries": _N_POINTS * (high + 1), "alignment": alignment}


def ridgedask_trial(case: str, a: Array, seed: int) -> Row:
    """All queries of a run with the defaults: the probe, the profile and the verdict too."""
    profile = CASES[case][0]
    result = ridgedask.identify(
        lambda x: profile(x @ a), len(a), method="dantzig", seed=seed, threads=1
    )
    alignment = np.abs(result.directions @ a).max(initial=0)
    return {"queries": result.n_queries, "alignment": alignment}


def _plot(summary: pd.DataFrame) -> Figure:
    figure, all_axes = new_figure(len(CASES))
    panels = summary.reset_index().groupby("case")
    for axes, (case, panel) in zip(all_axes, panels, strict=True):
        for method, rows in panel.groupby("method"):
            slope = np.polyfit(np.log(rows.d), np.log(rows.queries), 1)[0]
            axes.loglog(rows.d, rows.queries, "o-", label=f"{method}: slope {slope:.2f}")
        axes.set(xlabel="d", ylabel="median queries", title=case)
        mark_sizes(axes, panel.d)
        axes.legend()
    return figure


@workflow
def main(quick: bool, out: Path) -> None:
    """Queries of the Dantzig selector against d, where g'(0) is zero and where it is not."""
    dims, n_trials = ([8, 24], 1) if quick else ([25, 50, 100, 200, 400], 5)
    table = Table(out, "dantzig_queries", quick, ["case", "method", "d", "trial"])
    for case in CASES:
        for d in dims:
            for trial in range(n_trials):
                rng, key = trial_rng("dantzig", d, trial), {"case": case, "d": d, "trial": trial}
                a = baseline.sphere_points(rng, 1, d)[0]
                if not table.has(**key, method="paper"):
                    table.add(key | {"method": "paper"} | paper_trial(case, a, rng))
                if trial == 0 and not table.has(**key, method="ridgedask"):
                    table.add(key | {"method": "ridgedask"} | ridgedask_trial(case, a, trial))

    groups = table.frame().groupby(["case", "method", "d"])
    summary = groups.agg(queries=("queries", "median"), worst_alignment=("alignment", "min"))
    per_dimension = summary.queries / summary.index.get_level_values("d")
    show(summary.assign(per_dimension=per_dimension).astype({"worst_alignment": str}))
    table.save_plot(_plot(summary))


if __name__ == "__main__":
    main()
