"""Where ridgedask succeeds, and whether its verdicts and error estimates are true.

Each trial draws an activation, a size, a conditioning, a noise level, a domain, a scale of f and a
method, and may weaken one neuron or turn one nearly parallel to another.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import ridgedask
from workflows._common import Row, Table, new_figure, show, workflow
from workflows._targets import with_noise

FACTORS: dict[str, list[Any]] = {
    "activation": ["tanh", "logistic", "softplus", "gelu", "silu"],
    "shape": ["3 in 3", "4 in 12", "8 in 8", "8 in 30", "16 in 16"],
    "weights": ["near orthonormal", "gaussian"],
    "noise": [0, 1e-10, 1e-7, 1e-5, 1e-3],
    "domain": ["unit ball", "radius √d", "radius 4√d", "box"],
    "scale": [1e-6, 1, 1e6],
    "flaw": ["none", "none", "weak", "very weak", "parallel"],
    "method": ["subspace", "pencil"],
}
# A direction further off than this is a wrong one.
WRONG = 0.05


def _network(draw: Row, rng: np.random.Generator, trial: int) -> Any:
    m, dim = map(int, draw["shape"].split(" in "))
    epsilon = None if draw["weights"] == "gaussian" else 0.5
    net = ridgedask.random_network(
        m, dim, epsilon=epsilon, activation=draw["activation"], seed=trial
    )
    weights, outer = net.weights.copy(), net.outer * rng.choice([-1, 1], m)
    if draw["flaw"] == "weak":
        outer[0] *= 10 ** rng.uniform(-4, -1)
    elif draw["flaw"] == "very weak":  # around the noise, where a neuron may be missed
        outer[0] *= max(draw["noise"], 1e-13) * 10 ** rng.uniform(0, 4)
    elif draw["flaw"] == "parallel":
        weights[0] = weights[1] + 10 ** rng.uniform(-2.5, -0.5) * weights[0]
    return replace(net, weights=weights, outer=draw["scale"] * outer)


def _domain(name: str, dim: int, rng: np.random.Generator) -> tuple[Row, np.ndarray]:
    """The arguments of `identify`, and uniform points."""
    if name == "box":
        lower = rng.uniform(-2, 0.5, dim)
        upper = lower + rng.uniform(0.5, 4, dim)
        return {"bounds": (lower, upper)}, rng.uniform(lower, upper, (2000, dim))
    radius = {"unit ball": 1, "radius √d": dim**0.5, "radius 4√d": 4 * dim**0.5}[name]
    x = rng.standard_normal((2000, dim + 2))
    return {"radius": radius}, radius * x[:, :dim] / np.linalg.norm(x, axis=1, keepdims=True)


def _nonlinear_part(network: Any, neuron: int, x: np.ndarray) -> float:
    """RMS of what one neuron adds to the best affine function of its input."""
    y = replace(network, outer=network.outer * (np.arange(len(network.outer)) == neuron))(x)
    t = x @ network.weights[neuron]
    return float(np.std(y - np.polynomial.Polynomial.fit(t, y, 1)(t)))


def run_trial(trial: int) -> Row:
    rng = np.random.default_rng([trial, 1])
    draw = {name: levels[rng.integers(len(levels))] for name, levels in FACTORS.items()}
    network = _network(draw, rng, trial)
    dim = network.weights.shape[1]
    domain, x = _domain(draw["domain"], dim, rng)
    f = with_noise(network, draw["noise"] * draw["scale"], trial)
    result = ridgedask.identify(f, dim, method=draw["method"], seed=trial, **domain)

    errors = ridgedask.direction_errors(network.directions, result.directions)
    unmatched = np.isinf(ridgedask.direction_errors(result.directions, network.directions))
    # Two neurons this close, with like profiles, are one ridge to within the noise.
    merged = unmatched & (np.abs(network.directions @ result.directions.T) > 1 - WRONG**2 / 2).any(
        1
    )
    lost = np.flatnonzero(unmatched & ~merged)
    missing = max((_nonlinear_part(network, i, x) for i in lost), default=0)
    return draw | {
        "verified": result.verified,
        "n_missing": len(lost),
        "n_merged": int(merged.sum()),
        "error": errors.max(initial=0),
        "error_over_estimate": (errors / np.maximum(result.error_estimates, 1e-16)).max(initial=0),
        "missing_over_noise": missing / (draw["noise"] * draw["scale"] or result.noise or 1),
        "missing_over_floor": missing / (result.detection_floor or 1),
        "reason": result.reason[:60],
    }


def audit(frame: pd.DataFrame) -> pd.Series:
    good, rest = frame[frame.verified], frame[~frame.verified]
    return pd.Series(
        {
            "trials": len(frame),
            "verified": len(good),
            "  every error within 10 times its estimate": (good.error_over_estimate <= 10).sum(),
            f"  with a direction off by more than {WRONG}": (good.error > WRONG).sum(),
            "  with two nearly parallel neurons as one": (good.n_merged > 0).sum(),
            "  missing a neuron": (good.n_missing > 0).sum(),
            "  missing one above 10 times the noise": (good.missing_over_noise > 10).sum(),
            "  missing one above the stated floor": (good.missing_over_floor > 1).sum(),
            "not verified, though all found": (
                (rest.n_missing + rest.n_merged == 0) & (rest.error <= WRONG)
            ).sum(),
        }
    )


def _plot(frame: pd.DataFrame) -> Figure:
    figure, (estimates, *maps) = new_figure(3)
    good = frame[frame.verified]
    estimates.hist(np.log10(good.error_over_estimate.clip(1e-3)), bins=30)
    estimates.set(xlabel="log₁₀ of true error / estimate", ylabel="verified runs")
    for axes, factor in zip(maps, ["domain", "flaw"], strict=True):
        shares = frame.pivot_table("verified", factor, "noise")
        image = axes.imshow(shares.astype(float), vmin=0, vmax=1, aspect="auto")
        axes.set_xticks(range(shares.shape[1]), [f"{noise:g}" for noise in shares.columns])
        axes.set_yticks(range(len(shares)), shares.index)
        axes.set(xlabel="noise")
    figure.colorbar(image, label="share verified")
    return figure


@workflow
@click.option("--trials", type=click.IntRange(min=1), help="[default: 400]")
@click.option("--first", type=click.IntRange(min=0), default=0, help="The first trial's seed.")
def main(quick: bool, out: Path, trials: int | None, first: int) -> None:
    """A seeded sweep that audits the verdict against the planted truth."""
    table = Table(out, "sweep", quick, ["trial"])
    for trial in range(first, first + (trials or (4 if quick else 400))):
        if not table.has(trial=trial):
            table.add({"trial": trial} | run_trial(trial))
    frame = table.frame()
    show(audit(frame).to_frame("runs"))
    show(frame.pivot_table("verified", "domain", "noise"))
    table.save_plot(_plot(frame))


if __name__ == "__main__":
    main()
