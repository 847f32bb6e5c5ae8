"""Bring a very large or very small f to the size of 1, so that no square overflows or vanishes."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ridgedask._linalg import Array
from ridgedask._model.ridge_sum import RidgeSum
from ridgedask._model.verdict import Verdict
from ridgedask._runtime.run import Run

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


def restored(model: RidgeSum, verdict: Verdict, size: float) -> tuple[RidgeSum, Verdict]:
    if size == 1:
        return model, verdict
    names = ("noise", "misfit", "detection_floor", "observed", "predicted")
    note = "" if verdict.verified else f" These sizes are in units of {size:.1e}."
    scaled = {name: getattr(verdict, name) * size for name in names}
    model = model.times(np.full(model.n_outputs, size))
    return model, replace(verdict, reason=verdict.reason + note, **scaled)
