"""Where to sample a broken line next, and where its corners are.

Three points in a straight row cover the two intervals between them. An interval that is not covered
is cut where its neighbours' tangents meet, which is the kink if it has only one, or else in half.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ridgedask._linalg import Array, rms

_DEVIATIONS = 6.0
# A neighbour that is this many times shorter says too little about an interval.
_LOPSIDED = 8.0
_BESIDE = 0.05  # of an interval
_NARROWEST = 1e-9  # what is not straight by then is a jump
# Between points whose noise differs by this factor, f saturates.
_FADING = 10.0


@dataclass(frozen=True)
class Trace:
    t: Array  # (n,) rising from 0 to 1
    values: Array  # (n, p)
    noise: Array  # (n,)
    blur: float  # further errors of any value
    drift: float  # and of any slope

    def __getitem__(self, index: Array) -> Self:
        return replace(self, t=self.t[index], values=self.values[index], noise=self.noise[index])

    def joined(self, t: Array, values: Array, noise: Array) -> Self:
        pairs = zip((self.t, self.values, self.noise), (t, values, noise), strict=True)
        t, values, noise = map(np.concatenate, pairs)
        return replace(self, t=t, values=values, noise=noise)[np.argsort(t)]

    def _misses(self, left: Array | int, middle: Array, right: Array | int) -> tuple[Array, Array]:
        """How far the middle points are from the chords, and whether that is more than errors."""
        t, values, noise = self.t, self.values, np.hypot(self.noise, self.blur)
        share = (t[middle] - t[left]) / (t[right] - t[left])
        chord = values[left] + share[:, None] * (values[right] - values[left])
        ends = np.hypot((1 - share) * noise[left], share * noise[right])
        errors = np.hypot(
            np.hypot(noise[middle], ends), self.drift * (1 - share) * (t[middle] - t[left])
        )
        misses = rms(values[middle] - chord, axis=1)
        return misses, misses > _DEVIATIONS * errors

    def cuts(self, guesses: Array, usable: float) -> tuple[Array, Array]:
        """The next points, and those of them and of ``guesses`` that are unsettled guesses.

        A guess lies on both tangents also if one piece reaches past it, and two more kinks follow.
        So it is settled by a point just beside it on either side."""
        t, widths, inner = self.t, np.diff(self.t), np.arange(1, len(self.t) - 1)
        straight = ~self._misses(inner - 1, inner, inner + 1)[1]
        covered = np.r_[False, straight & (_LOPSIDED * widths[:-1] >= widths[1:])]
        covered[:-1] |= straight & (_LOPSIDED * widths[1:] >= widths[:-1])
        least, most = np.sort([self.noise[:-1], self.noise[1:]], axis=0)
        covered &= (most < _FADING * np.hypot(least, self.blur)) | (least > usable)
        open_ = np.flatnonzero(~covered & (widths > _NARROWEST))
        slopes = np.diff(self.values, axis=0) / widths[:, None]
        before, after = np.maximum(open_ - 1, 0), np.minimum(open_ + 1, len(widths) - 1)
        jumps = slopes[after] - slopes[before]
        shares = np.vecdot(slopes[after] - slopes[open_], jumps) / (
            np.vecdot(jumps, jumps) + 1e-300
        )
        meet = covered[before] & covered[after] & (np.abs(shares - 0.5) < 0.499)
        cuts = t[open_] + np.where(meet, shares, 0.5) * widths[open_]
        at = np.flatnonzero(np.isin(t, guesses))
        hit = at[covered[at - 1] & covered[at]]
        beside = t[hit] + _BESIDE * np.array([-widths[hit - 1], widths[hit]])
        return np.union1d(cuts, beside), np.append(np.setdiff1d(t[at], t[hit]), cuts[meet])

    def corners(self) -> Array:
        """The ends and the kinks. The point furthest from a chord is one (Douglas, Peucker)."""
        corners, chords = [0, len(self.t) - 1], [(0, len(self.t) - 1)]
        while chords:
            left, right = chords.pop()
            misses, bent = self._misses(left, np.arange(left + 1, right), right)
            if bent.any():
                corners.append(corner := left + 1 + int(np.argmax(misses * bent)))
                chords += [(left, corner), (corner, right)]
        return self.t[sorted(corners)]
