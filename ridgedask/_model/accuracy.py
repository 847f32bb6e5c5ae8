"""What held-out rows say of a model's predictions, for each output by itself."""

from typing import Any

import numpy as np
from scipy.special import chdtri

from ridgedask._linalg import Array, rms

_KEPT_VALUES, _KEPT_ROWS = 2000, 200
_ROUNDING = 1e-13


def varies(y: Array) -> Array:
    """By more than rounding."""
    return np.ptp(y, axis=0) > _ROUNDING * np.abs(y).max(axis=0)


def effective_count(weights: Array) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def accuracy(observed: Array, predicted: Array, weights: Array | None = None) -> dict[str, Any]:
    """Fields of a verdict. R² is the mean over the outputs that vary."""
    observed, predicted = (table.reshape(len(table), -1) for table in (observed, predicted))
    weights = np.ones(len(observed)) if weights is None else weights
    weights, n, counted = weights / weights.sum(), effective_count(weights), varies(observed)
    squares = weights @ (observed - predicted) ** 2
    variances = weights @ (observed - weights @ observed) ** 2
    r2 = 1 - squares / np.where(counted, variances, np.inf)
    kept = max(_KEPT_VALUES // len(r2), _KEPT_ROWS)
    return {
        "misfit": float(rms(np.sqrt(squares))),
        "observed": observed[:kept].ravel(),
        "predicted": predicted[:kept].ravel(),
        "r2": float(r2[counted].mean()) if counted.any() else 1.0,
        "r2_by_output": r2,
        "misfit_bounds": np.sqrt(squares * n / chdtri(n, 0.95)),
    }
