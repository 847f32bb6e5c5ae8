"""A model's profiles as curves on [−1, 1], their errors, and what neurons leave of them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ridgedask._linalg import Array
from ridgedask._model.network_fit import AFFINE, NODES, Activation, Arcs, rms, without
from ridgedask._model.network_leak import LEAKY
from ridgedask._model.profile import arc_table, support
from ridgedask._model.ridge_sum import RidgeSum
from ridgedask._model.verdict import Verdict

# A residual within this factor of the expected error is put down to that error.
MARGIN = 10.0
ROUNDING = 1e-14  # the least error of a curve whose values reach 1
# The splines' own approximation error, as a share of a profile's nonlinear part, stays below this.
_SPLINE_ERROR = 1e-7
# However noisy a profile is, a neuron that misses this share of its nonlinear part does not fit.
_WORST_FIT = 0.1
# (from, to) -> c, where from(u) = c·to(c·u) + a constant.
_RESCALED = {("tanh", "logistic"): 2.0, ("logistic", "tanh"): 0.5}


@dataclass(frozen=True)
class Curves:
    """Profile i is unit·valuesᵢ(sᵢ), with sᵢ = axesᵢ·x + originᵢ between −1 and 1."""

    model: RidgeSum
    values: Array  # (m, nodes)
    unit: float  # keeps squares in range, whatever the scale of f
    half: Array  # (m,) half the length of each support
    axes: Array  # (m, d)
    origin: Array  # (m,)
    bend: Array  # (m,) RMS of the nonlinear parts
    measured: float  # the error of the whole sum
    expected: Array  # (m,) the error of each curve

    @classmethod
    def of(cls, model: RidgeSum, verdict: Verdict) -> Self:
        lower, upper = np.transpose([support(profile) for profile in model.profiles])
        middle, half = (upper + lower) / 2, (upper - lower) / 2
        points = middle[:, None] + half[:, None] * NODES
        values = np.array([profile(t) for profile, t in zip(model.profiles, points, strict=True)])
        unit = float(np.abs(values).max()) or 1.0
        values /= unit
        bend = rms(without(AFFINE, values))
        # The verdict's misfit is that of one output. A wrong direction bends its profile too.
        measured = max(verdict.misfit, verdict.noise) * model.n_outputs**0.5 / unit
        expected = measured + (_SPLINE_ERROR + np.minimum(verdict.direction_errors, 1)) * bend
        axes = model.directions / half[:, None]
        return cls(model, values, unit, half, axes, -middle / half, bend, measured, expected)

    def read_off(self, g: Activation, activation: object) -> Arcs | None:
        """The neurons, if the profiles are arcs of this activation already."""
        own = self.model.activation
        if own is None or not isinstance(activation, str):
            return None
        gain, scale, shift = arc_table(self.model.profiles)[:3]
        if (own, activation) == ("relu", LEAKY) and self.model.multipliers is None:
            gain = gain / g(np.array([-1.0, 1.0])).sum()  # the same jump of the slope
        elif factor := 1.0 if own == activation else _RESCALED.get((own, activation)):
            gain, scale, shift = factor * gain, factor * scale, factor * shift
        else:
            return None
        scale = scale * self.half
        return Arcs(scale, shift - scale * self.origin, gain / self.unit, np.zeros(len(gain)))

    def with_unit_weights(self, arcs: Arcs) -> Arcs:
        """The same neurons, if the activation is homogeneous."""
        length = np.abs(arcs.scale) / self.half
        shorter = {"scale": arcs.scale / length, "shift": arcs.shift / length}
        return replace(arcs, gain=arcs.gain * length, **shorter)

    def fits(self, arcs: Arcs) -> Array:
        """(m,) whether each neuron's residual is down at its profile's own error."""
        return arcs.residual <= np.minimum(MARGIN * self.expected, _WORST_FIT * self.bend)

    def allows(self, tied: Arcs, errors: Array) -> bool:
        """A fit with one unknown fewer must stay near the first, and at f's own error."""
        near = MARGIN * errors + _SPLINE_ERROR * self.bend
        return bool(np.all(tied.residual <= np.minimum(near, 2 * (errors + self.expected))))

    def remainders(self, g: Activation, arcs: Arcs) -> tuple[Array, Array]:
        """The constant and the slope in s that each neuron leaves of its curve."""
        rest = self.values - arcs.gain[:, None] * g(arcs.arguments())
        return rest.mean(axis=1), rest @ NODES / (NODES @ NODES)

    def leftover(self, g: Activation, arcs: Arcs) -> tuple[Array, Any]:
        """The linear term and the offset beside the neurons, in the curves' unit."""
        model, (constants, slopes) = self.model, self.remainders(g, arcs)
        if model.multipliers is None:
            rows, constants = self.axes, constants + slopes * self.origin
        else:  # a slope would be a quadratic term, so a gated neuron is fitted without
            rows, slopes = model.multipliers, constants
            constants = constants * model.multiplier_biases
        if model.outer is None:
            linear, offset = slopes @ rows, constants.sum()
        else:
            linear, offset = (model.outer.T * slopes) @ rows, constants @ model.outer
        return model.linear / self.unit + linear, model.offset / self.unit + offset


def fit_errors(arcs: Arcs) -> Array:
    """Errors that a neuron can mimic leave no residual, so a lucky fit does not count as exact."""
    return np.maximum(arcs.residual, max(np.median(arcs.residual), ROUNDING))
