"""How each input of a simulator is distributed by itself: in a box, or as the user says."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import stats
from scipy.special import ndtr

from ridgedask._errors import UsageError
from ridgedask._linalg import Array
from ridgedask._model.law import scores_of

_SCORES = np.linspace(-6, 6, 2401)


@dataclass(frozen=True)
class InputBox:
    lower: Array
    upper: Array
    log: Array  # (d,) whether an input is log-uniform
    discrete: Array  # or takes whole numbers only

    @classmethod
    def of(cls, settings: dict[str, Any]) -> Self:
        lower, upper = np.array(settings["bounds"])
        kinds = (np.isin(np.arange(len(lower)), settings.get(k, ())) for k in ("log", "integer"))
        return cls(lower, upper, *kinds)

    def _even(self, x: Array) -> Array:
        return np.where(self.log, np.log(np.where(self.log, x, 1).clip(1e-300)), x)

    @property
    def _ends(self) -> Array:
        half = self.discrete / 2
        return self._even(np.stack([self.lower - half, self.upper + half]))

    def quantiles(self, u: Array) -> Array:
        """(n, d) within [0, 1] -> the inputs."""
        low, high = self._ends
        x = low + u * (high - low)
        x = np.where(self.log, np.exp(np.where(self.log, x, 0)), x)
        return np.clip(np.where(self.discrete, np.round(x) + 0.0, x), self.lower, self.upper)

    def levels(self, x: Array) -> Array:
        low, high = self._ends
        return (self._even(x) - low) / (high - low)


def _quantile_table(given: Any, name: str) -> Array:
    if isinstance(given, stats.rv_continuous | stats.rv_discrete) and (
        given.numargs or given is getattr(stats, given.name, None)
    ):
        raise UsageError(
            f"The distribution of {name} is not frozen. Call it with its arguments: "
            f"scipy.stats.{given.name}(...)."
        )
    if (quantiles := getattr(given, "ppf", None) or getattr(given, "icdf", None)) is None:
        raise UsageError(
            f"The distribution of {name} must be a frozen univariate one of scipy.stats, such as "
            f"norm(0, 1), not {given!r:.80}."
        )
    with np.errstate(all="ignore"):
        is_one = np.ndim(quantiles(0.5)) == 0
        table = np.asarray(quantiles(ndtr(_SCORES)), float) if is_one else np.array([np.nan])
    if not (np.isfinite(table).all() and table[0] < table[-1]):
        raise UsageError(
            f"The distribution of {name} has no finite quantiles that vary. Check its arguments: "
            "each must be one number, and a scale must be positive."
        )
    return np.maximum.accumulate(table)


@dataclass(frozen=True)
class Distributions:
    """By their quantiles, which a store can hold without any code."""

    table: Array  # (d, scores)

    @classmethod
    def checked(cls, given: Any, names: list[str]) -> Self:
        if (
            isinstance(given, str)
            or not np.iterable(given)
            or len(given := list(given)) != len(names)
        ):
            raise UsageError(f"distributions must be a list of {len(names)}, one for each input.")
        return cls(np.array(list(map(_quantile_table, given, names))))

    @property
    def lower(self) -> Array:
        return self.table[:, 0]

    @property
    def upper(self) -> Array:
        return self.table[:, -1]

    @property
    def discrete(self) -> Array:
        """Such quantiles are steps."""
        return (np.mean(np.diff(self.table[:, np.abs(_SCORES) < 2]) == 0, axis=1) > 0.5) | np.all(
            self.table == np.round(self.table), axis=1
        )

    def quantiles(self, u: Array) -> Array:
        places = np.interp(scores_of(u), _SCORES, nodes := np.arange(len(_SCORES)))
        places = np.where(self.discrete, np.round(places), places)
        return np.column_stack([*map(np.interp, places.T, [nodes] * u.shape[1], self.table)])

    def levels(self, x: Array) -> Array:
        """At a step, its middle."""
        levels, pairs = ndtr(_SCORES), list(zip(x.T, self.table, strict=True))
        above = [np.interp(t, row, levels, -1, 2) for t, row in pairs]
        below = [np.interp(-t, -row[::-1], levels[::-1], 2, -1) for t, row in pairs]
        return np.add(above, below).T / 2

    def summary(self) -> list[list[float]]:
        """The quantiles at −2 to 2 deviations, which bind a store."""
        some = self.table[:, np.searchsorted(_SCORES, np.arange(-2, 3) - 1e-9)]
        return [[float(f"{value:.8g}") for value in row] for row in some]
