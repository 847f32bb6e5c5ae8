"""Measure where one neuron's kink really is, at places along its estimated hyperplane.

Take four points at −3t, −t, t and 3t across the estimate, where the true hyperplane is e < t away.
The second differences about −t and t are then gain·(t + e) and gain·(t − e), whatever else is
affine there. So the way to a place may cross other hyperplanes, unlike a gradient's steps. Only the
four points must not, and if they do, the gain shows it.
"""

from dataclasses import dataclass

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._methods.kinks.neurons import Residual
from ridgedask._sampling.lockstep import Search

ACROSS = np.array([-3.0, -1.0, 1.0, 3.0])
# t is this many times the offset to expect, and lifts the gain that far above the noise.
WIDTH, _ABOVE_NOISE = 4.5, 16.0
_DEVIATIONS = 4.0
_ROUGH = 100.0  # times the noise: the step that such a neuron's error leaves
_REACH = 0.8  # of the way to the domain's surface
_SHARES = np.linspace(1, 0.3, 24)  # of that, to keep away from other kinks
# Even at the anchor, the estimate may be off by this share of its usual offset.
_AT_THE_ANCHOR = 0.01
# Steps that end where f saturates are shortened, and a centre is sought in so many moves.
_NOISIER, SHORTER, SHRINKS, MOVES, N_CANDIDATES = 4.0, 3.0, 5, 3, 12


@dataclass(frozen=True)
class Readings:
    lengths: Array  # (n,) of the steps to the places, as multiples
    widths: Array  # (n,) t
    noise: Array  # (n,) of one value
    gains: Array  # (n, p)
    skews: Array  # (n, p) gain·e

    def offsets(self, gain: Array) -> tuple[Array, Array]:
        """e and its standard errors."""
        size = float(np.linalg.norm(gain)) + 1e-100
        return self.skews @ gain / size**2, 5**0.5 * self.noise / size

    def show(self, gain: Array, share: float = 0.0) -> Array:
        """(n,) whether there is a kink with this gain, up to noise and that share, and no other."""
        size = float(np.linalg.norm(gain))
        allowed = share * size + (_DEVIATIONS + len(gain) ** 0.5) * self.noise / self.widths
        alike = np.linalg.norm(self.gains - gain, axis=1) < np.minimum(allowed, size / 2)
        return alike & (np.abs(self.offsets(gain)[0]) < self.widths)


@dataclass(frozen=True)
class Place:
    """From where the steps start."""

    center: Array
    noise: float  # of f there
    lever: float  # the steps, as a share of those that fit


class Hyperplane:
    """That of neuron i of a residual."""

    def __init__(self, residual: Residual, i: int, spread: float) -> None:
        known, self.domain, self.spread = residual.neurons, residual.target.domain, spread
        self.noise, self.saturates = residual.noise, residual.target.link is not None
        self.normal, self.shift, self.gain = known.normals[i], known.shifts[i], known.gains[i]
        self.anchor, self.error, self.offset = known.anchors[i], known.errors[i], known.offsets[i]
        self.n_rough = int(np.sum(known.steps > _ROUGH * self.noise))
        # How far out it lies: 1 at the domain's surface.
        self.share = float(np.clip(-self.shift / self.domain.reach(self.normal), -1, 1))
        self._others = known[np.arange(len(known)) != i]
        self._cosines = np.abs(self._others.normals @ self.normal)

    def within(self, steps: Array) -> Array:
        return steps - np.outer(steps @ self.normal, self.normal)

    def _room(self, center: Array, steps: Array) -> Array:
        room = self.domain.room(center, steps + 1e-100)
        return _REACH * np.minimum(room, 4 * len(center))  # nothing is within it if d = 1

    def place(self, lever: float, ways: Array) -> Search[Place]:
        """As deep in the domain as the lever reaches from the anchor, and not saturated."""
        domain = self.domain
        anchor = self.anchor - (self.anchor @ self.normal + self.shift) * self.normal
        shares = lever * np.append(0.6 ** np.arange(N_CANDIDATES - 1), 0)[:, None]
        centers = anchor + shares * (domain.feet(self.normal, self.shift) - anchor)
        centers /= np.maximum(1, domain.norm(centers))[:, None]
        center, noise = centers[0], self.noise
        for move in range(MOVES * self.saturates):
            noises = (yield centers)[:, -1]
            best = np.argmin(noises / (1.001 - domain.norm(centers)) ** 0.5)
            center, noise = centers[best], noises[best]
            if noise < _NOISIER * self.noise:
                break
            steps = self.within((-1) ** move * np.roll(ways, move, axis=0))
            centers = center + shares * self._room(center, steps)[:, None] * steps
        return Place(center, noise, lever)

    def _clear(self, center: Array, steps: Array, width: float) -> tuple[Array, Array]:
        """(n,) the most of each step that ends well away from the other known hyperplanes; and
        where none does, the noise that the settled ones among them add."""
        others = self._others
        reach = ACROSS[-1] * width * self._cosines + _DEVIATIONS * others.offsets
        here, moves = others.distances(center) / reach, steps @ others.normals.T / reach
        shares, best = np.ones(len(steps)), np.zeros(len(steps))
        for share in _SHARES:
            if not len(near := np.flatnonzero(best < 1)):
                break
            clearance = np.abs(here + share * moves[near]).min(axis=1, initial=1)
            shares[near[clearance > best[near]]] = share
            best[near] = np.maximum(best[near], clearance)
        crossed, noise = best < 1, np.zeros(len(steps))
        squares = (others.steps * ~others.unsettled(self.noise)) ** 2
        noise[crossed] = (np.abs(here + shares[crossed, None] * moves[crossed]) < 1) @ squares / 8
        return shares, noise**0.5

    def read(self, place: Place, steps: Array, factor: float = 1.0) -> Search[Readings]:
        """At the ends of these steps, times ``factor``."""
        steps, noisy = np.sign(factor) * self.within(steps), np.arange(len(steps))
        lengths = abs(factor) * place.lever * self._room(place.center, steps)
        for _ in range(SHRINKS * self.saturates):
            noises = (yield place.center + lengths[noisy, None] * steps[noisy])[:, -1]
            if not len(noisy := noisy[noises > _NOISIER * place.noise]):
                break
            lengths[noisy] /= SHORTER
        away = rms(place.center - self.anchor + lengths[:, None] * steps, axis=1)
        width = WIDTH * self.error * (away + _AT_THE_ANCHOR * self.spread)
        width += _ABOVE_NOISE * place.noise * len(self.gain) ** 0.5 / np.linalg.norm(self.gain)
        shares, crossing = self._clear(place.center, lengths[:, None] * steps, width.mean())
        middles = place.center + (shares * lengths)[:, None] * steps
        room = np.minimum(*(self.domain.room(middles, way) for way in (self.normal, -self.normal)))
        t = np.minimum(width, room / ACROSS[-1]) + 1e-100
        points = np.multiply.outer(np.outer(ACROSS, t), self.normal)
        points += middles
        answers = (yield points.reshape(-1, self.domain.dim)).reshape(len(ACROSS), len(t), -1)
        behind, ahead = np.diff(answers[:, :, :-1], 2, axis=0)
        gains = self.gain + (behind + ahead) / (2 * t[:, None])
        noise = np.hypot(answers[:, :, -1].max(axis=0), crossing)
        return Readings(np.sign(factor) * shares * lengths, t, noise, gains, (behind - ahead) / 2)
