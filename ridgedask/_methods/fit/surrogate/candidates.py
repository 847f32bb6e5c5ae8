"""The kinds of process that are tried, and how well each predicts rows that did not tune it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ridgedask._linalg import Array
from ridgedask._methods.fit.surrogate.likelihood import Covariance, Posterior, first_guess, tune
from ridgedask._model.kernels import Term

# A process is conditioned on at most so many rows, whose matrices take 18 MB each.
MOST_CENTRES = 1500
# Rows that tune a candidate, and a process that was chosen.
TRIAL_ROWS, _FINAL_ROWS = 400, 1000
_TRIAL_STEPS, _FINAL_STEPS = 30, 12
_TUNED_OUTPUTS = 3  # principal components


@dataclass(frozen=True)
class Recipe:
    parts: tuple[tuple[str, str], ...]  # the kind and the shape of each term
    ridges: str | None = None  # the shape of a term for each ridge, or "first": they are the mean

    @property
    def after_ridges(self) -> bool:
        return self.ridges == "first"

    def start(self, z: Array, directions: Array) -> Covariance:
        dim, ridges = z.shape[1], []
        if self.ridges and not self.after_ridges:
            rates = directions / np.std(directions @ z.T, axis=1, keepdims=True).clip(1e-12)
            ridges = [Term("ridge", self.ridges, np.append(-np.log(len(rates)), a)) for a in rates]
        sizes = -3.0 * bool(self.ridges) - 2.0 * np.arange(len(self.parts))
        parts = (first_guess(*p, dim, size) for p, size in zip(self.parts, sizes, strict=True))
        return Covariance((first_guess("linear", "", dim, -2.0), *parts, *ridges), -5.0)


_DISTANCE, _AXES = ("distance", "smooth"), ("axes", "smooth")
PLAIN = Recipe((_DISTANCE,))
RECIPES = (
    PLAIN,
    Recipe((("distance", "twice"),)),
    Recipe((_AXES,)),
    Recipe((("axes", "once"),)),
    Recipe((("axes", "kinked"),)),
    Recipe((_DISTANCE, _DISTANCE)),
    Recipe((("linear", "squared"), _DISTANCE)),
    Recipe((_DISTANCE,), "smooth"),
    Recipe((("distance", "twice"),), "twice"),
    Recipe((_DISTANCE,), "first"),
)


@dataclass(frozen=True)
class Sample:
    """Scaled rows. The first tune a process, and the last ``n_held`` test it."""

    z: Array  # (n, d)
    y: Array  # (n, p)
    fitted: Array  # (n, p) the ridges, which the held rows played no part in
    directions: Array  # (m, d) of those ridges, in z
    n_held: int = 0

    def target(self, recipe: Recipe) -> Array:
        return self.y - self.fitted if recipe.after_ridges else self.y

    def head(self, n: int) -> Self:
        return replace(self, z=self.z[:n], y=self.y[:n], fitted=self.fitted[:n], n_held=0)


@dataclass(frozen=True)
class Outcome:
    covariance: Covariance
    residuals: Array  # (n, p) of all rows, each when it is left out
    deviations: Array  # (n,)


def _tuned(recipe: Recipe, start: Covariance, sample: Sample, steps: int) -> Covariance:
    y = sample.target(recipe)
    patterns = np.linalg.svd(y, full_matrices=False)[2][:_TUNED_OUTPUTS]
    return tune(start, sample.z, y @ patterns.T / y.shape[1] ** 0.5, steps)


def attempt(recipe: Recipe, sample: Sample) -> Outcome:
    training = sample.head(min(TRIAL_ROWS, len(sample.z) - sample.n_held))
    start = recipe.start(training.z, sample.directions)
    covariance = _tuned(recipe, start, training, _TRIAL_STEPS)
    posterior = Posterior(covariance, sample.z, sample.target(recipe), tunable=False)
    return Outcome(covariance, *posterior.left_out())


def finish(recipe: Recipe, start: Covariance, sample: Sample) -> Covariance:
    return _tuned(recipe, start, sample.head(_FINAL_ROWS), _FINAL_STEPS)
