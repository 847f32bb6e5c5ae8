"""The rank of a sampled matrix, from the gap in its spectrum (FVD Remark 3)."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ridgedask._linalg import Array

# The estimate of the errors' spectral norm is trusted to within this factor.
_SLACK = 10.0
# Neighbours in a spectrum without a gap stay closer than this.
CLEAR_GAP, _CERTAIN_GAP = 4.0, 10.0
# Singular values that must follow a gap to show that it is one.
SPARE = 3
# A gap this wide may stand above errors that have gathered in a few components.
_CHASM = 1e3
_NO_TAIL = 1e16
_KNEE = 150  # terms for each value that a knee may take


@dataclass(frozen=True)
class Spectrum:
    values: Array  # descending
    rank: int
    floor: float  # expected spectral norm of the errors
    gap: float  # values[rank - 1] / values[rank], or 1 if the spectrum shows none

    @property
    def has_gap(self) -> bool:
        return self.gap >= CLEAR_GAP

    @property
    def is_certain(self) -> bool:
        """Whether the gap is wide enough to contradict a count that the user has given."""
        return self.gap >= _CERTAIN_GAP

    @property
    def error(self) -> float:
        """By Wedin's bound, about the sine of the angle to the true space."""
        return 1 / self.gap


def gap_at(values: Array, rank: int) -> float:
    if not 0 < rank < len(values):
        return 1.0
    return float(values[rank - 1] / max(values[rank], values[0] / _NO_TAIL, 1e-300))


def read_rank(
    values: Array, floor: float, expected: int = 0, spare: int = SPARE, ceiling: float = 0.0
) -> Spectrum:
    """Find the gap below which the spectrum is all error.

    A gap at the ``expected`` rank wins if it is clear; otherwise the widest one near the floor
    does. Without a clear gap, the rank is the number of values above the floor.

    ``floor`` is for independent errors. The truncation error of one sharp ridge is a single
    component instead, and may reach ``ceiling``, the Frobenius norm of all the errors.
    """
    floor = max(floor, values[0] * math.sqrt(len(values)) / _NO_TAIL)
    ranks = np.arange(1, len(values) - spare + 1)
    above, below = values[ranks - 1], values[ranks]
    for chasm in (_CHASM, _CERTAIN_GAP):  # the second only if there is no other gap
        gathered = (ranks >= expected) & (below <= np.minimum(_SLACK * ceiling, above / chasm))
        near = ranks[((below <= _SLACK * floor) | gathered) & (above >= floor / _SLACK)]
        gaps = {rank: gap_at(values, rank) for rank in near.tolist()}
        if gaps.get(expected, 1.0) >= CLEAR_GAP:
            return Spectrum(values, expected, floor, gaps[expected])
        if gaps and max(gaps.values()) >= CLEAR_GAP:
            rank = max(gaps, key=gaps.__getitem__)
            return Spectrum(values, rank, floor, gaps[rank])
    return Spectrum(values, int(np.sum(values > floor)), floor, 1.0)


def floor_of_tail(values: Array, rows: int) -> float:
    """The largest singular value of even noise, if the last two thirds of ``values`` are noise's.
    By Marchenko and Pastur's law, whose median is about 1 − β/3 for the aspect ratio β."""
    rank = len(values) // 3
    aspect = min(1, (len(values) - rank) / max(rows - rank, 1))
    return float(np.median(values[rank:]) * (1 + aspect**0.5) / (1 - aspect / 3) ** 0.5)


def at_knee(spectrum: Spectrum) -> Spectrum:
    """Errors that are not even can make a plateau above the floor. The terms then end where the
    spectrum last halves within a few values."""
    if spectrum.has_gap:
        return spectrum
    ranks = np.arange(spectrum.rank * 3 // 4, min(spectrum.rank + 1, len(spectrum.values)))
    steep = spectrum.values[ranks - spectrum.rank // _KNEE] >= 2 * spectrum.values[ranks]
    return replace(spectrum, rank=int(ranks[steep][-1])) if steep.any() else spectrum
