"""What a verdict cannot rule out: weak ridges, close pairs, and features in a corner."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._model.layer import Layer, with_ones

WORST_ERROR = math.sqrt(2)
# A feature in this many n-ths of the domain escapes n uniform points one time in 3,000.
_HITS = 8


@dataclass(frozen=True)
class Bends:
    """RMS sizes over some points."""

    N_POINTS: ClassVar[int] = 160  # which suffice

    nonlinear: float  # of the model's nonlinear part
    swings: Array  # (m,) of the variation of each profile's slope
    twists: Array  # (m,) likewise of its curvature
    spread: float  # of one coordinate

    @classmethod
    def of(cls, layer: Layer, points: Array) -> "Bends":
        t = layer.directions @ points[: cls.N_POINTS].T
        h = t.std(axis=1, keepdims=True) / 4
        table = np.array([layer.profiles((t + side * h).T).T for side in (-1, 0, 1)])
        if layer.gated:
            table *= rms(with_ones(points[: cls.N_POINTS]) @ layer.multipliers.T, axis=0)[:, None]
        behind, values, ahead = table
        swings = np.std((ahead - behind) / (2 * h), axis=1)
        twists = np.std((ahead - 2 * values + behind) / h**2, axis=1)
        t, values = (table - table.mean(axis=1, keepdims=True) for table in (t, values))
        bent = values - t * (np.vecdot(t, values) / np.vecdot(t, t))[:, None]
        return cls(float(np.linalg.norm(rms(bent, axis=1))), swings, twists, float(rms(points)))

    def drift(self, errors: Array) -> float:
        """The RMS by which f changes if its directions turn by ``errors``."""
        return float(np.linalg.norm(np.minimum(errors, WORST_ERROR) * self.swings) * self.spread)

    def angles(self, trace: float) -> Array:
        """(m,) Two halves of a ridge at the angle θ differ from it by θ²·g″·s²/8, with s across it.
        That must pass ``trace`` to be seen, in the part that no quadratic ridge can take over."""
        return np.sqrt(8 * trace / (self.twists * self.spread**2 + 1e-300))


def in_user_coordinates(angles: Array, directions: Array, scale: Array) -> Array:
    stretch = rms(1 / scale) / np.linalg.norm(directions / scale, axis=1)
    return np.minimum(angles * stretch, WORST_ERROR)


def unseen_share(n_uniform: int) -> float:
    return _HITS / n_uniform


def detection_floor(noise: float, inner: Array, outer: Array, drift: float) -> float:
    """From the sizes of f − model at uniform points and along the ridges. A weak ridge near the
    span of the others can hide in their turns, whose effect is ``drift``, and leave no misfit."""
    seen = max(4 * rms(inner), inner.max(), outer.max() * unseen_share(len(inner)) ** 0.5)
    return float(max(10 * noise, seen, 2 * drift))
