"""The kinds of process that are tried, and how well each predicts rows that did not tune it."""

from dataclasses import dataclass

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._methods.fit.surrogate.likelihood import Covariance, Posterior, first_guess, tune
from ridgedask._model.kernels import Term

# Rows and steps that tune a candidate, and a process that was chosen.
TRIAL_ROWS, _FINAL_ROWS = 400, 1000
_TRIAL_STEPS, _FINAL_STEPS = 30, 12
_TUNED_OUTPUTS = 3  # principal components


@dataclass(frozen=True)
class Candidate:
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
PLAIN = Candidate((_DISTANCE,))
CANDIDATES = (
    PLAIN,
    Candidate((("distance", "twice"),)),
    Candidate((_AXES,)),
    Candidate((("axes", "once"),)),
    Candidate((("axes", "kinked"),)),
    Candidate((_DISTANCE, _DISTANCE)),
    Candidate((("linear", "squared"), _DISTANCE)),
    Candidate((_DISTANCE,), "smooth"),
    Candidate((("distance", "twice"),), "twice"),
    Candidate((_DISTANCE,), "first"),
)


@dataclass(frozen=True)
class Sample:
    """Scaled rows. The first tune a process, and the last ``n_held`` test it."""

    z: Array  # (n, d)
    y: Array  # (n, p)
    fitted: Array  # (n, p) the ridges, which the held rows played no part in
    directions: Array  # (m, d) of those ridges, in z
    n_held: int = 0

    def target(self, candidate: Candidate) -> Array:
        return self.y - self.fitted if candidate.after_ridges else self.y


def _tuned(start: Covariance, z: Array, y: Array, steps: int) -> Covariance:
    patterns = np.linalg.svd(y, full_matrices=False)[2][:_TUNED_OUTPUTS]
    return tune(start, z, y @ patterns.T / y.shape[1] ** 0.5, steps)


def try_out(candidate: Candidate, sample: Sample) -> tuple[Covariance, Array, Array]:
    """Its kernel, and the residuals (n, p) and deviations (n,) of the held rows, or of all if none
    are held, each when it is left out."""
    z, y, n = sample.z, sample.target(candidate), min(TRIAL_ROWS, len(sample.z) - sample.n_held)
    kernel = _tuned(candidate.start(z[:n], sample.directions), z[:n], y[:n], _TRIAL_STEPS)
    residuals, deviations = Posterior(kernel, z, y, tunable=False).left_out()
    return kernel, residuals[-sample.n_held :], deviations[-sample.n_held :]


def finish(candidate: Candidate, start: Covariance, sample: Sample) -> Covariance:
    z, y = sample.z[:_FINAL_ROWS], sample.target(candidate)[:_FINAL_ROWS]
    return _tuned(start, z, y, _FINAL_STEPS)


def typical_error(errors: Array) -> float:
    """Between the RMS, which one row may decide, and the mean size, which overlooks the worst."""
    return float(np.sqrt(rms(errors) * np.abs(errors).mean()))
