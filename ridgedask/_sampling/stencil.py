"""What the sampling stages share: steps and base points that stay inside the domain."""

from typing import Any

import numpy as np

from ridgedask._linalg import Array
from ridgedask._runtime.job import Job, Kernel, tile_shape
from ridgedask._runtime.run import Run
from ridgedask._sampling.frame import Frame
from ridgedask._sampling.steps import LONGEST_STEP, Probe
from ridgedask._targets.domain import Domain
from ridgedask._targets.target import Target, batch_size


def fitted(domain: Domain, shape: Frame, length: float) -> Frame:
    """``shape``, whose lengths are relative, with steps of that length as far as they fit."""
    lengths = np.minimum(length * shape.lengths, LONGEST_STEP / shape.norms(domain.norm))
    return Frame(shape.basis, lengths)


def room_left(domain: Domain, frame: Frame, n_steps: int) -> float:
    """The domain norm within which a point can take any ``n_steps`` of the frame's steps."""
    return 1 - n_steps * float(np.max(frame.lengths * frame.norms(domain.norm)))


def base_points(
    domain: Domain, probe: Probe | None, rng: np.random.Generator, n: int, span: Array | None = None
) -> Array:
    """(n, d) points spread over the whole domain, which conditions the samples best."""
    points = domain.sample(rng, n, span)
    return points if probe is None else points * probe.shrink(rng, n, domain.gain(span))


def grid_job(
    name: str,
    target: Target,
    inputs: tuple[Any, ...],
    shape: tuple[int, int],
    kernel: Kernel,
    each: int = 1,
) -> Job:
    """A table in which every cell costs ``each`` queries of f."""
    tile = tile_shape(*shape, batch_size(target.domain.dim), each)
    return Job(name, inputs, shape, tile, kernel, shape[0] * shape[1] * each)


def axis_job(name: str, target: Target, frame: Frame, points: Array, central: bool) -> Job:
    """A row for each point x: f(x + sⱼ) for all steps, then f(x − sⱼ) for all, or else f(x)."""
    k = frame.size
    signs = np.concatenate([np.ones(k), -np.ones(k) if central else [0.0]])

    def kernel(rows: slice, columns: slice) -> Array:
        steps = frame.steps(np.arange(columns.start, columns.stop) % k)
        return target.values_at_sums(points[rows], signs[columns, None] * steps)

    inputs = (points, frame.basis, frame.lengths)
    return grid_job(name, target, inputs, (len(points), len(signs)), kernel)


def points_job(name: str, target: Target, points: Array) -> Job:
    """A row for each point: f there."""
    (n, dim), p = points.shape, target.width
    tile = (tile_shape(n, 1, batch_size(max(dim, p)))[0], p)
    inputs = (points, *target.inputs)
    return Job(name, inputs, (n, p), tile, lambda i, _: target.table(points[i]), n)


def gradients_job(name: str, target: Target, points: Array) -> Job:
    """A row for each point: the oracle's gradient there."""
    n, dim = points.shape
    tile = (tile_shape(n, 1, batch_size(dim))[0], dim)
    return Job(name, (points,), (n, dim), tile, lambda i, _: target.gradients(points[i]), 0, n)


def table_at(run: Run, name: str, target: Target, points: Array) -> Array:
    """(n, p), also for one output."""
    return run.steps.fill(points_job(name, target, points)).read()


def values_at(run: Run, name: str, target: Target, points: Array) -> Array:
    """(n,), or (n, p) for several outputs."""
    table = table_at(run, name, target, points)
    return table if target.width > 1 else table[:, 0]


def n_outer(m: int) -> int:
    return max(48, 2 * m)


def outer_points(domain: Domain, rng: np.random.Generator, directions: Array) -> Array:
    """Points out to both ends of every ridge."""
    n = n_outer(len(directions))
    outward = np.resize(domain.extreme(np.vstack([directions, -directions])), (n, domain.dim))
    shares = np.minimum(1, rng.uniform(0.3, 1.3, (n, 1)))
    return shares * outward + (1 - shares) * domain.sample(rng, n)
