"""A finished run's model, with what its store knows of the inputs."""

from collections.abc import Callable
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from scipy.special import chdtri

from ridgedask._errors import UsageError
from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._model.model import Model
from ridgedask._model.sobol import MOST_INPUTS, Sensitivity, dependent_pair, sobol_indices
from ridgedask._model.surrogate import Logarithms, Surrogate
from ridgedask._settings import checked_bounds
from ridgedask._store.snapshot import Snapshot
from ridgedask._targets.design import InputBox

# A point counts as outside a table's range from this share of its width beyond it.
_BEYOND = 0.1
# Summaries and reports show the indices of so many inputs and terms, which take seconds.
_SHOWN_INPUTS, _SHOWN_WEIGHTS = 50, 20_000
# Points of one replicate of the indices. A process costs its rows times dim² for each.
_POINTS, _FEWER_POINTS, _COSTLY = 512, 128, 100_000


class StoredModel:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.names = snapshot, snapshot.input_names
        self.model = Model.from_fields(snapshot.outcome["model"], snapshot.choice["link"])
        self.ridges = self.model.layer
        self.dim = len(self.names)
        # For each column of categories, its values: the first, then one for each indicator.
        self.categories: dict[str, list[str]] = snapshot.status.get("categories") or {}
        fields = snapshot.outcome.get("surrogate", {})
        self.inputs = Logarithms(fields.get("log_inputs", np.zeros(self.dim)))
        self.outputs = Logarithms(fields.get("log_outputs", np.zeros(self.ridges.n_outputs)))
        self.surrogate = Surrogate.from_fields(fields, self.ridges) if fields else None
        self.is_surrogate = bool(fields)
        self.output_names = snapshot.output_names(self.ridges.n_outputs)
        # What the ridges take and give.
        self.labels = self.inputs.labels(self.names)
        self.output_labels = self.outputs.labels(self.output_names)

    @property
    def logarithms(self) -> list[str]:
        """The inputs and outputs whose logarithms are taken."""
        taken = [*self.inputs.taken, *self.outputs.taken]
        return list(compress([*self.names, *self.output_names], taken))

    @property
    def ranges(self) -> Array | None:
        """(2, d) of the box or the table."""
        if bounds := self.snapshot.settings.get("bounds"):
            return np.array(bounds)
        return self.snapshot.outcome.get("inputs", {}).get("ranges")

    @property
    def widths(self) -> Array:
        """(d,) the ranges of what the directions act on. In a ball all are alike."""
        return (
            np.ones(self.dim) if self.ranges is None else np.ptp(self.inputs(self.ranges), axis=0)
        )

    @cached_property
    def effects(self) -> Array:
        """(m, d) the directions, with each input measured in its own range."""
        directions = self.snapshot.outcome["model"]["directions"]
        return directions if self.ranges is None else unit_rows(directions * self.widths)

    def deviations(self, x: Array, mean: Array) -> Array:
        if self.surrogate is None:
            raise UsageError(
                "Only a surrogate has standard deviations. Make one with `approximate`, or with "
                "fit(surrogate=True) (--surrogate)."
            )
        return self.surrogate.deviations(x, mean)

    def predict(self, x: Array) -> Array:
        if self.surrogate is None:
            return self.model.predict(x)
        if len(bad := np.argwhere(~np.isfinite(self.inputs(x)))):
            row, j = bad[0]
            finite = np.isfinite(x[row, j])
            why = "its logarithm is an input of the model" if finite else "must be finite"
            raise UsageError(
                f"{self.names[j]} is {x[row, j]} in row {row:,}, counting from 0, and {why}."
            )
        return self.surrogate.predict(x)

    def outside(self, x: Array) -> str | None:
        """A warning, if some rows lie outside what the model was made from."""
        if self.ranges is None:
            return None
        slack = 1e-9 if self.snapshot.settings.get("bounds") else _BEYOND
        t, (lower, upper) = self.inputs(x), self.inputs(self.ranges)
        beyond = (t < lower - slack * self.widths) | (t > upper + slack * self.widths)
        if not beyond.any():
            return None
        row, j = np.argwhere(beyond)[0]
        return (
            f"{beyond.any(axis=1).sum():,} of {len(x):,} points lie outside the data, where the "
            f"model is a guess: {self.names[j]} is {x[row, j]:.4g}, and its range was "
            f"{self.ranges[0, j]:.4g} to {self.ranges[1, j]:.4g}."
        )

    def groups(self) -> tuple[Array, list[str]]:
        """For each column its input, and their names: a category's indicators are one input."""
        owner = {
            f"{name}={level}": name for name, levels in self.categories.items() for level in levels
        }
        owners = [owner.get(name, name) for name in self.names]
        names = list(dict.fromkeys(owners))
        return np.array([names.index(name) for name in owners]), names

    def _misfits(self) -> Array:
        """(p,) the RMS error of each output, as large as the held-out rows leave likely at 95%."""
        verdict, p = self.snapshot.outcome["verdict"], self.ridges.n_outputs
        n = len(verdict["observed"]) // p
        if verdict.get("r2") is None or not n:  # no whole rows are kept: one output may have it all
            return np.full(p, verdict["misfit"] * p**0.5)
        errors = (verdict["observed"] - verdict["predicted"])[: n * p].reshape(n, p)
        return rms(errors, 0) * np.sqrt(n / chdtri(n, 0.95))

    def sensitivity(
        self, sample: Array | None = None, bounds: Any = None
    ) -> tuple[Sensitivity, list[str]]:
        """With its caveats."""
        if self.dim > MOST_INPUTS:
            raise UsageError(f"Sobol indices take {MOST_INPUTS:,} inputs at most, not {self.dim}.")
        if sample is not None and bounds is not None:
            raise UsageError("Give x or bounds, not both.")
        if sample is not None and (len(sample) < 2 or not np.isfinite(sample).all()):
            raise UsageError("x must have at least two rows, and no cell that is NaN or infinite.")
        if bounds is not None:
            if self.categories:
                raise UsageError("A category has no bounds. Give x, or neither x nor bounds.")
            bounds = checked_bounds(bounds, self.dim)
        (groups, names), outcome, caveats = self.groups(), self.snapshot.outcome, []
        settings = self.snapshot.settings | ({"bounds": bounds} if bounds else {})
        inputs: Callable[[Array], Array] | Array
        extent = outcome.get("inputs", {}).get("sample") if sample is None else sample
        if sample is None and settings.get("bounds"):
            inputs, extent = InputBox.of(settings).quantiles, np.array(settings["bounds"])
        elif extent is None:
            raise UsageError(
                "Sobol indices need independent inputs, and this result knows neither a box nor "
                "its table. Give bounds=(lower, upper), or a table x whose columns are the inputs."
            )
        else:
            inputs = extent
            if pair := dependent_pair(extent, groups):
                caveats.append(
                    f"The inputs depend on each other: {names[pair[0]]} and {names[pair[1]]} have "
                    f"a rank correlation of {pair[2]:.2f}. Sobol indices treat them as "
                    "independent, and so ask the model about combinations that the table may lack."
                )
        if self.outside(extent):
            caveats.append("These inputs reach outside the data, where the model is a guess.")
        centres = len(outcome.get("surrogate", {}).get("0-centres", ()))
        points = _FEWER_POINTS if centres * self.dim**2 > _COSTLY else _POINTS
        return sobol_indices(self.predict, inputs, groups, names, self._misfits(), points), caveats

    @cached_property
    def shown_sensitivity(self) -> tuple[Sensitivity, list[str]] | None:
        """For summaries, which do not wait for a large model."""
        size = len(self.ridges) * (self.dim + self.ridges.n_outputs)
        small = self.dim <= _SHOWN_INPUTS and size <= _SHOWN_WEIGHTS
        return self.sensitivity() if small and self.ranges is not None else None
