"""Bring a very large or very small f to the size of 1, so that no square overflows or vanishes."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ridgedask._linalg import Array
from ridgedask._model.layer import Layer
from ridgedask._model.verdict import Verdict
from ridgedask._runtime.run import Run
from ridgedask._targets.target import Target

# Binary orders of magnitude within which f is left as it is. Differences then still fit float32.
_ORDINARY = 50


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


def restored(target: Target, layer: Layer, verdict: Verdict) -> tuple[Layer, Verdict]:
    """A layer of the target and its verdict, in the user's coordinates and units."""
    domain, size = target.domain, target.size
    reaches = domain.reach(layer.directions) * np.linalg.norm(layer.inner[0, :, :-1], axis=1)
    layer = replace(layer, covered=layer.inner[0, :, -1:] + np.outer(reaches, [-1, 1]))
    layer = layer.times(size if target.units is None else size * target.units)
    names = ("noise", "misfit", "detection_floor", "observed", "predicted")
    verdict = replace(verdict, **{name: getattr(verdict, name) * size for name in names})
    return layer.unscaled(domain.center, domain.scale), verdict
