"""The sweep's functions, and how far a result is from the truth that they were made from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import ridgedask
from ridgedask._model.activations import ACTIVATIONS
from workflows._common import Row

Array = np.ndarray

SHAPES = {
    "narrow": ["3 in 3", "4 in 12", "8 in 8", "8 in 30", "16 in 16"],
    "wide": ["8 in 7", "10 in 7", "12 in 8", "16 in 10", "12 in 11"],
}
FACTORS: dict[str, list[Any]] = {
    "activation": ["tanh", "logistic", "softplus", "gelu", "silu"],
    "outputs": [1, 1, 1, 1, 2, 8],
    "weights": ["near orthonormal", "gaussian"],
    "noise": [0, 0, 1e-10, 1e-7, 1e-5, 1e-3],
    "domain": ["unit ball", "radius √d", "radius 4√d", "box"],
    "scale": [1e-6, 1, 1e6],
    "flaw": ["none", "none", "weak", "very weak", "parallel", "rim"],
    "method": ["subspace", "pencil"],
}
# ReLU networks may be much wider, and are left to the default method.
KINKED_SHAPES = ["3 in 3", "4 in 12", "8 in 30", "16 in 16", "12 in 4", "30 in 10", "48 in 24"]
_POINTS = 20_000


@dataclass(frozen=True)
class Planted:
    """If there is an ``edge``, the first ridge is zero up to it, and a fourth power from there."""

    network: Any  # whose own outer weights are not used
    outer: Array  # (m, p)
    edge: float | None = None

    def hidden(self, x: Array) -> Array:
        net = self.network
        values = ACTIVATIONS[net.activation](x @ net.weights.T + net.biases)
        if self.edge is not None:
            values[:, 0] = np.maximum(x @ self.network.directions[0] - self.edge, 0) ** 4
        return values

    def __call__(self, x: Array) -> Array:
        return self.hidden(x) @ self.outer

    def nonlinear_part(self, neuron: int, x: Array) -> Array:
        """(n,) the size of what a neuron adds to an affine function of its input."""
        y, t = self.hidden(x)[:, neuron], x @ self.network.directions[neuron]
        if self.network.activation == "relu":  # it is affine on the larger side of its kink
            u = x @ self.network.weights[neuron] + self.network.biases[neuron]
            y = np.maximum(-np.sign(np.median(u)) * u, 0)
        elif neuron or self.edge is None:
            y = y - np.polynomial.Polynomial.fit(t, y, 1)(t)
        return np.abs(y) * np.linalg.norm(self.outer[neuron])


def draw_factors(rng: np.random.Generator, width: str) -> Row:
    draw = {"width": width, "shape": str(rng.choice(SHAPES[width]))}
    draw |= {name: levels[rng.integers(len(levels))] for name, levels in FACTORS.items()}
    if width == "wide":
        draw["weights"] = "gaussian"
    if width == "wide" or draw["outputs"] != 1:
        draw["method"] = "subspace"
    return draw


def draw_kinked(rng: np.random.Generator) -> Row:
    draw, shape = draw_factors(rng, "wide"), str(rng.choice(KINKED_SHAPES))
    m, dim = map(int, shape.split(" in "))
    width = "wide" if m > dim else "narrow"
    return draw | {"width": width, "shape": shape, "activation": "relu", "method": "auto"}


def _domain(name: str, dim: int, rng: np.random.Generator) -> tuple[Row, Array]:
    if name == "box":
        lower = rng.uniform(-2, 0.5, dim)
        upper = lower + rng.uniform(0.5, 4, dim)
        return {"bounds": (lower, upper)}, rng.uniform(lower, upper, (_POINTS, dim))
    radius = {"unit ball": 1, "radius √d": dim**0.5, "radius 4√d": 4 * dim**0.5}[name]
    x = rng.standard_normal((_POINTS, dim + 2))
    return {"radius": radius}, radius * x[:, :dim] / np.linalg.norm(x, axis=1, keepdims=True)


def _kinks_inside(flaw: str, t: Array, rng: np.random.Generator) -> Array:
    """Biases for the arguments ``t`` (n, m). A parallel pair's kinks all but coincide."""
    shares = rng.uniform(0.05, 0.95, t.shape[1])
    shares[0] = {"parallel": shares[1], "rim": 1 - 10 ** rng.uniform(-3.5, -1)}.get(flaw, shares[0])
    return -np.array(
        [np.quantile(column, share) for column, share in zip(t.T, shares, strict=True)]
    )


def plant(draw: Row, rng: np.random.Generator, seed: int) -> tuple[Planted, Row, Array]:
    """The function, its domain as arguments of `identify`, and uniform points of that."""
    m, dim = map(int, draw["shape"].split(" in "))
    epsilon = None if draw["weights"] == "gaussian" else 0.5
    net = ridgedask.random_network(m, dim, epsilon=epsilon, seed=seed)
    net, (domain, x) = (
        replace(net, activation=draw["activation"]),
        _domain(draw["domain"], dim, rng),
    )
    weights, outer, edge = net.weights.copy(), rng.standard_normal((m, draw["outputs"])), None
    outer *= (draw["scale"] * net.outer / np.linalg.norm(outer, axis=1))[:, None]
    if draw["flaw"] == "weak":
        outer[0] *= 10 ** rng.uniform(-4, -1)
    elif draw["flaw"] == "very weak":  # around the noise, where a neuron may be missed
        outer[0] *= max(draw["noise"], 1e-13) * 10 ** rng.uniform(0, 4)
    elif draw["flaw"] == "parallel":
        weights[0] = weights[1] + 10 ** rng.uniform(-3.5, -0.5) * weights[0]
    elif draw["flaw"] == "rim" and net.activation != "relu":  # in 0.3% to 10% of the domain
        t = x @ net.directions[0]
        edge = float(np.quantile(t, 1 - 10 ** rng.uniform(-2.5, -1)))
        outer[0] *= 10 ** rng.uniform(-4, 0) / (t.max() - edge) ** 4
    if net.activation == "relu":
        net = replace(net, biases=_kinks_inside(draw["flaw"], x @ weights.T, rng))
    return Planted(replace(net, weights=weights), outer, edge), domain, x


def compare(planted: Planted, result: ridgedask.Result, x: Array) -> Row:
    """Only the result's own limits excuse a neuron that it lacks."""
    true, found = planted.network.directions, result.directions
    errors = ridgedask.direction_errors(true, found)
    lost = np.flatnonzero(np.isinf(ridgedask.direction_errors(found, true)))
    row = {"all_found": not len(lost) and errors.max() <= 1e-3, "n_merged": 0, "n_missing": 0}
    excesses = [0.0]
    for i in lost:
        angles = np.arccos(np.minimum(np.abs(true @ true[i]), 1))
        angles[i] = np.inf
        if len(found) and angles.min() <= (result.resolution_angle or 0):
            row["n_merged"] += 1
            nearest = np.abs(found @ true[angles.argmin()]).argmax()
            errors[nearest] = max(0, errors[nearest] - angles.min())
            continue
        row["n_missing"] += 1
        sizes, floor = planted.nonlinear_part(i, x), result.detection_floor or 1e-300
        if np.mean(sizes > floor) > (result.unseen_share or 0):
            excesses.append(float(np.sqrt(np.mean(sizes**2))) / floor)
    ratios = errors / np.maximum(result.error_estimates, 1e-16)
    return row | {
        "error": errors.max(initial=0),
        "error_over_estimate": ratios[errors > 1e-10].max(initial=0),
        "estimate_over_error": np.median(
            result.error_estimates / np.maximum(errors, 1e-10 / 30) if len(found) else 0
        ),
        "missing_over_floor": max(excesses),
        "floor_over_f": result.detection_floor / np.linalg.norm(planted(x).std(axis=0)),
        "resolution_angle": result.resolution_angle,
    }
