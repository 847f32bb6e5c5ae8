"""Shares of several predictions, and the width of their intervals, from held-out errors."""

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtri, stdtrit

from ridgedask._linalg import Array, rms
from ridgedask._methods.fit.surrogate.candidates import PLAIN, TRIAL_ROWS, Sample, try_out
from ridgedask._model.surrogate import Unevenness

_LEAST_SHARE = 0.1
_COVERED, _FOLDS = 0.95, 10
_REACH = 0.1
# A fit to noise lowers its sum of squares by about this many variances, once it is tuned.
_CLEARLY_UNEVEN, _FEWEST_UNEVEN = 15, 40


def shares_of(errors: Array) -> Array:
    """(K, ...) -> (K,) that are not negative, add up to 1, and leave the least squared error."""
    table = errors.reshape(len(errors), -1).T
    sizes = rms(table, axis=0) + 1e-300
    columns = np.vstack([table / (sizes * len(table) ** 0.5), sizes.min() / sizes])
    shares = nnls(columns, np.append(np.zeros(len(table)), 1), maxiter=1000)[0] / sizes
    shares[shares < _LEAST_SHARE * shares.max()] = 0
    return shares / shares.sum()


def crossed_shares(errors: Array) -> Array:
    """(K, n, p) -> (K, n) for each row the shares that the other rows choose."""
    folds = np.arange(n := errors.shape[1]) % min(n, _FOLDS)
    if n == 1:
        return np.full(errors.shape[:2], 1 / len(errors))
    return np.array([shares_of(errors[:, folds != k]) for k in range(folds.max() + 1)])[folds].T


def limits(ranges: Array, errors: Array) -> Array:
    """(2, p) beyond which no prediction goes. The smaller the held-out ``errors`` (p,) are as
    shares of the deviation, the further a model may go beyond the ``ranges`` of its runs."""
    reach = np.ptp(ranges, axis=0) * _REACH / errors.clip(1e-9, 1)
    return ranges + np.outer([-1, 1], reach)


def unevenness(z: Array, scaled: Array, ratios: Array) -> tuple[Unevenness | None, Array]:
    """From the held-out errors over their deviations, (n,). With its value at each row when that
    is left out. None unless that clearly follows the ratios."""
    places = np.column_stack([z, scaled.mean(axis=1)])[:TRIAL_ROWS]
    roots = np.sqrt(np.minimum(ratios, np.quantile(ratios, 0.98)))
    level, unit = float(roots.mean()), float(roots.std())
    if len(z) < _FEWEST_UNEVEN or not unit > 0:
        return None, np.ones(len(z))
    values = (roots[:TRIAL_ROWS, None] - level) / unit
    kernel, residuals, _ = try_out(PLAIN, Sample(places, values, values, places[:0]))
    if (1 - np.mean(residuals**2) / np.mean(values**2)) * len(values) < _CLEARLY_UNEVEN:
        return None, np.ones(len(z))
    expected = level + unit * (values - residuals)[:, 0]
    ends = [max(float(expected.min()), level / 3), float(expected.max())]
    found = Unevenness(kernel.process(places, values), [level, unit, *ends])
    return found, np.append(expected.clip(*ends) ** 2, found(z[TRIAL_ROWS:], scaled[TRIAL_ROWS:]))


def widening(errors: Array, deviations: Array) -> Array:
    """(n, p) each -> (p,), the factor with which 1.96 deviations cover 95% of new errors.

    The largest of n errors covers only n in n + 1. Student's law leads from there to 95%.
    """
    n = len(errors)
    ratios = np.abs(errors) / np.maximum(deviations, 1e-300)
    reach = np.quantile(ratios, min(1.0, _COVERED * (1 + 1 / n)), axis=0)
    wanted, shown = (1 + np.array([_COVERED, min(_COVERED, n / (n + 1))])) / 2
    return reach * stdtrit(n, wanted) / stdtrit(n, shown) / ndtri(wanted)
