"""Confirm and correct each neuron by itself, from readings along its hyperplane.

A few readings, far apart, confirm the kink and measure its error. One for each axis corrects it.
A rough estimate would need wide readings, which meet other kinks, so it begins with shorter steps.
"""

from dataclasses import dataclass, fields

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._methods.kinks import readings
from ridgedask._methods.kinks.neurons import Neurons, Residual, axes
from ridgedask._methods.kinks.readings import ACROSS, SHORTER, Hyperplane, Place, Readings
from ridgedask._runtime.run import Run
from ridgedask._sampling.lockstep import Search, Searches, run_searches
from ridgedask._targets.target import batch_size

_N_CHECKS = 6  # in opposite pairs
# A confirmed kink has its gain to within this share, beside the noise, at all checks but one.
_SAME_GAIN = 0.1
# A correction begins with readings no wider than this share of a coordinate's spread, divided by
# the number of rough neurons, whose kinks they may meet. A crowd counts as so many.
_WIDEST, _CROWD = 0.5, 60
_LEVERS = 3
# One spoilt reading would outweigh all the others, so it is tried with each of these factors.
_FACTORS = 1.0, -1.0, 0.55, -0.55, 0.25, -0.25, 0.1


@dataclass(frozen=True)
class _Checks:
    """The readings at which the kink showed."""

    steps: Array  # (n, d) to their places
    offsets: Array  # (n,)
    errors: Array  # (n,) of those
    arm: float  # by how much a turn of the normal moves such a place

    @classmethod
    def of(
        cls, plane: Hyperplane, ways: Array, read: Readings, gain: Array, good: Array
    ) -> "_Checks":
        steps, dim = (read.lengths[:, None] * plane.within(ways))[good], ways.shape[1]
        arm = float(rms(steps)) * (dim / (dim - 1)) ** 0.5 if dim > 1 else plane.spread
        offsets, errors = read.offsets(gain)
        return cls(steps, offsets[good], errors[good], arm + 1e-100)

    def turn(self, offsets: Array) -> float:
        """The error of the normal that these offsets show, beyond their noise."""
        return max(0, np.mean(offsets**2) - np.mean(self.errors**2)) ** 0.5 / self.arm


def _gain(read: Readings, good: Array) -> tuple[Array, float]:
    """The weighted mean, and its standard error."""
    weights = (read.widths / read.noise)[good] ** 2
    mean = weights @ read.gains[good] / weights.sum()
    scatter = np.mean(weights[:, None] * (read.gains[good] - mean) ** 2)
    return mean, (max(1, scatter) / weights.sum()) ** 0.5


def _row(
    plane: Hyperplane, affine: Array, anchor: Array, error: float, gain: tuple[Array, float]
) -> Array:
    """A 1, and then the fields of `Neurons`. ``affine`` is the normal and the shift."""
    length = np.linalg.norm(affine[:-1])
    offset = error * plane.spread * max(1 - plane.share**2, 1e-6) ** 0.5
    return np.r_[1, affine / length, length * gain[0], anchor, error, offset, gain[1]]


def _check_steps(ways: Array) -> Array:
    return np.vstack([ways[: _N_CHECKS // 2], -ways[: _N_CHECKS // 2]])


def _confirm(plane: Hyperplane, ways: Array) -> Search[Array]:
    place = yield from plane.place(1.0, ways)
    read = yield from plane.read(place, steps := _check_steps(ways))
    gain = np.median(read.gains, axis=0)
    if (good := read.show(gain, _SAME_GAIN)).sum() < _N_CHECKS - 1:
        return np.zeros(1)
    if (clean := read.show(gain)).sum() >= _N_CHECKS // 2:
        good = clean
    checks = _Checks.of(plane, steps, read, gain, good)
    error = max(plane.error, checks.turn(checks.offsets))
    return _row(plane, np.append(plane.normal, plane.shift), plane.anchor, error, _gain(read, good))


def _tries(n: int) -> list[int]:
    """Of n readings, the most that are taken with each factor."""
    return [-(-n // 2**retry) for retry in range(len(_FACTORS))]


def _tilts(
    plane: Hyperplane, place: Place, gain: tuple[Array, float]
) -> Search[tuple[Array, float, tuple[Array, float]]]:
    """Rows u and v, such that the offset's gradient is u − β·v if it is β at the centre; the
    standard error of that; and a better gain. A spoilt reading is taken again, the other way."""
    dim = len(place.center)
    tilts, squares, batch = np.zeros((2, dim)), 0.0, batch_size(dim) // len(ACROSS)
    for start in range(0, dim, batch):
        basis = axes(dim, start, min(dim, start + batch))
        open_ = np.ones(len(basis), bool)
        for factor, most in zip(_FACTORS, _tries(len(basis)), strict=True):
            if not len(some := np.flatnonzero(open_)[:most]):
                break
            read = yield from plane.read(place, basis[some], factor)
            if (good := read.show(gain[0])).sum() > _N_CHECKS:
                gain = min(gain, _gain(read, good), key=lambda pair: pair[1])
            (offsets, errors), weights = read.offsets(gain[0]), good / (read.lengths + 1e-100)
            tilts += np.array([offsets * weights, weights]) @ basis[some]
            squares += np.sum((errors * weights) ** 2)
            open_[some] = ~good
        squares += open_.sum() / dim * plane.error**2
    return tilts, squares**0.5, gain


def _correct(plane: Hyperplane, ways: Array) -> Search[Array]:
    widest = plane.spread * _WIDEST / min(1 + plane.n_rough, _CROWD)
    lever, steps = min(1.0, widest / (readings.WIDTH * plane.offset)), _check_steps(ways)
    for _ in range(_LEVERS):
        place = yield from plane.place(lever, ways)
        read = yield from plane.read(place, steps)
        if (good := read.show(np.median(read.gains, axis=0))).sum() >= _N_CHECKS - 2:
            break
        lever /= SHORTER
    else:
        return np.zeros(1)
    (u, v), error, gain = yield from _tilts(plane, place, _gain(read, good))
    checks = _Checks.of(plane, steps, read, gain[0], good)
    pulls = 1 - checks.steps @ v
    at_center = (checks.offsets - checks.steps @ u) @ pulls / (pulls @ pulls)
    (tilt,) = plane.within((u - at_center * v)[None])
    shared = (
        rms(checks.errors) / np.linalg.norm(pulls) * np.hypot(np.linalg.norm(v), 1 / checks.arm)
    )
    error = max(
        np.hypot(error, shared), checks.turn(checks.offsets - at_center - checks.steps @ tilt)
    )
    affine = np.append(plane.normal + tilt, plane.shift + at_center - tilt @ place.center)
    return _row(plane, affine, place.center, error, gain)


def usual_cost(dim: int, corrects: bool) -> int:
    """Queries for one neuron."""
    return len(ACROSS) * (_N_CHECKS + dim * corrects)


def most_cost(dim: int, corrects: bool, saturates: bool) -> int:
    each, tries = len(ACROSS) + readings.SHRINKS * saturates, _LEVERS if corrects else 1
    count = tries * _N_CHECKS + corrects * sum(_tries(dim))
    return each * count + tries * readings.MOVES * readings.N_CANDIDATES * saturates


def survey(
    run: Run, name: str, residual: Residual, indices: Array, spread: float, corrects: bool
) -> tuple[Array, Neurons]:
    """Of these neurons of ``residual``: which showed their kink, and those as measured."""
    known, domain = residual.neurons, residual.target.domain
    ways = unit_rows(domain.sample(run.rng(name), readings.N_CANDIDATES))
    shapes = [getattr(known, field.name).shape[1:] for field in fields(Neurons)]
    cuts, search = (
        np.cumsum([1, *(np.prod(shape, dtype=int) for shape in shapes)]),
        _correct if corrects else _confirm,
    )
    searches = Searches(
        lambda i: search(Hyperplane(residual, indices[i], spread), ways),
        len(indices),
        int(cuts[-1]),
        most_cost(domain.dim, corrects, residual.target.link is not None),
        usual_cost(domain.dim, corrects),
    )
    inputs = (indices, known.offsets, known.anchors, *residual.inputs)
    rows = run_searches(run, name, searches, residual, *inputs)[0]
    shown = np.flatnonzero(rows[:, 0])
    tables = zip(np.hsplit(rows[shown], cuts)[1:-1], shapes, strict=True)
    return indices[shown], Neurons(*(table.reshape(len(shown), *shape) for table, shape in tables))
