"""Confirm and refine each neuron by itself, far along its hyperplane.

Take four points at −3t, −t, t and 3t across the estimate, where the true hyperplane is e < t away.
The second differences about −t and t are then gain·(t + e) and gain·(t − e), whatever else is
affine there. A few such places confirm the kink, and measure its error. One more for each axis
gives the correction, from steps as long as the domain.
"""

from dataclasses import dataclass, replace

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._methods.kinks.neurons import Neurons, Residual, axes
from ridgedask._runtime.run import Run
from ridgedask._sampling.lockstep import Search, Searches, run_searches
from ridgedask._targets.target import batch_size

_ACROSS = np.array([-3.0, -1.0, 1.0, 3.0])
_N_CHECKS = 6  # in opposite pairs. All but one must show the same kink
_SAME_GAIN, _DEVIATIONS = 0.1, 4.0
# t is this many times the offset to expect, but beyond that share of a coordinate's spread it
# meets other kinks, and is only the second number of times.
_WIDTH, _WIDE, _LEAST_WIDTH = 10.0, 0.05, 4.0
_ABOVE_NOISE = 50.0
_REACH = 0.8  # of the way to the domain's surface
# Steps that end where f saturates are shortened, and a centre is sought in so many rounds.
_LOUDER, _SHRINKING, _SHRINKS = 4.0, 3.0, 5
_MOVES, _CANDIDATES = 3, 12


@dataclass(frozen=True)
class _Readings:
    lengths: Array  # (n,) of the steps within the hyperplane, as multiples
    widths: Array  # (n,) t
    noise: Array  # (n,) of one value
    gains: Array  # (n, p)
    skews: Array  # (n, p) gain·e

    def offsets(self, gain: Array) -> tuple[Array, Array, Array]:
        """e, its standard errors, and where the kink is the one expected."""
        size = float(np.linalg.norm(gain)) + 1e-100
        e, errors = self.skews @ gain / size**2, 5**0.5 * self.noise / size
        allowed = _SAME_GAIN * size + _DEVIATIONS * len(gain) ** 0.5 * self.noise / self.widths
        alike = np.linalg.norm(self.gains - gain, axis=1) < np.minimum(allowed, size / 2)
        return e, errors, alike & (np.abs(e) < 0.9 * self.widths)


@dataclass(frozen=True)
class _Survey:
    residual: Residual  # without all the neurons, those that are surveyed too
    some: Neurons
    ways: Array  # (_N_CHECKS / 2 + _CANDIDATES, d) points of the domain, which serve as steps
    spread: float
    corrects: bool

    @property
    def saturates(self) -> bool:
        return self.residual.target.link is not None

    def _in_plane(self, i: int, center: Array, steps: Array) -> tuple[Array, Array]:
        """The steps within the hyperplane, and the multiples of them that fit."""
        normal, domain = self.some.normals[i], self.residual.target.domain
        steps = steps - np.outer(steps @ normal, normal)
        return steps, _REACH * np.minimum(domain.room(center, steps + 1e-100), 4 * len(normal))

    def _center(self, i: int) -> Search[tuple[Array, float]]:
        """A point of the hyperplane, deep in the domain and not saturated, and f's noise there."""
        domain, normal, shift = (
            self.residual.target.domain,
            self.some.normals[i],
            self.some.shifts[i],
        )
        share = np.clip(-shift / domain.reach(normal), -1, 1)
        foot = share * domain.extreme(normal)
        if not self.saturates:
            return foot, self.residual.noise
        anchor = self.some.anchors[i] - (self.some.anchors[i] @ normal + shift) * normal
        shares = 2.0 ** -np.arange(_CANDIDATES)[:, None]
        candidates, noise = np.vstack([anchor, anchor + shares[:-1] * (foot - anchor)]), np.inf
        for move in range(_MOVES):
            candidates /= np.maximum(1, domain.norm(candidates))[:, None]
            noises = (yield candidates)[:, -1]
            best = np.argmin(noises / (1.001 - domain.norm(candidates)) ** 0.5)
            anchor, noise = candidates[best], noises[best]
            if noise < _LOUDER * self.residual.noise and domain.norm(anchor) < _REACH:
                break
            steps, lengths = self._in_plane(i, anchor, (-1) ** move * self.ways[1 - _CANDIDATES :])
            candidates = np.vstack([anchor, anchor + shares[1:] ** 0.6 * lengths[:, None] * steps])
        return anchor, noise

    def _read(self, i: int, center: Array, noise: float, steps: Array) -> Search[_Readings]:
        domain, normal, gain = self.residual.target.domain, self.some.normals[i], self.some.gains[i]
        steps, lengths = self._in_plane(i, center, steps)
        loud = np.arange(len(steps))
        for _ in range(_SHRINKS * self.saturates):
            noises = (yield center + lengths[loud, None] * steps[loud])[:, -1]
            if not len(loud := loud[noises > _LOUDER * noise]):
                break
            lengths[loud] /= _SHRINKING
        places, offset = center + lengths[:, None] * steps, self.some.offsets[i]
        width = max(_WIDTH * offset, _ABOVE_NOISE * noise / self.some.sizes[i])
        width = min(width, max(_LEAST_WIDTH * offset, _WIDE * self.spread))
        room = np.minimum(domain.room(places, normal), domain.room(places, -normal))
        t = np.minimum(width, room / _ACROSS[-1])
        points = places + np.multiply.outer(np.outer(_ACROSS, t), normal)
        answers = (yield points.reshape(-1, domain.dim)).reshape(len(_ACROSS), len(t), -1)
        behind, ahead = np.diff(answers[:, :, :-1], 2, axis=0)
        gains, t = gain + (behind + ahead) / (2 * t[:, None] + 1e-100), t + 1e-100
        return _Readings(lengths, t, answers[:, :, -1].max(axis=0), gains, (behind - ahead) / 2)

    def _tilts(self, i: int, center: Array, noise: float, gain: Array) -> Search[Array]:
        """Rows u and v, and more. If e is β at the centre, its gradient is u − β·v."""
        dim = len(center)
        tilts, squares, batch = np.zeros((2, dim)), 0.0, batch_size(dim) // len(_ACROSS)
        for start in range(0, dim, batch):
            basis = axes(dim, start, min(dim, start + batch))
            readings = yield from self._read(i, center, noise, basis)
            e, errors, good = readings.offsets(gain)
            weights = good / (readings.lengths + 1e-100)
            tilts += np.array([e * weights, weights]) @ basis
            squares += np.sum((errors * weights) ** 2) + np.mean(~good) * len(basis) / dim * (
                self.some.errors[i] ** 2
            )
        return np.r_[tilts.ravel(), squares**0.5]

    def search(self, i: int) -> Search[Array]:
        """Whether it is confirmed, and then its fields as measured."""
        normal, shift, dim = self.some.normals[i], self.some.shifts[i], self.ways.shape[1]
        center, noise = yield from self._center(i)
        ways = np.vstack([self.ways[: _N_CHECKS // 2], -self.ways[: _N_CHECKS // 2]])
        checks = yield from self._read(i, center, noise, ways)
        gain = np.median(checks.gains, axis=0)
        e, errors, good = checks.offsets(gain)
        if good.sum() < _N_CHECKS - 1:
            return np.zeros(1)
        e, errors, gain = e[good], errors[good], np.mean(checks.gains[good], axis=0)
        gain_error = max(rms(checks.gains[good] - gain), rms((checks.noise / checks.widths)[good]))
        places = (checks.lengths[:, None] * self._in_plane(i, center, ways)[0])[good]
        lever = float(rms(places)) * (dim / max(dim - 1, 1)) ** 0.5 or self.spread
        if self.corrects:
            u, v, (error,) = np.split(
                (yield from self._tilts(i, center, noise, gain)), [dim, 2 * dim]
            )
            at_center = (e - places @ u) @ (1 - places @ v) / np.sum((1 - places @ v) ** 2)
            tilt = u - at_center * v
            tilt -= (tilt @ normal) * normal
            offset = max(1.2 * error * lever, rms(errors), rms(e - at_center - places @ tilt))
            length = np.linalg.norm(normal + tilt)
            normal, shift = (normal + tilt) / length, (shift + at_center - tilt @ center) / length
            gain = gain * length
        else:
            offset = max(rms(e), self.some.errors[i] * lever)
        sizes = (
            offset / lever,
            offset * max(1, self.reach(i) / lever),
            gain_error / good.sum() ** 0.5,
        )
        return np.r_[1, shift, sizes, normal, center, gain]

    def reach(self, i: int) -> float:
        """The spread of a coordinate over the hyperplane's section of the domain."""
        share = self.some.shifts[i] / self.residual.target.domain.reach(self.some.normals[i])
        return self.spread * max(0, 1 - share**2) ** 0.5


def cost(dim: int, corrects: bool, saturates: bool = False) -> int:
    """The most queries for one neuron."""
    each = len(_ACROSS) + _SHRINKS * saturates
    return each * (_N_CHECKS + dim * corrects) + _MOVES * _CANDIDATES * saturates


def survey(
    run: Run, name: str, residual: Residual, some: Neurons, spread: float, corrects: bool
) -> tuple[Array, Neurons]:
    """Which of ``some`` are confirmed, and those as they are now known. They are part of what
    ``residual`` takes from f. Without ``corrects``, their hyperplanes stay."""
    domain, p = residual.target.domain, residual.target.width
    ways = unit_rows(domain.sample(run.rng(name), _N_CHECKS // 2 + _CANDIDATES))
    plan = _Survey(residual, some, ways, spread, corrects)
    allowance = cost(domain.dim, corrects, plan.saturates)
    usual = len(_ACROSS) * (domain.dim if corrects else _N_CHECKS)
    searches = Searches(plan.search, len(some), 5 + 2 * domain.dim + p, allowance, usual)
    inputs = (some.normals, some.offsets, some.anchors, *residual.inputs)
    rows = run_searches(run, name, searches, residual, *inputs)[0]
    confirmed = rows[:, 0] > 0
    numbers, normals, anchors, gains = np.hsplit(rows[confirmed], np.cumsum([5, *2 * [domain.dim]]))
    _, shifts, errors, offsets, gain_errors = numbers.T
    before = some[confirmed]
    agrees = rms(gains - before.gains, axis=1) < _DEVIATIONS * (gain_errors + before.gain_errors)
    stays = agrees & (before.gain_errors < gain_errors)
    measured = Neurons(normals, shifts, gains, anchors, errors, offsets, gain_errors)
    return confirmed, replace(
        measured,
        gains=np.where(stays[:, None], before.gains, gains),
        gain_errors=np.where(stays, before.gain_errors, gain_errors),
    )
