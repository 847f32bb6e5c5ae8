"""Errors and query counts on planted and on trained networks. Values only; m is not given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits

import ridgedask
from workflows._common import ListOf, Row, Table, new_figure, show, workflow
from workflows._targets import Function, in_float32, trained, with_noise

_BOTH = ("subspace", "pencil")


@dataclass(frozen=True)
class Problem:
    f: Function
    exact: Function  # f without its noise
    weights: np.ndarray
    options: dict[str, Any] = field(default_factory=dict)


def planted(
    seed: int, m: int, dim: int = 0, epsilon: float | None = 1.0, noise: Any = None, **options: Any
) -> Problem:
    network = ridgedask.random_network(m, dim or m, epsilon=epsilon, seed=seed)
    f = in_float32(network) if noise == "float32" else network
    if isinstance(noise, float):
        f = with_noise(network, noise, seed)
    return Problem(f, network, network.weights, options)


def in_a_box(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    lower = rng.uniform(0.1, 1, 30)
    return planted(seed, 8, 30, bounds=(lower, lower + rng.uniform(0.2, 3, 30)))


def mlp(seed: int, load: Any, hidden: int, activation: str, radius: float) -> Problem:
    model = trained(load, hidden, activation, seed)
    return Problem(model.predict, model.predict, model.coefs_[0].T, {"radius": radius})


def _digits(hidden: int, activation: str) -> Callable[[int], Problem]:
    return partial(mlp, load=load_digits, hidden=hidden, activation=activation, radius=8)


def _far(m: int, dim: int = 0, **options: Any) -> Callable[[int], Problem]:
    return partial(planted, m=m, dim=dim, radius=(dim or m) ** 0.5, **options)


# name: (problem for a seed, methods, trials)
CASES: dict[str, tuple[Callable[[int], Problem], tuple[str, ...], int]] = {
    **{f"m20-eps{e}": (partial(planted, m=20, epsilon=e), _BOTH, 60) for e in (1, 2, 3)},
    "m20-eps3-plain": (partial(planted, m=20, epsilon=3, refine=False), ("subspace",), 10),
    "m100": (partial(planted, m=100), _BOTH, 3),
    "m100-plain": (partial(planted, m=100, refine=False), ("subspace",), 1),
    "m100-plain-stored32": (
        partial(planted, m=100, refine=False, storage="float32"),
        ("subspace",),
        1,
    ),
    "m20-d1000": (partial(planted, m=20, dim=1000), _BOTH, 3),
    "box": (in_a_box, _BOTH, 3),
    "digits-tanh32": (_digits(32, "tanh"), _BOTH, 3),
    "digits-logistic32": (_digits(32, "logistic"), _BOTH, 3),
    "digits-tanh60": (_digits(60, "tanh"), _BOTH, 3),
    "m100-float32": (_far(100, noise="float32"), _BOTH, 3),
    "m100-noise": (_far(100, noise=1e-4), _BOTH, 3),
    "gauss50-float32": (_far(50, epsilon=None, noise="float32"), _BOTH, 5),
    "gauss100-float32": (_far(100, epsilon=None, noise="float32"), _BOTH, 2),
    "gauss50-noise": (_far(50, epsilon=None, noise=1e-4), _BOTH, 3),
    "wide90": (_far(90, 30), ("subspace",), 3),
    "wide160": (_far(160, 40), ("subspace",), 3),
    "cancer-tanh100": (
        partial(mlp, load=load_breast_cancer, hidden=100, activation="tanh", radius=6),
        ("subspace",),
        3,
    ),
}


def hard_points(problem: Problem, rng: np.random.Generator) -> np.ndarray:
    """Random points of the domain's rim, and those where each neuron's input is extreme."""
    w = problem.weights
    rays = np.vstack([w, -w, rng.standard_normal((1000, w.shape[1]))])
    if "bounds" in problem.options:
        return np.where(rays < 0, *problem.options["bounds"])
    return problem.options.get("radius", 1) * rays / np.linalg.norm(rays, axis=1, keepdims=True)


def measure(problem: Problem, method: str, seed: int) -> Row:
    m, dim = problem.weights.shape
    result = ridgedask.identify(problem.f, dim, method=method, seed=seed, **problem.options)
    errors = ridgedask.direction_errors(result.directions, problem.weights)
    x = hard_points(problem, np.random.default_rng(seed))
    return {
        "all_found": len(result.directions) == m and errors.max() < 0.05,
        "verified": result.verified,
        "error": errors.max(),
        "estimate": result.error_estimates.max(initial=0),
        "prediction_error": np.abs(result.predict(x) - problem.exact(x)).max(),
        "queries_per_md": result.n_queries / (m * dim),
    }


@workflow
@click.option("--cases", type=ListOf(click.Choice(list(CASES))), help="Default: all.")
def main(quick: bool, out: Path, cases: list[str] | None) -> None:
    """The worst direction error, prediction error and query count of each case."""
    table = Table(out, "accuracy", quick, ["case", "method", "trial"])
    for case in cases or (["box"] if quick else CASES):
        problem, methods, trials = CASES[case]
        for trial in range(1 if quick else trials):
            for method in methods:
                key = {"case": case, "method": method, "trial": trial}
                if not table.has(**key):
                    table.add(key | measure(problem(trial), method, trial))

    worst = dict.fromkeys(["error", "estimate", "prediction_error", "queries_per_md"], "max")
    counts = {"trial": "count", "all_found": "sum", "verified": "sum"}
    summary = table.frame().groupby(["case", "method"], sort=False).agg(counts | worst)
    show(summary)
    figure, (axes,) = new_figure()
    figure.set_figheight(1 + 0.22 * len(summary))
    labels = [", ".join(index) for index in summary.index]
    axes.plot(summary.error, labels, "o", label="true")
    axes.plot(summary.estimate, labels, "x", label="estimated")
    axes.set(xscale="log", xlabel="worst direction error")
    axes.legend()
    table.save_plot(figure)


if __name__ == "__main__":
    main()
