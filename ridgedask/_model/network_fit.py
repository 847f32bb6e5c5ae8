"""Fit each profile by one neuron: p(s) ≈ gain·g(scale·s + shift) + an affine term, on [−1, 1].

The gain and the affine term enter linearly and are projected out (Golub and Pereyra), which leaves
two unknowns a neuron. A dictionary gives starts, and damped Gauss-Newton steps polish all neurons
at once. Curves are rows of values at ``NODES``.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ridgedask._linalg import Array

Activation = Callable[[Array], Array]

NODES = np.linspace(-1, 1, 129)
# Orthonormal rows: the first spans the constants, and both span the affine functions.
AFFINE = np.array([np.ones_like(NODES) / np.sqrt(len(NODES)), NODES / np.linalg.norm(NODES)])
CONSTANT = AFFINE[:1]

# From an arc that is all but a parabola to a bend as narrow as the spacing of the nodes.
_SCALES = np.geomspace(0.03, 100, 45)
# Activations bend within this distance of 0, and their shape changes over about 1.
_BEND, _SHIFT_STEP = 6.0, 0.2
_WINDOW = 32.0  # arguments up to this size are half a unit apart at the nodes
# Short arcs from different parts of an activation look alike, so each part gets its own start.
_BANDS = np.array([-4.5, -3.2, -2.4, -1.7, -1.0, -0.4, 0.4, 1.0, 1.7, 2.4, 3.2, 4.5])
# An arc that bends less than this, against the activation's size, would need so large a gain that
# rounding spoils the network's values.
_FLATTEST = 1e-7
_DIFFERENCE_STEP = 1e-5  # balances truncation against rounding, at about 1e-10
_MAX_STEPS = 60
# A start is given up when, after this many steps, a rival fits this many times better.
_TRIAL_STEPS, _HOPELESS = 6, 100.0
_STALLED = 1e-4  # a step that promises a smaller share of the residual ends the polishing
_NEURONS_AT_A_TIME = 128  # keeps the temporaries of all their starts near the cache


@dataclass(frozen=True)
class Arcs:
    """Which stretch of the activation each curve shows. All fields are (m,)."""

    scale: Array
    shift: Array
    gain: Array
    residual: Array  # RMS

    def arguments(self) -> Array:
        return self.scale[:, None] * NODES + self.shift[:, None]


def without(basis: Array, curves: Array) -> Array:
    return curves - (curves @ basis.T) @ basis


def rms(curves: Array) -> Array:
    return np.sqrt(np.mean(curves**2, axis=-1))


def _dot(u: Array, v: Array) -> Array:
    return np.einsum("ij,ij->i", u, v)


def is_homogeneous(g: Activation) -> bool:
    """Whether g(cu) = c·g(u) for c > 0, as for ReLU. A neuron's scale is then free."""
    return np.array_equal(g(4 * NODES), 4 * g(NODES))


def slope(g: Activation, u: Array) -> Array:
    return (g(u + _DIFFERENCE_STEP) - g(u - _DIFFERENCE_STEP)) / (2 * _DIFFERENCE_STEP)


def _shapes(g: Activation, basis: Array, scale: Array, shift: Array) -> tuple[Array, Array]:
    """Arcs of g without ``basis`` as unit rows, and their lengths. Unusable arcs are zero."""
    values = g(scale[:, None] * NODES + shift[:, None])
    shapes = without(basis, values)
    lengths = np.sqrt(_dot(shapes, shapes))
    size = np.maximum(np.sqrt(_dot(values, values)), np.linalg.norm(g(NODES)))
    usable = lengths > _FLATTEST * size  # false for NaN
    lengths = np.where(usable, lengths, np.inf)
    return np.where(usable[:, None], shapes, 0) / lengths[:, None], lengths


def _dictionary(g: Activation, signs: tuple[int, ...]) -> list[tuple[Array, Array, Array]]:
    """Scales, shifts and shapes, in one group for each start."""
    shifts = [np.arange(-scale - _BEND, scale + _BEND, _SHIFT_STEP) for scale in _SCALES]
    scale = np.repeat(_SCALES, [len(row) for row in shifts])
    shift = np.concatenate(shifts)
    band = np.searchsorted(_BANDS, shift)
    groups = [(sign * scale[band == k], shift[band == k]) for sign in signs for k in set(band)]
    return [(*group, _shapes(g, AFFINE, *group)[0]) for group in groups]


def polish(
    g: Activation, basis: Array, curves: Array, scale: Array, shift: Array, rivals: int = 1
) -> Arcs:
    """The best fit up to ``basis`` near each start. Each curve has ``rivals`` starts in a row."""
    targets = np.repeat(without(basis, curves), rivals, axis=0)
    scale, shift = scale.ravel().copy(), shift.ravel().copy()

    def errors_of(shapes: Array, rows: Array) -> Array:
        return rows - _dot(shapes, rows)[:, None] * shapes

    shapes, lengths = _shapes(g, basis, scale, shift)
    residual = rms(errors_of(shapes, targets))
    damping, fixed_scale = np.ones(len(targets)), is_homogeneous(g)
    active = np.flatnonzero(np.isfinite(lengths))
    for step in range(_MAX_STEPS):
        if not active.size:
            break
        shape, target = shapes[active], targets[active]
        errors = errors_of(shape, target)
        # Kaufman's Jacobian, with respect to the shift and the logarithm of the scale.
        along = scale[active, None] * NODES
        slopes = slope(g, along + shift[active, None])
        slopes *= (_dot(shape, target) / lengths[active])[:, None]
        by_shift, by_scale = (errors_of(shape, without(basis, v)) for v in (slopes, slopes * along))
        # The 2 × 2 least-squares problem by Gram-Schmidt: its columns may be nearly parallel.
        overlap = _dot(by_shift, by_scale) / _dot(by_shift, by_shift)
        by_scale -= overlap[:, None] * by_shift
        d_scale = _dot(by_scale, errors) / _dot(by_scale, by_scale)
        if fixed_scale:
            d_scale[:] = 0
        d_shift = _dot(by_shift, errors) / _dot(by_shift, by_shift)
        promise = rms(d_shift[:, None] * by_shift + d_scale[:, None] * by_scale)
        d_shift -= overlap * d_scale
        reach = np.maximum(2 * np.abs(d_scale), np.abs(d_shift) / (1 + np.abs(scale[active])))
        length = damping[active] / np.maximum(1, reach)

        new_scale = scale[active] * np.exp(length * d_scale)
        new_shift = shift[active] + length * d_shift
        new_shapes, new_lengths = _shapes(g, basis, new_scale, new_shift)
        new_residual = rms(errors_of(new_shapes, target))
        better = new_residual < residual[active]
        moved = active[better]
        scale[moved], shift[moved] = new_scale[better], new_shift[better]
        shapes[moved], lengths[moved] = new_shapes[better], new_lengths[better]
        residual[moved] = new_residual[better]
        damping[active] = np.where(better, np.minimum(1, 2 * damping[active]), damping[active] / 4)

        going = length * promise > _STALLED * residual[active]
        if step >= _TRIAL_STEPS:
            best = residual.reshape(-1, rivals).min(axis=1)
            going &= residual[active] <= _HOPELESS * best[active // rivals]
        active = active[going]

    won = residual.reshape(-1, rivals).argmin(axis=1) + rivals * np.arange(len(curves))
    gain = _dot(shapes[won], targets[won]) / lengths[won]
    return Arcs(scale[won], shift[won], gain, residual[won])


def fit_arcs(g: Activation, curves: Array, signs: tuple[int, ...]) -> Arcs:
    """The best fit to each of ``curves`` (m, nodes) up to an affine term, with a scale of one of
    these ``signs``."""
    groups, parts = _dictionary(g, signs), []
    for start in range(0, len(curves), _NEURONS_AT_A_TIME):
        batch = curves[start : start + _NEURONS_AT_A_TIME]
        starts = []
        for scale, shift, shapes in groups:
            best = np.abs(batch @ shapes.T).argmax(axis=1)
            starts.append((scale[best], shift[best]))
        scales, shifts = np.transpose(starts, (1, 2, 0))
        parts.append(polish(g, AFFINE, batch, scales, shifts, len(groups)))
    return Arcs(*np.concatenate([list(vars(part).values()) for part in parts], axis=1))


def sensitivity(g: Activation, arcs: Arcs, origin: Array) -> Array:
    """How far an error of RMS 1 in a curve can move its neuron: the largest change of log scale,
    of log gain, and of the argument at s = ``origin`` (m,)."""
    u = arcs.arguments()
    slopes = slope(g, u)
    by_scale = slopes * arcs.scale[:, None] * (NODES - origin[:, None])
    columns = [slopes, g(u)] if is_homogeneous(g) else [by_scale, slopes, g(u)]
    jacobians = without(AFFINE, np.stack(columns, axis=1))
    jacobians = np.nan_to_num(jacobians * arcs.gain[:, None, None], posinf=0, neginf=0)
    return np.sqrt(len(NODES)) / np.linalg.svd(jacobians, compute_uv=False)[:, -1]


def sensitivity_at_bends(g: Activation, arcs: Arcs, origin: Array) -> Array:
    """For arcs that were not fitted at the nodes, whose bends may fall between two of them."""
    half = _WINDOW / np.maximum(np.abs(arcs.scale), _WINDOW)
    middle = np.clip(-arcs.shift / arcs.scale, half - 1, 1 - half)
    window = replace(arcs, scale=arcs.scale * half, shift=arcs.shift + arcs.scale * middle)
    closer = sensitivity(g, window, (origin - middle) / half) / np.sqrt(half)
    return np.minimum(closer, sensitivity(g, arcs, origin))
