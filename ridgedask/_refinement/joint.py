"""Gauss–Newton on all the terms of a layer at once, from values of f, without its Jacobian matrix.

The steps are solved for in float32. The residual is in float64, so every round gains the same few
digits.
"""

from dataclasses import dataclass, replace

import numpy as np

from ridgedask._linalg import Array
from ridgedask._linalg.directions import unit_rows
from ridgedask._refinement.layer import Data, Layer, step_flops
from ridgedask._refinement.linearisation import Linearisation

# Conjugate gradients take no more than so many steps in a round, or else this many flops.
_FEW_STEPS, _MANY_STEPS, _ROUND_FLOPS = 24, 400, 2e10
_FAINT = 0.01  # of the mean eigenvalue: fainter directions of the outputs get no further weight


def _evening(outer: Array) -> Array:
    """(p, p) takes the outputs to where the outer weights point evenly in all directions."""
    rows = unit_rows(outer + 1e-100)
    values, vectors = np.linalg.eigh(rows.T @ rows)
    return vectors / np.sqrt(np.maximum(values / values.mean(), _FAINT))


def _without_scaling(layer: Layer, step: tuple[Array, Array]) -> tuple[Array, Array]:
    """The scale of a gate or a ReLU is free, so a step may trade any amount of it with the outer
    weights. That cancels only to first order."""
    t = np.outer([-1.0, 1.0], np.ones(len(layer.outer)))
    scales = np.vecdot(step[0], layer.inner) / np.vecdot(layer.inner, layer.inner)
    scales[0] *= np.array_equal(layer.curves(2 * t, 0), 2 * layer.curves(t, 0))
    return step[0] - scales[..., None] * layer.inner, step[1] + scales.sum(0)[:, None] * layer.outer


def moved(layer: Layer, step: tuple[Array, Array], share: float) -> Layer:
    return replace(layer, inner=layer.inner + share * step[0], outer=layer.outer + share * step[1])


def turns(layer: Layer, step: tuple[Array, Array]) -> Array:
    """(m,) the largest angle by which a step turns any of a neuron's vectors."""
    angles = []
    for rows, moves in zip(
        [*layer.inner[:, :, :-1], layer.outer], [*step[0][:, :, :-1], step[1]], strict=True
    ):
        squares = np.vecdot(rows, rows) + 1e-300
        across = moves - (np.vecdot(moves, rows) / squares)[:, None] * rows
        angles.append(np.sqrt(np.vecdot(across, across) / squares))
    return np.max(angles, axis=0)


@dataclass(frozen=True)
class Refined:
    layer: Layer
    misfit: float  # RMS of the residual
    errors: Array  # (m,) estimates for each neuron's worst vector


def refine_layer(data: Data, layer: Layer, goal: float, rng: np.random.Generator) -> Refined:
    """Until the misfit is down at ``goal``, or stops falling."""
    (size, m, length), p = layer.inner.shape, layer.outer.shape[1]
    flops = step_flops(len(data), m, size, length, p)
    # Small problems are often badly conditioned, and can afford the steps that this takes.
    max_steps, max_rounds = int(np.clip(_ROUND_FLOPS / flops, _FEW_STEPS, _MANY_STEPS)), 30
    # Large ones save a third of the steps by even outputs. Those amplify noise, so if the misfit
    # stalls above the goal, the last rounds take the outputs as they are.
    even = max_steps == _FEW_STEPS
    residual, here, drift = data.residual(layer), None, 0.0
    size_of_y = data.deviation()
    for _ in range(max_rounds):
        if here is None or drift > 0.003:
            del here
            metric = _evening(layer.outer) if even else None
            here, drift = Linearisation(data, layer, metric), 0.0
        misfit = residual.misfit
        if misfit <= goal:
            break
        gain = np.clip(max(0.5 * goal / misfit, 3 * misfit / size_of_y), 1e-4, 0.1)
        step = _without_scaling(layer, here.solve(residual, gain, max_steps))
        for share in (1, 0.3, 0.1):
            del residual
            trial = moved(layer, step, share)
            if (residual := data.residual(trial)).misfit < misfit:
                break
        else:
            residual = data.residual(layer)
            if not (drift or even):
                break
            drift, even = np.inf, False
            continue
        layer = trial
        moves = np.linalg.norm(step[0], axis=(0, 2)) / np.linalg.norm(layer.inner, axis=(0, 2))
        fresh, drift = not drift, drift + share * float(moves.max())
        if residual.misfit > 0.9 * misfit:
            if (fresh or drift < 1e-4) and not even:
                break
            drift, even = np.inf, False
    assert here is not None
    # A wild bootstrap: the step that the residual would ask for if its signs were random.
    signs = np.vsplit(rng.choice([-1.0, 1.0], (len(data), 1)), np.cumsum(data.heights)[:-1])
    flipped = [data.crew.do(np.multiply, *pair) for pair in zip(residual.parts, signs, strict=True)]
    step = here.solve(replace(residual, parts=flipped), 0.01, max_steps // 12)
    return Refined(layer, residual.misfit, turns(layer, step))
