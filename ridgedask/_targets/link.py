"""From f's probabilities back to their logits, and how well their digits show those.

A small probability may keep all its digits, as from an exponential, or only those above some grain,
as in 1 − p. Then its logarithm is in doubt by grain/p, and at p = 0 it says nothing.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, softmax

from ridgedask._errors import NotProbabilityError, SaturatedError
from ridgedask._linalg import Array
from ridgedask._linalg.formats import FORMATS, format_of, grain_of_decimals
from ridgedask._model.links import LINKS

# Probabilities in float16, or rounded to three decimals, miss the sum of 1 by this much each.
_SLACK = 1e-3
# A class with bits this far below the rounding of 1 keeps the digits of its small probabilities.
_FINER = 2.0**-6
_DOUBLE = float(np.finfo(float).epsneg)
# A step is this many times a sample's blur. Up to so many roundings, blur is like any other noise.
_COARSER, _HARMLESS = 8.0, 16.0
# A stage that weighs each value by its blur leaves out those with this many times f's noise.
USABLE = 100.0


def are_probabilities(link: str, values: Array) -> bool:
    """Whether ``link`` can have given ``values`` (n, p)."""
    values = np.exp(np.minimum(values, 1)) if link == "log_softmax" else values
    if values.min() < -_SLACK or values.max() > 1 + _SLACK:
        return False
    slack, misses = _SLACK * min(values.shape[1], 20), np.abs(values.sum(axis=1) - 1)
    return link == "logistic" or bool(values.shape[1] > 1 and misses.max() < slack)


def _classes(link: str, values: Array) -> Array:
    if link == "logistic":
        return np.hstack([values, 1 - values])
    return values if link == "softmax" else np.exp(values)


def _lowest_bits(values: Array) -> Array:
    mantissas, exponents = np.frexp(values)
    digits = np.ldexp(mantissas, 53).astype(np.int64)
    return np.ldexp((digits & -digits).astype(float), exponents - 53)


@dataclass(frozen=True)
class Link:
    name: str  # one of LINKS
    grains: Array  # for each class, the absolute error of a small probability
    floors: Array  # and the least one that is more than a bound
    rounding: float  # of a probability near 1
    # For a method that needs the same noise everywhere: logits are rounded to this step, and one
    # with more blur is an error. Without a step, its user looks at the blur.
    step: float | None = None

    @classmethod
    def of(cls, name: str, values: Array) -> Self:
        """From a sample (n, p) of f's probabilities."""
        kind, classes = format_of(values), _classes(name, values)
        grain = max(FORMATS[kind], grain_of_decimals(values))
        small = (classes > 0) & (classes < 0.5)
        fine = np.any(small & (_lowest_bits(classes) < _FINER * grain), axis=0)
        if name == "log_softmax":  # which keeps all digits, unless it is the logarithm of 1 − p
            tiny, steps = classes < grain**0.5, classes / grain
            fine = ~tiny.any(axis=0) | np.any(
                tiny & (np.abs(steps - steps.round()) > _FINER), axis=0
            )
        fine &= grain == FORMATS[kind] or name == "log_softmax"
        fine |= 2 * fine.sum() > len(fine)  # the rest were never small enough to show it
        tiniest = np.finfo(
            {"bfloat16": "f4"}.get(kind, kind) if name != "log_softmax" else "f8"
        ).tiny
        grains, least = np.where(fine, 16 * float(tiniest), grain), classes.min(axis=0)
        if grain > _DOUBLE and (name == "logistic" or len(fine) == 2):
            grains = np.maximum(grains, _DOUBLE)  # 1 − p may have been rounded afterwards
        clipped = (np.sum(classes == least, axis=0) > 2) & (least < _SLACK)
        return cls(name, grains, np.maximum(grains, clipped * least), grain)

    def _logits(self, values: Array) -> Array:
        logs = np.log(np.maximum(_classes(self.name, values), self.floors))
        if self.name == "logistic":
            return np.subtract(*np.hsplit(logs, 2))
        return logs - logs.mean(axis=1, keepdims=True)

    def logits(self, values: Array) -> Array:
        """(n, p) -> (n, p), centred for a softmax. Saturated ones are finite, with `blur` 1."""
        if not are_probabilities(self.name, values):
            what = "the logarithms of " * (self.name == "log_softmax")
            sums = ", which sum to 1 in each row" * (self.name != "logistic")
            raise NotProbabilityError(
                f'link="{self.name}" needs {what}values between 0 and 1{sums}. f returned some '
                f"from {values.min():.4g} to {values.max():.4g}, with sums from "
                f"{values.sum(axis=1).min():.4g} to {values.sum(axis=1).max():.4g}. Pass "
                'link="identity" (--link identity) if they are no probabilities.'
            )
        logits = self._logits(values)
        if self.step is None:
            return logits
        if self.blur(logits).max() > max(self.step, _HARMLESS * self.rounding):
            raise SaturatedError("f's probabilities are too near 0 or 1 to show their logits.")
        return np.round(logits / self.step) * self.step if self.step else logits

    @property
    def limit(self) -> float:
        """The blur that leaves the logits a little over half of the probabilities' digits."""
        return self.rounding**0.5 / 40

    def with_even_noise(self, blur: float) -> Self:
        """With the step for a domain in which a sample had up to this blur."""
        return replace(self, step=_COARSER * blur * (_COARSER * blur > _HARMLESS * self.rounding))

    def clipped(self, logits: Array) -> Array:
        """(n, p) as far as probabilities can show them."""
        saturated = self.blur(logits) >= 1
        return np.where(saturated[:, None], self._logits(LINKS[self.name](logits)), logits)

    def blur(self, logits: Array) -> Array:
        """(n, p) -> (n,) the error of each row that comes from the probabilities' grain."""
        logistic = self.name == "logistic"
        classes = expit(np.hstack([logits, -logits])) if logistic else softmax(logits, axis=1)
        doubts = self.grains / np.maximum(classes, self.floors) / 2
        return np.where(classes < 1.5 * self.floors, 1.0, doubts).max(axis=1)
