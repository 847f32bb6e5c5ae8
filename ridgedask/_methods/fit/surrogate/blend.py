"""Shares of several predictions, and the width of their intervals, from held-out errors."""

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtri, stdtrit

from ridgedask._linalg import Array, rms

_LEAST_SHARE = 0.1
_COVERED = 0.95


def shares_of(errors: Array) -> Array:
    """(K, ...) -> (K,) that are not negative, add up to 1, and leave the least squared error."""
    table = errors.reshape(len(errors), -1).T
    sizes = rms(table, axis=0) + 1e-300
    columns = np.vstack([table / (sizes * len(table) ** 0.5), sizes.min() / sizes])
    shares = nnls(columns, np.append(np.zeros(len(table)), 1), maxiter=1000)[0] / sizes
    shares[shares < _LEAST_SHARE * shares.max()] = 0
    return shares / shares.sum()


def widening(errors: Array, deviations: Array) -> Array:
    """(n, p) each -> (p,), the factor with which 1.96 deviations cover 95% of new errors.

    The largest of n errors covers only n in n + 1. Student's law leads from there to 95%.
    """
    n = len(errors)
    ratios = np.abs(errors) / np.maximum(deviations, 1e-300)
    reach = np.quantile(ratios, min(1.0, _COVERED * (1 + 1 / n)), axis=0)
    wanted, shown = (1 + np.array([_COVERED, min(_COVERED, n / (n + 1))])) / 2
    return reach * stdtrit(n, wanted) / stdtrit(n, shown) / ndtri(wanted)
