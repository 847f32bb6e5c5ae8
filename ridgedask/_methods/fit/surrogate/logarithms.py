"""Which inputs and outputs to take logarithms of. A physical law is a ridge function of them."""

from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._methods.fit.surrogate.candidates import (
    PLAIN,
    TRIAL_ROWS,
    Sample,
    try_out,
    typical_error,
)
from ridgedask._methods.fit.survey import Survey
from ridgedask._model.surrogate import Logarithms, Scaling
from ridgedask._runtime.run import Run

# Logarithms must lower the error by this factor, or the user's own units are kept.
_WORTH_IT = 0.9


@dataclass(frozen=True)
class _Signs:
    inputs: Array
    outputs: Array


def _error(x: Array, y: Array, signs: _Signs) -> float:
    outputs = Logarithms(signs.outputs)
    t, u = Logarithms(signs.inputs)(x), outputs(y)
    scaling = Scaling.of(t, u)
    z, scaled = scaling.inputs(t), scaling.outputs(u)
    residuals = try_out(PLAIN, Sample(z, scaled, scaled, z[:0]))[1]
    predicted = outputs.undone(u - scaling.unit * residuals)
    return typical_error(np.clip((y - predicted) / Scaling.of(x, y).unit, -1e100, 1e100))


def _skew(table: Array) -> Array:
    centred = table - table.mean(axis=0)
    return np.abs(np.mean((centred / (rms(centred, 0) + 1e-300)) ** 3, axis=0))


def choose(run: Run, survey: Survey) -> tuple[Logarithms, Logarithms]:
    """Of the inputs: none, all that are positive, or those that the logarithm makes less skewed."""
    x, y = survey.x[:TRIAL_ROWS], survey.y[:TRIAL_ROWS].reshape(min(len(survey.y), TRIAL_ROWS), -1)
    (lower, upper), dim = survey.ranges, x.shape[1]
    signs = ((lower > 0) * 1.0 - (upper < 0)) * (lower < upper)
    positive, outputs = np.maximum(signs[:dim], 0), signs[dim:]
    skewed = positive * (_skew(Logarithms(positive)(x)) < _skew(x) - 0.5)

    def compute() -> _Signs:
        sides = (np.unique([0 * s[0], *s], axis=0) for s in ([skewed, positive], [outputs]))
        options = [_Signs(*pair) for pair in product(*sides)]
        if len(options) == 1:
            return options[0]
        changes = [option.inputs.any() + 1 * option.outputs.any() for option in options]
        errors = np.array(run.map(partial(_error, x, y), options))
        return options[np.argmin(errors / _WORTH_IT ** np.array(changes))]

    with run.stage("transforms"):
        chosen = run.steps.remember("logarithms", _Signs, compute, survey.fingerprint)
    return Logarithms(chosen.inputs), Logarithms(chosen.outputs)
