"""What `approximate` is asked to do."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from ridgedask._errors import UsageError
from ridgedask._linalg import Array
from ridgedask._settings import checked_bounds, checked_names, default_names, whole_number
from ridgedask._targets.design import Design
from ridgedask._targets.domain import Box
from ridgedask._targets.marginals import Distributions, InputBox

# A process has three parameters for each input, and every step costs d n² exponentials.
MOST_SURROGATE_INPUTS = 100
# One run for each fold of the cross-validation; and every run is a task and a file.
_FEWEST_RUNS, _MOST_RUNS = 5, 100_000
_SINGULAR = 1e-10


def within_surrogate_limit(dim: int) -> int:
    if dim > MOST_SURROGATE_INPUTS:
        raise UsageError(
            f"A surrogate takes at most {MOST_SURROGATE_INPUTS} inputs, not {dim:,}. Fix some of "
            "them, or look for ridges alone, with `identify` or a plain `fit`."
        )
    return dim


def _positions(argument: str, items: Any, names: list[str]) -> list[int]:
    found = set()
    for item in items if np.iterable(items) and not isinstance(items, str) else [items]:
        if isinstance(item, str) and item in names:
            found.add(names.index(item))
        elif (
            isinstance(item, Integral) and not isinstance(item, bool) and item in range(len(names))
        ):
            found.add(int(item))
        else:
            raise UsageError(
                f"{argument} takes inputs by their positions, from 0 to {len(names) - 1}, or by "
                f"their names, not {item!r}. The names are {', '.join(names)}."
            )
    return sorted(found)


def named_as(distributions: list[str] | None, model: Any) -> Any:
    """The inputs' names: a model's own, in f's order, unless the distributions have others."""
    return distributions if distributions and set(distributions) != set(model or ()) else model


def _numbers(name: str, values: Any) -> Array:
    try:
        return np.array(values, float)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} must be an array of numbers: {error}") from error


def _correlation(given: Any, order: list[Any], names: list[str]) -> list[list[float]] | None:
    """Its rows are in that ``order``, if those are the inputs' names."""
    if given is None:
        return None
    dim = len(names)
    if (matrix := _numbers("correlation", given)).shape != (dim, dim):
        raise UsageError(f"correlation must have the shape ({dim}, {dim}), not {matrix.shape}.")
    if not (np.allclose(matrix, matrix.T) and np.allclose(matrix.diagonal(), 1)):
        raise UsageError("correlation must be symmetric, with ones on its diagonal.")
    if (least := np.linalg.eigvalsh(matrix := (matrix + matrix.T) / 2)[0]) < _SINGULAR:
        raise UsageError(
            f"correlation must be positive definite, and has the eigenvalue {least:.2g}. Weaken "
            "its entries, or leave out an input that the others determine."
        )
    places = [order.index(name) for name in names] if set(order) == set(names) else range(dim)
    return matrix[np.ix_(places, places)].tolist()


def _box(bounds: Any, log: Any, integer: Any, names: list[str]) -> dict[str, Any]:
    lower, upper = bounds = checked_bounds(bounds, len(names))
    log, integer = _positions("log", log, names), _positions("integer", integer, names)
    for j in log:
        if lower[j] <= 0:
            raise UsageError(
                f"{names[j]} is log-uniform, so its lower bound must be positive, not {lower[j]:g}."
            )
    for j in integer:
        if not (lower[j].is_integer() and upper[j].is_integer()):
            raise UsageError(
                f"{names[j]} takes whole numbers, and so must its bounds, not {lower[j]:g} and "
                f"{upper[j]:g}."
            )
    if (
        len(integer) == len(names)
        and (count := np.prod(np.subtract(upper, lower) + 1)) < _FEWEST_RUNS
    ):
        raise UsageError(f"The bounds hold only {count:.0f} points. Run f at each of them.")
    return {"bounds": bounds, "log": log, "integer": integer}


def _by_name(table: Any, names: list[str] | None) -> Any:
    return table[names] if names and set(names) <= set(getattr(table, "columns", ())) else table


def _given_runs(runs: Any, names: list[str], outputs: list[str] | None) -> tuple[Array, Array]:
    if not isinstance(runs, tuple | list) or len(runs) != 2:
        raise UsageError("runs must be a pair (x, y) of arrays or data frames.")
    x, y = _by_name(runs[0], names), _by_name(runs[1], outputs)
    x, y = _numbers("The x of runs", x), _numbers("The y of runs", y)
    if x.ndim != 2 or x.shape[1] != len(names) or not np.isfinite(x).all():
        raise UsageError(
            f"The x of runs must be finite and of the shape (n, {len(names)}), and has {x.shape}."
        )
    if y.shape[:1] != (len(x),) or y.ndim > 2 or not y.size:
        raise UsageError(
            f"The y of runs must have a value or a row for each of the {len(x):,} rows of x, and "
            f"has the shape {y.shape}."
        )
    return x, y.reshape(len(x), -1)


@dataclass(frozen=True)
class Study:
    dim: int
    budget: int
    seed: int
    design: Design
    box: dict[str, Any]  # bounds, log and integer; no bounds if the inputs have distributions
    runs: tuple[Array, Array] | None  # which the user already has
    output_names: list[str] | None

    @classmethod
    def checked(
        cls,
        dim: Any,
        budget: Any,
        seed: Any,
        names: Any,
        *,
        bounds: Any,
        log: Any = (),
        integer: Any = (),
        distributions: Any = None,
        correlation: Any = None,
        runs: Any = None,
        output_names: Any = None,
    ) -> Self:
        dim = within_surrogate_limit(whole_number("dim", dim))
        if isinstance(budget, float) and budget.is_integer():
            budget = int(budget)
        if (budget := whole_number("budget", budget, _FEWEST_RUNS)) > _MOST_RUNS:
            raise UsageError(
                f"budget = {budget:,} is beyond the limit of {_MOST_RUNS:,} runs. For an f that "
                "cheap, make a table and use fit(surrogate=True)."
            )
        if (bounds is None) == (distributions is None):
            raise UsageError(
                "Give bounds: the box (lower, upper) in which f is to be run. Or give "
                "distributions, one for each input, but not both."
            )
        names = default_names(dim) if names is None else checked_names(names, dim)
        marginals: InputBox | Distributions
        listed = distributions if isinstance(distributions, Mapping) else names
        order = list(getattr(correlation, "columns", listed))
        if distributions is None:
            marginals = InputBox.of(box := _box(bounds, log, integer, names))
        elif _positions("log", log, names) or _positions("integer", integer, names):
            raise UsageError("log and integer are for bounds. Use loguniform and randint instead.")
        else:
            if isinstance(distributions, Mapping):
                if set(distributions) != set(names):
                    raise UsageError(
                        f"There are distributions of {', '.join(map(str, distributions))}, and the "
                        f"inputs are {', '.join(names)}."
                    )
                distributions = [distributions[name] for name in names]
            marginals = Distributions.checked(distributions, names)
            box = {"bounds": None, "log": [], "integer": []}
        design = Design(marginals, _correlation(correlation, order, names))
        if output_names is not None:
            output_names = [output_names] if isinstance(output_names, str) else list(output_names)
        runs = None if runs is None else _given_runs(runs, names, output_names)
        if output_names is not None:
            count = len(output_names) if runs is None else runs[1].shape[1]
            output_names = checked_names(output_names, count, "output")
        return cls(dim, budget, whole_number("seed", seed, 0), design, box, runs, output_names)

    @property
    def domain(self) -> Box:
        """Without scaling, so that whole numbers stay whole."""
        marginals = self.design.marginals
        return Box(np.zeros(self.dim), np.ones(self.dim), marginals.lower, marginals.upper)

    def to_json(self) -> dict[str, Any]:
        """What a store is bound to. The budget may grow."""
        marginals = self.design.marginals
        return {"method": "approximate", "dim": self.dim, **self.box, "seed": self.seed} | {
            "distributions": marginals.summary() if isinstance(marginals, Distributions) else None,
            "correlation": self.design.correlation,
        }
