"""`Result.sensitivity`: over which inputs the indices are taken."""

import warnings
from typing import Any

import numpy as np

from ridgedask._errors import UsageError
from ridgedask._linalg import Array
from ridgedask._model.sobol import MOST_INPUTS, Sensitivity
from ridgedask._report.stored import StoredModel
from ridgedask._settings import checked_bounds


def sensitivity(model: StoredModel, sample: Array | None, bounds: Any) -> Sensitivity:
    if model.dim > MOST_INPUTS:
        raise UsageError(f"Sobol indices take at most {MOST_INPUTS:,} inputs, not {model.dim:,}.")
    if sample is not None and bounds is not None:
        raise UsageError("Give x or bounds, not both.")
    if sample is not None and (len(sample) < 2 or not np.isfinite(sample).all()):
        raise UsageError("x must have at least two rows, and no cell that is NaN or infinite.")
    if bounds is not None:
        if model.categories:
            raise UsageError("A category has no bounds. Give x, or neither x nor bounds.")
        bounds = checked_bounds(bounds, model.dim)
    if (found := model.sensitivity(sample, bounds)) is None:
        raise UsageError(
            "Sobol indices need independent inputs, and this result knows neither a box nor its "
            "table. Give bounds=(lower, upper), or a table x whose columns are the inputs."
        )
    indices, caveats = found
    for caveat in caveats:
        warnings.warn(caveat, stacklevel=3)
    return indices
