"""Gauss–Newton on all the terms of a layer at once, from values of f, without its Jacobian matrix.

The steps are solved for in float32. The residual is in float64, so every round gains the same few
digits.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ridgedask._linalg import Array
from ridgedask._linalg.directions import unit_rows
from ridgedask._model.layer import Layer
from ridgedask._refinement.data import TWIN_ANGLE, Data, Refined, Residual, step_flops, turns, twins
from ridgedask._refinement.linearisation import WINDOW, Linearisation
from ridgedask._refinement.small_layer import is_dear, is_small, refine_small

# In a round, conjugate gradients may take this many flops before they must show progress. A step
# is dear if those pay for no more than the first number.
_FEW_STEPS, _MANY_STEPS, _ROUND_FLOPS = 24, 400, 2e10
# Up to so many inner weights, the whole normal matrix takes no longer than the first steps.
_MANY_OUTPUTS, _TINY = 8, 1000
# A misfit within this factor of the noise leaves nothing to look for.
EXPLAINED = 2.0
_ROUNDS, _DRIFT = 30, 0.003  # a linearisation serves until a neuron has moved by this share
# A fit ends when a round leaves this share of the misfit. That of twins crawls, and costs little.
_STALLED, _TWINS_STALLED = 0.9, 0.99
_FEW_TWINS = 0.02  # of the neurons
_SAFE_TURN = 0.1  # up to which an unfinished step is kept, without a test of its misfit
_LONGEST_MOVE = 0.3  # as a share of a neuron's weights
_FAR_OFF = 0.03  # a median error, which is not for lack of conditioning
_FAINT = 0.01  # of the mean eigenvalue: fainter directions of the outputs get no further weight


def whitening(outer: Array) -> Array:
    """(p, p) takes the outputs to where the outer weights point evenly in all directions."""
    rows = unit_rows(outer + 1e-100)
    values, vectors = np.linalg.eigh(rows.T @ rows)
    return vectors / np.sqrt(np.maximum(values / values.mean(), _FAINT))


def _without_scaling(layer: Layer, step: tuple[Array, Array]) -> tuple[Array, Array]:
    """The scale of a gate or a ReLU is free, so a step may trade any amount of it with the outer
    weights. That cancels only to first order."""
    scales = np.vecdot(step[0], layer.inner) / np.vecdot(layer.inner, layer.inner)
    degrees = np.array([layer.curves.degree, 1])[: len(scales)]
    inner = step[0] - ((degrees > 0)[:, None] * scales)[..., None] * layer.inner
    return inner, step[1] + (degrees @ scales)[:, None] * layer.outer


def _trusted(layer: Layer, step: tuple[Array, Array]) -> tuple[Array, Array]:
    """A neuron that the values hardly determine may take no step that would spoil the others'."""
    inner, outer = _without_scaling(layer, step)
    shares = np.linalg.norm(inner, axis=(0, 2)) / np.linalg.norm(layer.inner, axis=(0, 2))
    shortened = np.maximum(1, shares / _LONGEST_MOVE)[:, None]
    return inner / shortened, outer / shortened


def moved(layer: Layer, step: tuple[Array, Array], share: float) -> Layer:
    return replace(layer, inner=layer.inner + share * step[0], outer=layer.outer + share * step[1])


def refine_layer(
    data: Data,
    layer: Layer,
    goal: float,
    noise: float,
    rng: np.random.Generator,
    keep: Callable[[Layer], None] = lambda layer: None,
) -> Refined:
    """Until the misfit is down at ``goal``, or stops falling. Conjugate gradients are the faster
    with many outputs. If they stall above the ``noise``, a small layer gets its whole matrix.
    ``keep`` gets the layer after each round that is too dear to lose."""
    small = is_small(len(data), layer)
    if not small or (layer.n_outputs >= _MANY_OUTPUTS and layer.inner.size > _TINY):
        refined = _by_conjugate_gradients(data, layer, goal, rng, keep)
        if not small or refined.misfit <= EXPLAINED * max(goal, noise):
            return refined
        if is_dear(len(data), layer) and np.median(refined.errors) > _FAR_OFF:
            return refined
        layer = refined.layer
    return refine_small(*data.whole(), layer, rng, data.loose, noise)


def _own_values(x: Array, residual: Array, few: Layer, basis: Array) -> Array:
    return residual @ basis + few.hidden(x) @ few.outer


def _with_twins_apart(
    data: Data, layer: Layer, residual: Residual, which: Array, rng: np.random.Generator
) -> Layer:
    """They lie in a curved valley, which takes many rounds. Those cost little if they are fitted
    alone, in the span of their outer weights."""
    crew, basis = data.crew, np.linalg.qr(layer.outer[which].T)[0]
    few = Layer.of(layer.inner[:, which], layer.outer[which] @ basis, layer.curves[which])
    pairs = zip(data.x, residual.parts, strict=True)
    y = crew.hold(*(crew.do(_own_values, *pair, few, basis) for pair in pairs))
    own = Data(crew, data.x, y, data.heights)
    few = _by_conjugate_gradients(own, few, 0, rng, lambda layer: None, _TWINS_STALLED).layer
    inner, outer = layer.inner.copy(), layer.outer.copy()
    inner[:, which], outer[which] = few.inner, few.outer @ basis.T
    return replace(layer, inner=inner, outer=outer)


def _errors(
    data: Data,
    here: Linearisation,
    layer: Layer,
    residual: Residual,
    steps: int,
    rng: np.random.Generator,
) -> Array:
    """A wild bootstrap: the step that the residual would ask for if its signs were random."""
    signs = data.cut(rng.choice([-1.0, 1.0], (len(data), 1)))
    flipped = [data.crew.do(np.multiply, *pair) for pair in zip(residual.parts, signs, strict=True)]
    step = here.solve(replace(residual, parts=flipped), 0.01, (steps, steps))
    errors = np.maximum(turns(layer, *step), here.least_turns(layer, residual.misfit))
    return np.minimum(errors, 2**0.5)


def _by_conjugate_gradients(
    data: Data,
    layer: Layer,
    goal: float,
    rng: np.random.Generator,
    keep: Callable[[Layer], None],
    stalled: float = _STALLED,
) -> Refined:
    (size, m, length), p = layer.inner.shape, layer.outer.shape[1]
    flops = step_flops(len(data), m, size, length, p)
    # Small problems are often badly conditioned, and can afford the steps that this takes.
    sure = int(np.clip(_ROUND_FLOPS / flops, WINDOW, _MANY_STEPS))
    # Large ones save a third of the steps by whitened outputs. Those amplify noise, so if the
    # misfit stalls above the goal, the last rounds take the outputs as they are.
    whitened = dear = sure <= _FEW_STEPS
    residual, here, drift = data.residual(layer), None, 0.0
    # Rough neurons may turn out to be twins.
    size_of_y, near = (
        data.deviation(),
        np.unique(np.nonzero(twins(layer, 3 * TWIN_ANGLE) if dear else [])),
    )

    def so_far(step: tuple[Array, Array]) -> None:
        if turns(layer, *step).max() < _SAFE_TURN:
            keep(moved(layer, _trusted(layer, step), 1))

    for number in range(_ROUNDS):
        if here is None or drift > _DRIFT:
            del here
            metric = whitening(layer.outer) if whitened else None
            here, drift = Linearisation(data, layer, metric), 0.0
        misfit = residual.misfit
        if misfit <= goal:
            break
        gain = np.clip(max(0.5 * goal / misfit, 3 * misfit / size_of_y), 1e-4, 0.1)
        # The first rounds are limited by the linearisation, and later ones by a fresh start.
        steps = sure, int(np.clip(_FEW_STEPS << number, sure, _MANY_STEPS))
        step = _trusted(layer, here.solve(residual, gain, steps, so_far))
        for share in (1, 0.3, 0.1):
            del residual
            if (residual := data.residual(trial := moved(layer, step, share))).misfit < misfit:
                break
        else:
            residual = data.residual(layer)
            if not (drift or whitened):
                break
            drift, whitened = np.inf, False
            continue
        layer = trial
        alike = near[np.unique(np.nonzero(twins(layer[near])))]
        if 0 < len(alike) < _FEW_TWINS * m:
            apart = _with_twins_apart(data, layer, residual, alike, rng)
            if (left := data.residual(apart)).misfit < _TWINS_STALLED * residual.misfit:
                layer, residual, drift = apart, left, np.inf
            del left
        if sure < _MANY_STEPS:
            keep(layer)
        moves = np.linalg.norm(step[0], axis=(0, 2)) / np.linalg.norm(layer.inner, axis=(0, 2))
        fresh, drift = not drift, drift + share * float(moves.max())
        if residual.misfit > stalled * misfit:
            if (fresh or drift < 1e-4) and not whitened:
                break
            drift, whitened = np.inf, False
    assert here is not None
    errors = _errors(data, here, layer, residual, max(sure, _FEW_STEPS) // 12, rng)
    return Refined(replace(layer, affine=layer.affine + residual.affine), residual.misfit, errors)
