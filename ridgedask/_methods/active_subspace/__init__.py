"""The active subspace of gradients that the user already has (FVD Algorithm 2.1)."""

import functools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ridgedask._errors import UsageError
from ridgedask._linalg import Array
from ridgedask._linalg.directions import canonical_form
from ridgedask._methods.active_subspace.uncertainty import FEWEST_RESAMPLES, Bootstrap
from ridgedask._runtime.scheduler import Scheduler
from ridgedask._sampling.rows import draw_rows, sum_over_blocks

# The bootstrap resamples at most this many rows, and scales its deviations down to all of them.
_BOOTSTRAP_ROWS = 20_000
# A smaller ratio of neighbouring singular values is no gap.
_CLEAR_GAP = 2.0


@dataclass(frozen=True)
class ActiveSubspace:
    """The eigenpairs of GᵀG/n. Intervals are to hold those of all gradients 95% of the time."""

    eigenvalues: Array  # (dim,) descending
    eigenvalue_intervals: Array  # (dim, 2)
    basis: Array  # (k, dim) orthonormal rows, each with its largest entry positive
    subspace_error: float  # upper end of the interval of the sine of the angle to `basis`
    activity_scores: Array  # (dim,) Σᵢ λᵢ·basis[i]², each input's part in the k eigenvalues
    activity_intervals: Array  # (dim, 2)
    input_names: list[str]
    n_failed: int = 0  # rows that were left out


def _triangle(rows: Array) -> Array:
    return np.asarray(np.linalg.qr(rows, mode="r"))


@dataclass(frozen=True)
class _Reduced:
    factor: Array  # R with RᵀR = GᵀG, which keeps the small eigenvalues that GᵀG would lose
    drawn: tuple[Array, ...]

    def __add__(self, other: Self) -> Self:
        factor = _triangle(np.vstack([self.factor, other.factor]))
        return type(self)(factor, self.drawn + other.drawn)


def _reduce(seed: int, n_rows: int, start: int, block: Array) -> _Reduced:
    if len(bad := np.argwhere(~np.isfinite(block))):
        row, column = bad[0]
        raise UsageError(
            f"gradients[{start + row}, {column}] is {block[row, column]}. Mend that row, or "
            'leave such rows out with on_failure="skip".'
        )
    drawn = draw_rows(block, start, n_rows, _BOOTSTRAP_ROWS, seed)
    return _Reduced(_triangle(block), (drawn,))


def _widest_gap(values: Array) -> int:
    """How many singular values stand before their widest clear gap; all if there is none."""
    floor = values[0] * len(values) * np.finfo(float).eps
    gaps = values[:-1] / np.maximum(values[1:], floor)
    return int(np.argmax(gaps)) + 1 if gaps.max(initial=0) >= _CLEAR_GAP else len(values)


def find_subspace(
    scheduler: Scheduler,
    table: Any,
    rank: int | None,
    n_resamples: int,
    seed: int,
    names: list[str],
) -> ActiveSubspace:
    n, dim = table.shape
    total = sum_over_blocks(scheduler, "gradients", functools.partial(_reduce, seed, n), table)
    _, singular, vectors = np.linalg.svd(total.factor / np.sqrt(n), full_matrices=False)
    if not np.sqrt(np.finfo(float).tiny) < singular[0] < np.sqrt(np.finfo(float).max / n):
        raise UsageError(
            f"The gradients' size is {singular[0]:.1e}: they are zero, or their squares are out "
            "of the range of float64."
        )
    k, values = rank or _widest_gap(singular), singular**2
    vectors *= canonical_form(vectors)[1][:, None]

    bootstrap = Bootstrap(values, vectors, k, np.vstack(total.drawn) @ vectors.T, n, seed)
    numbers = range(max(n_resamples, FEWEST_RESAMPLES))
    resamples = scheduler.map(bootstrap.resample, numbers, "bootstrap")
    spectra, resampled, angles = map(np.array, zip(*resamples, strict=True))
    scores, error = values[:k] @ vectors[:k] ** 2, bootstrap.subspace_error(angles)
    intervals = bootstrap.eigenvalue_intervals(spectra)
    if error < 1:
        activity = bootstrap.activity_intervals(scores, resampled)
    else:
        activity = bootstrap.activity_bounds(intervals[k:, 1].max(initial=0))
    return ActiveSubspace(
        eigenvalues=np.pad(values, (0, dim - len(values))),
        eigenvalue_intervals=intervals,
        basis=vectors[:k],
        subspace_error=error,
        activity_scores=scores,
        activity_intervals=activity,
        input_names=names,
    )
