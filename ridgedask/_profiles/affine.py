"""The offset and the linear term, from f at both ends of every axis across the ridges."""

from dataclasses import replace

import numpy as np

from ridgedask._linalg import Array
from ridgedask._linalg.basis import Basis
from ridgedask._model.layer import Layer
from ridgedask._runtime.job import Job, tile_shape
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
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
        return target.table(points)

    n, inputs = len(axes) + len(anywhere), (basis.given, ends, anywhere, *target.inputs)
    return Job(name, inputs, (n, p), (tile_shape(n, 1, batch_size(max(dim, p)))[0], p), kernel, n)


def with_affine_part(run: Run, target: Target, layer: Layer, settled: bool = False) -> Layer:
    """Fit the offset and the slopes to what ``layer``, which has neither, leaves of f.

    If they are ``settled``, the profiles have their slopes along the directions already.
    """
    domain, rows = target.domain, layer.inner[0, :, :-1]
    basis = Basis.completing(rows if settled else rows[:0])
    anywhere = domain.sample(run.rng("offset"), N_OFFSET)
    ends = 1 / basis.map(lambda _, axes: domain.norm(axes), len(basis.given), domain.dim)
    table = run.steps.fill(_job(f"slopes-{digest(rows)}", target, basis, ends, anywhere)).read()
    t, biases = (basis.outside(layer.inner[..., :-1]) * ends).mT, layer.inner[:, None, :, -1]
    ahead, behind = (layer.curves(u[0]) * u[1:].prod(axis=0) for u in (biases + t, biases - t))
    changes = np.subtract(*np.split(table[:-N_OFFSET], 2))
    changes -= (ahead - behind) @ layer.outer
    linear = basis.from_outside(changes.T / (2 * ends)).T
    offset = np.mean(table[-N_OFFSET:] - layer(anywhere) - anywhere @ linear, axis=0)
    return replace(layer, affine=np.vstack([linear, offset]))


def affine_model(run: Run, target: Target) -> Layer:
    with run.stage("profiles"):
        flat = Layer.flat(np.zeros((target.domain.dim + 1, target.width)))
        return with_affine_part(run, target, flat)
