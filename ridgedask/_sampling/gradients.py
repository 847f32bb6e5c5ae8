"""The active subspace from sampled gradients (FVD Algorithm 2.1 and Remark 3).

The gradients are centred, so a linear term of f does not count as a ridge.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from ridgedask._errors import Unidentifiable
from ridgedask._linalg import Array
from ridgedask._linalg.rank import SPARE, Spectrum, gap_at, read_rank
from ridgedask._runtime.run import Run
from ridgedask._sampling.frame import Frame
from ridgedask._sampling.stencil import axis_job, base_points, fitted, gradients_job, room_left
from ridgedask._sampling.steps import Probe, Step
from ridgedask._targets.target import Target

_FIRST_BATCH = 12
# A gradient from values costs d queries, and one from an oracle hardly more than its stage does.
_GROWTH, _ORACLE_GROWTH = 1.4, 3.0
# A narrower gap, or noise beyond rounding, may hide a weak ridge or a weak combination of ridges,
# and gets a second look.
_DECISIVE_GAP, _EXACT = 1e3, 1e-14
# A singular value this far above the noise floor is signal.
_SIGNAL = 2.5


@dataclass(frozen=True)
class ActiveSubspace:
    rank: int
    basis: Array | None  # (k, d) orthonormal rows; None if k = d
    values: Array
    floor: float
    gap: float


def most_gradients(dim: int, rough: bool) -> int:
    """Enough to show full rank. Under noise the smallest singular value needs more room."""
    return 2 * dim + 10 if rough else dim + 5 + dim // 50


@dataclass(frozen=True)
class _Stencil:
    """One way of sampling gradients."""

    name: str
    frame: Frame
    central: bool
    step: Step

    def sample(self, run: Run, target: Target, probe: Probe, start: int, stop: int) -> Array:
        domain, name = target.domain, f"{self.name}-{start}-{stop}"
        points = base_points(domain, probe, run.rng(name), stop - start)
        if target.gradient is not None:
            return run.steps.fill(gradients_job(name, target, points)).read()
        points *= room_left(domain, self.frame, 1)
        table = run.steps.fill(axis_job(name, target, self.frame, points, self.central)).read()
        differences = table[:, : domain.dim] - table[:, domain.dim :]
        return differences / 2 if self.central else differences


def _grow(
    run: Run,
    target: Target,
    probe: Probe,
    stencil: _Stencil,
    first: int,
    read: Callable[[Array, float], Spectrum],
) -> tuple[Array, Spectrum]:
    """Take more gradients until the spectrum has reached its floor, or the rank is full."""
    dim, rough = target.domain.dim, probe.within(first, max(first, target.domain.dim)).rough
    most = most_gradients(dim, rough)
    samples, n = np.empty((0, dim)), min(first, most)
    while True:
        run.limits.require_memory(driver=8 * (6 * n * dim + 4 * min(n, dim) ** 2))
        samples = np.vstack([samples, stencil.sample(run, target, probe, len(samples), n)])
        centred = samples - samples.mean(axis=0)
        values = np.linalg.svd(centred, compute_uv=False)[: n - 1]
        floor = stencil.step.floor(n, dim)
        full = values[-1] > _SIGNAL * floor
        spectrum = Spectrum(values, len(values), floor, 1.0) if full else read(values, floor)
        wanted = 2 * spectrum.rank + 10 if rough else spectrum.rank + SPARE + 1
        if n >= min(wanted, most) or (spectrum.rank == dim and not rough):
            return centred, spectrum
        n = math.ceil(n * (_GROWTH if target.gradient is None else _ORACLE_GROWTH))
        if n > 0.85 * most:
            n = most


def _along_axes(run: Run, target: Target, probe: Probe) -> tuple[Array, Spectrum, _Stencil]:
    dim = target.domain.dim
    central = probe.rough
    step = probe.gradient_step(central)
    if probe.gradient_noise is not None:
        step = Step(1.0, probe.gradient_noise)
    frame = fitted(target.domain, Frame(None, np.ones(dim)), step.length)
    stencil = _Stencil("gradients", frame, central, step)

    def read(values: Array, floor: float) -> Spectrum:
        return read_rank(values, floor, spare=1 if len(values) == dim else SPARE)

    return *_grow(run, target, probe, stencil, _FIRST_BATCH, read), stencil


def _along_singular_vectors(
    run: Run, target: Target, probe: Probe, centred: Array, first: Spectrum
) -> tuple[Array, Spectrum, _Stencil]:
    """Step along the singular vectors of the first look, the further the less f responded.

    Along a direction that f does not depend on, a long step has no truncation error. So the floor
    is the noise alone, and whatever rises above it is a ridge.
    """
    dim = target.domain.dim

    def shape() -> Frame:
        _, values, axes = np.linalg.svd(centred, full_matrices=False)
        response = np.full(dim, 1e-100)
        response[: first.rank] = values[: first.rank] / np.sqrt(np.sum(values**2) / dim)
        return Frame(axes, 1 / response)

    length = probe.gradient_step(central=True).length
    frame = fitted(
        target.domain, run.steps.remember("gradient-frame", Frame, shape, centred), length
    )
    stencil = _Stencil("gradients-long", frame, True, Step(length, probe.noise / math.sqrt(2)))

    def read(values: Array, floor: float) -> Spectrum:
        rank = int(np.sum(values > max(_SIGNAL * floor, 1e-12 * values[0])))
        return Spectrum(values, rank, floor, gap_at(values, rank))

    return *_grow(run, target, probe, stencil, 2 * first.rank + 12, read), stencil


def find_active_subspace(run: Run, target: Target, probe: Probe) -> ActiveSubspace:
    dim = target.domain.dim

    def compute() -> ActiveSubspace:
        centred, spectrum, stencil = _along_axes(run, target, probe)
        settled = spectrum.rank == dim and spectrum.values[-1] > _SIGNAL * spectrum.floor
        decisive = spectrum.gap >= _DECISIVE_GAP and probe.noise < _EXACT * probe.magnitude
        if not (settled or decisive or target.gradient is not None):
            centred, spectrum, stencil = _along_singular_vectors(
                run, target, probe, centred, spectrum
            )
        basis = None
        if 0 < spectrum.rank < dim:
            leading = np.linalg.svd(centred, full_matrices=False)[2][: spectrum.rank]
            basis = scipy.linalg.qr(stencil.frame.lift(leading).T, mode="economic")[0].T
        return ActiveSubspace(spectrum.rank, basis, spectrum.values, spectrum.floor, spectrum.gap)

    with run.stage("gradients"):
        active = run.steps.remember("active-subspace", ActiveSubspace, compute)
        spectrum = Spectrum(active.values, active.rank, active.floor, active.gap)
        run.outcome.publish("gradient_spectrum", vars(spectrum))
    if active.rank == 0:
        raise Unidentifiable(
            "Too much noise: the gradient of f varies less than its noise lets one see. A larger "
            "domain would give a stronger signal."
        )
    return active
