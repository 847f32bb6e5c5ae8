"""Levenberg–Marquardt on all the terms of a small layer, with its whole normal matrix.

The outer weights and the affine term enter linearly, and are projected out (Golub and Pereyra).
Unlike conjugate gradients it minds neither close neighbours nor few outputs.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import scipy.linalg

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._model.layer import Layer
from ridgedask._refinement.data import Refined, turns

# Flops of one round: about a second. And the most rounds, which cost no more than so many of those.
_AFFORDABLE, _ROUNDS, _DEAR_ROUNDS = 3e10, 100, 20
# As shares of the normal matrix's diagonal.
_LEAST_DAMPING, _FIRST_DAMPING, _MOST_DAMPING = 1e-14, 1e-8, 10.0
# A normal matrix serves for another step if the last one divided the misfit by this.
_FAST = 10.0
# Random neurons to choose from, with lengths between these, for inputs of unit variance.
_CANDIDATES, _LENGTHS = 400, (0.3, 4.0)
_STALLED, _PATIENCE, _DRAWS = 0.995, 3, 8


def _round_flops(n: int, layer: Layer) -> float:
    return layer.inner.size**2 * (n + layer.inner.size / 3)


def is_small(n: int, layer: Layer) -> bool:
    """For a fit to n values."""
    return _round_flops(n, layer) <= _AFFORDABLE


def is_dear(n: int, layer: Layer) -> bool:
    """Whether a round takes about as long as all that has led to it."""
    return _round_flops(n, layer) > _AFFORDABLE / 10


class _Projection:
    """The best outer weights and affine term for a layer's inner weights. And if the values are
    ``loose``, the best scale for each, with a mean of 1."""

    def __init__(self, x: Array, y: Array, layer: Layer, loose: bool = False) -> None:
        self.x, (hidden, self.slopes) = x, layer.with_slopes(x)
        columns = np.hstack([x, hidden])
        lengths = np.linalg.norm(columns, axis=0) + 1e-100
        self.basis, sizes, rows = scipy.linalg.svd(columns / lengths, False, lapack_driver="gesvd")
        kept = sizes > 1e-14 * sizes[0]
        self.basis, self.solver = self.basis[:, kept], (rows[kept].T / sizes[kept]).T / lengths
        self.y, self.of_scales = y, None
        if loose:  # the constant changes no minimum, and makes the normal matrix definite
            normal = (np.eye(len(y)) - self.basis @ self.basis.T) * (y @ y.T)
            self.of_scales = _factor(normal + np.trace(normal) / len(y) ** 2, 1e-16)
            self.scales = scipy.linalg.cho_solve(self.of_scales, np.ones(len(y)))
            y = y * (self.scales / self.scales.mean())[:, None]
        self.residual = self.without_linear(y)
        affine, outer = np.vsplit(self.linear(y), [x.shape[1]])
        self.layer, self.misfit = replace(layer, outer=outer, affine=affine), rms(self.residual)

    def linear(self, table: Array) -> Array:
        return self.solver.T @ (self.basis.T @ table)

    def without_linear(self, table: Array) -> Array:
        return table - self.basis @ (self.basis.T @ table)

    @property
    def outer(self) -> Array:
        """(K·m, p) for each row of the inner weights."""
        return np.tile(self.layer.outer, (len(self.layer.inner), 1))

    def normal_matrix(self) -> Array:
        n, length = self.x.shape
        moves = self.without_linear((self.slopes[:, :, None] * self.x[:, None]).reshape(n, -1))
        normal = (moves.T @ moves).reshape(len(self.outer), length, -1, length)
        normal *= (self.outer @ self.outer.T)[:, None, :, None]
        # A gate's or a ReLU's scale is free. Unless it is held, rounding asks for any amount of it.
        free = np.flatnonzero(
            np.repeat([self.layer.curves.degree, 1], len(self.layer))[: len(normal)]
        )
        rows, own = unit_rows(self.layer.inner.reshape(-1, length)[free]), normal[free, :, free]
        normal[free, :, free] += np.einsum("mii,mj,mk->mjk", own / length, rows, rows)
        flat = normal.reshape(moves.shape[1], -1)
        if self.of_scales is not None:
            shared = moves * np.repeat(self.y @ self.outer.T, length, axis=1)
            taken = scipy.linalg.cho_solve(self.of_scales, shared, check_finite=False)
            taken -= np.outer(self.scales, taken.sum(axis=0) / self.scales.sum())
            flat -= shared.T @ taken
        return flat

    def step(self, factor: tuple[Array, bool], residual: Array) -> Array:
        pull = (residual @ self.outer.T * self.slopes).T @ self.x
        step = scipy.linalg.cho_solve(factor, pull.ravel(), check_finite=False)
        return step.reshape(self.layer.inner.shape)

    def errors(self, rng: np.random.Generator, normal: Array) -> Array:
        """(m,) the RMS turns that fresh noise of the residual's size would ask for."""
        factor, layer = _factor(normal, _LEAST_DAMPING), self.layer
        used = (layer.inner.size + layer.outer.size + layer.affine.size) / self.residual.size
        sizes = np.maximum(rms(self.residual, axis=1), self.misfit) / max(1 - used, 0.1) ** 0.5
        angles = []
        for _ in range(_DRAWS):
            noise = sizes[:, None] * rng.standard_normal(self.residual.shape)
            step = self.step(factor, self.without_linear(noise))
            change = (self.x @ step.reshape(-1, step.shape[2]).T * self.slopes) @ self.outer
            angles.append(turns(layer, step, self.linear(noise - change)[self.x.shape[1] :]))
        return rms(np.array(angles), axis=0)


def _factor(normal: Array, damping: float) -> tuple[Array, bool]:
    """Where rounding has left the matrix indefinite, the damping grows until it is not."""
    diagonal = np.abs(np.diagonal(normal)) + 1e-20 * np.diagonal(normal).max() + 1e-300
    while True:
        damped = normal.copy()
        np.einsum("ii->i", damped)[:] += damping * diagonal
        with suppress(np.linalg.LinAlgError):
            return scipy.linalg.cho_factor(damped.T, overwrite_a=True, check_finite=False)
        damping *= 30


def refine_small(
    x: Array,
    y: Array,
    layer: Layer,
    rng: np.random.Generator,
    loose: bool = False,
    noise: float = 0,
) -> Refined:
    """Until the misfit stops falling or, where rounds are dear, is below the ``noise``."""
    here, damping, idle, factor = _Projection(x, y, layer, loose), _FIRST_DAMPING, 0, None
    size = float(rms(y))

    def moved(factor: tuple[Array, bool]) -> _Projection:
        step = here.step(factor, here.residual)
        # No neuron moves by more than half of its own size: it might never come back.
        shares = np.linalg.norm(step, axis=(0, 2)) / np.linalg.norm(here.layer.inner, axis=(0, 2))
        inner = here.layer.inner + step / np.maximum(1, 2 * shares)[:, None]
        return _Projection(x, y, replace(here.layer, inner=inner), loose)

    for _ in range(min(_ROUNDS, int(_DEAR_ROUNDS * _AFFORDABLE / _round_flops(len(x), layer)))):
        if here.misfit <= 4 * np.finfo(float).eps * size or idle == _PATIENCE:
            break
        if factor is None or (trial := moved(factor)).misfit > here.misfit / 2:
            # Near an exact fit the damping must fade too, or close neighbours stall.
            first = max(min(_FIRST_DAMPING, (100 * here.misfit / size) ** 2), _LEAST_DAMPING)
            normal, damping = here.normal_matrix(), damping if first == _FIRST_DAMPING else first
            while (trial := moved(fresh := _factor(normal, damping))).misfit >= here.misfit:
                if damping > _MOST_DAMPING or trial.misfit < (1 + 1e-4) * here.misfit:
                    return Refined(here.layer, float(here.misfit), here.errors(rng, normal))
                damping = max(30 * damping, first)
            damping, factor = max(damping / 100, _LEAST_DAMPING), fresh
            if is_dear(len(x), layer) and trial.misfit < noise:  # one more such step will do
                here = trial
                here = min(here, moved(fresh), key=lambda end: end.misfit)
                return Refined(here.layer, float(here.misfit), here.errors(rng, normal))
        idle = idle + 1 if trial.misfit > _STALLED * here.misfit else 0
        here, factor = trial, factor if _FAST * trial.misfit < here.misfit else None
    return Refined(here.layer, float(here.misfit), here.errors(rng, here.normal_matrix()))


def with_best_neuron(x: Array, y: Array, layer: Layer, rng: np.random.Generator) -> Layer:
    """One more: that of some random ones which explains the most of what the others leave."""
    here, rows = _Projection(x, y, layer), rng.standard_normal((_CANDIDATES, x.shape[1]))
    rows = unit_rows(rows) * np.geomspace(*_LENGTHS, _CANDIDATES)[:, None]
    new = unit_rows(here.without_linear(layer.curves(x @ rows.T)).T + 1e-100)
    best = np.linalg.norm(new @ here.residual, axis=1).argmax()
    return layer.joined(Layer.of(rows[None, [best]], np.zeros((1, y.shape[1])), layer.curves))
