"""The noise and the smoothness of a function, from polynomial fits along lines.

Each line is sampled over a ladder of lengths. While truncation dominates, the residual of a fit
falls by orders of magnitude from one length to the next; where it stays level, it is noise (the
idea of Moré and Wild's ECnoise). The longest fit that is good gives the derivatives.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev

from ridgedask._linalg import Array, rms

HALF_LENGTHS = 0.5 * 8.0 ** -np.arange(5)
NODES = chebyshev.chebpts1(12)
_DEGREE = 7
# From one length to the next, a kink's residual falls 8 times or more, and noise does not fall.
_LEVEL = 3.0
# A residual that is not noise must be this far below the curvature to show that f is smooth,
# which no kink allows, and this far for the fit's derivatives to have the right size.
_SMOOTH, _USABLE = 1e-4, 1e-2
# Near the ends of a segment, a fit's high derivatives are mostly amplified residual.
_INNER = np.abs(NODES) < 0.7
_SIGNIFICANT = 5.0
# A kink leaves more than this share of its bend in the residual. So may a smooth f on the longest
# segments, but with a bend of that many times the noise the next shorter ones show its curvature.
_KINKED, _PLAIN = 3e-3, 2e4
# A residual at the noise speaks for a smooth f if the bend is this many times greater.
_TELLING = 200.0


@dataclass(frozen=True)
class LineFits:
    """Fits to values of shape (lines, lengths, nodes)."""

    values: Array
    series: Array  # (degree + 1, lines, lengths)
    residual: Array  # (lines, lengths), as an estimate of the noise
    bend: Array  # (lines, lengths), RMS of what is not linear

    @classmethod
    def of(cls, values: Array) -> "LineFits":
        centred = values - values.mean(axis=-1, keepdims=True)
        n = len(NODES)
        series = np.einsum("qn,lsq->nls", chebyshev.chebvander(NODES, n - 1), centred) * (2 / n)
        residual = rms(series[_DEGREE + 1 :], axis=0) * np.sqrt(n / 2)
        bend = np.sqrt(np.sum(series[2:] ** 2, axis=0) / 2)
        return cls(values, series[: _DEGREE + 1], residual, bend)

    def derivative(self, order: int) -> Array:
        """(lines, lengths, nodes) along a line's direction vector."""
        series = chebyshev.chebder(self.series, order) / HALF_LENGTHS**order
        return chebyshev.chebval(NODES, series)

    def noise(self) -> float:
        rounding = np.finfo(float).eps / 2 * float(rms(self.values[:, 0]))
        # Rounded output stands still on short lines, which then say nothing about its noise.
        moving = (np.diff(self.values, axis=-1) != 0).mean(axis=(0, 2)) > 0.5
        levels = rms(self.residual, axis=0)[moving] if moving.any() else np.zeros(1)
        # A ridge that is much narrower than two lines looks the same on both, but is no noise.
        small = levels[:-1] < _USABLE * rms(self.bend[:, 0])
        level = np.flatnonzero((levels[:-1] < _LEVEL * levels[1:]) & small)
        if not level.size and len(levels) > 1 and levels[-2] < _LEVEL * levels[-1]:
            level = np.array([len(levels) - 2])
        noise = rms(levels[level[0] : level[0] + 2]) if level.size else levels[-1]
        return max(float(noise), rounding, 1e-300)

    def is_bent(self, noise: float) -> Array:
        rounding = 20 * np.finfo(float).eps * np.abs(self.values).max()
        return self.bend > max(_SIGNIFICANT * noise, rounding)

    def roughness(self, noise: float) -> float:
        """Positive if f has kinks: the segments that speak for that, less twice those against.
        Under noise, a weak kink on a short segment passes for smooth curvature."""
        if np.any(self.is_bent(noise) & (self.residual <= _SMOOTH * self.bend)):
            return -np.inf
        rough = self.residual > np.maximum(_SIGNIFICANT * noise, _KINKED * self.bend)
        rough[:, 0] &= self.bend[:, 0] > _PLAIN * noise
        fine = (self.residual <= 3 * noise) & (self.bend > _TELLING * noise)
        return float(rough.sum() - 2 * fine.sum())

    def derivative_sizes(self, noise: float) -> Array | None:
        """RMS derivatives of orders 2, 3 and 4, or None if no line is smoothly curved."""
        smooth, usable = (
            self.is_bent(noise) & (self.residual <= np.maximum(3 * noise, share * self.bend))
            for share in (_SMOOTH, _USABLE)
        )
        lines = np.flatnonzero(smooth.any(axis=1))
        if not lines.size:
            return None
        longest = usable[lines].argmax(axis=1)
        return np.array([rms(self.derivative(n)[lines, longest][:, _INNER]) for n in (2, 3, 4)])
