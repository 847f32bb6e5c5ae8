"""Gauss–Newton on all the terms of a layer at once, from values of f, without its Jacobian matrix.

The model is Y = H(X) W + an affine part. Both W and that part enter linearly, and are projected
out (Golub and Pereyra). Conjugate gradients solve for the inner weights, in float32: the residual
is in float64, so every round gains the same few digits. The preconditioner is what the normal
matrix would be if slopes and points were independent, ((WWᵀ)∘(GᵀG)) ⊗ I, but for the few moves of
each neuron within its own line or plane, which get their own small blocks.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.linalg

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows

# Maps arguments (n, m) to the profiles' values, or with nu = 1 to their slopes.
Curves = Callable[[Array, int], Array]

_PASS_ENTRIES = 2**20  # of the tables that are held in float64
_PAIRED = 500  # moves toward a like neuron that the preconditioner treats exactly
# The scale of a ReLU or a gate is free. This share of a move's size keeps rounding off it.
_FLOOR = 1e-5
# Conjugate gradients take no more than so many steps in a round, or else this many flops.
_FEW_STEPS, _MANY_STEPS, _ROUND_FLOPS = 24, 400, 2e10
_FAINT = 0.01  # of the mean eigenvalue: fainter directions of the outputs get no further weight


@dataclass(frozen=True)
class Layer:
    """Neuron i is curveᵢ(inner[0, i]·x), times inner[1, i]·x if gated. The last entry of x is 1."""

    inner: Array  # (K, m, d + 1)
    outer: Array  # (m, p)
    curves: Curves

    def passes(self, x: Array) -> Iterator[slice]:
        height = max(64, _PASS_ENTRIES // len(self.outer))
        return (slice(top, top + height) for top in range(0, len(x), height))

    def hidden(self, x: Array) -> Array:
        values = self.curves(x @ self.inner[0].T, 0)
        return values if len(self.inner) == 1 else values * (x @ self.inner[1].T)

    def slopes(self, x: Array) -> Array:
        """(n, K, m) of the neurons, by each of their arguments."""
        t = x @ self.inner[0].T
        if len(self.inner) == 1:
            return self.curves(t, 1)[:, None]
        return np.stack([self.curves(t, 1) * (x @ self.inner[1].T), self.curves(t, 0)], axis=1)

    def predict(self, x: Array) -> Array:
        values = np.empty((len(x), self.outer.shape[1]))
        for rows in self.passes(x):
            values[rows] = self.hidden(x[rows]) @ self.outer
        return values


@dataclass(frozen=True)
class Data:
    x: Array  # (n, d + 1), with entries of about unit variance
    y: Array  # (n, p)
    solver: Array  # (d + 1, d + 1) the inverse of xᵀx

    @classmethod
    def of(cls, x: Array, y: Array) -> Self:
        return cls(x, y, np.linalg.inv(x.T @ x))

    def affine(self, values: Array) -> Array:
        return self.solver @ (self.x.T @ values)

    def residual(self, layer: Layer) -> Array:
        values = layer.predict(self.x)
        return self.without_affine(np.subtract(self.y, values, out=values), layer)

    def without_affine(self, table: Array, layer: Layer) -> Array:
        """In place."""
        part = self.affine(table)
        for rows in layer.passes(self.x):
            table[rows] -= self.x[rows] @ part
        return table


def _rms(table: Array) -> float:
    """Without a copy of the table."""
    return float(np.linalg.norm(table.ravel())) / table.size**0.5


def _inverse(gram: Array, jitter: float) -> Array:
    """Of a Gram matrix that may be singular, and in its place."""
    scale = np.sqrt(np.maximum(np.diag(gram), 1e-30 * np.diag(gram).max() + 1e-300))
    gram /= scale[:, None]
    gram /= scale
    while True:
        gram[np.diag_indices(len(gram))] = 1 + jitter
        factor, failed = scipy.linalg.lapack.dpotrf(gram.T)
        if not failed:
            break
        jitter *= 100
    triangle = scipy.linalg.lapack.dpotri(factor, overwrite_c=True)[0]
    inverse = np.add(triangle, triangle.T, out=gram)
    inverse[np.diag_indices(len(gram))] /= 2
    inverse /= scale[:, None]
    inverse /= scale
    return inverse


def _cosines(gram: Array) -> Array:
    """Their sizes, and zero on the diagonal."""
    lengths = np.sqrt(np.diag(gram)) + 1e-18
    cosines = np.abs(gram) / lengths / lengths[:, None]
    np.fill_diagonal(cosines, 0)
    return cosines


def _evening(outer: Array) -> Array:
    """(p, p) takes the outputs to where the outer weights point evenly in all directions."""
    rows = unit_rows(outer + 1e-100)
    values, vectors = np.linalg.eigh(rows.T @ rows)
    return vectors / np.sqrt(np.maximum(values / values.mean(), _FAINT))


class Linearisation:
    """The least-squares problem near a layer. It serves for as long as the layer moves little.
    Its residuals are measured after they are multiplied by ``metric``."""

    def __init__(self, data: Data, layer: Layer, metric: Array) -> None:
        (n, _), (size, m, _) = data.x.shape, layer.inner.shape
        self.metric, layer = metric, replace(layer, outer=layer.outer @ metric)
        self.x, self.outer = data.x.astype("f4"), layer.outer.astype("f4")
        self.solver = data.solver.astype("f4")
        # H less its affine part, and the slopes less their means, which only move that part.
        self.hidden, slopes = np.empty((n, m), "f4"), np.empty((n, size, m), "f4")
        single = replace(layer, inner=layer.inner.astype("f4"))
        for rows in layer.passes(data.x):
            self.hidden[rows], slopes[rows] = (
                single.hidden(self.x[rows]),
                single.slopes(self.x[rows]),
            )
        slopes -= slopes.mean(axis=0, dtype=float).astype("f4")
        self.slopes = slopes.reshape(n, size * m)
        self._remove_affine(self.hidden)
        gram = np.zeros((m, m))
        for rows in layer.passes(data.x):
            part = self.hidden[rows].astype(float)
            gram += part.T @ part
        self.regression = _inverse(gram, 1e-12)
        overlaps, slopes = (
            np.tile(self.outer @ self.outer.T, (size, size)),
            self.slopes.T @ self.slopes,
        )
        likeness = _cosines(overlaps[:m, :m]) * (_cosines(slopes[:m, :m]) + 0.15)
        gram = np.multiply(overlaps, slopes, dtype=float)
        del overlaps, slopes
        self.across = _inverse(gram, 1e-5).astype("f4")
        del gram
        self._own_moves(layer)
        self._paired_moves(likeness)

    def _remove_affine(self, table: Array) -> None:
        part = self.solver @ (self.x.T @ table)
        for rows in self._passes():
            table[rows] -= self.x[rows] @ part

    def _own_moves(self, layer: Layer) -> None:
        """For each neuron, a basis of its plane and bias, and the inverse normal matrix there."""
        size, m, length = layer.inner.shape
        self.own = np.zeros((m, size + 1, length), "f4")
        self.own[:, :size, :-1] = np.linalg.qr(layer.inner[:, :, :-1].transpose(1, 2, 0))[0].mT
        self.own[:, size, -1] = 1
        self.within = np.empty((m, size * (size + 1), size * (size + 1)), "f4")
        group, n = max(1, _PASS_ENTRIES // len(self.x)), len(self.x)
        for start in range(0, m, group):
            some = slice(start, start + group)
            y = (self.own[some].reshape(-1, length) @ self.x.T).reshape(-1, size + 1, n)
            slopes = np.ascontiguousarray(self.slopes.reshape(n, size, m)[:, :, some].T)
            moves = (slopes[:, :, None] * y[:, None]).reshape(len(y), -1, n)
            columns = np.concatenate([moves, y, self.hidden[:, some].T[:, None]], axis=1)
            gram, k = (columns @ columns.mT).astype(float), moves.shape[1]
            gram += np.eye(gram.shape[1]) * (1e-7 * gram + 1e-30)
            left = gram[:, :k, :k] - gram[:, :k, k:] @ np.linalg.solve(
                gram[:, k:, k:], gram[:, k:, :k]
            )
            left += _FLOOR * np.einsum("mii->m", gram[:, :k, :k])[:, None, None] * np.eye(k)
            weights = np.sum(layer.outer[some] ** 2, axis=1) + 1e-30
            self.within[some] = np.linalg.inv(left * weights[:, None, None]).clip(-1e30, 1e30)

    def _paired_moves(self, likeness: Array) -> None:
        """Neurons with nearly the same outer weights can turn toward each other at little cost,
        which slopes and points that were independent would not allow. For the likest pairs, those
        moves and their own get their exact normal matrix."""
        (m, n_own, length), size = self.own.shape, self.own.shape[1] - 1
        count = min(m * (m - 1), _PAIRED // size)
        i, j = np.divmod(np.argpartition(-likeness.ravel(), count)[:count], m)
        alike = np.argsort(-likeness.max(axis=1))[: _PAIRED // 3 // size]
        toward = self.own[j, :size] - self.own[j, :size] @ self.own[i].mT @ self.own[i]
        moves = np.vstack([toward.reshape(-1, length), self.own[alike].reshape(-1, length)])
        neurons = np.tile(np.append(np.repeat(i, size), np.repeat(alike, n_own)), size)
        self.movers = neurons + m * np.repeat(np.arange(size), len(moves))
        self.moves, self.within[alike] = np.tile(moves, (size, 1)), 0
        table = (self.x @ self.moves.T) * self.slopes[:, self.movers]
        sizes = np.vecdot(table.T, table.T).astype(float)
        table -= self.x @ (self.solver @ (self.x.T @ table))
        taken = (self.hidden.T @ table).astype(float)
        gram = table.T @ table - taken.T @ self.regression @ taken + np.diag(_FLOOR * sizes)
        self.paired = (
            _inverse(gram * (self.outer[neurons] @ self.outer[neurons].T), 1e-5)
            .clip(-1e30, 1e30)
            .astype("f4")
        )

    def _change(self, step: Array) -> Array:
        """(K·m, d + 1) -> (n, p), without its affine part."""
        change, m = np.empty((len(self.x), self.outer.shape[1]), "f4"), len(self.outer)
        for rows in self._passes():
            moved = self.x[rows] @ step.T
            moved *= self.slopes[rows]
            change[rows] = (moved if len(step) == m else moved[:, :m] + moved[:, m:]) @ self.outer
        self._remove_affine(change)
        return change

    def _passes(self) -> Iterator[slice]:
        height = max(256, 2 * _PASS_ENTRIES // self.slopes.shape[1])
        return (slice(top, top + height) for top in range(0, len(self.x), height))

    def _outer_step(self, residual: Array) -> Array:
        return self.regression @ (self.hidden.T @ residual)

    def _gradient(self, residual: Array) -> Array:
        """(n, p) -> (K·m, d + 1), after the outer weights have taken what they can."""
        m, outer_step = len(self.outer), self._outer_step(residual).astype("f4")
        total = np.zeros((self.slopes.shape[1], self.x.shape[1]), "f4")
        for rows in self._passes():
            back = (residual[rows] - self.hidden[rows] @ outer_step) @ self.outer.T
            back = back[:, None] * self.slopes[rows].reshape(len(back), -1, m)
            total += back.reshape(len(back), -1).T @ self.x[rows]
        return total

    def _precondition(self, gradient: Array) -> Array:
        def split(table: Array) -> tuple[Array, Array]:
            table = table.reshape(-1, len(self.own), table.shape[-1]).transpose(1, 0, 2)
            parts = table @ self.own.mT
            return parts, table - parts @ self.own

        def flat(table: Array) -> Array:
            return table.transpose(1, 0, 2).reshape(gradient.shape)

        parts, rest = split(gradient)
        parts = (self.within @ parts.reshape(len(parts), -1, 1)).reshape(parts.shape)
        step = flat(split(self.across @ flat(rest))[1] + parts @ self.own)
        amounts = self.paired @ np.vecdot(gradient[self.movers], self.moves)
        np.add.at(step, self.movers, amounts[:, None] * self.moves)
        return step

    def solve(self, residual: Array, gain: float, max_steps: int) -> tuple[Array, Array]:
        """The steps of the inner and of the outer weights that explain most of ``residual``.
        Ends when what is left to explain has fallen by the factor ``gain``."""
        unit = _rms(residual) or 1.0
        target = np.empty(residual.shape, "f4")
        for rows in self._passes():
            target[rows] = residual[rows] @ (self.metric / unit)
        left = self._gradient(target)
        step, direction = np.zeros_like(left), self._precondition(left)
        energy = first = float(np.vdot(left, direction))
        for _ in range(max_steps):
            if not energy > gain**2 * first:
                break
            change = self._change(direction)
            image = self._gradient(change)
            if not (curvature := float(np.vdot(direction, image))) > 0:
                break
            step += energy / curvature * direction
            left -= energy / curvature * image
            change *= energy / curvature
            target -= change
            del change
            preconditioned = self._precondition(left)
            before, energy = energy, float(np.vdot(left, preconditioned))
            direction = preconditioned + energy / before * direction
        inner = step.astype(float).reshape(-1, len(self.outer), step.shape[1])
        return unit * inner, unit * self._outer_step(target) @ np.linalg.inv(self.metric)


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
    n, (size, m, length), p = len(data.x), layer.inner.shape, data.y.shape[1]
    flops = 4.0 * n * m * (size * length + 2 * p)
    # Small problems are often badly conditioned, and can afford the steps that this takes.
    max_steps, max_rounds = int(np.clip(_ROUND_FLOPS / flops, _FEW_STEPS, _MANY_STEPS)), 30
    # Large ones save a third of the steps by even outputs. Those amplify noise, so if the misfit
    # stalls above the goal, the last rounds take the outputs as they are.
    even = max_steps == _FEW_STEPS
    residual, here, drift = data.residual(layer), None, 0.0
    size_of_y = float(rms(data.y - data.y.mean(axis=0)))
    for _ in range(max_rounds):
        if here is None or drift > 0.003:
            del here
            metric = _evening(layer.outer) if even else np.eye(p)
            here, drift = Linearisation(data, layer, metric), 0.0
        misfit = _rms(residual)
        if misfit <= goal:
            break
        gain = np.clip(max(0.5 * goal / misfit, 3 * misfit / size_of_y), 1e-4, 0.1)
        step = _without_scaling(layer, here.solve(residual, gain, max_steps))
        for share in (1, 0.3, 0.1):
            del residual
            trial = moved(layer, step, share)
            if _rms(residual := data.residual(trial)) < misfit:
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
        if _rms(residual) > 0.9 * misfit:
            if (fresh or drift < 1e-4) and not even:
                break
            drift, even = np.inf, False
    assert here is not None
    # A wild bootstrap: the step that the residual would ask for if its signs were random.
    misfit = _rms(residual)
    residual *= rng.choice([-1.0, 1.0], (n, 1))
    step = here.solve(data.without_affine(residual, layer), 0.01, max_steps // 12)
    return Refined(layer, misfit, turns(layer, step))
