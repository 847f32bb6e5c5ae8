"""From a claim about the layer inside a norm to a claim about f.

A norm in front was held still by staying on a sphere, and one behind left each value an unknown
scale. Once the layer is known, a few more values give the rest of the norm.
"""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.linalg
from scipy.optimize import least_squares

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._methods.method import Claims, Method, Problem
from ridgedask._methods.several_outputs import check, jacobians
from ridgedask._model.norms import Norm
from ridgedask._runtime.run import Run
from ridgedask._sampling.stencil import table_at
from ridgedask._targets.domain import Sphere
from ridgedask._verdict.claim import Claim

# The RMS of the shortest input that is tried: below it float16 loses digits, and squares float32's.
_SHORTEST, _SHORTEST_IN_FLOAT16 = 1e-9, 1e-3
_N_LENGTHS = 48
_SHOWS = 10.0  # standard errors, or multiples of the misfit


def _rays(run: Run, problem: Problem, key: str) -> Array:
    """Points of all lengths."""
    domain = problem.whole.domain
    shortest = _SHORTEST_IN_FLOAT16 if problem.facts.precision == "float16" else _SHORTEST
    lengths = np.geomspace(1, min(0.1, shortest * domain.dim**0.5 / domain.scale[0]), _N_LENGTHS)
    return lengths[:, None] * unit_rows(run.rng(key).standard_normal((_N_LENGTHS, domain.dim)))


def _with_front(kind: str, run: Run, problem: Problem, claim: Claim) -> Claim:
    sphere, layer, dim = problem.target.domain, claim.layer, problem.whole.domain.dim
    assert isinstance(sphere, Sphere)

    def embedded(rows: Array) -> Array:
        return np.concatenate([sphere.embedded(rows[..., :-1]), rows[..., -1:]], axis=-1)

    def inside(epsilon: float | None) -> Claim:
        radius = (1 / dim + (epsilon or 0)) ** -0.5  # to which the norm takes the sphere
        return replace(claim, layer=layer.unscaled(0, radius), front=Norm(kind, epsilon))

    layer = replace(layer, inner=embedded(layer.inner), affine=embedded(layer.affine.T).T)
    with run.stage("profiles"):
        values = table_at(run, "lengths", problem.whole, points := _rays(run, problem, "lengths"))
        misses, epsilon = rms(values - inside(None).model(points), axis=1), None
        if misses[-1] > _SHOWS * max(misses[0], problem.facts.noise):
            start = np.mean(points[np.argmax(misses > misses[-1] / 3)] ** 2)

            def missed(logarithm: Array) -> Array:
                model = inside(start * np.exp(logarithm[0].clip(-30, 30))).model
                return (values - model(points)).ravel() / misses[-1]

            found = least_squares(missed, [0.0], gtol=1e-15, xtol=1e-13, max_nfev=30)
            epsilon = float(start * np.exp(found.x[0].clip(-30, 30)))
    return replace(inside(epsilon), points=_rays(run, problem, "other lengths"))


def _weights(hidden: Array, scales: Array, with_epsilon: bool) -> tuple[Array, float, float]:
    """c and ε in scale² = Σ c·hidden² + ε, and the norm of what they leave."""
    table = np.column_stack([hidden**2, *[np.ones(len(scales))] * with_epsilon])
    table /= scales[:, None] ** 2
    found = scipy.linalg.lstsq(table, np.ones(len(scales)), lapack_driver="gelsy")[0]
    return (
        found[: hidden.shape[1]],
        found[-1] * with_epsilon,
        float(np.linalg.norm(table @ found - 1)),
    )


def _with_back(kind: str, run: Run, problem: Problem, claim: Claim) -> Claim:
    """The claim's layer gives scale·(f − bias), so it has the gain among its outer weights."""
    target, layer = problem.target, claim.layer
    assert problem.facts.paid is not None
    assert target.bias is not None
    (points, values), p = problem.facts.paid, layer.n_outputs
    with run.stage("profiles"):
        # What is left of the bias makes every value parallel to the layer's.
        ways = unit_rows(hidden := layer(points))
        across = values.sum(axis=0) - np.vecdot(ways, values) @ ways
        bias = np.linalg.solve(len(ways) * np.eye(p) - ways.T @ ways, across)
        scales = np.vecdot(hidden, hidden) / np.vecdot(hidden, values - bias)
        without, (c, epsilon, left) = (_weights(hidden, scales, on) for on in (False, True))
        if not epsilon > 0 or without[2] ** 2 < left**2 * (1 + _SHOWS**2 / len(points)):
            c, epsilon, _ = without
        halves = [_weights(hidden[i::2], scales[i::2], bool(epsilon))[0] for i in (0, 1)]
    gain = (p * np.maximum(c, 1e-100)) ** -0.5
    if kind == "layer":
        signs = np.sign(scipy.linalg.eigh(np.cov((hidden / gain).T), subset_by_index=[0, 0])[1])
        gain *= signs[:, 0] * np.sign(signs.sum() + 0.5)
    norm, size = Norm(kind), float(rms(gain) / rms(scales))
    layer = layer.times(size / gain)
    layer = replace(layer, outer=norm.centred(layer.outer), affine=norm.centred(layer.affine))
    back = Norm(kind, float(epsilon * size**2) or None, gain, bias + target.bias / target.units)
    errors = np.hypot(claim.errors, rms((halves[0] - halves[1]) / c) / 2)
    return replace(claim, layer=layer, errors=errors, back=back)


def _claims(close: Callable[[Run, Problem, Claim], Claim], run: Run, problem: Problem) -> Claims:
    domain, points = problem.target.domain, None
    inner = jacobians.claims(run, replace(problem, whole=problem.target))
    with closing(inner), suppress(StopIteration):
        while True:
            points = yield close(run, problem, inner.send(points))  # type: ignore[arg-type]
            if isinstance(domain, Sphere):
                points = points @ domain.embedded(np.eye(domain.dim)).T


def in_front(kind: str) -> Method:
    return Method("subspace", partial(_claims, partial(_with_front, kind)), check)


def behind(kind: str) -> Method:
    return Method("subspace", partial(_claims, partial(_with_back, kind)), check)
