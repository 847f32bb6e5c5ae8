"""Tables of what each input does: its Sobol′ indices, and its part in the linear term."""

from dataclasses import dataclass

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._report.sensitivity import Indices
from ridgedask._report.stored import StoredModel
from ridgedask._report.words import quantity, r_squared

KINDS = ("first", "total", "shapley")
_LINEAR_ROWS, _OUTPUTS = 20, 12
# Of the spread of f: a smaller effect is rounding.
_NEGLIGIBLE = 1e-9


def _with_interval(index: float, interval: Array) -> str:
    return f"{index:.3f} [{interval[0]:.3f}, {interval[1]:.3f}]"


@dataclass(frozen=True)
class OutputTable:
    title: str  # empty for a single output
    rows: list[tuple[str, str, str, str, int]]  # a name, its three indices, and the last in percent


def shown_outputs(model: StoredModel, most: int) -> Array:
    """All, or that many from the first to the last."""
    return np.unique(np.linspace(0, model.ridges.n_outputs - 1, most).round().astype(int))


def _title(model: StoredModel, k: int) -> str:
    each = model.accuracy.get("r2_by_output")
    fitted = "" if each is None else f" (held-out R2 {r_squared(each[k])})"
    return model.output_names[k] + fitted if model.ridges.n_outputs > 1 else ""


def sobol_tables(model: StoredModel, found: Indices | str) -> tuple[list[OutputTable], list[str]]:
    """One for each output that is shown, and notes on them."""
    if isinstance(found, str):
        return [], [found] * bool(found)
    names, p, tables = found.values.input_names, model.ridges.n_outputs, []
    values, intervals = (
        np.reshape(
            [getattr(found.values, kind + ending) for kind in KINDS], (3, len(names), *shape)
        )
        for ending, shape in (("", (p,)), ("_interval", (p, 2)))
    )
    for k in shown_outputs(model, _OUTPUTS):
        rows = []
        for j in np.argsort(-values[2, :, k], kind="stable"):
            first, total, shapley = map(_with_interval, values[:, j, k], intervals[:, j, k])
            rows.append((names[j], first, total, shapley, int(np.round(100 * values[2, j, k]))))
        tables.append(OutputTable(_title(model, k), rows))
    over = "the inputs' distributions" if model.design else "the table's own distributions"
    over = "the box" if model.snapshot.settings.get("bounds") else over
    some = f", for {len(tables)} of {p:,} outputs" * (len(tables) < p)
    notes = [f"Shares of the variance over {over}{some}."]
    if not found.law.is_independent:
        notes.append(
            "The inputs are correlated. A first index includes what an input tells of the others, "
            "so it may be above the total. Rank them by their Shapley effects."
        )
    return tables, [*notes, *found.caveats]


def linear_rows(model: StoredModel) -> list[tuple[str, str]]:
    """The inputs that move the linear term most, and by how much. For several outputs, the RMS."""
    effects = model.snapshot.outcome["model"]["linear"] * model.widths
    effects = effects if effects.ndim == 1 else rms(effects, 0)
    observed = model.snapshot.outcome.get("verdict", {}).get("observed", ())
    least = _NEGLIGIBLE * np.ptp(observed) if len(observed) and not model.is_surrogate else 0
    order = np.argsort(-np.abs(effects), kind="stable")[:_LINEAR_ROWS]
    return [(model.labels[j], quantity(effects[j])) for j in order if abs(effects[j]) > least]
