"""The paper's plain estimate from fixed samples (FVD §2.2 and §4.2).

Weak gradients give the active subspace. Weak Hessians within it then go through the same PCA,
whitening, search and clustering as the Hessians that `identify` samples.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from ridgedask._decomposition.pca import principal_components, principal_space
from ridgedask._decomposition.search import find_directions
from ridgedask._decomposition.strategy import Starts
from ridgedask._errors import UsageError
from ridgedask._linalg import Array, packing
from ridgedask._linalg.rank import Spectrum, gap_at
from ridgedask._methods.fit.densities import (
    Density,
    GaussianMixture,
    Supplied,
    UniformBall,
    UniformBox,
    estimate_density,
)
from ridgedask._methods.fit.survey import Survey, stored, summed
from ridgedask._methods.fit.weak_derivatives import (
    averages,
    draw_shifts,
    gradient_sums,
    hessian_sums,
)
from ridgedask._methods.width import strategy_for
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._sampling.rows import Rows
from ridgedask._store.matrices import Matrices

LogDensity = Callable[[Array], Array]

# Enough to tell the families of densities apart, and to fit a small mixture.
_DENSITY_ROWS = 4000
# Pairs of test functions: for each dimension, at least, and at most. Each is a pass's work over
# again, and they need only outnumber the ridges.
_PAIRS_PER_DIMENSION, _FEWEST_PAIRS, _MOST_PAIRS = 2, 24, 128
# The error's norm comes from a single draw, which may fall short by this factor.
_SLACK = 1.5
# A supplied density counts as cut off if it is zero this many deviations beyond the samples.
_BEYOND = 0.5
_TAG_ROWS = 5


def _supplied(log_density: LogDensity, survey: Survey) -> Supplied:
    z, frame = survey.z, survey.frame
    density = Supplied(log_density, frame.center, frame.colouring)
    if (impossible := np.isinf(density.values(z))).mean() > 0.01:  # but for rounding at an edge
        raise UsageError(
            f"density is zero (log density -inf) at {impossible.sum():,} of {len(z):,} rows of x, "
            "so it is not the density of these samples."
        )
    standard = z @ frame.colouring / frame.scale
    ends = np.diag(standard.min(axis=0) - _BEYOND), np.diag(standard.max(axis=0) + _BEYOND)
    if np.isinf(density.values(np.vstack(ends) @ frame.whitening)).any():
        return replace(density, box=UniformBox.around(z, frame.colouring))
    return density


def supplied_tag(log_density: LogDensity, survey: Survey) -> str:
    """Tells one supplied density from another, to a precision that machines agree on."""
    values = _supplied(log_density, survey).values(survey.z[:_TAG_ROWS])
    return " ".join(f"{value:.5g}" for value in values)


def _density(run: Run, survey: Survey, choice: str | LogDensity) -> Density:
    """A ball or a box is the smallest around the working sample: any inner window is exact."""
    z, colouring = survey.z, survey.frame.colouring
    if callable(choice):
        return _supplied(choice, survey)
    if choice == "gaussian":
        return GaussianMixture.standard(z.shape[1])
    if choice == "ball":
        return UniformBall.around(z)
    if choice == "box":
        return UniformBox.around(z, colouring)
    return estimate_density(z[:_DENSITY_ROWS], colouring, run.rng("density"))


class PlainEstimate:
    """It begins with Algorithm 2.1 on (2.11). The gradients are centred, which removes any linear
    term of f."""

    def __init__(self, run: Run, rows: Rows, survey: Survey, density: str | LogDensity) -> None:
        self.run, self.density = run, _density(run, survey, density)
        self._summed = partial(summed, run, rows, survey.frame.leading)
        with run.stage("gradients"):
            kernel, k = partial(gradient_sums, self.density), survey.z.shape[1]
            means, errors = self._means("gradients", "weak-gradients", kernel, k)
        _, values, self.basis = np.linalg.svd(means - means.mean(axis=0), full_matrices=False)
        floor = float(np.linalg.norm(errors - errors.mean(axis=0), 2))
        self.rank = int(np.sum(values > _SLACK * floor))  # those above the sampling error
        spectrum = Spectrum(values, self.rank, floor, gap_at(values, self.rank))
        run.outcome.publish("gradient_spectrum", vars(spectrum))

    def _means(self, kind: str, name: str, kernel: Any, k: int) -> tuple[Array, Array]:
        pairs = min(max(_FEWEST_PAIRS, _PAIRS_PER_DIMENSION * k), _MOST_PAIRS)
        shifts = draw_shifts(self.run.rng(kind), pairs, k)
        compute = partial(self._summed, partial(kernel, shifts))
        return averages(stored(self.run, name, compute, shifts))

    def directions(self, m: int) -> Array:
        """(≤ m, k) by Algorithm 4.1 on (4.9), and the searches of §6."""
        run, basis = self.run, self.basis[:m]
        if (k := len(basis)) == 1:
            return basis
        name = f"weak-hessians{m}-{digest(basis)}"
        with run.stage("hessians"):
            kernel = partial(hessian_sums, self.density, basis)
            means, errors = self._means("hessians", name, kernel, k)
            samples = packing.pack(means.reshape(-1, k, k))
            y = Matrices(k, (run.steps.store(name, da.from_array(samples, -1), samples),))
        pca = principal_components(run, name, y)
        rank = min(m, k * (k + 1) // 2, int(np.sum(pca.values > 0)))
        if not rank:  # no row lies inside the window, as when all inputs are at the box's corners
            return basis[:0]
        floor = float(np.linalg.norm(errors, 2))
        spectrum = Spectrum(pca.values, rank, floor, gap_at(pca.values, rank))
        run.outcome.publish("hessian_spectrum", vars(spectrum))
        error = max(floor / pca.values[rank - 1], spectrum.error)
        space = principal_space(run, name, y, pca, rank, error)
        return find_directions(run, strategy_for(run, space, Starts()), Starts()) @ basis
