"""The kinks found so far, and what they leave of f."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Self

import numpy as np
import scipy.fft

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import distance_up_to_sign
from ridgedask._targets.target import Target

# A neuron is settled once its error leaves no more than this many times the noise.
_SETTLED = 30.0
# In standard errors: two estimates of one hyperplane, and two gains of which one must be wrong.
SAME, _DISAGREEING = 4.0, 6.0


@dataclass(frozen=True)
class Neurons:
    """Σ gainsᵢ·|normalsᵢ·z + shiftsᵢ|/2, which is a ReLU layer up to an affine term."""

    normals: Array  # (m, d) unit rows
    shifts: Array  # (m,)
    gains: Array  # (m, p) the jumps of the slope across the hyperplanes
    anchors: Array  # (m, d) a point near each hyperplane, at which f is not saturated
    errors: Array  # (m,) standard errors of the normals
    offsets: Array  # (m,) RMS distances from the true hyperplanes, within the domain
    gain_errors: Array  # (m,) of one entry

    @classmethod
    def none(cls, dim: int, n_outputs: int) -> Self:
        rows, flat = np.empty((0, dim)), np.empty(0)
        return cls(rows, flat, np.empty((0, n_outputs)), rows, flat, flat, flat)

    def __len__(self) -> int:
        return len(self.shifts)

    def __getitem__(self, index: Array) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    def joined(self, more: Self) -> Self:
        pairs = ([getattr(side, field.name) for side in (self, more)] for field in fields(self))
        return type(self)(*map(np.concatenate, pairs))

    def replaced(self, index: Array, others: Self) -> Self:
        order = np.arange(len(self))
        order[index] = len(self) + np.arange(len(others))
        return self.joined(others)[order]

    def with_gains_of(self, others: Self, where: Array) -> Self:
        gains = np.where(where[:, None], others.gains, self.gains)
        errors = np.where(where, others.gain_errors, self.gain_errors)
        return replace(self, gains=gains, gain_errors=errors)

    def updated(self, measured: Self) -> Self:
        """As they were measured, but with the better gains, unless the two disagree."""
        doubt = _DISAGREEING * (measured.gain_errors + self.gain_errors)
        agree = rms(measured.gains - self.gains, axis=1) < doubt
        return measured.with_gains_of(self, agree & (self.gain_errors < measured.gain_errors))

    def pooled(self, again: Self) -> Self:
        """With an independent measurement of the same hyperplanes, each weighted by its error."""
        share = self.errors**2 / (self.errors**2 + again.errors**2)
        normals = self.normals + share[:, None] * (again.normals - self.normals)
        shifts, lengths = (
            self.shifts + share * (again.shifts - self.shifts),
            np.linalg.norm(normals, axis=1),
        )
        errors, offsets = again.errors * share**0.5, again.offsets * share**0.5
        planes = {"normals": normals / lengths[:, None], "shifts": shifts / lengths}
        return replace(again, **planes, errors=errors, offsets=offsets)

    def new_beside(self, known: Self) -> Self:
        """Those that are not known already, and of any that are here twice the better."""
        both = known.joined(self)

        def like(i: int) -> Array:
            turns = distance_up_to_sign(both.normals, both.normals[i])
            distances = both.distances(both.anchors[i])
            gaps = np.abs(np.sign(both.normals @ both.normals[i]) * distances - distances[i])
            near = gaps < SAME * (both.offsets + both.offsets[i])
            return near & (turns < SAME * (both.errors + both.errors[i]))

        kept = np.ones(len(both), bool)
        for i in len(known) + np.argsort(-self.errors, kind="stable"):
            kept[i] = False
            kept[i] = not np.any(like(i) & kept)
        return self[kept[len(known) :]]

    def distances(self, z: Array) -> Array:
        """(n, d) -> (n, m), with signs."""
        return z @ self.normals.T + self.shifts

    def __call__(self, z: Array) -> Array:
        """(n, d) -> (n, p)"""
        return np.abs(self.distances(z)) @ self.gains / 2

    @property
    def sizes(self) -> Array:
        """(m,) the lengths of the gains."""
        return np.linalg.norm(self.gains, axis=1)

    @property
    def steps(self) -> Array:
        """(m,) A hyperplane that is a little off leaves a step of this size in each output."""
        return rms(self.gains, axis=1) * self.offsets

    def unsettled(self, noise: float) -> Array:
        return self.steps > _SETTLED * noise

    def blur(self, spread: float) -> float:
        """The RMS that the errors leave of one output, where a coordinate has this ``spread``."""
        return float(np.linalg.norm([self.steps, spread * self.gain_errors])) / 2


@dataclass(frozen=True)
class Residual:
    """f less the neurons. Its kinks are those that are yet to be found."""

    target: Target
    neurons: Neurons
    noise: float  # of one output
    size: float  # of f, beyond which its noise grows with it

    @property
    def inputs(self) -> tuple[Array | float, ...]:
        """What stored steps depend on, beside f."""
        known = self.neurons
        return known.normals, known.shifts, known.gains, self.noise, *self.target.inputs

    @property
    def leftover(self) -> float:
        """The noise that the settled neurons add to a step that crosses all their hyperplanes."""
        return float(np.linalg.norm(self.neurons.steps[~self.neurons.unsettled(self.noise)])) / 2

    @property
    def noise_factor(self) -> float:
        """By how much the `leftover` raises the noise of a short step, which crosses few."""
        return float(np.hypot(1, self.leftover / self.noise / 3))

    def noise_of(self, values: Array) -> Array:
        """(n, p) -> (n,)"""
        rounding = self.noise * np.maximum(1, rms(values, axis=1) / self.size)
        return np.hypot(rounding, self.target.blur(values))

    def __call__(self, z: Array) -> Array:
        """(n, d) -> (n, p + 1), with each point's noise in the last column."""
        values = self.target.values(z).reshape(len(z), -1)
        return np.column_stack([values - self.neurons(z), self.noise_of(values)])


def leaders(errors: Array, like: Callable[[int], Array]) -> Array:
    """(n,) In the order of their errors, each takes all the free ones that are like it."""
    found = np.full(len(errors), -1)
    for i in np.argsort(errors, kind="stable"):
        if found[i] < 0:
            found[like(i) & (found < 0)] = i
    return found


@lru_cache(maxsize=4)
def axes(dim: int, start: int, stop: int) -> Array:
    """Those rows of an orthogonal matrix whose entries are all small: cosines, with their columns'
    signs scrambled. Sparse weights thus meet steps along them as dense ones do."""
    signs = np.random.default_rng(dim).choice([-1.0, 1.0], dim)
    return scipy.fft.idct(np.eye(stop - start, dim, start), norm="ortho") * signs
