"""Grow the model a ridge at a time, in each of five folds, and choose the count by held-out error.

Every fold finds its own directions from its own training rows. So the held-out error pays for
the search as well as for the fit, and the folds' agreement shows if the directions are identified.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from ridgedask._linalg import Array
from ridgedask._linalg.directions import unit_rows
from ridgedask._methods.fit.penalised_splines import (
    cancelling,
    contributions,
    mean_square,
    score,
    smooth,
)
from ridgedask._methods.fit.pursuit import best_of, grow, prune
from ridgedask._methods.fit.survey import N_FOLDS, Survey, stored
from ridgedask._runtime.job import Job
from ridgedask._runtime.run import Run, random_stream
from ridgedask._runtime.steps import digest

# Splines follow a smooth profile to about 1e-4 of its size. A misfit below this share of y's
# nonlinear part may be their own error, which further ridges would only patch.
RESOLUTION = 1e-3
# Counts in a row that bring a gain too small to keep, before the search ends.
_PATIENCE = 2
# A ridge is kept if it lowers the held-out error by this many standard errors of that gain.
_WORTH_KEEPING = 1.5
# The share of rows, at each end, whose gain is clipped. Those outermost along a ridge are
# extrapolated when held out, and one of them would otherwise decide every comparison.
_OUTERMOST = 0.005
# The search for a count stops here: its cost grows as the cube of the count.
MOST_SEARCHED = 12
# Unknowns of one least-squares problem, whose normal matrix then takes 128 MB.
MOST_UNKNOWNS = 4000
_LARGEST_PROFILE = 41
_MOST_AXES, _ROWS_PER_AXIS = 30, 8
# An axis is kept if its profile lowers the sum of squares by this many rows' variances.
_BENT = 6.0


def rows_needed(k: int, m: int) -> int:
    """A fold needs more rows than a linear model has unknowns; with ridges, twice as many as
    there are in the directions and in cubic profiles."""
    training = 2 * (1 + k + m * (k + 1)) if m else k + 2
    return max(N_FOLDS, math.ceil(training * N_FOLDS / (N_FOLDS - 1)))


def unknowns(k: int, m: int) -> int:
    return 1 + k + m * (k + _LARGEST_PROFILE)


def most_ridges(n_rows: int, k: int, wanted: int) -> int:
    """As many of the ``wanted`` ridges as rows and memory allow. One input has one direction."""
    counts = range(1, (wanted if k > 1 else 1) + 1)
    return sum(rows_needed(k, m) <= n_rows and unknowns(k, m) <= MOST_UNKNOWNS for m in counts)


@dataclass(frozen=True)
class Trial:
    """One number of ridges, cross-validated."""

    directions: Array  # (folds, m, k)
    residual: Array  # (n,) or (q, n), each row's, from the fold that did not see it
    # The folds fit their own rows to RESOLUTION. Held-out rows would not show it: the outermost
    # lie beyond the profiles' range.
    exact: bool
    # Some ridges cancel. One more then often brings nothing, where two more bring much.
    merging: bool

    @classmethod
    def of(cls, survey: Survey, directions: Array) -> "Trial":
        z, y = survey.z, survey.remainder
        residual, scores, merging = np.empty_like(y), [], False
        for fold, found in enumerate(directions):
            held = survey.folds == fold
            model = smooth(z[~held], y[..., ~held], found)
            residual[..., held] = y[..., held] - model.predict(z[held])
            scores.append(score(model, z[~held], y[..., ~held]))
            merging = merging or (len(found) > 1 and bool(cancelling(model, z).any()))
        return cls(directions, residual, max(scores) < RESOLUTION**2, merging)

    @property
    def misfit(self) -> float:
        return math.sqrt(mean_square(self.residual))

    def lead_over(self, other: "Trial") -> float:
        """How much lower the held-out error is than ``other``'s, in standard errors."""
        if other.exact:
            return 0.0
        gain = np.atleast_2d(other.residual**2 - self.residual**2).sum(axis=0)
        gain = np.clip(gain, *np.quantile(gain, [_OUTERMOST, 1 - _OUTERMOST]))
        return float(gain.mean() * np.sqrt(len(gain)) / max(gain.std(), np.finfo(float).tiny))


@dataclass(frozen=True)
class _Growth:
    """The kernel of a count. A fold's row holds its m directions, and its m − 1 revised."""

    z: Array
    y: Array
    folds: Array
    before: Array  # (folds, m − 1, k)
    plain: Array  # the paper's estimate, of any number of rows
    slope: Array  # of the linear fit, for the output that it explains best
    seed: int

    def __call__(self, rows: slice, _: slice) -> Array:
        fold = rows.start
        z, y = self.z[self.folds != fold], self.y[..., self.folds != fold]
        before = self.before[fold]
        rng = random_stream(self.seed, "growth", len(before), fold)
        rivals = [self.plain] if len(self.plain) == len(before) + 1 else []
        grown = grow(z, y, before, np.vstack([self.plain, self.slope]), rivals, rng)
        return np.vstack([grown, prune(z, y, grown, before)]).reshape(1, -1)


def _extend(run: Run, survey: Survey, trials: list[Trial], plain: Array) -> None:
    before, m, k = trials[-1].directions, len(trials), survey.z.shape[1]
    slopes = np.atleast_2d(survey.frame.slope) / survey.frame.spreads[:, None]
    slope = slopes[np.argmax(np.vecdot(slopes, slopes))]
    kernel = _Growth(survey.z, survey.remainder, survey.folds, before, plain, slope, run.seed)
    name, tile = f"folds{m}-{digest(before, plain)}", (1, (2 * m - 1) * k)
    job = Job(name, (survey.folds,), (N_FOLDS, tile[1]), tile, kernel)
    found = run.steps.fill(job, chunks=tile).read().reshape(N_FOLDS, -1, k)
    grown, revised = found[:, :m], found[:, m:]
    if not np.array_equal(revised, before):
        trials[-1] = Trial.of(survey, revised)
    trials.append(Trial.of(survey, grown))


def _best_count(trials: list[Trial]) -> int:
    best = 0
    for m, trial in enumerate(trials):
        if trial.lead_over(trials[best]) > _WORTH_KEEPING:
            best = m
    return best


def _settled(trials: list[Trial], given: bool) -> bool:
    """Whether to stop at the first of ``trials``. A given count meets only the next."""
    chosen, *beyond = trials
    if chosen.exact or not beyond:
        return chosen.exact
    promising = chosen.merging or beyond[-1].lead_over(chosen) > 0
    return given or len(beyond) == _PATIENCE or not promising


def cross_validate(
    run: Run, survey: Survey, plain: Array, n_ridges: int | None, most: int
) -> tuple[int, list[Trial]]:
    """The count, and the trials from no ridge to beyond the count, but not beyond ``most``."""
    with run.stage("ridge count"):
        trials = [Trial.of(survey, np.empty((N_FOLDS, 0, survey.z.shape[1])))]
        while len(trials) <= most:
            count = _best_count(trials) if n_ridges is None else n_ridges
            if count < len(trials) and _settled(trials[count:], n_ridges is not None):
                break
            _extend(run, survey, trials, plain)
        return _best_count(trials) if n_ridges is None else n_ridges, trials


def along_axes(run: Run, survey: Survey, best: Trial) -> Trial | None:
    """A ridge for each input that bends y by itself, if that predicts better than ``best``.

    Many such ridges hide one another from a search that adds one at a time, and few rows can pay
    for their profiles but not for their directions.
    """
    z, y, (n, k) = survey.z, survey.remainder, survey.z.shape
    if best.exact or not 1 < k <= min(_MOST_AXES, n // _ROWS_PER_AXIS):
        return None
    with run.stage("ridge count"):
        axes = survey.frame.colouring.T
        axes = unit_rows(axes[axes.any(axis=1)])
        model = smooth(z, y, axes)
        axes = axes[contributions(model, z, y)[0] > _BENT * score(model, z, y)]
        trial = Trial.of(survey, np.stack([axes] * N_FOLDS))
    return trial if len(axes) and trial.lead_over(best) > _WORTH_KEEPING else None


def pool(run: Run, survey: Survey, trial: Trial) -> Array:
    """(m, k) the best directions for the whole working sample, starting from each fold's."""
    compute = partial(best_of, survey.z, survey.remainder, list(trial.directions))
    with run.stage("ridge count"):
        return stored(run, f"pooled-{digest(trial.directions)}", compute, survey.z)
