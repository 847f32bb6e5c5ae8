"""The search of one line: where the residual's kinks are, and a fingerprint of each.

Three points in a straight row cover the two intervals between them. An interval that is not covered
is cut where its neighbours' tangents meet, which is the kink if it has only one, and otherwise in
half. Then each straight piece beside a kink takes a few steps off the line. Those show how far it
is from any other hyperplane, and the jump of their slopes tells the neuron on any other line.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._methods.kinks.neurons import Residual
from ridgedask._sampling.lockstep import Search
from ridgedask._targets.link import USABLE

N_STEPS = 3  # of a fingerprint
_START = np.linspace(0, 1, 9)
_DEVIATIONS = 6.0
# A neighbour that is this many times shorter says too little about an interval.
_LOPSIDED = 8.0
_NARROWEST = 1e-9  # of a line; what is not straight by then is a jump
# Between points whose noise differs by this factor, f saturates.
_FADING = 10.0
_TRIES, _SHRINKING = 4, 3.0
_LEAST_QUERIES_A_PIECE = 12


@dataclass(frozen=True)
class Pieces:
    """Straight stretches of lines, in their order along each."""

    line: Array  # (n,) its number
    middle: Array  # (n,) between 0 and 1
    clearance: Array  # (n,) the longest steps off the line that met no kink
    noise: Array  # (n,)
    kink: Array  # (n,) where a kink parts it from the next piece, or else 0
    slopes: Array  # (n, N_STEPS, p) along those steps

    @classmethod
    def of(cls, rows: Array, p: int) -> Self:
        """From the rows of some searches."""
        tables = rows[:, 1:].reshape(len(rows), -1, 4 + N_STEPS * p)
        line, index = np.nonzero(tables[:, :, 0])
        flat = tables[line, index]
        return cls(line, *flat[:, :4].T, flat[:, 4:].reshape(len(flat), N_STEPS, p))


def row_width(allowance: int, p: int) -> int:
    """First whether the search was cut short, then its pieces."""
    return 1 + allowance // (2 * _LEAST_QUERIES_A_PIECE) * (4 + N_STEPS * p)


def _bends(t: Array, r: Array, noise: Array, left: Array, middle: Array, right: Array) -> Array:
    """How far the middle points are from the chords, in deviations of the noise."""
    share = (t[middle] - t[left]) / (t[right] - t[left])
    chord = r[left] + share[:, None] * (r[right] - r[left])
    scale = np.hypot(noise[middle], np.hypot((1 - share) * noise[left], share * noise[right]))
    return rms(r[middle] - chord, axis=1) / scale


def _cuts(t: Array, r: Array, noise: Array, usable: float) -> Array:
    """A new point in each interval that is not covered."""
    widths, inner = np.diff(t), np.arange(1, len(t) - 1)
    straight = _bends(t, r, noise, inner - 1, inner, inner + 1) <= _DEVIATIONS
    covered = np.r_[False, straight & (_LOPSIDED * widths[:-1] >= widths[1:])]
    covered[:-1] |= straight & (_LOPSIDED * widths[1:] >= widths[:-1])
    quiet, loud = np.sort([noise[:-1], noise[1:]], axis=0)
    covered &= (loud < _FADING * quiet) | (quiet > usable)
    open_ = np.flatnonzero(~covered & (widths > _NARROWEST))
    slopes = np.diff(r, axis=0) / widths[:, None]
    before, after = np.maximum(open_ - 1, 0), np.minimum(open_ + 1, len(widths) - 1)
    jumps = slopes[after] - slopes[before]
    shares = np.vecdot(slopes[after] - slopes[open_], jumps) / (np.vecdot(jumps, jumps) + 1e-300)
    meet = covered[before] & covered[after] & (np.abs(shares - 0.5) < 0.499)
    return t[open_] + np.where(meet, shares, 0.5) * widths[open_]


def _corners(t: Array, r: Array, noise: Array) -> list[int]:
    """Both ends, and the kinks: the point furthest from a chord is one (Douglas and Peucker)."""
    corners, chords = [0, len(t) - 1], [(0, len(t) - 1)]
    while chords:
        left, right = chords.pop()
        inner = np.arange(left + 1, right)
        bends = _bends(t, r, noise, np.full_like(inner, left), inner, np.full_like(inner, right))
        if bends.max(initial=0) > _DEVIATIONS:
            share = (t[inner, None] - t[left]) / (t[right] - t[left])
            misses = rms(r[inner] - r[left] - share * (r[right] - r[left]), axis=1)
            corners.append(corner := int(inner[np.argmax(misses * (bends > _DEVIATIONS))]))
            chords += [(left, corner), (corner, right)]
    return sorted(corners)


@dataclass(frozen=True)
class Lines:
    residual: Residual
    ends: Array  # (n, 2, d)
    steps: Array  # (N_STEPS, d) unit rows
    spread: float  # of a coordinate over the domain
    allowance: int  # queries of one line

    def points(self, line: int | Array, t: Array) -> Array:
        return (1 - t[:, None]) * self.ends[line, 0] + t[:, None] * self.ends[line, 1]

    def _trace(self, line: int) -> Search[tuple[Array, Array, bool]]:
        """Where the line was sampled, the values with their noise, and whether that was cut short.
        The open intervals are taken from the left, so that some are finished in any case."""
        blur, usable = self.residual.neurons.blur(self.spread), USABLE * self.residual.noise
        t, table, new = np.empty(0), np.empty((0, self.residual.target.width + 1)), _START
        while len(new):
            answers = yield self.points(line, new)
            order = np.argsort(t := np.concatenate([t, new]))
            t, table = t[order], np.vstack([table, answers])[order]
            cuts = _cuts(t, table[:, :-1], np.hypot(table[:, -1], blur), max(usable, 2 * blur))
            left = self.allowance // 2 - len(t)
            new = cuts[: min(left, max(4, left // 8))]
        kept = t <= cuts.min(initial=1)
        return t[kept], table[kept], bool(len(cuts))

    def _pieces(self, line: int, t: Array, table: Array) -> Array:
        """(n, 3) the ends of the pieces beside the kinks, and whether the second end is a kink.

        A piece also ends at a known hyperplane whose error shows above the noise."""
        known, noise = self.residual.neurons, self.residual.noise
        first, last = known.distances(self.ends[line])[:, known.unsettled(noise)]
        crossings = first[first * last < 0] / (first - last)[first * last < 0]
        pieces, scales = {}, np.hypot(table[:, -1], known.blur(self.spread))
        for run in np.split(np.arange(len(t)), np.flatnonzero(table[:, -1] > USABLE * noise)):
            if len(run := run[table[run, -1] <= USABLE * noise]) < 3:
                continue
            corners = t[run][_corners(t[run], table[run, :-1], scales[run])]
            breaks = np.union1d(corners, crossings)
            for i in np.searchsorted(breaks, corners[1:-1]):
                pieces[breaks[i - 1]] = breaks[i - 1], breaks[i], 1.0
                pieces[breaks[i]] = breaks[i], breaks[i + 1], 0.0
        return np.array(list(pieces.values())).reshape(-1, 3)

    def _fingerprints(self, line: int, pieces: Array, allowance: int) -> Search[Array]:
        """A row of `Pieces` for each. One that never gets clear of the kinks has no clearance."""
        domain, known = self.residual.target.domain, self.residual.neurons
        quiet = known[~known.unsettled(self.residual.noise)].blur(self.spread)
        middles, length = (
            pieces[:, :2].mean(axis=1),
            np.linalg.norm(np.diff(self.ends[line], axis=0)),
        )
        centers, steps = self.points(line, middles), np.vstack([self.steps, -self.steps])
        room = (1 - domain.norm(centers)) / domain.norm(steps).max()
        lengths = np.minimum(length * (pieces[:, 1] - middles), room)
        here = yield centers
        slopes = np.zeros((len(pieces), N_STEPS, here.shape[1] - 1))
        noise, open_, allowance = np.hypot(here[:, -1], quiet), lengths > 0, allowance - len(pieces)
        for _ in range(_TRIES):
            if not len(some := np.flatnonzero(open_)[: allowance // len(steps)]):
                break
            points = centers[some, None] + lengths[some, None, None] * steps
            answers = yield points.reshape(-1, domain.dim)
            ahead, behind = np.hsplit(answers[:, :-1].reshape(len(some), len(steps), -1), 2)
            bends = rms(ahead + behind - 2 * here[some, None, :-1], axis=2).max(axis=1)
            slopes[some] = (ahead - behind) / (2 * lengths[some, None, None])
            open_[some] = bends > _DEVIATIONS * 2 * noise[some]
            lengths[some] /= np.where(open_[some], _SHRINKING, 1)
            allowance -= len(answers)
        columns = middles, np.where(open_, 0, lengths), noise, pieces[:, 1] * pieces[:, 2]
        return np.column_stack([*columns, slopes.reshape(len(pieces), -1)])

    def search(self, line: int) -> Search[Array]:
        t, table, cut_short = yield from self._trace(line)
        pieces, most = self._pieces(line, t, table), self.allowance // (2 * _LEAST_QUERIES_A_PIECE)
        if len(pieces) > most:
            pieces, cut_short = pieces[:most], True
            pieces[-1, 2] = 0
        if not len(pieces):
            return np.array([cut_short], float)
        rows = yield from self._fingerprints(line, pieces, self.allowance // 2)
        return np.r_[cut_short, rows.ravel()]
