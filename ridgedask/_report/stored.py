"""A finished run's model, with what its store knows of the inputs."""

from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from ridgedask._errors import UsageError
from ridgedask._linalg import Array
from ridgedask._linalg.directions import unit_rows
from ridgedask._model.accuracy import accuracy
from ridgedask._model.model import Model
from ridgedask._model.surrogate import Logarithms, Surrogates
from ridgedask._store.snapshot import Snapshot
from ridgedask._targets.design import Design
from ridgedask._targets.marginals import Distributions, InputBox

# A point counts as outside a table's range from this share of its width beyond it.
_BEYOND = 0.1
# An input's logarithm is one down to this share of the least value that was seen.
_FLOOR = 0.25


class StoredModel:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.names = snapshot, snapshot.input_names
        self.model = Model.from_fields(snapshot.outcome["model"], snapshot.choice["link"])
        self.ridges = self.model.layer
        self.dim = len(self.names)
        # For each column of categories, its values: the first, then one for each indicator.
        self.categories: dict[str, list[str]] = snapshot.status.get("categories") or {}
        self.surrogate, fields = None, snapshot.outcome.get("surrogate", {})
        self.inputs, self.outputs = (
            Logarithms(np.zeros(n)) for n in (self.dim, self.ridges.n_outputs)
        )
        if fields:
            floors = _FLOOR * snapshot.outcome["inputs"]["ranges"][0]
            least = self.design.marginals.lower if self.design else floors
            floors = np.where(least > 0, np.minimum(least, floors), floors)
            self.surrogate = Surrogates.from_fields(fields, self.ridges, floors)
            self.inputs, self.outputs = self.surrogate.logarithms
        self.is_surrogate = bool(fields)
        self.output_names = snapshot.output_names(self.ridges.n_outputs)
        # What the ridges take and give.
        self.labels = self.inputs.labels(self.names)
        self.output_labels = self.outputs.labels(self.output_names)

    @cached_property
    def design(self) -> Design | None:
        """With the box or the distributions that the run was given."""
        settings, inputs = self.snapshot.settings, self.snapshot.outcome.get("inputs", {})
        if "quantiles" in inputs:
            return Design(Distributions(inputs["quantiles"]), settings["correlation"])
        if settings.get("bounds"):
            return Design(InputBox.of(settings), settings.get("correlation"))
        return None

    @cached_property
    def accuracy(self) -> dict[str, Any]:
        """Of each output of a model of runs or of a table. Earlier formats have it from the rows
        that they kept."""
        verdict, p = self.snapshot.outcome["verdict"], self.ridges.n_outputs
        if verdict.get("r2") is None or verdict.get("r2_by_output") is not None:
            return verdict
        n = len(verdict["observed"]) // p
        kept = (verdict[name][: n * p].reshape(n, p) for name in ("observed", "predicted"))
        found = accuracy(*kept) if n > 1 else {}
        return found | {"r2_by_output": np.full(p, verdict["r2"])} if p == 1 or n < 2 else found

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
        if len(bad := np.argwhere(~np.isfinite(x))):
            row, j = bad[0]
            raise UsageError(
                f"{self.names[j]} is {x[row, j]} in row {row:,}, counting from 0: not finite."
            )
        return self.surrogate.predict(x)

    def outside(self, x: Array) -> str | None:
        """A warning, if some rows lie outside what the model was made from."""
        if (ranges := self.ranges) is None:
            return None
        if design := self.design:
            ranges = np.array([design.marginals.lower, design.marginals.upper])
        t, (lower, upper) = self.inputs(x), self.inputs(ranges)
        slack = (1e-9 if design else _BEYOND) * self.widths
        beyond = (t < lower - slack) | (t > upper + slack)
        if not beyond.any():
            return None
        row, j = np.argwhere(beyond)[0]
        return (
            f"{beyond.any(axis=1).sum():,} of {len(x):,} points lie outside the data, where the "
            f"model is a guess: {self.names[j]} is {x[row, j]:.4g}, and its range was "
            f"{ranges[0, j]:.4g} to {ranges[1, j]:.4g}."
        )

    @cached_property
    def _failing(self) -> Any:
        """A tree that tells where runs fail. It has only splits that chance would hardly give."""
        from sklearn.tree import DecisionTreeClassifier

        outcome = self.snapshot.outcome
        failed, worked = outcome["failures"]["points"], outcome["inputs"]["sample"]
        x = np.vstack([failed, worked])
        bits = (np.log2(x.size) + 3) / len(x)
        tree = DecisionTreeClassifier(
            criterion="entropy", min_impurity_decrease=bits, random_state=0
        )
        return tree.fit(self._unit(x), np.arange(len(x)) < len(failed))

    def _unit(self, x: Array) -> Array:
        assert self.ranges is not None
        t = self.inputs(x) - self.inputs(self.ranges)[0]
        return (t / np.where(self.widths > 0, self.widths, 1)).clip(-1e9, 1e9)

    def among_failures(self, x: Array) -> str | None:
        """A warning, if some rows lie where most runs failed."""
        failed = self.snapshot.outcome.get("failures", {}).get("points", ())
        if not (len(x) and len(failed) and self.is_surrogate):
            return None
        if not len(rows := np.flatnonzero(self._failing.predict(self._unit(x)))):
            return None
        return (
            f"{len(rows):,} of {len(x):,} points lie where most runs failed, and the model is a "
            f"guess there. The first is row {rows[0]:,}, counting from 0."
        )

    def doubts(self, x: Array) -> list[str]:
        return list(filter(None, [self.outside(x), self.among_failures(x)]))

    def groups(self) -> tuple[Array, list[str]]:
        """For each column its input, and their names: a category's indicators are one input."""
        owner = {
            f"{name}={level}": name for name, levels in self.categories.items() for level in levels
        }
        owners = [owner.get(name, name) for name in self.names]
        names = list(dict.fromkeys(owners))
        return np.array([names.index(name) for name in owners]), names
