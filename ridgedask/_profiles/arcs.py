"""Recognise an activation from a neuron's derivatives at scattered points, and find its arc.

A neuron is φ(y) = γ σ(α·y + β), or with a gate σ(α·y + β)(υ·y + κ), where y are the coordinates
of a point in its line or plane. The derivatives are known up to a constant. Only α and β enter
nonlinearly: a grid gives their starts, and Levenberg–Marquardt steps all neurons at once.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._model.activations import ACTIVATIONS

# The logistic function is tanh in other units, and a leaky ReLU is a ReLU beside a linear term.
SMOOTH = ("gelu", "gelu_tanh", "silu", "softplus", "tanh")
_SAMPLES = 96  # of each neuron, spread evenly over its range
# Starts, with y in deviations: from an arc that is all but a parabola to nearly a kink.
_SCALES, _CENTRES = np.geomspace(0.15, 20, 7), np.linspace(-3, 3, 9)
_STEPS, _DIFFERENCE = 25, 1e-6
# A fit that is this much worse than the median may be a local minimum, and gets other starts:
# itself, made blunter and sharper by the second figure, and the grid's next best.
_STUCK, _RESCALED = 30.0, 2.5
# Its last starts are for a blunt neuron that bends beyond the samples, and shows only a tail.
_TAIL_SCALES, _TAIL_SHIFTS = np.geomspace(0.2, 2, 9), np.arange(1, 7, 0.25)


@dataclass(frozen=True)
class Samples:
    """They only start a refinement, so float32 can hold them. A selection is in float64."""

    y: Array  # (m, n, K), of unit variance; K is 2 with a gate and else 1
    observed: Array  # (m, n, K) the gradient of φ, or if K = 1 its derivative of this order
    order: int = 1

    def __getitem__(self, neurons: Array | slice) -> Self:
        y, observed = (np.asarray(table[neurons], float) for table in (self.y, self.observed))
        return type(self)(y, observed, self.order)

    def thinned(self) -> Self:
        """Half are evenly spread over the range, which keeps the few where a rare neuron fires."""
        m, n, size = self.y.shape
        if n <= 2 * _SAMPLES:
            return self
        if size > 1:
            return type(self)(
                self.y[:, : 2 * _SAMPLES], self.observed[:, : 2 * _SAMPLES], self.order
            )
        t, picks = self.y[:, :, 0], np.empty((m, _SAMPLES), int)
        for row, order, chosen in zip(t, t.argsort(axis=1), picks, strict=True):
            even = np.searchsorted(row[order], np.linspace(row.min(), row.max(), _SAMPLES // 2))
            ranks = np.linspace(0, n - 1, _SAMPLES // 2).astype(int)
            chosen[:] = order[np.append(even.clip(0, n - 1), ranks)]
        tables = (np.take_along_axis(a, picks[..., None], 1) for a in (self.y, self.observed))
        return type(self)(*tables, self.order)  # type: ignore[call-arg, arg-type]


@dataclass(frozen=True)
class Fit:
    inner: Array  # (m, K + 1): α, β
    linear: Array  # (m, 1) γ, or (m, 3) υ, κ
    misfit: Array  # (m,) as a share of the derivative's variation


def _project(name: str, samples: Samples, inner: Array) -> tuple[Array, Array]:
    """The best linear unknowns for these α and β, and the residuals (m, n·K)."""
    (g, slope), y, alpha = ACTIVATIONS[name], samples.y, inner[:, None, :-1]
    u = np.vecdot(y, alpha) + inner[:, -1:]
    if samples.order == 2:
        columns = ((slope(u + 1e-4) - slope(u - 1e-4)) / 2e-4 * alpha[..., 0] ** 2)[
            :, None, :, None
        ]
    elif y.shape[2] == 1:
        columns = (slope(u)[..., None] * alpha)[:, None]
    else:
        along, heights = slope(u)[..., None] * alpha, g(u)
        columns = np.stack([along * y[..., :1], along * y[..., 1:], along], axis=1)
        columns[:, 0, :, 0] += heights
        columns[:, 1, :, 1] += heights
    observed = samples.observed
    if samples.order == 1:
        columns -= columns.mean(axis=2, keepdims=True)
        observed = observed - observed.mean(axis=1, keepdims=True)
    columns, observed = columns.reshape(*columns.shape[:2], -1), observed.reshape(len(y), -1, 1)
    gram = columns @ columns.mT
    gram += (1e-14 * np.einsum("mii->m", gram) + 1e-60)[:, None, None] * np.eye(gram.shape[1])
    linear = np.linalg.solve(gram, columns @ observed)
    return linear[..., 0], (observed - columns.mT @ linear)[..., 0]


def _gate_axes(samples: Samples) -> list[Array]:
    """Four guesses (m, 2) of α. The mean Hessian is about α⊗υ + υ⊗α, whose factors these are."""
    y, observed = (a - a.mean(axis=1, keepdims=True) for a in (samples.y, samples.observed))
    hessian = np.linalg.solve(y.mT @ y, y.mT @ observed)
    values, vectors = np.linalg.eigh(hessian + hessian.mT)
    roots = vectors * np.sqrt(np.abs(values))[:, None] + 1e-100
    return [sign * unit_rows(roots @ [1, side]) for sign in (1, -1) for side in (1, -1)]


def _kinks(samples: Samples) -> Array:
    """(m, 2) α and β of the step that best splits each neuron's slopes."""
    order = samples.y[:, :, 0].argsort(axis=1)
    t, slopes = (np.take_along_axis(a[:, :, 0], order, 1) for a in (samples.y, samples.observed))
    below = np.arange(1, t.shape[1])
    sums = np.cumsum(slopes - slopes.mean(axis=1, keepdims=True), axis=1)[:, :-1]
    best, rows = np.argmax(sums**2 / (below * below[::-1]), axis=1), np.arange(len(t))
    return np.column_stack([np.ones(len(t)), -(t[rows, best] + t[rows, best + 1]) / 2])


def _starts(name: str, few: Samples) -> Array:
    """(choices, m, K + 1), best first: the grid's best for each of a gate's axes, or each scale."""
    m, _, size = few.y.shape
    if size == 1:
        grids = [[(np.ones((m, 1)), s, c) for c in _CENTRES] for s in _SCALES]
    else:
        grids = [
            [(a, s, c) for s in _SCALES[1::2] for c in _CENTRES[2:-2:2]] for a in _gate_axes(few)
        ]
    starts = np.array([[s * np.column_stack([a, np.full(m, -c)]) for a, s, c in g] for g in grids])
    return _ranked(name, few, starts)


def _tail_starts(name: str, few: Samples) -> Array:
    shifts = np.append(-_TAIL_SHIFTS, _TAIL_SHIFTS)
    grids = np.array([[(scale, shift) for shift in shifts] for scale in _TAIL_SCALES])
    return _ranked(name, few, np.repeat(grids[:, :, None], len(few.y), axis=2))


def _ranked(name: str, few: Samples, starts: Array) -> Array:
    """(grids, starts, m, K + 1) -> (grids, m, K + 1), each grid's best, best first."""
    misfits = np.array([[rms(_project(name, few, x)[1], axis=1) for x in grid] for grid in starts])
    own, choices = np.arange(len(few.y)), misfits.min(axis=1).argsort(axis=0)
    return starts[choices, misfits.argmin(axis=1)[choices, own], own]


def _descend(name: str, few: Samples, inner: Array) -> Array:
    residual, damping = _project(name, few, inner)[1], np.full(len(inner), 1e-3)
    inner, active = inner.copy(), np.arange(len(inner))
    for _ in range(_STEPS):
        if not active.size:
            break
        here, part, errors = inner[active], few[active], residual[active]
        size = np.linalg.norm(here, axis=1, keepdims=True)
        moved = [
            _project(name, part, here + _DIFFERENCE * size * e)[1] for e in np.eye(here.shape[1])
        ]
        jacobian = (np.stack(moved, axis=1) - errors[:, None]) / _DIFFERENCE
        gram = jacobian @ jacobian.mT
        ridge = damping[active] * np.einsum("mii->m", gram) + 1e-60
        gram += ridge[:, None, None] * np.eye(here.shape[1])
        step = -np.linalg.solve(gram, jacobian @ errors[..., None])[..., 0]
        length = np.linalg.norm(step, axis=1, keepdims=True)
        trial = here + size * step / np.maximum(1, 2 * length)
        new = _project(name, part, trial)[1]
        better = rms(new, axis=1) < rms(errors, axis=1)
        inner[active[better]], residual[active[better]] = trial[better], new[better]
        damping[active] *= np.where(better, 0.03, 10)
        active = active[length[:, 0] > 1e-6]
    return inner


def _misfit(name: str, few: Samples, inner: Array) -> Array:
    spread = rms(few.observed - few.observed.mean(axis=1, keepdims=True), axis=(1, 2))
    return rms(_project(name, few, inner)[1], axis=1) / np.maximum(spread, 1e-300)


def _smooth_arcs(name: str, few: Samples) -> Array:
    first, *others = _starts(name, few)
    inner = _descend(name, few, first)
    misfit = _misfit(name, few, inner)

    def retry(stuck: Array, start: Array) -> None:
        trial = _descend(name, few[stuck], start)
        better = (new := _misfit(name, few[stuck], trial)) < misfit[stuck]
        inner[stuck[better]], misfit[stuck[better]] = trial[better], new[better]

    for start in (inner / _RESCALED, inner * _RESCALED, *others[:3]):
        if (stuck := np.flatnonzero(misfit > _STUCK * np.median(misfit))).size:
            retry(stuck, start[stuck])
    stuck = np.flatnonzero(misfit > _STUCK * np.quantile(misfit, 0.25))
    if stuck.size and few.y.shape[2] == 1:
        for start in _tail_starts(name, few[stuck])[:4]:
            retry(stuck, start)
    return inner


def fit_neurons(name: str, samples: Samples) -> Fit:
    few = samples.thinned()
    if name != "relu":
        inner = _smooth_arcs(name, few)
    elif samples.y.shape[2] == 1:
        inner = _kinks(samples)
    else:  # a step has no slope to descend along, but a softplus sharpens into it
        inner = _smooth_arcs("softplus", few)
        inner /= np.linalg.norm(inner[:, :-1], axis=1, keepdims=True)
    return Fit(inner, _project(name, few, inner)[0], _misfit(name, few, inner))
