"""How to feed points to a model so that each gets the values that it has by itself.

A model may mix the points of a batch, as dynamic quantisation and attention do, or tell its
positions apart. It may need a sequence axis, or reshape to a fixed batch that it does not declare.
Trials on random points between 0 and 1 show all that, whatever runs the model.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from ridgedask._errors import TargetError
from ridgedask._linalg import Array, rms

Run = Callable[[Array], Array]  # from float64 of shape (*axes, dim) to an array of any shape
Axes = tuple[int | None, ...]  # the sizes of those before dim; None is any

ROWS_OR_SEQUENCES: tuple[Axes, ...] = ((None,), (None, None))

# Points in a trial. No model is fixed to this prime, and no pooled output is a multiple of it.
_TRIAL_POINTS, _RUN_ALONE = 29, 8
# Points in a sequence of free length, where the batch is fixed: enough for matrix products.
_PACKED_LENGTH = 128
# A size that is fixed inside is sought among the small ones, and those that an error names.
_SMALL_SIZES, _MOST_FIXED_POINTS = range(1, 9), 2**14
# Multiples of this below 1 are exact even in bfloat16, so that a model sees the steps between them.
_GRID = 2.0**-7
# Of the other points of a batch. The second moves a shared scale whatever the inputs' units are.
_COMPANY_SIZES = (4.0, 2.0**30)
# A difference counts if it is this many times what rounding or chance was seen to make.
_MARGIN = 3.0


@dataclass(frozen=True)
class Batching:
    axes: Axes
    packed: int  # so many axes hold points of their own, and the others copies
    width: int  # numbers for a point
    pooled: bool = False  # the model gives no more of them for a larger batch

    def run_size(self, n: int) -> int:
        """The points in each run, if there are n in all."""
        fixed = math.prod(size or 1 for size in self.axes[: self.packed])
        return fixed * (-(-n // fixed) if None in self.axes else 1)

    def values(self, run: Run, points: Array) -> Array:
        """(n, dim) -> (n, width)"""
        (n, dim), size = points.shape, self.run_size(len(points))
        # A fixed batch is filled up with copies of the last point, which is inside the domain.
        points = np.pad(points, ((0, -n % size), (0, 0)), mode="edge")
        sizes, parts = [k or -1 for k in self.axes], []
        own, copied = sizes[: self.packed], sizes[self.packed :]
        for rows in points.reshape(-1, size, dim):
            tensor = np.tile(rows.reshape(*own, *[1] * len(copied), dim), (*copied, 1))
            parts.append(run(tensor).reshape(size, -1)[:, : self.width])
        return np.concatenate(parts)[:n]


def _output(run: Run, shape: Sequence[int]) -> Array:
    return run(np.full(shape, 0.5))


def _smallest(run: Run, dim: int, forms: Sequence[Axes]) -> tuple[Axes, tuple[int, ...], Array]:
    """The first form that the model takes, its smallest shape that runs, and the output there."""
    errors = []
    for axes in forms:
        shape = tuple(size or 1 for size in axes)
        try:
            return axes, shape, _output(run, (*shape, dim))
        except Exception as error:  # a model may raise anything
            errors.append((shape, error))
    for axes, (_, failure) in zip(forms, errors, strict=True):
        named = {int(word) for word in re.findall(r"\b[1-9]\d{0,4}\b", str(failure))}
        shapes = product(*([size] if size else sorted({*_SMALL_SIZES, *named}) for size in axes))
        for shape in sorted(shapes, key=math.prod):
            if math.prod(shape) <= _MOST_FIXED_POINTS:
                with suppress(Exception):
                    return axes, shape, _output(run, (*shape, dim))
    shape, failure = errors[0]
    raise TargetError(f"fails on a batch of shape {(*shape, dim)}: {failure}") from failure


def _gap(one: Array, other: Array) -> float:
    """RMS. A value that is not finite counts as 0."""
    finite = (np.where(np.isfinite(values), values, 0).astype(float) for values in (one, other))
    return float(rms(np.subtract(*finite)))


def _keeps_apart(run: Run, dim: int, batching: Batching, alone: Batching) -> bool:
    """Whether a point's values depend neither on its company nor on its place.

    Rounding may depend on the size of a batch and the place in it, but not on the company. So the
    company is changed by itself, and must change no more than a repetition does. A point alone
    must agree to within the rounding, which third differences show whatever format it comes from.
    """
    rng, size = np.random.default_rng(0), batching.run_size(_TRIAL_POINTS)
    n = size * -(-_TRIAL_POINTS // size)
    points = _GRID * rng.integers(4, round(1 / _GRID) - 4, (n, dim))
    values = batching.values(run, points)
    chance = _gap(values, batching.values(run, points))
    for scale in _COMPANY_SIZES:
        half = rng.permutation(n) < n / 2
        for kept in (half, ~half):
            company = np.where(kept[:, None], points, scale * rng.standard_normal((n, dim)))
            if _gap(values[kept], batching.values(run, company)[kept]) > _MARGIN * chance:
                return False
    step = _GRID * rng.choice([-1, 1], (n, dim))
    first, second, third = (batching.values(run, points + k * step) for k in (1, 2, 3))
    rounding = _gap(3 * (second.astype(float) - first), third.astype(float) - values)
    picked = rng.choice(n, _RUN_ALONE, replace=False)
    by_itself = alone.values(run, points[picked])[:, : values.shape[1]]
    return _gap(values[picked], by_itself) <= _MARGIN * rounding


def _ways(alone: Batching, free: Sequence[bool]) -> Iterator[Batching]:
    """Those that hold several points in a run, the quickest first."""
    batch, rest = alone.axes[0], alone.axes[1:]
    for packed in range(len(free), 0, -1):
        if free[0]:
            yield replace(alone, axes=(None, *rest), packed=packed)
        if packed == 2 and free[1]:
            yield replace(alone, axes=(batch, _PACKED_LENGTH), packed=packed)
        if alone.axes[packed - 1] != 1:
            yield replace(alone, packed=packed)


def choose_batching(run: Run, dim: int, forms: Sequence[Axes] = ROWS_OR_SEQUENCES) -> Batching:
    """The quickest way in which no point disturbs another. At worst, a point fills a whole run,
    and has the values of its first position.

    ``forms`` are the axes that the model may take, in order. If it takes none, the `TargetError`
    has a sentence without a subject.
    """
    axes, shape, output = _smallest(run, dim, forms)
    if not shape or not output.size:
        return Batching(shape, 0, output.size)
    if axes[0] is None and output.ndim > 1 and len(output) > 1 and (output == output[0]).all():
        with suppress(Exception):  # one point was broadcast to a batch that is fixed inside
            if _output(run, (len(output), *shape[1:], dim)).shape == output.shape:
                shape = (len(output), *shape[1:])
    free = [size is None and used == 1 for size, used in zip(axes, shape, strict=True)]
    pooled = output.size % shape[0] > 0
    width = output.size // (1 if pooled else shape[0])
    if len(shape) == 2 and output.ndim > 2 and output.shape[1] == shape[1]:
        width //= shape[1]
    if free[0]:
        with suppress(Exception):
            pooled = _output(run, (_TRIAL_POINTS, *shape[1:], dim)).size % _TRIAL_POINTS > 0
    alone = Batching(shape, 0, width, pooled)
    for way in _ways(alone, free):
        with suppress(Exception), np.errstate(all="ignore"):  # then it is no way to feed the model
            if _keeps_apart(run, dim, way, alone):
                # One number for each position looked like a vector while a point filled them all.
                return replace(way, width=way.values(run, np.full((1, dim), 0.5)).size)
    return alone
