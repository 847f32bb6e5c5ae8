"""Tables of what each input does: its Sobol′ indices, and its part in the linear term."""

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._report.stored import StoredModel
from ridgedask._report.words import quantity

_LINEAR_ROWS = 20
# Of the spread of f: a smaller effect is rounding.
_NEGLIGIBLE = 1e-9


def _with_interval(index: float, interval: Array) -> str:
    return f"{index:.3f} [{interval[0]:.3f}, {interval[1]:.3f}]"


def sobol_table(model: StoredModel) -> tuple[list[tuple[str, str, str, int]], list[str]]:
    """Rows of a name, its first and total index, and the total in percent; and notes on them."""
    if model.shown_sensitivity is None:
        return [], []
    found, caveats = model.shown_sensitivity
    arrays = [found.first, found.total, found.first_interval, found.total_interval]
    if several := found.total.ndim == 2:
        arrays = [array.mean(axis=1) for array in arrays]
    first, total, first_interval, total_interval = arrays
    rows = [
        (
            found.input_names[j],
            _with_interval(first[j], first_interval[j]),
            _with_interval(total[j], total_interval[j]),
            round(100 * total[j]),
        )
        for j in np.argsort(-total, kind="stable")
    ]
    over = "the box" if model.snapshot.settings.get("bounds") else "the table's own distributions"
    note = f"Shares of the variance over {over}{', as means over the outputs' * several}."
    return rows, [note, *caveats]


def linear_rows(model: StoredModel) -> list[tuple[str, str]]:
    """The inputs that move the linear term most, and by how much. For several outputs, the RMS."""
    effects = model.snapshot.outcome["model"]["linear"] * model.widths
    effects = effects if effects.ndim == 1 else rms(effects, 0)
    observed = model.snapshot.outcome.get("verdict", {}).get("observed", ())
    least = _NEGLIGIBLE * np.ptp(observed) if len(observed) and not model.is_surrogate else 0
    order = np.argsort(-np.abs(effects), kind="stable")[:_LINEAR_ROWS]
    return [(model.labels[j], quantity(effects[j])) for j in order if abs(effects[j]) > least]
