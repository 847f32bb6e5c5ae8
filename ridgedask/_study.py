"""What `approximate` is asked to do."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from ridgedask._errors import UsageError
from ridgedask._settings import checked_bounds, checked_names, whole_number
from ridgedask._targets.domain import Box

# A process has three parameters for each input, and every step costs d n² exponentials.
MOST_SURROGATE_INPUTS = 100
# One run for each fold of the cross-validation; and every run is a task and a file.
_FEWEST_RUNS, _MOST_RUNS = 5, 100_000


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


@dataclass(frozen=True)
class Study:
    dim: int
    budget: int
    bounds: list[list[float]]
    log: list[int]
    integer: list[int]
    seed: int

    @classmethod
    def checked(
        cls, dim: Any, budget: Any, bounds: Any, log: Any, integer: Any, seed: Any, names: Any
    ) -> Self:
        dim = within_surrogate_limit(whole_number("dim", dim))
        if isinstance(budget, float) and budget.is_integer():
            budget = int(budget)
        if (budget := whole_number("budget", budget, _FEWEST_RUNS)) > _MOST_RUNS:
            raise UsageError(
                f"budget = {budget:,} is beyond the limit of {_MOST_RUNS:,} runs. For an f that "
                "cheap, make a table and use fit(surrogate=True)."
            )
        if bounds is None:
            raise UsageError("Give bounds: the box (lower, upper) in which f is to be run.")
        names = [f"x{j}" for j in range(dim)] if names is None else checked_names(names, dim)
        lower, upper = bounds = checked_bounds(bounds, dim)
        log, integer = _positions("log", log, names), _positions("integer", integer, names)
        for j in log:
            if lower[j] <= 0:
                raise UsageError(
                    f"{names[j]} is log-uniform, so its lower bound must be positive, not "
                    f"{lower[j]:g}."
                )
        for j in integer:
            if not (lower[j].is_integer() and upper[j].is_integer()):
                raise UsageError(
                    f"{names[j]} takes whole numbers, and so must its bounds, not {lower[j]:g} "
                    f"and {upper[j]:g}."
                )
        if len(integer) == dim and (count := np.prod(np.subtract(upper, lower) + 1)) < _FEWEST_RUNS:
            raise UsageError(f"The bounds hold only {count:.0f} points. Run f at each of them.")
        return cls(dim, budget, bounds, log, integer, whole_number("seed", seed, 0))

    @property
    def domain(self) -> Box:
        """Without scaling, so that whole numbers stay whole."""
        return Box(np.zeros(self.dim), np.ones(self.dim), *np.array(self.bounds))

    def to_json(self) -> dict[str, Any]:
        """What a store is bound to. The budget may grow."""
        bound = {k: v for k, v in vars(self).items() if k != "budget"}
        return {"method": "approximate"} | bound
