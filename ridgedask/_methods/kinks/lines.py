"""The search of one line: where the residual's kinks are, and a fingerprint of each.

Each straight piece beside a kink takes a few steps off the line. Those show how far it is from any
other hyperplane, and the jump of their slopes tells the same neuron on any other line.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._methods.kinks.neurons import Residual
from ridgedask._methods.kinks.trace import Trace
from ridgedask._sampling.lockstep import Search
from ridgedask._targets.link import USABLE

N_STEPS = 3  # of a fingerprint
_START = np.linspace(0, 1, 9)
_DEVIATIONS = 6.0
# Steps off the line begin at this share of a piece's half, and shrink until they meet no kink.
_FIRST_TRY, _SHRINKING, _TRIES = 0.5, 3.0, 4
_QUERIES_A_PIECE = 12  # for those steps, and about as many for the line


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
        middle, clearance, noise, kink = flat[:, :4].T
        return cls(line, middle, clearance, noise, kink, flat[:, 4:].reshape(-1, N_STEPS, p))


def row_width(allowance: int, p: int) -> int:
    """First whether the search was cut short, then its pieces."""
    return 1 + allowance // (2 * _QUERIES_A_PIECE) * (4 + N_STEPS * p)


@dataclass(frozen=True)
class Lines:
    residual: Residual
    ends: Array  # (n, 2, d)
    steps: Array  # (N_STEPS, d) unit rows
    spread: float  # of a coordinate over the domain
    allowance: int  # queries of one line

    def points(self, line: int | Array, t: Array) -> Array:
        return (1 - t[:, None]) * self.ends[line, 0] + t[:, None] * self.ends[line, 1]

    def _trace(self, line: int) -> Search[tuple[Trace, bool, int]]:
        """Also whether it was cut short, and its queries. It is finished from the left."""
        known, new, guesses = self.residual.neurons, _START, _START[:0]
        errors = np.linalg.norm([known.steps / 2, self.spread * known.gain_errors], axis=1)
        trace = Trace(guesses, known.gains[:0], guesses, *errors)
        while len(new):
            answers = yield self.points(line, new)
            trace = trace.joined(new, answers[:, :-1], answers[:, -1])
            cuts, guesses = trace.cuts(guesses, USABLE * self.residual.noise)
            left = self.allowance // 2 - len(trace.t)
            new = cuts[: min(left, max(4, left // 8))]
        return trace[trace.t <= cuts.min(initial=1)], bool(len(cuts)), len(trace.t)

    def _pieces(self, line: int, trace: Trace) -> Array:
        """(n, 3) the ends of the pieces beside the kinks, and whether the second end is a kink.

        A piece also ends at a known hyperplane whose error shows above the noise."""
        known, noise = self.residual.neurons, self.residual.noise
        first, last = known.distances(self.ends[line])[:, known.unsettled(noise)]
        crossings = first[first * last < 0] / (first - last)[first * last < 0]
        pieces, saturated = {}, trace.noise > USABLE * noise
        for run in np.split(np.arange(len(saturated)), np.flatnonzero(saturated)):
            if len(run := run[~saturated[run]]) < 3:
                continue
            corners = trace[run].corners()
            breaks = np.union1d(corners, crossings)
            for i in np.searchsorted(breaks, corners[1:-1]):
                pieces[breaks[i - 1]] = breaks[i - 1], breaks[i], 1.0
                pieces[breaks[i]] = breaks[i], breaks[i + 1], 0.0
        return np.array(list(pieces.values())).reshape(-1, 3)

    def _fingerprints(self, line: int, pieces: Array, allowance: int) -> Search[Array]:
        """A row of `Pieces` for each. One that never gets clear of the kinks has no clearance."""
        domain, middles = self.residual.target.domain, pieces[:, :2].mean(axis=1)
        length = np.linalg.norm(np.diff(self.ends[line], axis=0))
        centers, steps = self.points(line, middles), np.vstack([self.steps, -self.steps])
        room = (1 - domain.norm(centers)) / domain.norm(steps).max()
        lengths = np.minimum(_FIRST_TRY * length * (pieces[:, 1] - middles), room)
        here = yield centers
        slopes = np.zeros((len(pieces), N_STEPS, here.shape[1] - 1))
        noise, open_, allowance = here[:, -1], lengths > 0, allowance - len(pieces)
        for _ in range(_TRIES):
            if not len(some := np.flatnonzero(open_)[: allowance // len(steps)]):
                break
            points = centers[some, None] + lengths[some, None, None] * steps
            answers = yield points.reshape(-1, domain.dim)
            ahead, behind = np.hsplit(answers[:, :-1].reshape(len(some), len(steps), -1), 2)
            bends = rms(ahead + behind - 2 * here[some, None, :-1], axis=2).max(axis=1)
            slopes[some] = (ahead - behind) / (2 * lengths[some, None, None])
            open_[some] = bends > _DEVIATIONS * 2 * np.hypot(noise[some], self.residual.leftover)
            lengths[some] /= np.where(open_[some], _SHRINKING, 1)
            allowance -= len(answers)
        columns = middles, np.where(open_, 0, lengths), noise, pieces[:, 1] * pieces[:, 2]
        return np.column_stack([*columns, slopes.reshape(len(pieces), -1)])

    def search(self, line: int) -> Search[Array]:
        trace, cut_short, spent = yield from self._trace(line)
        pieces, most = self._pieces(line, trace), self.allowance // (2 * _QUERIES_A_PIECE)
        if len(pieces) > most:
            pieces, cut_short = pieces[:most], True
            pieces[-1, 2] = 0
        if not len(pieces):
            return np.array([cut_short], float)
        rows = yield from self._fingerprints(line, pieces, self.allowance - spent)
        return np.r_[cut_short, rows.ravel()]
