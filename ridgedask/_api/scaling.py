"""Between the user's coordinates and units, and those of the stages.

A very large or very small f is brought to the size of 1, so that no square overflows or vanishes.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._model.layer import Layer
from ridgedask._model.model import Model
from ridgedask._model.norms import Norm
from ridgedask._model.signs import beside_neurons
from ridgedask._model.verdict import Verdict
from ridgedask._runtime.run import Run
from ridgedask._targets.target import Target

# Binary orders of magnitude within which f is left as it is. Differences then still fit float32.
_ORDINARY = 50
_FAINTEST_SKIP = 1e-4  # of the neurons' slopes


@dataclass(frozen=True)
class _Size:
    exponent: int


def _choose(run: Run, values: Array) -> _Size:
    """A store that began without a size goes on so."""
    exponent = math.frexp(np.abs(values).max())[1] - 1
    began_without = run.steps.has("probe") and not run.steps.has("size")
    return _Size(0 if abs(exponent) < _ORDINARY or began_without else exponent)


def size_for(run: Run, values: Array) -> float:
    """What `size_of` gives, without a write to the store."""
    return math.ldexp(1, (run.steps.recall("size", _Size) or _choose(run, values)).exponent)


def size_of(run: Run, values: Array) -> float:
    """A power of two, by which division is exact."""
    return math.ldexp(1, run.steps.remember("size", _Size, lambda: _choose(run, values)).exponent)


def _with_skip_as_one(layer: Layer, norm: Norm) -> tuple[Layer, Norm]:
    """A norm behind hides the layer's scale and sign, and an RMSNorm the sign of each output. A
    skip connection settles them."""
    if layer.n_outputs != layer.dim or not layer.curves.name:
        return layer, norm
    skip, signs = norm.centred(np.eye(layer.dim)), np.ones(layer.dim)
    if norm.kind == "rms":
        signs = np.where(np.diag(beside_neurons(layer, skip)) < 0, -1.0, 1.0)
    linear = beside_neurons(layer.times(signs), skip)
    share = float(np.vdot(linear, skip) / np.vdot(skip, skip))
    least = _FAINTEST_SKIP * np.linalg.norm(layer.outer.T @ layer.inner[0, :, :-1])
    if max(least, np.linalg.norm(linear - share * skip)) >= abs(share) * np.linalg.norm(skip):
        return layer, norm
    layer, epsilon = layer.times(signs / share), norm.epsilon and norm.epsilon / share**2
    affine = layer.affine + np.pad(np.eye(layer.dim) - skip, ((0, 1), (0, 0)))
    gain = signs * np.sign(share) * norm.gain
    return replace(layer, affine=affine), replace(norm, epsilon=epsilon, gain=gain)


def restored(target: Target, model: Model, verdict: Verdict) -> tuple[Model, Verdict]:
    """A model of the target and its verdict, in the user's coordinates and units."""
    domain, size, layer = target.domain, target.size, model.layer
    front, back = model.norms.values()
    units = size if target.units is None else size * target.units
    reaches = domain.reach(layer.directions) if front is None else domain.dim**0.5
    reaches = reaches * np.linalg.norm(layer.inner[0, :, :-1], axis=1)
    layer = replace(layer, covered=layer.inner[0, :, -1:] + np.outer(reaches, [-1, 1]))
    if front is None:
        layer = layer.unscaled(domain.center, domain.scale)
    else:
        front = replace(front, epsilon=front.epsilon and front.epsilon * domain.scale[0] ** 2)
    if back is None:
        layer = layer.times(units)
    else:  # a claim's layer has the size of its gain
        gain, bias = np.array([back.gain, back.bias])
        spread = float(rms(gain))
        epsilon = back.epsilon and back.epsilon / spread**2
        back = Norm(back.kind, epsilon, units * gain, units * bias)
        layer, back = _with_skip_as_one(layer.times(1 / spread), back)
    names = ("noise", "misfit", "detection_floor", "observed", "predicted")
    verdict = replace(verdict, **{name: getattr(verdict, name) * size for name in names})
    return Model(layer, front, back, int(bool(target.skip))), verdict
