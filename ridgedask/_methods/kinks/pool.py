"""Values of f all over the domain. They show where a neuron is missing."""

from dataclasses import replace

import numpy as np

from ridgedask._errors import Unidentifiable
from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._methods.kinks.gains import Fit, fit_gains
from ridgedask._methods.kinks.neurons import Neurons, Residual
from ridgedask._probe.saturation import toward_ties
from ridgedask._runtime.run import Run
from ridgedask._sampling.stencil import table_at
from ridgedask._targets.link import USABLE
from ridgedask._targets.target import Target

N_FIRST, N_SPARE, _FEWEST_SPARE = 600, 200, 64
_MOST_DRAWS = 3  # to replace saturated points


def memory(n: int, dim: int, m: int) -> int:
    """The driver's bytes: the points, the table of least squares, and its copies."""
    return 8 * 5 * n * (dim + m)


class Pool:
    """It holds no point at which f is saturated."""

    def __init__(self, run: Run, target: Target, noise: float) -> None:
        self._run, self._target, self._draws = run, target, 0
        none = Neurons.none(target.domain.dim, target.width)
        self.points, self.values = none.normals, none.gains
        values = self._ask(points := self._draw(N_FIRST))
        size, self.spread = float(rms(values)) or 1.0, float(rms(points[1::2]))
        self.noise = max(noise, 2**-51 * size)
        self._blank = Residual(target, none, self.noise, size)
        self._add_or_replace(points, values)
        self._fill(0)

    def residual(self, neurons: Neurons) -> Residual:
        return replace(self._blank, neurons=neurons)

    def _ask(self, points: Array) -> Array:
        self._draws += 1
        return table_at(self._run, f"pool-{self._draws}", self._target, points)

    def _draw(self, n: int) -> Array:
        """Uniform points, every other one moved out toward the rim, where a rare neuron shows."""
        domain = self._target.domain
        points = domain.sample(self._run.rng("pool", self._draws), n)
        points[::2] = 0.9 * domain.extreme(unit_rows(points[::2])) + 0.1 * points[::2]
        return points

    def _add(self, points: Array, values: Array) -> int:
        usable = self._blank.noise_of(values) <= USABLE * self.noise
        self.points = np.vstack([self.points, points[usable]])
        self.values = np.vstack([self.values, values[usable]])
        return int(usable.sum())

    def _add_or_replace(self, points: Array, values: Array) -> None:
        """With points on the borders between the classes, if f is saturated at most of these."""
        if 2 * self._add(points, values) < len(points):
            name, limit = f"pool-{self._draws}-ties", USABLE * self.noise / 2
            self._add(*toward_ties(self._run, name, self._target, points, values, limit))

    def _fill(self, m: int) -> None:
        dim = self._target.domain.dim
        self._run.limits.require_memory(driver=memory(2 * (dim + m) + N_SPARE, dim, m))
        for _ in range(_MOST_DRAWS):
            if (lacking := 2 * (dim + m) + _FEWEST_SPARE - len(self.points)) <= 0:
                return
            points = self._draw(lacking + N_SPARE)
            self._add_or_replace(points, self._ask(points))
        if len(self.points) < dim + m + _FEWEST_SPARE:
            raise Unidentifiable(
                "Saturated: f's probabilities are too near 0 or 1 to show their logits at nearly "
                "all points. Choose a domain in which f is less certain, or give its logits."
            )

    def extend(self, points: Array) -> None:
        self._add(points, self._ask(points))

    def fit(self, neurons: Neurons) -> Fit:
        self._fill(len(neurons))
        return fit_gains(self.residual(neurons), self.points, self.values)
