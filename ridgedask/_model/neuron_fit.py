"""Fit each ridge by one neuron of a given activation, from samples of its values or derivatives.

A neuron is φ(y) = γ σ(α·y + β), or with a gate σ(α·y + β)(υ·y + κ), where y are the coordinates of
a point in its line or plane. Only α and β enter nonlinearly, and the rest is projected out (Golub
and Pereyra). A dictionary of arcs gives starts, and Levenberg–Marquardt steps all neurons at once.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from scipy.integrate import cumulative_trapezoid

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._model.activations import ACTIVATIONS, Activation

_SAMPLES = 96  # of each neuron, spread evenly over its range
_NODES = np.linspace(-1, 1, 49)  # of the dictionary
# Its arcs go from all but a parabola to a bend as narrow as the spacing of the nodes. Activations
# bend within the first distance of 0, and their shape changes little over the second.
_SCALES, _BEND, _SHIFT_STEP = np.geomspace(0.03, 60, 30), 6.0, 0.25
# Short arcs from different parts of an activation look alike, so each part gives its own start.
_BANDS = np.array([-4.5, -3.2, -2.4, -1.7, -1.0, -0.4, 0.4, 1.0, 1.7, 2.4, 3.2, 4.5])
_ANGLES = np.pi * np.arange(12) / 12  # at which α is tried in a gated neuron's plane
# An arc that bends less than this, against the activation's size, would need so large a gain that
# rounding spoils the layer's values.
_FLATTEST = 1e-7
_STEPS, _DIFFERENCE = 40, 1e-6
# A start is given up when, after so many steps, a rival fits that many times better; and when a
# step promises less than the last share of the squared residual.
_TRIAL_STEPS, _HOPELESS, _STALLED = 4, 30.0, 1e-4
# The first few neurons get all the starts. Any other gets them if its first fit is this much worse
# than the best quarter of theirs, and so may be a local minimum.
_FEW, _STARTS, _STUCK = 16, 6, 5.0
_BLUNT, _AS_WELL = 0.3, 1.05  # a start's scale, and the ratio of misfits that is a tie


@dataclass(frozen=True)
class Samples:
    y: Array  # (m, n, K), of about unit variance; K is 2 with a gate and else 1
    observed: Array  # (m, n, K) the gradient of φ, or if K = 1 its derivative of this order
    order: int = 1
    free: int = 1  # terms of a polynomial that may have been added to what is observed

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, neurons: Array | slice) -> Self:
        return replace(self, y=self.y[neurons], observed=self.observed[neurons])

    def thinned(self) -> Self:
        """Half are evenly spread over the range, which keeps the few where a rare neuron fires."""
        m, n, size = self.y.shape
        if n <= 2 * _SAMPLES:
            return self
        t, picks = self.y[:, :, 0], np.tile(np.arange(size * _SAMPLES), (m, 1))
        if size == 1:
            ranks = np.linspace(0, n - 1, _SAMPLES // 2).astype(int)
            for row, order, chosen in zip(t, t.argsort(axis=1), picks, strict=True):
                even = np.linspace(row.min(), row.max(), _SAMPLES // 2)
                chosen[:] = order[
                    np.append(np.searchsorted(row[order], even).clip(0, n - 1), ranks)
                ]
        else:  # a gated neuron fires where its gradient is long
            longest = np.vecdot(self.observed, self.observed).argsort()
            picks[:, : _SAMPLES // 4] = longest[:, -_SAMPLES // 4 :]
        y, observed = (np.take_along_axis(a, picks[..., None], 1) for a in (self.y, self.observed))
        return replace(self, y=y, observed=observed)

    def averaged(self) -> Self:
        """Over neighbours on a line, for samples whose noise matters more than their detail."""
        _, n, size = self.y.shape
        if size > 1 or n < 2 * _SAMPLES:
            return self
        order = self.y.argsort(axis=1)
        starts = (n * (1 - np.cos(np.linspace(0, np.pi, _SAMPLES + 1)[:-1])) / 2).astype(int)
        starts = np.unique(starts // 3 * 3)  # shorter runs at the ends, where points are sparse
        sums = (
            np.add.reduceat(np.take_along_axis(a, order, 1), starts, 1)
            for a in (self.y, self.observed)
        )
        y, observed = (total / np.diff(starts, append=n)[:, None] for total in sums)
        return replace(self, y=y, observed=observed)

    @cached_property
    def _line(self) -> Array:
        t = self.y - self.y.mean(axis=1, keepdims=True)
        return t / np.linalg.norm(t, axis=1, keepdims=True)

    def without_free(self, table: Array) -> Array:
        """(m, ..., n, K) less its best polynomial."""
        if self.free:
            table = table - np.full((1, table.shape[-2]), 1 / table.shape[-2]) @ table
        if self.free == 2:
            t = np.expand_dims(self._line, tuple(range(1, table.ndim - 2)))
            table = table - t @ (t.mT @ table)
        return table


@dataclass(frozen=True)
class Fit:
    inner: Array  # (m, K + 1): α, β
    linear: Array  # (m, 1) γ, or (m, 3) υ, κ
    misfit: Array  # (m,) as a share of what is observed, beyond the free polynomial


def _project(g: Activation, samples: Samples, inner: Array) -> tuple[Array, Array]:
    """The best linear unknowns for these α and β, and the residuals (m, n·K)."""
    y, alpha = samples.y, inner[:, None, :-1]
    u = (y @ alpha.mT)[..., 0] + inner[:, -1:]
    if y.shape[2] == 1:
        columns = (g(u, samples.order)[..., None] * alpha**samples.order)[:, None]
    else:
        heights, slopes = g.derivatives(u, 2)
        along = slopes[..., None] * alpha
        columns = np.stack([along * y[..., :1], along * y[..., 1:], along], axis=1)
        columns[:, 0, :, 0] += heights
        columns[:, 1, :, 1] += heights
    columns[~np.isfinite(columns)] = 0
    flattest = _FLATTEST**2 * (np.einsum("mcnk,mcnk->m", columns, columns) + 1)
    columns = samples.without_free(columns).reshape(*columns.shape[:2], -1)
    gram, observed = columns @ columns.mT, samples.observed.reshape(len(y), -1, 1)
    trace = np.einsum("mii->m", gram)
    ridge = np.where(trace > flattest, 1e-14 * trace, 1e100)
    linear = np.linalg.solve(
        gram + ridge[:, None, None] * np.eye(gram.shape[1]), columns @ observed
    )
    return linear[..., 0], (observed - columns.mT @ linear)[..., 0]


@lru_cache(maxsize=32)
def _dictionary(g: Activation, free: int) -> list[tuple[Array, Array]]:
    """For each band (n, 2) scales and shifts, and their arcs less ``free`` terms, as unit rows."""
    steps = np.maximum(_SHIFT_STEP, _SCALES * (_NODES[1] - _NODES[0]) / 2)
    shifts = [np.arange(-s - _BEND, s + _BEND, h) for s, h in zip(_SCALES, steps, strict=True)]
    arcs = np.column_stack([np.repeat(_SCALES, list(map(len, shifts))), np.concatenate(shifts)])
    if g.symmetry is None or (g.symmetry.slope and free < 2):  # the way that it faces shows
        arcs = np.vstack([arcs, arcs * [-1, 1]])
    values = np.nan_to_num(g(arcs[:, :1] * _NODES + arcs[:, 1:]), posinf=0, neginf=0)
    basis = np.linalg.qr(np.vander(_NODES, free))[0]
    shapes = values - values @ basis @ basis.T
    lengths = np.linalg.norm(shapes, axis=1)
    usable = lengths > _FLATTEST * np.maximum(np.linalg.norm(values, axis=1), 1)
    bands = np.searchsorted(_BANDS, arcs[:, 1]) + (1 + len(_BANDS)) * (arcs[:, 0] < 0)
    groups = (usable & (bands == band) for band in np.unique(bands[usable]))
    return [(arcs[group], shapes[group] / lengths[group, None]) for group in groups]


def _nearest_arcs(g: Activation, t: Array, observed: Array, order: int, free: int) -> Array:
    """(bands, m, 2) α and β, best first, from samples (m, n) of a curve's derivative."""
    sorting = t.argsort(axis=1)
    t, values = (np.take_along_axis(table, sorting, 1) for table in (t, observed))
    for _ in range(order):
        values = cumulative_trapezoid(values, t, initial=0)
    middle, half = (t[:, -1] + t[:, 0]) / 2, (t[:, -1] - t[:, 0]) / 2 + 1e-100
    nodes = middle[:, None] + half[:, None] * _NODES
    curves = np.array([np.interp(*row) for row in zip(nodes, t, values, strict=True)])
    scores, found = [], []
    for arcs, shapes in _dictionary(g, order + free):
        matches = np.abs(curves @ shapes.T)
        scales, shifts = arcs[matches.argmax(axis=1)].T
        scores.append(matches.max(axis=1))
        found.append(np.column_stack([scales / half, shifts - scales * middle / half]))
    return np.take_along_axis(np.array(found), np.argsort(-np.array(scores), axis=0)[..., None], 0)


def _arcs_along(g: Activation, few: Samples, axes: Array) -> Array:
    """(bands, m, 3) gated starts with α along the unit ``axes`` (m, 2), best first. Across α, the
    gradient is a multiple of σ(α·y + β), and so a function of α·y alone."""
    t, across = (
        np.vecdot(few.y, axes[:, None]),
        np.vecdot(few.observed, axes[:, None, ::-1] * [-1, 1]),
    )
    arcs = _nearest_arcs(g, t, across, 0, 1)
    return np.concatenate([arcs[..., :1] * axes, arcs[..., 1:]], axis=2)


def _gated_starts(g: Activation, few: Samples) -> Array:
    """An arc says little of a blunt neuron, so every other start is a plain one."""
    axes = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES), 0 * _ANGLES])
    fitted = [_arcs_along(g, few, axis[None, :2])[0] for axis in axes]
    plain, ranked = np.repeat(np.vstack([axes, -axes])[:, None], len(few), axis=1), []
    for starts in (np.array(fitted), plain):
        misfits = [rms(_project(g, few, start)[1], axis=1) for start in starts]
        ranked.append(np.take_along_axis(starts, np.argsort(misfits, axis=0)[:3, :, None], 0))
    return np.stack(ranked, axis=1).reshape(-1, len(few), 3)


def _steps(samples: Samples) -> Array:
    """(m, 2) α and β of the step that best splits each neuron's slopes."""
    order = samples.y[:, :, 0].argsort(axis=1)
    t, slopes = (np.take_along_axis(a[:, :, 0], order, 1) for a in (samples.y, samples.observed))
    below = np.arange(1, t.shape[1])
    sums = np.cumsum(slopes - slopes.mean(axis=1, keepdims=True), axis=1)[:, :-1]
    best, rows = np.argmax(sums**2 / (below * below[::-1]), axis=1), np.arange(len(t))
    return np.column_stack([np.ones(len(t)), -(t[rows, best] + t[rows, best + 1]) / 2])


def _descend(
    g: Activation, few: Samples, starts: Array, steps: int, biased: bool = True
) -> tuple[Array, Array]:
    """From ``starts`` (r, m, K + 1): each neuron's best α and β, and the RMS of their residuals."""
    (rivals, m, size), inner = starts.shape, np.concatenate(starts)
    few, active = few[np.tile(np.arange(m), rivals)], np.arange(len(inner))
    axes = np.eye(size)[: size if biased else -1]
    residual, damping = _project(g, few, inner)[1], np.full(len(inner), 1e-4)
    for number in range(steps):
        here, part, errors = inner[active], few[active], residual[active]
        length = np.linalg.norm(here, axis=1, keepdims=True)
        moved = [_project(g, part, here + _DIFFERENCE * length * axis)[1] for axis in axes]
        jacobian = (np.stack(moved, axis=1) - errors[:, None]) / _DIFFERENCE
        gram, pull = jacobian @ jacobian.mT, jacobian @ errors[..., None]
        gram += (damping[active] * np.einsum("mii->m", gram) + 1e-200)[:, None, None] * np.eye(
            len(axes)
        )
        step = -np.linalg.solve(gram, pull)[..., 0]
        share = np.linalg.norm(step, axis=1)
        trial = here + length * (step @ axes) / np.maximum(1, 2 * share)[:, None]
        new, before = _project(g, part, trial)[1], np.vecdot(errors, errors)
        better = np.vecdot(new, new) < before
        inner[active[better]], residual[active[better]] = trial[better], new[better]
        going = (-np.vecdot(step, pull[..., 0]) > _STALLED * before) | (damping[active] > 1e-6)
        damping[active] = np.maximum(damping[active] * np.where(better, 0.01, 10), 1e-15)
        squares = np.vecdot(residual, residual).reshape(rivals, m)
        if number >= _TRIAL_STEPS:
            going &= squares.ravel()[active] <= _HOPELESS**2 * squares.min(axis=0)[active % m]
        if not (active := active[going & (share > 1e-9)]).size:
            break
    best = squares.argmin(axis=0) * m + np.arange(m)
    return inner[best], rms(residual[best], axis=1)


def _swapped(g: Activation, few: Samples, inner: Array) -> Array:
    """A blunt gated neuron is nearly the product of its two factors, in either order and sign.
    Its arc also looks like one in the activation's tail."""
    gates = _project(g, few, inner)[0]
    gates *= (rms(inner[:, :-1], axis=1) / (rms(gates[:, :-1], axis=1) + 1e-300))[:, None]
    gates[:, -1] = gates[:, -1].clip(-1, 1)
    unbiased = inner * [1, 1, 0]
    return np.array([-inner, gates, -gates, unbiased, -unbiased])


def _unbiased(g: Activation, few: Samples, inner: Array, steps: int) -> tuple[Array, Array]:
    """The best gated neurons with β = 0, and whether each fits as well as ``inner``."""
    starts = np.array([inner, *_swapped(g, few, inner)[:3]]) * [1, 1, 0]
    starts *= _BLUNT / (np.linalg.norm(starts, axis=2, keepdims=True) + 1e-300)
    found, misfit = _descend(g, few, starts, steps, biased=False)
    return found, misfit <= _AS_WELL * rms(_project(g, few, inner)[1], axis=1)


def _best_of(g: Activation, few: Samples, starts: Array, sizes: Array, steps: int) -> Array:
    inner, misfit = _descend(g, few, starts[:1], steps)

    def restart(stuck: Array) -> None:
        others = [inner[None, stuck], starts[1:_STARTS, stuck]]
        if few.y.shape[2] > 1:
            others.append(_swapped(g, few[stuck], inner[stuck]))
        inner[stuck], misfit[stuck] = _descend(g, few[stuck], np.concatenate(others), steps)

    restart(first := np.arange(min(len(few), _FEW)))
    bar = _STUCK * np.quantile((misfit / sizes)[first], 0.25) * sizes
    if (stuck := _FEW + np.flatnonzero((misfit > bar)[_FEW:])).size:
        restart(stuck)
    # A wrong arc still finds the line of α, and along that the right one stands out.
    if few.y.shape[2] > 1 and (stuck := np.flatnonzero(misfit > _STUCK * bar)).size:
        arcs = _arcs_along(g, few[stuck], unit_rows(inner[stuck, :2] + 1e-100))
        others = np.concatenate([inner[None, stuck], arcs[:_STARTS]])
        inner[stuck] = _descend(g, few[stuck], others, steps)[0]
    # Under noise, a blunt neuron's arc fits an activation's tail as well, and would stall the joint
    # fit from there. So a tie goes to the arc that is like the other neurons'.
    usual, spread = np.median(np.abs(inner), axis=0), np.median(np.abs(inner[:, -1]))
    if (
        few.y.shape[2] == 1
        and len(few) > _FEW
        and (odd := np.abs(inner[:, -1]) > 2 * spread + 1).any()
    ):
        likelier = np.tile(usual * [[1, 0], [-1, 0]], (odd.sum(), 1, 1)).swapaxes(0, 1)
        found, missed = _descend(g, few[odd], likelier, steps)
        inner[odd] = np.where((missed <= _AS_WELL**2 * misfit[odd])[:, None], found, inner[odd])
    # Noise hides the bias of a blunt gated neuron, and a wrong one stalls the joint fit. Most gated
    # blocks have none.
    if few.y.shape[2] > 1 and np.mean(_unbiased(g, few[first], inner[first], steps)[1]) > 0.5:
        found, as_well = _unbiased(g, few, inner, steps)
        inner[as_well] = found[as_well]
    return inner


def fit_neurons(g: Activation, samples: Samples, steps: int = _STEPS) -> Fit:
    few, size = samples.thinned(), samples.y.shape[2]
    few = replace(few, y=few.y.astype(float), observed=few.observed.astype(float))
    few = replace(few, observed=few.without_free(few.observed))
    sizes = np.maximum(rms(few.observed, axis=(1, 2)), 1e-300)
    if g.degree == 1 and size == 1 and samples.order == 1:
        inner = _steps(samples).astype(float)
    elif size == 1:
        starts = _nearest_arcs(g, few.y[..., 0], few.observed[..., 0], few.order, few.free)
        inner = _best_of(g, few, starts, sizes, steps)
    else:  # a step has no slope to descend along, but a softplus sharpens into it
        smooth = ACTIVATIONS["softplus"] if g.degree == 1 else g
        inner = _best_of(smooth, few, _gated_starts(smooth, few), sizes, steps)
        inner = inner if smooth is g else _descend(g, few, inner[None], steps)[0]
    if g.degree:
        inner /= np.linalg.norm(inner[:, :-1], axis=1, keepdims=True)
    linear, residual = _project(g, few, inner)
    return Fit(inner, linear, rms(residual, axis=1) / sizes)
