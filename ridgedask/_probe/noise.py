"""f's noise all over the domain, and the format whose rounding it is.

A fourth difference over a short step leaves nothing of a smooth f but its noise, and seldom meets a
kink. Rounded values stand still over short steps, so the steps grow until f moves.
"""

from dataclasses import dataclass

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._linalg.formats import FORMATS, format_of, grain_of_decimals, is_half
from ridgedask._runtime.run import Run
from ridgedask._sampling.stencil import table_at
from ridgedask._targets.target import Target

_N_POINTS, _N_REPEATED, _STENCIL = 32, 8, np.arange(-2.0, 3)
N_QUERIES = _N_POINTS * len(_STENCIL) + _N_REPEATED
# As shares of a point's length. The first already draws the rounding of float32 afresh.
_STEPS = 10.0 ** np.arange(-6, -1)
_FOR_HALF = 0.05  # in which an output with a large mean stands still for longer
# f moves if this share of its outputs change with every step, at so many points.
_MOVING, _ENOUGH = 0.7, 3
# A difference this many times the usual one has met a kink or a jump.
_OUTLIER = 5.0
# Computing in a format leaves noise between these multiples of its unit roundoff.
_LEAST, _MOST = 0.1, 30.0
# Points on this share of a chord, between which eight bits change a few times.
_N_ALONG, _ALONG = 100, 0.05


@dataclass(frozen=True)
class Noise:
    level: float  # the deviation of one output
    size: float  # the RMS of one output
    stepped: bool  # f stands still everywhere, and yet takes several values
    precision: str

    @property
    def is_coarse(self) -> bool:
        return is_half(self.precision)


def _precision(given: Array, level: float, size: float, repeatable: bool) -> str:
    """The format of the values, unless their noise is the rounding of a coarser one."""
    returned = format_of(given)
    if not repeatable or grain_of_decimals(given):
        return returned
    share = level / size
    fitting = [name for name, unit in FORMATS.items() if _LEAST * unit < share < _MOST * unit]
    nearest = min(fitting, key=lambda name: abs(np.log(share / FORMATS[name])), default=returned)
    return nearest if FORMATS[nearest] > _MOST * FORMATS[returned] else returned


def measure_noise(run: Run, target: Target, given: Array) -> Noise:
    """``given`` are some values as f returned them."""
    domain, rng = target.domain, run.rng("noise")
    centers, ways = np.vsplit(domain.sample(rng, 2 * _N_POINTS), 2)
    # Rounding grows with the inputs, and a neuron that is off near the centre is on at the rim.
    centers[::2] = (centers[::2] + 3 * domain.extreme(unit_rows(centers[::2]))) / 4
    returned = format_of(given)
    steps = _STEPS[min(FORMATS[returned], _STEPS[-1]) <= _STEPS]
    for step in [*steps, *[_FOR_HALF] * is_half(returned)]:
        points = (1 - 2 * step) * centers + np.multiply.outer(step * _STENCIL, ways)
        points = np.vstack([*points, points[0, :_N_REPEATED]])
        values = table_at(run, f"noise-{step:g}", target, points)
        table = values[:-_N_REPEATED].reshape(len(_STENCIL), _N_POINTS, -1)
        varies = np.ptp(values, axis=0) > 0
        moves = (np.diff(table, axis=0) != 0)[..., varies].sum(axis=(0, 2)) / max(1, varies.sum())
        alive = moves > 0
        if alive.sum() >= _ENOUGH and np.mean(moves[alive]) > _MOVING * (len(_STENCIL) - 1):
            stepped = False
            break
        stepped = bool(varies.any() and np.sum(moves == len(_STENCIL) - 1) < _ENOUGH)
    blur = target.blur(table[2])
    usable = alive & (blur <= np.median(blur)) & (not stepped)
    sizes = rms(np.diff(table, 4, axis=0)[0, usable], axis=1) / 70**0.5 if usable.any() else [0.0]
    level = float(rms(np.minimum(sizes, _OUTLIER * np.quantile(sizes, 0.7))))
    size = float(rms(table)) or 1.0
    repeats = rms(values[-_N_REPEATED:] - values[:_N_REPEATED], axis=1)
    precision = _precision(given, level, size, np.median(repeats) <= level / 3)
    return Noise(max(level, FORMATS["float64"] * size), size, stepped, precision)


def is_quantised(run: Run, target: Target, noise: float) -> bool:
    """Whether f moves in many small jumps. Between them it may be smooth, and show no noise."""
    if not run.limits.can_afford(_N_ALONG):
        return False
    start, end = target.domain.sample(run.rng("jumps"), 2)
    points = start + np.linspace(0, _ALONG, _N_ALONG)[:, None] * (end - start)
    with run.stage("verdict"):
        values = table_at(run, "jumps", target, points)
    moves, bends = (rms(np.diff(values, order, axis=0), axis=1) for order in (1, 2))
    return bool(np.sum(bends > max(float(rms(moves)) / 2, 30 * noise)) > _N_ALONG / 10)
