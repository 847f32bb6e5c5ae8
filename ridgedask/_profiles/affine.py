"""The offset and the linear term, from f at both ends of every axis across the ridges."""

from dataclasses import replace

import numpy as np
import scipy.linalg

from ridgedask._linalg import Array
from ridgedask._linalg.basis import Basis
from ridgedask._model.profile import evaluate
from ridgedask._model.ridge_sum import RidgeSum
from ridgedask._runtime.job import Job, tile_shape
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._sampling.stencil import points_job
from ridgedask._targets.target import Target, batch_size

N_OFFSET = 24


def _job(name: str, target: Target, basis: Basis, ends: Array, anywhere: Array) -> Job:
    """A row for each point: ends · axis for all axes, then −ends · axis, then ``anywhere``."""
    (m, dim), p = basis.given.shape, target.width
    amounts, axes = np.concatenate([ends, -ends]), np.tile(np.arange(m, dim), 2)

    def kernel(rows: slice, _: slice) -> Array:
        points = basis.rows(axes[rows])
        points *= amounts[rows, None]
        if rows.stop > len(axes):
            others = anywhere[max(0, rows.start - len(axes)) : rows.stop - len(axes)]
            points = np.vstack([points, others])
        return target.values(points).reshape(-1, p)

    n, inputs = len(axes) + len(anywhere), (basis.given, ends, anywhere, *target.inputs)
    return Job(name, inputs, (n, p), (tile_shape(n, 1, batch_size(max(dim, p)))[0], p), kernel, n)


def _as_first_stored(name: str, target: Target, span: Array, anywhere: Array) -> Job:
    """The same table, for a store that knows it by all the d² coordinates of its points."""
    m, dim = span.shape
    axes = scipy.linalg.qr(span.T)[0][:, m:].T if m else np.eye(dim)
    ends = 1 / target.domain.norm(axes)[:, None]
    return points_job(name, target, np.vstack([ends * axes, -ends * axes, anywhere]))


def with_affine_part(run: Run, target: Target, model: RidgeSum, settled: int = 0) -> RidgeSum:
    """Fit the offset and the slopes to what ``model``, which has neither, leaves of f.

    Along the first ``settled`` directions the profiles have their slopes already.
    """
    domain, span, name = target.domain, model.directions[:settled], digest(model.directions)
    basis, anywhere = Basis.completing(span), domain.sample(run.rng("offset"), N_OFFSET)
    ends = 1 / basis.map(lambda _, axes: domain.norm(axes), settled, domain.dim)
    if run.steps.names(f"affine-{name}"):
        job = _as_first_stored(f"affine-{name}", target, span, anywhere)
    else:
        job = _job(f"slopes-{name}", target, basis, ends, anywhere)
    table = run.steps.fill(job).read()
    table = table if target.width > 1 else table[:, 0]
    changes = np.subtract(*np.split(table[:-N_OFFSET], 2)).T
    for profile, t in zip(model.profiles, basis.outside(model.directions) * ends, strict=True):
        changes -= evaluate(profile, t) - evaluate(profile, -t)
    linear = basis.from_outside(changes / (2 * ends))
    offset = np.mean(table[-N_OFFSET:] - model.predict(anywhere) - anywhere @ linear.T, axis=0)
    return replace(model, linear=linear, offset=offset if offset.ndim else float(offset))


def affine_model(run: Run, target: Target) -> RidgeSum:
    shape = (target.width,) * (target.width > 1)
    with run.stage("profiles"):
        flat = RidgeSum.affine(np.zeros((*shape, target.domain.dim)), 0.0)
        return with_affine_part(run, target, flat)
