"""The sweep's functions, and how far a result is from the truth that they were made from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import ridgedask
from ridgedask._linalg import Array
from ridgedask._linalg.directions import unit_rows
from ridgedask._model.activations import ACTIVATIONS
from ridgedask._model.layer import with_ones
from ridgedask._model.links import LINKS
from workflows._common import Row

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
FORMS = ["plain", "gated", *LINKS]
_POINTS = 20_000
# A prediction is far off if it misses by this share of f's deviation, and by this many floors.
_FAR_OFF, _FLOORS = 0.05, 10


@dataclass(frozen=True)
class Planted:
    """If there is an ``edge``, the first ridge is zero up to it, and a fourth power from there."""

    network: Any  # whose own outer weights are not used
    outer: Array  # (m, p)
    edge: float | None = None
    gates: Array | None = None  # (m, d + 1) the rows (uᵢ, cᵢ)
    link: str = "identity"

    def hidden(self, x: Array) -> Array:
        net = self.network
        values = ACTIVATIONS[net.activation](x @ net.weights.T + net.biases)
        if self.edge is not None:
            values[:, 0] = np.maximum(x @ self.network.directions[0] - self.edge, 0) ** 4
        return values if self.gates is None else values * (with_ones(x) @ self.gates.T)

    def __call__(self, x: Array) -> Array:
        """(n, p) before the link."""
        return self.hidden(x) @ self.outer

    def linked(self, values: Array) -> Array:
        return values if self.link == "identity" else LINKS[self.link](values)

    def nonlinear_part(self, neuron: int, x: Array) -> Array:
        """(n, p) what a neuron adds to an affine function of its arguments."""
        y, t = self.hidden(x)[:, neuron], x @ self.network.directions[neuron]
        if self.gates is not None:
            arguments = with_ones(np.column_stack([t, x @ self.gates[neuron, :-1]]))
            y = y - arguments @ np.linalg.lstsq(arguments, y)[0]
        elif self.network.activation == "relu":  # it is affine on the larger side of its kink
            u = x @ self.network.weights[neuron] + self.network.biases[neuron]
            y = np.maximum(-np.sign(np.median(u)) * u, 0)
        elif neuron or self.edge is None:
            y = y - np.polynomial.Polynomial.fit(t, y, 1)(t)
        return np.outer(y, self.outer[neuron])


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


def in_form(draw: Row, form: str, rng: np.random.Generator) -> Row:
    """A gated block has as many outputs as inputs, and logits have the size of a classifier's."""
    draw = draw | {"form": form}
    if form == "gated":
        draw["outputs"] = max(8, int(draw["shape"].split(" in ")[1]))
    elif form in LINKS:
        draw["outputs"] = 1 if form == "logistic" else int(rng.choice([2, 3, 8]))
        draw["scale"] = float(rng.choice([0.3, 1, 3]))
    if draw["outputs"] != 1 and draw["method"] == "pencil":
        draw["method"] = "subspace"
    return draw


def draw_domain(name: str, dim: int, rng: np.random.Generator) -> tuple[Row, Array]:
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
        draw_domain(draw["domain"], dim, rng),
    )
    weights, outer, edge = net.weights.copy(), rng.standard_normal((m, draw["outputs"])), None
    if draw["form"] in ("softmax", "log_softmax"):  # which hide what all the logits share
        outer -= outer.mean(axis=1, keepdims=True)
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
    gates, link = None, draw["form"] if draw["form"] in LINKS else "identity"
    if draw["form"] == "gated":
        gates = np.column_stack([unit_rows(rng.standard_normal((m, dim))), rng.normal(0, 0.5, m)])
    return Planted(replace(net, weights=weights), outer, edge, gates, link), domain, x


def _effect(planted: Planted, neuron: int, result: ridgedask.Result, x: Array) -> Array:
    """(n,) of a neuron on the logits, or on f's values if the result knows of no link."""
    part = planted.nonlinear_part(neuron, x)
    if result.link == "identity" != planted.link:
        part = planted.linked(planted(x)) - planted.linked(planted(x) - part)
    return np.linalg.norm(part, axis=1)


def _mispredicted(planted: Planted, result: ridgedask.Result, x: Array) -> float:
    """The share of the domain in which `predict` is far from f, on f's own scale."""
    values = planted.linked(planted(x))
    misses = np.linalg.norm(result.predict(x).reshape(values.shape) - values, axis=1)
    allowed = max(_FAR_OFF * np.linalg.norm(values.std(axis=0)), _FLOORS * result.detection_floor)
    return float(np.mean(~(misses <= allowed)))


def compare(planted: Planted, result: ridgedask.Result, x: Array) -> Row:
    """Only the result's own limits excuse a neuron that it lacks."""
    true, found = planted.network.directions, result.directions
    errors = ridgedask.direction_errors(true, found)
    if planted.gates is not None and result.multipliers is not None:
        gates = unit_rows(planted.gates[:, :-1])
        errors = np.maximum(errors, ridgedask.direction_errors(gates, result.multipliers))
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
        sizes, floor = _effect(planted, i, result, x), result.detection_floor or 1e-300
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
        "mispredicted": _mispredicted(planted, result, x),
        "floor_over_f": result.detection_floor / np.linalg.norm(planted(x).std(axis=0)),
        "resolution_angle": result.resolution_angle,
    }
